import httpx
from botocore.eventstream import EventStreamBuffer
from fake import aws_event
from hypothesis import given
from hypothesis import strategies as st
from openai._streaming import SSEDecoder
from strategies import CHAT, bodies, captured, seeded

import llmcassette
from llmcassette.messages import capture
from llmcassette.messages.codecs import multipart
from llmcassette.storage.formats import reader, writer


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


def test_an_edited_event_stream_has_valid_checksums():
    recording = captured(CHAT, b"", "application/vnd.amazon.eventstream", aws_event("chunk", {"text": "old"}))
    (edited,) = reader.read(writer.text_of(recording).replace(b"old", b"longer"))
    buffer = EventStreamBuffer()
    buffer.add_data(capture.render_whole(edited.response)[1])
    assert [message.payload for message in buffer] == [b'{"text":"longer"}']
