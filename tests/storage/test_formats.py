"""Cassettes as each released format wrote them. They are never edited: every later version must replay them.

formats/N/ holds a cassette of each layout, and formats/N.expected the calls with what each must get.
"""

import json

import httpx
import pytest
from helpers import ROOT

import llmcassette

CASES = [
    pytest.param(file.with_suffix("") / name, calls, id=f"{file.stem}/{name}")
    for file in sorted((ROOT / "tests" / "formats").glob("*.expected"))
    for name, calls in json.loads(file.read_bytes()).items()
]


def outcome(call):
    send = call["send"] | {"files": {name: tuple(file) for name, file in call["send"].get("files", {}).items()}}
    body, error = b"", None
    with httpx.stream(call["method"], "http://127.0.0.1:9" + call["target"], **send) as answer:
        try:
            for piece in answer.iter_bytes():
                body += piece
        except httpx.HTTPError as raised:
            error = type(raised).__name__
    content_type = answer.headers.get("content-type")
    return {"status": answer.status_code, "content_type": content_type, "body": body.decode("latin-1"), "error": error}


@pytest.mark.parametrize(("cassette", "calls"), CASES)
def test_it_replays_whole(cassette, calls):
    with llmcassette.use(cassette, record_mode="none") as opened:
        assert [outcome(call) for call in calls] == [call["expect"] for call in calls]
    assert opened.all_played
