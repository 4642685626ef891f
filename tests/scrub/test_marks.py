"""Recordings that other rules have scrubbed replay, and their marks let no other request have their answer."""

import base64
import json
import random

import httpx
import pytest
import vcr
from helpers import KEY
from vcr.errors import CannotOverwriteExistingCassetteException

import llmcassette
from llmcassette.scrub.names_of_tests import without_keys

MARKER = "llmcassette-redacted"
RANDOM = "9f8e7d6c5b4a39281706f5e4"  # which today's rules take for a secret only by the place in which it stands
LINK = f"redis://:{RANDOM[::-1]}@db"


def recording(server, body, version, answer="old"):
    request = {"method": "POST", "url": f"{server.url}/x", "headers": {}, "body": body}
    return {"format": version, "request": request, "response": {"body": {"__data__": [answer]}}}


@pytest.fixture(params=["use", "register"])
def answer_to(request, server, path):
    """None for a miss."""

    def answer_to(body, *recordings):
        path.write_text(json.dumps(recordings))
        opener = llmcassette.use if request.param == "use" else llmcassette.register(vcr.VCR()).use_cassette
        try:
            with opener(str(path), record_mode="none"):
                return httpx.post(f"{server.url}/x", json=body).json()[0]
        except (llmcassette.CassetteMiss, CannotOverwriteExistingCassetteException):
            return None

    return answer_to


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        ([f"use {MARKER}."], [f"use {RANDOM}."]),
        ([f"{MARKER} {LINK}"], [f"{KEY} {LINK}"]),
        ([f"{MARKER} {MARKER} {LINK}"], [f"{RANDOM} {KEY} {LINK}"]),
        ({"password": MARKER, "a": LINK, "b": MARKER}, {"password": "x", "a": LINK, "b": RANDOM}),
        ([MARKER, RANDOM[::-1]], [RANDOM, RANDOM[::-1]]),
    ],
)
def test_a_recording_of_wider_or_narrower_rules_replays(server, answer_to, version, stored, sent):
    assert answer_to(sent, recording(server, stored, version)) == "old"


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("word", ["this", "internationalization", f"{RANDOM} {RANDOM}", f"{KEY}/delete", ""])
def test_a_mark_stands_for_no_word_and_no_more_than_a_secret(server, answer_to, version, word):
    assert answer_to([f"use {word}"], recording(server, [f"use {MARKER}"], version)) is None


@pytest.mark.parametrize(
    "content",
    ["state-of-the-art", "gpt-4o-mini-2024-07-18", "2025-01-02T10:00:00Z", "0b9f6c1e-7a52-4c0e-9d35-2f1a8e6b4c77"],
)
def test_a_recording_of_format_1_does_not_loosen_the_others(server, answer_to, content):
    old, new = recording(server, [f"use {MARKER}", 1], 1), recording(server, [f"use {MARKER}", 2], 3, "new")
    assert answer_to([f"use {content}", 1], old, new) == "old"
    assert answer_to([f"use {content}", 2], old, new) is None
    assert answer_to([f"use {KEY}", 2], old, new) == "new"


def test_an_image_with_a_mark_in_it_replays_and_no_other_image_does(server, answer_to):
    noise = base64.b64encode(random.Random(0).randbytes(6000)).decode()
    old = recording(server, [f"{noise}/{MARKER}/sse/{noise}"], 2)
    assert answer_to([f"{noise}/{RANDOM}/sse/{noise}"], old) == "old"
    assert answer_to([f"{noise}/{RANDOM}/sse/{noise[::-1]}"], old) is None


def test_a_mark_does_not_hide_a_field_that_was_not_recorded(server, answer_to):
    assert answer_to({"a": [KEY], "seed": RANDOM}, recording(server, {"a": [MARKER]}, 3)) is None


def test_the_name_of_a_test_loses_what_it_always_has():
    assert without_keys("test[sk-learn-RandomForestClassifier]") == without_keys(f"test[{KEY}]") == f"test[{MARKER}]"
    assert without_keys("test[sk-learn-is-a-nice-library]") == "test[sk-learn-is-a-nice-library]"
