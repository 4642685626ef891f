"""Matching without keys, and with remembered work, gives what the keys give."""

import json
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import seeded

from llmcassette import DATE
from llmcassette.matching.index import Index
from llmcassette.matching.replay_queue import Playlist
from llmcassette.matching.request_key import Matcher
from llmcassette.messages import capture, groups, json_text
from llmcassette.messages.recording import Recording, Response

MATCHERS = [
    Matcher(),
    Matcher(ignored_patterns=(DATE,)),
    Matcher(ignored_paths=("messages",)),
    Matcher(("method", "path")),
]
said = st.sampled_from(["2024-01-01", "2025-02-02", "hi"]).map(lambda text: {"role": "user", "content": text})
fields = {"stream": st.just(False), "input": st.sampled_from([None, "a", ["a"], 1])}
bodies = st.fixed_dictionaries({"messages": st.lists(said, max_size=3), "pad": st.just("x" * 600)}, optional=fields)
requests = st.builds(
    lambda host, headers, body, spaced: capture.capture_request(
        "POST",
        f"https://{host}/v1/chat/completions",
        headers,
        json.dumps(body).encode() if spaced else json_text.dumps(body),
    ),
    st.sampled_from(["a.test", "a.test", "b.test"]),
    st.sampled_from([{}, {}, {"range": "1"}, {"accept": "text/csv"}]),
    bodies,
    st.booleans(),
)
recordings = st.builds(Recording, requests, st.sampled_from([Response(), Response(0)]), format=st.integers(1, 2))


@settings(seeded, max_examples=150)
@given(st.lists(recordings, min_size=1, max_size=4), st.sampled_from(MATCHERS), st.booleans(), st.data())
def test_a_copy_of_a_stored_request_plays_what_its_key_would(stored, matcher, is_folder, data):
    asked = data.draw(st.lists(st.sampled_from([each.request for each in stored]) | requests, min_size=1, max_size=5))

    def played():
        playlist = Playlist(stored, matcher, Index(stored, matcher), is_folder, is_folder, None, None)
        return [playlist.play(request) for request in asked]

    with mock.patch.object(Index, "only_copy", return_value=None):
        by_key = played()
    assert played() == by_key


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
