"""Properties, over examples that are the same in every run."""

import json
import re

import httpx
import pytest
from botocore.eventstream import EventStreamBuffer
from fake import aws_event
from helpers import KEY
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai._streaming import SSEDecoder

import llmcassette
from llmcassette.display.word_diff import changes
from llmcassette.matching.request_key import DEFAULT
from llmcassette.matching.volatile_fields import Normalizer
from llmcassette.messages import capture, json_text
from llmcassette.messages.codecs import multipart
from llmcassette.messages.recording import Recording
from llmcassette.scrub.scrubber import Scrubber
from llmcassette.storage.formats import reader, writer

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck)
)
CHAT = "http://127.0.0.1:9/v1/chat/completions"

words = st.text() | st.sampled_from(["\ud800", "__data__", "extra_body", "id", "body", "\u2028"])
scalars = st.none() | st.booleans() | st.integers() | st.integers(min_value=2**64) | st.floats() | words
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3), max_leaves=8
)
objects = st.dictionaries(words, values, max_size=4)
documents = objects.map(lambda value: json.dumps(value).encode())
sse_lines = st.tuples(
    st.sampled_from([b"data: ", b"data:", b"data:  ", b"data", b"event: ", b"id: ", b"retry: ", b":", b"x: ", b""]),
    st.sampled_from([b"", b"[DONE]", b"50", b" a", "é\u2028".encode()]) | documents,
)
sse = st.builds(
    lambda lines, newline: newline.join(b"".join(line) for line in lines),
    st.lists(sse_lines | st.just((b"", b"")), max_size=12),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
)
ndjson = st.lists(documents | st.binary(max_size=5), max_size=5).map(b"\n".join)
aws = st.lists(
    st.builds(aws_event, st.sampled_from(["chunk", "metadata"]), objects | st.just({"bytes": "e30="})), max_size=4
)
bodies = (
    st.tuples(st.just("text/event-stream"), sse)
    | st.tuples(st.just("application/x-ndjson"), ndjson)
    | st.tuples(
        st.just("application/vnd.amazon.eventstream"),
        st.builds(lambda a, cut: b"".join(a)[:cut], aws, st.none() | st.integers(0, 300)),
    )
    | st.tuples(st.sampled_from(["application/json", "text/plain"]), documents | st.binary())
)


def seen_by_a_client(kind, body):
    if kind == "text/event-stream":
        return [
            (each.event, each.id, each.retry, each.data) for each in SSEDecoder().iter_bytes(iter([body])) if each.data
        ]
    return body


@seeded
@given(bodies, st.lists(st.integers(0, 200), max_size=6))
def test_each_codec_round_trips_however_its_bytes_are_split(tmp_path_factory, typed_body, cuts):
    kind, body = typed_body
    edges = [0, *sorted(cuts), None]
    pieces = [body[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    transport = httpx.MockTransport(lambda _: httpx.Response(200, headers={"content-type": kind}, content=iter(pieces)))
    path = tmp_path_factory.mktemp("codec") / "a.json"
    for mode in ("once", "none"):
        with llmcassette.use(path, record_mode=mode):
            got = httpx.Client(transport=transport).get("http://127.0.0.1:9/x").content
        assert seen_by_a_client(kind, got) == seen_by_a_client(kind, body)
        assert mode == "none" or got == body


@seeded
@given(st.lists(st.tuples(st.text("ab", min_size=1), st.binary()), min_size=1, max_size=3))
def test_multipart_round_trips(files):
    request = httpx.Request("POST", CHAT, files=[(name, (name, content)) for name, content in files])
    boundary = multipart.boundary_of(request.headers["content-type"])
    assert multipart.encode(multipart.decode(request.read(), boundary), boundary) == request.content


def captured(url, sent, kind, body, method="POST"):
    request = capture.capture_request(method, url, {}, sent)
    return Recording(request, capture.capture_response(request, 200, "OK", {"content-type": [kind]}, body), "a::b")


urls = st.sampled_from(
    [CHAT, *(f"http://a{path}" for path in ("/x?b=c", "/v1/v1/models", "/v1/embeddings", "/api/chat"))]
)


@seeded
@given(urls, documents | st.binary(), bodies)
def test_load_after_save_is_the_identity(url, sent, typed_body):
    recording = captured(url, sent, *typed_body)
    for copies in (1, 2):
        data = writer.file_of([writer.text_of(recording)] * copies)
        loaded = reader.read(data)
        assert writer.file_of([*map(writer.text_of, loaded)]) == data
        assert (loaded[0].request.url, loaded[0].request.method, loaded[0].aliases) == (url, "POST", ())
        assert DEFAULT.key(loaded[0].request) == DEFAULT.key(recording.request)
        assert capture.render_whole(loaded[0].response) == capture.render_whole(recording.response)


def test_an_edited_event_stream_has_valid_checksums():
    recording = captured(CHAT, b"", "application/vnd.amazon.eventstream", aws_event("chunk", {"text": "old"}))
    (edited,) = reader.read(writer.text_of(recording).replace(b"old", b"longer"))
    buffer = EventStreamBuffer()
    buffer.add_data(capture.render_whole(edited.response)[1])
    assert [message.payload for message in buffer] == [b'{"text":"longer"}']


@seeded
@given(st.lists(st.sampled_from([KEY, KEY[:9], KEY[9:], " ", "\n", "a"]) | st.text(max_size=4), max_size=8))
def test_scrubbing_and_normalizing_are_idempotent(pieces):
    deltas = [{"content": piece, "tool_calls": [{"index": 0, "id": "call_abc"}]} for piece in pieces]
    chunks = [{"id": "chatcmpl-1", "created": 5, "choices": [{"delta": delta}]} for delta in deltas]
    body = b"".join(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks)
    recording = captured(f"{CHAT}?key=abc", json.dumps({"messages": pieces}).encode(), "text/event-stream", body)
    scrubbed = Scrubber().recording(recording)
    assert not re.search(rf"(?<![A-Za-z0-9]){KEY}", scrubbed.text)
    again = Scrubber()
    assert again.recording(scrubbed) is scrubbed and again.count == 0
    normalized = Normalizer()(scrubbed)
    assert writer.text_of(Normalizer()(normalized)) == writer.text_of(normalized)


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
    assert key({"x": a, "y": b}) == key({"y": b, "x": a, "z": None, "stream": False}, method="post", indent=1)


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
        (key({}, "http://a:1/"), key({}, "http://a:2/"), False),
    ],
    ids=lambda _: "",
)
def test_what_counts_in_a_request(a, b, same):
    assert (a == b) == same


@seeded
@given(values, st.integers(1, 6))
def test_nesting_is_measured_exactly(value, limit):
    def depth(node):
        children = node.values() if isinstance(node, dict) else node
        return 1 + max(map(depth, children), default=0) if isinstance(node, dict | list) else 0

    wrapped = [value, '\\"[[[[[[[{', "\\"]
    assert json_text.is_deeper(json.dumps(wrapped).encode(), limit) == (depth(wrapped) > limit)


@seeded
@given(st.text("ab \n."), st.text("ab \n."))
def test_word_changes_turn_the_old_text_into_the_new(old, new):
    for start, end, text in reversed(changes(old, new)):
        old = old[:start] + text + old[end:]
    assert old == new
