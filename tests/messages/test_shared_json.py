"""What is worked out for a large request leaf by leaf is what working on its whole text gives."""

import gc
import hashlib
import json
import pickle
import re
import weakref

import pytest
from helpers import KEY
from hypothesis import given, settings
from hypothesis import strategies as st
from long_turns import URL, bodies_in, client, said, turns
from msgspec import Raw
from msgspec.structs import replace
from strategies import seeded, values

import llmcassette
from llmcassette import DATE, UUID, json_text
from llmcassette.matching import request_key
from llmcassette.matching.renames import Renames
from llmcassette.matching.request_key import Matcher
from llmcassette.messages import capture
from llmcassette.messages.shared_json import SharedJson, leaves_of, tree_of
from llmcassette.scrub.archives import Digester
from llmcassette.scrub.scrubber import Scrubber
from llmcassette.stages.bind.pairs import Pairs
from llmcassette.stages.bind.substitution import substituted

ID, TOKEN, CALL = "0b9e3c1a-5d52-4c0e-9a57-6f1d2e3c4b5a", "h7Qx92LmPz41Tk", "call_Zq81Lm0PxT"
items = st.sampled_from(
    [
        said("2024-01-01"),
        said(f"{ID} é"),
        said(f"{KEY} {TOKEN}"),
        {"role": "assistant", "tool_calls": [{"id": CALL}, {"id": "call_Other77Aa"}]},
        {"role": "tool", "tool_call_id": CALL},
        {"content": [{"type": "tool_use", "id": CALL, "input": {"n": 4242, "x": 1.0, "y": 1e-7}}]},
        {"content": [{"tool_use_id": CALL}]},
        {"type": "function_call", "call_id": CALL, "id": "fc_1"},
        {"type": "mcp", "authorization": "an-ordinary-password"},
        {"headers": {"x-mine": "a8Kd93Lq0Zp1Xc7V"}},
    ]
)
arrays = st.lists(items, max_size=5)
fields = dict.fromkeys(("input", "tools", CALL, TOKEN), arrays) | {
    "thread": st.just("t"),
    "type": st.just("mcp"),
    "api_key": st.just("another-password"),
    "args": st.fixed_dictionaries({"n": st.just(4242), "list": arrays}),
}
conversations = st.lists(
    st.builds(
        lambda path, body: capture.capture_request("POST", f"https://a.test/v1/{path}", {}, json.dumps(body).encode()),
        st.sampled_from(["chat/completions", "messages", "responses"]),
        st.fixed_dictionaries({"model": st.just("m" * 1024), "messages": arrays}, optional=fields),
    ),
    min_size=1,
    max_size=3,
)
MATCHERS = [
    Matcher(),
    Matcher(ignored_patterns=(DATE, UUID), bound_patterns=(UUID,)),
    Matcher(ignored_paths=("messages.0.content", "tools")),
]


def whole(request):
    assert isinstance(request.json, SharedJson)
    return replace(request, json=Raw(bytes(request.json)))


@settings(seeded, max_examples=60)
@given(values, st.sampled_from([None, 2]))
def test_a_tree_has_the_value_and_the_size_of_its_text(value, indent):
    tree = tree_of(json.dumps(value, indent=indent).encode())
    assert json.dumps(json_text.loads(tree)) == json.dumps(json_text.loads(json.dumps(value).encode()))
    assert tree.size == len(bytes(tree))
    assert tree_of(bytes(tree)) == tree == pickle.loads(pickle.dumps(tree))


@settings(seeded, max_examples=50)
@given(conversations)
def test_keys_and_digests(requests):
    for request in requests:
        for matcher in MATCHERS:
            assert matcher.key(request).body.root == tree_of(json_text.canonical(matcher.comparable(request)["body"]))
        text = json_text.dumps(Matcher().comparable(request), sort_keys=True)
        assert request_key.digest(request) == hashlib.sha256(text).hexdigest()


@settings(seeded, max_examples=50)
@given(conversations, st.sampled_from([[], [TOKEN]]))
def test_scrubbing(requests, credentials):
    for request in requests:
        one, other = Scrubber(credentials), Scrubber(credentials)
        assert one.request(Digester().request(request)).body == other.request(whole(request)).body
        assert (one.count, one.secrets, one.credentials) == (other.count, other.secrets, other.credentials)


@settings(seeded, max_examples=40)
@given(conversations)
def test_renaming_as_ids_come_and_go(requests):
    renames = Renames({"call_Other77Aa": "call_0123456789"})
    for change in (lambda: renames.add(CALL, "call_abcdef012"), lambda: renames.remove(CALL), lambda: None):
        for request in requests:
            assert renames.request(request).body == renames.request(whole(request)).body
        change()


@settings(seeded, max_examples=40)
@given(conversations)
def test_binding(requests):
    pairs = Pairs([UUID, re.compile(r"\d{4}")], MATCHERS[1], ())
    for request in requests:
        for names in ({ID: "<id>", "4242": "17"}, {TOKEN: "other"}):
            assert substituted(request, names).body == substituted(whole(request), names).body
        body = pairs._matcher.comparable(request)["body"]
        assert pairs._matches_in_body(pairs._matcher.body_key(request)) == pairs._matches(body)


@pytest.mark.parametrize(
    "ending", [b"", b"]} x", b",]}", b'"\xff"]}', b"[" * 195 + b"]" * 196 + b"}", b"9" * 5000 + b"]}"]
)
def test_a_large_body_that_a_file_cannot_hold_as_json_is_text_or_bytes(ending):
    content = b'{"messages": ["%b", ' % (b"x" * 2000) + ending
    assert capture.capture_request("POST", URL, {}, content).encoding in ("text", "base64")


def test_a_credential_that_is_learnt_later_leaves_the_earlier_turns(path):
    bodies = turns(4, topic=TOKEN)
    with llmcassette.use(path) as cassette:
        for body in bodies[:3]:
            client.post(URL, json=body)
        client.post(URL, json=bodies[3], headers={"authorization": f"Bearer {TOKEN}"})
    assert TOKEN not in path.read_text() + str(bodies_in(path)) and path.read_text().count("tool1") == 1
    assert [each.request.body for each in cassette.calls] == bodies


def test_turns_share_their_messages_until_they_are_freed():
    requests = [capture.capture_request("POST", URL, {}, json.dumps(each).encode()) for each in turns(3, "freed")]
    keys = [*map(Matcher().key, requests)]
    second, third = (leaves_of(each.json.root) for each in requests[1:])
    assert second[4] is third[4] and b"freed 2" in third[4].text
    leaves = [weakref.ref(third[4]), weakref.ref(leaves_of(keys[2].body.root)[3])]
    del requests, keys, second, third
    gc.collect()
    assert [leaf() for leaf in leaves] == [None, None]
