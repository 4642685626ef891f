import asyncio
import gc
import itertools
import json
import threading
import time
from types import SimpleNamespace

import aiohttp
import anyio
import httpx
import httpx2
import openai
import pytest
import requests
import trio
from fake import Reply, as_sse, event
from helpers import KEY, PATIENCE, recent, round_trip, stored, texts, user

import llmcassette
from llmcassette import limits
from llmcassette.transports.http import replay_stream, stream_reader_async, stream_readers

WORDS = [f"w{n} " for n in range(8)]
CHAT = {"model": "m", "messages": user("hi"), "stream": True}


@pytest.fixture
def leaving(server):
    """A chat stream stops after its first word until this event is set, and then goes on word by word."""
    leaving = threading.Event()

    def chunks():
        for word in WORDS:
            yield event({"id": "x", "choices": [{"index": 0, "delta": {"content": word}}]})
            leaving.wait(PATIENCE)
            time.sleep(0.003)  # the result is the same without it, but the rest would come in one read
        yield event("[DONE]")

    server.routes["/v1/chat/completions"] = lambda _: as_sse(chunks())
    return leaving


def sync_pieces(library):
    def read(url, got):
        with library.stream("GET", url) as answer:
            for piece in answer.iter_bytes():
                got(piece)

    return read


def requests_pieces(url, got):
    for piece in requests.get(url, stream=True).iter_content(None):
        got(piece)


async def async_pieces(url, got):
    async with httpx.AsyncClient() as client, client.stream("GET", url) as answer:
        async for piece in answer.aiter_bytes():
            got(piece)


async def aiohttp_pieces(url, got):
    async with aiohttp.request("GET", url) as answer:
        async for piece in answer.content.iter_any():
            got(piece)


READERS = {
    "httpx": sync_pieces(httpx),
    "httpx2": sync_pieces(httpx2),
    "requests": requests_pieces,
    "asyncio": lambda *arguments: asyncio.run(async_pieces(*arguments)),
    "trio": lambda *arguments: trio.run(async_pieces, *arguments),
    "aiohttp": lambda *arguments: asyncio.run(aiohttp_pieces(*arguments)),
}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@each_reader
def test_chunks_arrive_as_they_come_and_replay_one_at_a_time(server, path, read):
    arrived, in_time, pieces = threading.Event(), [], []

    def chunks():
        yield event({"n": 1})
        in_time.append(arrived.wait(PATIENCE))
        yield event({"n": 2}) + event({"n": 3})

    server.routes["/s"] = lambda _: as_sse(chunks())
    with llmcassette.use(path):
        read(f"{server.url}/s", lambda _: arrived.set())
    with llmcassette.use(path):
        read(f"{server.url}/s", pieces.append)
    assert in_time == [True]
    assert pieces == [event({"n": n}) for n in (1, 2, 3)]


@each_reader
def test_a_broken_stream_replays_its_chunks_and_then_the_same_error(server, path, read):
    arrived = threading.Event()

    def chunks():
        yield event({"n": 1}) + b'data: {"n'
        arrived.wait(PATIENCE)  # aiohttp drops what is unread when the connection breaks

    server.routes["/s"] = lambda _: as_sse(chunks(), broken=True)

    def call():
        pieces = []
        with pytest.raises(Exception) as error:
            read(f"{server.url}/s", lambda piece: (pieces.append(piece), arrived.set()))
        return b"".join(pieces), error.type

    assert round_trip(server, path, call)[0] == event({"n": 1}) + b'data: {"n'


def test_a_timeout_within_a_stream_replays_as_one(server, path):
    sent = threading.Event()

    def chunks():
        yield event({"n": 1})
        sent.set()
        server.stopped.wait()

    server.routes["/s"] = lambda _: as_sse(chunks())

    def call():
        with pytest.raises(httpx.ReadTimeout) as error, httpx.stream("GET", f"{server.url}/s", timeout=None) as answer:
            assert sent.wait(PATIENCE)
            answer.request.extensions["timeout"]["read"] = 0.01  # only now, so that nothing else can time out
            answer.read()
        return str(error.value)

    round_trip(server, path, call)
    with llmcassette.use(path), pytest.raises(requests.ConnectionError, match="timed out"):
        requests.get(f"{server.url}/s")


def test_a_short_body_replays_as_an_error(server, path):
    server.routes["/x"] = Reply(b'{"a', headers={"content-length": 50}, broken=True)

    def call():
        with pytest.raises(httpx.RemoteProtocolError):
            httpx.get(f"{server.url}/x")

    round_trip(server, path, call)


@pytest.mark.parametrize("leave", ["close the stream", "close the client", "drop it", "keep it"])
def test_leaving_early_stores_the_whole_answer(client, path, leaving, leave):
    with llmcassette.use(path):
        stream = client.chat.completions.create(**CHAT)
        next(stream)
        leaving.set()
        if leave == "close the stream":
            stream.close()
        elif leave == "close the client":
            client.close()
        elif leave == "drop it":
            del stream
    assert texts(path) == ["".join(WORDS)]
    assert list(stored(path)[0]["response"]) == ["headers", "preview", "body", "is_streaming"]
    if leave == "keep it":
        assert len(list(stream)) == len(WORDS) - 1


@pytest.mark.parametrize("transport", ["httpx", recent("aiohttp")])
@pytest.mark.parametrize("leave", ["close the stream", "close the client", "drop it"])
@pytest.mark.parametrize("block", ["async with", "with, inside", "with, outside", "with, around a loop"])
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_leaving_an_async_stream_early_stores_the_whole_answer(server, path, leaving, transport, leave, block):
    async def talk():
        http_client = openai.DefaultAioHttpClient() if transport == "aiohttp" else None
        client = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY, http_client=http_client)
        stream = await client.chat.completions.create(**CHAT)
        async for _ in stream:
            break
        leaving.set()
        if leave != "drop it":
            await (stream if leave == "close the stream" else client).close()

    async def inside():
        if block == "async with":
            async with llmcassette.use(path):
                await talk()
            assert path.exists()
        else:
            with llmcassette.use(path):
                await talk()

    if block == "with, outside":
        with llmcassette.use(path):
            asyncio.run(talk())
    elif block == "with, around a loop":
        with asyncio.Runner() as runner, llmcassette.use(path):
            runner.run(talk())
    else:
        asyncio.run(inside())
    assert texts(path) == ["".join(WORDS)]
    assert "error" not in stored(path)[0]["response"]
    if transport == "aiohttp" and leave != "close the client":
        gc.collect()  # so that aiohttp's complaint about the open client goes to this test's log


@pytest.mark.parametrize("count", [1, 2, 4])
async def test_an_async_stream_can_be_read_after_its_block(server, path, count):
    events, left = [event({"n": n}) for n in range(count)], threading.Event()

    def chunks():
        left.wait(PATIENCE)
        for each in events:
            yield each
            time.sleep(0.02)  # so that the caller and the background both wait for the next

    server.routes["/s"] = lambda _: as_sse(chunks())
    async with httpx.AsyncClient() as client:
        with llmcassette.use(path):
            answer = await client.send(client.build_request("GET", f"{server.url}/s"), stream=True)
        left.set()
        assert await answer.aread() == b"".join(events)
    assert len(stored(path)[0]["response"]["body"]) == count


def test_leaving_a_requests_stream_early_stores_the_whole_answer(server, path, leaving):
    with llmcassette.use(path), requests.post(f"{server.url}/v1/chat/completions", json=CHAT, stream=True) as answer:
        lines = answer.iter_lines()  # kept, since dropping it closes the response
        next(lines)
        leaving.set()
    assert texts(path) == ["".join(WORDS)]


@pytest.mark.parametrize("pause", [0, 0.01, None], ids=["fast", "steady", "silent"])
@pytest.mark.parametrize("reader", ["httpx", "asyncio", "trio", "aiohttp"])
def test_an_endless_stream_is_cut_with_a_warning(server, path, monkeypatch, pause, reader):
    monkeypatch.setattr(limits, "DRAIN_SECONDS", PATIENCE if pause == 0 else 0.1)
    monkeypatch.setattr(limits, "DRAIN_BYTES", 50_000)

    def chunks():
        for n in itertools.count():
            yield event({"n": n})
            if server.stopped.wait(pause):
                return

    def leave(_):
        raise ZeroDivisionError

    server.routes["/s"] = lambda _: as_sse(chunks())
    with pytest.warns(UserWarning, match="cut.*limit"), llmcassette.use(path), pytest.raises(ZeroDivisionError):
        READERS[reader](f"{server.url}/s", leave)
    assert stored(path)[0]["response"]["error"]["kind"] == "cut"
    with llmcassette.use(path), pytest.raises(ZeroDivisionError):
        READERS[reader](f"{server.url}/s", leave)
    with pytest.raises(llmcassette.CassetteMiss, match="read past"), llmcassette.use(path):
        httpx.get(f"{server.url}/s")


def then_silent(server, body):
    def chunks():
        yield body
        server.stopped.wait()

    server.routes["/s"] = lambda _: as_sse(chunks())


async def give_up_after_a_piece(url):
    async def expire(deadline):
        for _ in range(100):  # turns of the loop, far more than the reader needs to be waiting again
            await asyncio.sleep(0)
        deadline.reschedule(0)

    pieces = []
    async with httpx.AsyncClient() as client, client.stream("GET", url) as answer:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as group:
                async for piece in answer.aiter_bytes():
                    pieces.append(piece)
                    group.create_task(expire(deadline))
    return pieces


def test_a_caller_that_gave_up_waiting_gives_up_again(server, path):
    then_silent(server, event({"n": 1}))
    assert round_trip(server, path, lambda: asyncio.run(give_up_after_a_piece(f"{server.url}/s"))) == [event({"n": 1})]
    assert stored(path)[0]["response"]["error"]["kind"] == "cancelled"


def test_a_caller_that_gave_up_after_done_has_had_the_whole_answer(server, path):
    then_silent(server, body := event({"n": 1}) + event("[DONE]"))
    with llmcassette.use(path):
        asyncio.run(give_up_after_a_piece(f"{server.url}/s"))
    with llmcassette.use(path):
        assert httpx.get(f"{server.url}/s").content == body


def test_a_missing_done_is_not_invented(server, path):
    server.routes["/v1/completions"] = as_sse([event("{}")])
    assert "DONE" not in round_trip(server, path, lambda: httpx.post(f"{server.url}/v1/completions").text)


def test_comments_and_retry_make_no_chunk(server, path):
    body = b': wait\n\nretry: 50\n\ndata: {"n":1}\n\n'
    server.routes["/s"] = as_sse([body])
    assert round_trip(server, path, lambda: httpx.get(f"{server.url}/s").content) == body
    assert [chunk["__data__"] for chunk in stored(path)[0]["response"]["body"]] == [{"n": 1}]


@each_reader
def test_chunk_delay_comes_between_chunks_and_not_before_the_first(server, path, read, monkeypatch):
    server.routes["/s"] = as_sse([event({"n": n}) for n in range(3)])
    server.routes["/one"] = as_sse([event({"n": 0})])
    for name in ("s", "one"):
        with llmcassette.use(path.with_stem(name)):
            httpx.get(f"{server.url}/{name}")
    times = []
    with llmcassette.use(path.with_stem("s"), chunk_delay=0.05):
        read(f"{server.url}/s", lambda _: times.append(time.monotonic()))
    assert [later - earlier > 0.045 for earlier, later in itertools.pairwise(times)] == [True, True]
    waits, sleep = [], anyio.sleep
    monkeypatch.setattr(replay_stream, "time", SimpleNamespace(sleep=waits.append))
    monkeypatch.setattr(anyio, "sleep", lambda seconds: waits.append(seconds) or sleep(seconds))
    with llmcassette.use(path.with_stem("one"), chunk_delay=0.123):
        read(f"{server.url}/one", len)
    assert 0.123 not in waits


@pytest.mark.parametrize(("reader", "newline"), [("httpx", "\n"), ("asyncio", "\r\n")], ids=["sync", "async, CRLF"])
def test_a_stream_that_stays_open_after_done_is_stored_whole_without_the_long_wait(
    server, path, monkeypatch, recwarn, reader, newline
):
    monkeypatch.setattr(limits, "DRAIN_SECONDS", 2 * PATIENCE)
    body, got, ended = event({"n": 1}, newline=newline) + event("[DONE]", newline=newline), bytearray(), []

    def chunks():
        yield body
        ended.append(server.stopped.wait(PATIENCE))

    def leave_at_done(piece):
        got.extend(piece)
        if got == body:
            raise ZeroDivisionError

    server.routes["/s"] = lambda _: as_sse(chunks())
    with llmcassette.use(path), pytest.raises(ZeroDivisionError):
        READERS[reader](f"{server.url}/s", leave_at_done)
    assert not ended, "the block waited for the server to end the stream"
    assert not [warning for warning in recwarn if "llmcassette:" in str(warning.message)]
    with llmcassette.use(path):
        assert httpx.get(f"{server.url}/s").content == body


@pytest.mark.parametrize(("reader", "module"), [("httpx", stream_readers), ("asyncio", stream_reader_async)])
def test_what_comes_half_a_second_after_done_is_stored(server, path, monkeypatch, reader, module):
    has_waited, readings = threading.Event(), itertools.count()

    def clock():
        """Stops at half a second. Whoever reads it once more has seen that time, and is still waiting."""
        if (reading := next(readings)) > 1:
            has_waited.set()
        return 0.5 if reading else 0

    def chunks():
        yield event("[DONE]")
        has_waited.wait(PATIENCE)
        yield event({"cost": 1})

    monkeypatch.setattr(module, "clock", clock)
    server.routes["/s"] = lambda _: as_sse(chunks())
    with llmcassette.use(path), pytest.raises(ZeroDivisionError):
        READERS[reader](f"{server.url}/s", lambda _: 1 / 0)
    with llmcassette.use(path):
        assert httpx.get(f"{server.url}/s").content == event("[DONE]") + event({"cost": 1})


def test_an_escaped_line_separator_stays_escaped(server, path):
    def lines():
        body = {"model": "m", "messages": [{"role": "user", "content": "a"}]}
        with httpx.stream("POST", f"{server.url}/api/chat", json=body) as answer:
            return [json.loads(line)["message"]["content"] for line in answer.iter_lines()]

    server.say = lambda _: "a\u2028b\u0085"
    assert "".join(round_trip(server, path, lines)) == "a\u2028b\u0085"
