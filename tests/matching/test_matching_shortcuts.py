"""Remembered work gives what doing it anew gives."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import seeded

from llmcassette import DATE, json_text
from llmcassette.core.playlist import FOR_ITS_TEST, Playlist, PlayRules
from llmcassette.matching.request_key import Matcher
from llmcassette.messages import capture, groups
from llmcassette.messages.recording import Recording, Response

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


@settings(seeded, max_examples=50)
@given(requests)
def test_a_key_holds_the_body_as_it_is_masked_anew(request):
    assert bytes(MATCHERS[1].key(request).body) == json_text.canonical(MATCHERS[1].comparable(request)["body"])


@settings(seeded, max_examples=60)
@given(st.lists(requests, min_size=1, max_size=3), st.sampled_from(MATCHERS), st.booleans(), st.data())
def test_a_request_in_turn_has_the_choices_that_its_key_gives(pool, matcher, repeats, data):
    recordings = st.builds(
        lambda request, extra, format_: Recording(request, Response(), extra=extra, format=format_),
        st.sampled_from(pool),
        st.sampled_from([None, None, None, None, {FOR_ITS_TEST: True}]),
        st.sampled_from([1, 3]),
    )
    playlist = Playlist(data.draw(st.lists(recordings, max_size=5)), PlayRules(matcher, repeats))
    for request in data.draw(st.lists(st.sampled_from(pool), max_size=6)):
        choices = [*playlist.choices(request)]
        assert choices == [*playlist._by_key(request)]
        if choices:
            playlist.take(choices[0])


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
