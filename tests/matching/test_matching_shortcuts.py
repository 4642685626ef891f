"""Matching without keys, and with remembered work, gives what the keys give."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import seeded

from llmcassette import DATE, json_text
from llmcassette.core.playlist import FOR_ITS_TEST, Playlist
from llmcassette.matching.index import Index
from llmcassette.matching.request_key import Matcher
from llmcassette.messages import capture, groups
from llmcassette.messages.recording import Break, Recording, Response

MATCHERS = [
    Matcher(),
    Matcher(ignored_patterns=(DATE,)),
    Matcher(ignored_paths=("messages",)),
    Matcher(("method", "path")),
]
said = st.sampled_from(["2024-01-01", "2025-02-02", "hi"]).map(lambda text: {"role": "user", "content": text})
fields = {"stream": st.just(False), "input": st.sampled_from([None, "a", ["a"], 1])}
bodies = st.fixed_dictionaries(
    {"messages": st.lists(said, max_size=2) | st.lists(said, min_size=9, max_size=22)}, optional=fields
)
requests = st.builds(
    lambda host, headers, body, spaced: capture.capture_request(
        "POST",
        f"https://{host}/v1/chat/completions",
        headers,
        json.dumps(body).encode() if spaced else json_text.dumps(body),
    ),
    st.sampled_from(["a.test", "a.test", "b.test"]),
    st.sampled_from([{}, {}, {"range": "1"}, {"accept": "text/csv"}, {"x-mine": "a"}]),
    bodies,
    st.booleans(),
)
responses = st.sampled_from([*[Response()] * 4, Response(0), Response(429), Response(error=Break("timeout"))])
marks = st.sampled_from([None] * 5 + [{FOR_ITS_TEST: True}])


@settings(seeded, max_examples=300)
@given(st.lists(requests, min_size=1, max_size=3), st.sampled_from(MATCHERS), st.booleans(), st.data())
def test_requests_in_their_recorded_order_play_what_their_keys_would(pool, matcher, repeats, data):
    some, tests = st.sampled_from(pool), st.sampled_from([None, "mine"])
    recordings = st.builds(Recording, some, responses, tests, extra=marks, format=st.integers(1, 2))
    stored = data.draw(st.lists(recordings, min_size=1, max_size=4))
    asked = [data.draw(st.sampled_from([each.request] * 6 + pool)) for each in stored * 2]
    put_back = data.draw(st.integers(0, 8))

    def played(by_key):
        playlist = Playlist(stored, matcher, Index(stored, matcher), repeats, False, "mine", None)
        playlist.expected = None if by_key else playlist.expected
        for turn, request in enumerate(asked):
            yield (answer := playlist.play(request))
            if answer and turn == put_back:
                playlist.put_back(answer[1])

    assert [*played(by_key=False)] == [*played(by_key=True)]


@settings(seeded, max_examples=50)
@given(requests)
def test_a_request_in_its_turn_needs_no_key_and_is_captured_as_any_other(request):
    stored, content = [Recording(request, Response())], json_text.reformat(request.json)
    playlist, sent = (
        Playlist(stored, MATCHERS[0], None, False, False, None, None),
        ("POST", request.url, request.headers),
    )
    assert playlist.expected == content
    assert (again := capture.capture_request(*sent, content, content)) == capture.capture_request(*sent, content)
    assert playlist.play(again)[0] is stored[0]


@settings(seeded, max_examples=50)
@given(requests)
def test_a_key_holds_the_body_as_it_is_masked_anew(request):
    assert MATCHERS[1].key(request)[2] == json_text.canonical(MATCHERS[1].comparable(request)["body"])


@settings(seeded, max_examples=50)
@given(st.lists(st.lists(st.sampled_from("abc"), max_size=3), max_size=4))
def test_groups_that_have_grown_are_those_made_at_once(batches):
    versions = [groups.Recordings()]
    for batch in batches:
        groups.by_test(versions[-1])
        versions.append(groups.joined(versions[-1], [Recording(None, Response(), name) for name in batch]))
    assert [groups.by_test(each) for each in versions] == [groups.by_test(list(each)) for each in versions]


@settings(seeded, max_examples=100)
@given(st.from_regex(ANY_DATE := re.compile(DATE.pattern.partition(")")[2])))
def test_no_date_is_passed_over_for_its_first_letter(text):
    assert DATE.findall(text) == ANY_DATE.findall(text) != []
