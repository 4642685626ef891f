import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import CHAT, seeded, values

from llmcassette.matching.request_key import DEFAULT
from llmcassette.messages import capture


def key(body, url=CHAT, method="POST", **options):
    return DEFAULT.key(capture.capture_request(method, url, {}, json.dumps(body, **options).encode()))


def meaning(value):
    if isinstance(value, dict):
        return sorted((name, repr(meaning(item))) for name, item in value.items()), "object"
    if isinstance(value, list):
        return [meaning(item) for item in value]
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


near = st.sampled_from(
    [0, 0.0, False, "0", None, "", [], {}, [None], 1, True, 1.0, 2**64, 2**64 + 1, float("nan"), "NaN"]
)


@seeded
@given(values | near, values | near)
def test_requests_share_a_key_only_if_they_mean_the_same(a, b):
    assert (key({"x": [a]}) == key({"x": [b]})) == (meaning(a) == meaning(b))
    call = {"model": "m", "messages": [], "x": a, "y": b}
    assert key(call) == key(dict(reversed(call.items())) | {"z": None, "stream": False}, method="post", indent=1)
    for more in ({"z": None}, {"stream": False}):
        assert key(call, "http://a/tickets/7") != key(call | more, "http://a/tickets/7")


def history(first, second, answered):
    calls = [{"id": first, "function": "f"}, {"id": second, "function": "g"}]
    return {"messages": [{"role": "assistant", "tool_calls": calls}, {"role": "tool", "tool_call_id": answered}]}


def stateful(call_id):
    return {"previous_response_id": "resp_1", "input": [{"type": "function_call_output", "call_id": call_id}]}


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        (key(history("a", "b", "a")), key(history("x", "y", "x")), True),
        (key(history("a", "b", "a")), key(history("a", "b", "b")), False),
        (key(history("a", "b", "a")), key(history("a", "b", "c")), False),
        (key(stateful("a"), "http://a/v1/responses"), key(stateful("b"), "http://a/v1/responses"), False),
        (key({"tools": [{"id": "a"}]}), key({"tools": [{"id": "b"}]}), False),
        (key({"a": {"b": None}}), key({"a": {}}), False),
        (key({"stream": 0}), key({}), False),
        (key({"a": ""}), key({}), False),
        (key({}, "http://a/?x="), key({}, "http://a/"), False),
        (key({"stream": False}, "http://a/api/chat"), key({}, "http://a/api/chat"), False),
        (key({}, "http://a/?x=1&y=2"), key({}, "http://A:80/?y=2&x=1"), True),
        (key({}, "http://a/?x=1&x=2"), key({}, "http://a/?x=2&x=1"), False),
        (key({}, "http://a/b%3Ac"), key({}, "http://a/b:c"), True),
        (key({}, "http://a/b%2Fc"), key({}, "http://a/b/c"), False),
    ],
    ids=lambda _: "",
)
def test_what_counts_in_a_request(a, b, same):
    assert (a == b) == same
