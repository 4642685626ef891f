"""What the property tests draw from. Their examples are the same in every run."""

import json

from fake import aws_event
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers

from llmcassette.messages import capture
from llmcassette.messages.recording import Recording

# Hypothesis also draws literals from whichever of our modules are loaded, and that depends on the order of the tests.
providers._get_local_constants = lambda: providers._local_constants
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


def captured(url, sent, kind, body, method="POST"):
    request = capture.capture_request(method, url, {}, sent)
    return Recording(request, capture.capture_response(request, 200, "OK", {"content-type": [kind]}, body), "a::b")
