import itertools
import json

import httpx
from botocore.eventstream import EventStreamBuffer
from fake import aws_event, event
from helpers import stored
from hypothesis import given
from hypothesis import strategies as st
from openai._streaming import SSEDecoder
from strategies import CHAT, bodies, captured, seeded

import llmcassette
from llmcassette.messages import render
from llmcassette.messages.codecs import multipart
from llmcassette.storage.formats import reader, writer


def seen_by_a_client(kind, body):
    if kind == "text/event-stream":
        return [
            (each.event, each.id, each.retry, each.data) for each in SSEDecoder().iter_bytes(iter([body])) if each.data
        ]
    return body


def replayed_pieces(path, kind, body, cuts):
    """Records the body, cut at those offsets. While it is recorded, the caller must get the very same pieces."""
    pieces = [piece for start, end in itertools.pairwise([0, *sorted(cuts), None]) if (piece := body[start:end])]
    transport = httpx.MockTransport(lambda _: httpx.Response(200, headers={"content-type": kind}, content=iter(pieces)))

    def read(mode):
        with llmcassette.use(path, record_mode=mode), httpx.Client(transport=transport) as client:  # noqa: SIM117
            with client.stream("GET", "http://127.0.0.1:9/x") as answer:
                return list(answer.iter_bytes())

    assert read("once") == pieces
    return read("none")


cut_points = st.lists(st.integers(0, 200), max_size=6)


@seeded
@given(bodies, cut_points)
def test_each_codec_round_trips_however_its_bytes_are_split(tmp_path_factory, typed_body, cuts):
    kind, body = typed_body
    replayed = replayed_pieces(tmp_path_factory.mktemp("codec") / "a.json", kind, body, cuts)
    assert seen_by_a_client(kind, b"".join(replayed)) == seen_by_a_client(kind, body)


FRAMINGS = {
    "text/event-stream": event,
    "text/event-stream; charset=utf-8": lambda data: event(data, "delta", newline="\r\n"),
    "application/x-ndjson": lambda data: json.dumps(data, ensure_ascii=False).encode() + b"\n",
    "application/vnd.amazon.eventstream": lambda data: aws_event("delta", data),
}


@seeded
@given(st.sampled_from(list(FRAMINGS)), st.lists(st.text(max_size=9), min_size=1, max_size=5), cut_points)
def test_each_event_is_stored_as_one_chunk_and_replayed_as_one_piece(tmp_path_factory, kind, texts, cuts):
    events = [{"text": text} for text in texts]
    framed = [*map(FRAMINGS[kind], events)]
    path = tmp_path_factory.mktemp("codec") / "a.json"
    assert replayed_pieces(path, kind, b"".join(framed), cuts) == framed
    assert [chunk["__data__"] for chunk in stored(path)[0]["response"]["body"]] == events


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
    buffer.add_data(render.render_whole(edited.response)[1])
    assert [message.payload for message in buffer] == [b'{"text":"longer"}']
