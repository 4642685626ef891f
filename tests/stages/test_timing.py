import asyncio
import http.client
import json
import threading
import time
import urllib.request
import zlib
from concurrent.futures import ProcessPoolExecutor

import aiohttp
import httpx
import httpx2
import openai
import pytest
import requests
import tornado.httpclient
import tornado.simple_httpclient
import trio
import urllib3
from fake import Reply, as_sse, aws_event, event
from helpers import PATIENCE, ROOT, ask, python, recent, record, stored

import llmcassette
from llmcassette import CassetteError
from llmcassette.transports.http import stream_capture

PAUSE = 0.05
LONG = 3600  # a delay that no test waits for
EVENTS = [event({"n": n}) for n in range(3)]


def delays(path):
    return stored(path)[0]["response"].get("delays")


def set_delays(path, values):
    recording = stored(path)[0]
    recording["response"]["delays"] = values
    path.write_text(json.dumps(recording))


def total(delay):
    return sum(delay) if isinstance(delay, list) else delay


def with_httpx(library):
    return lambda url, timeout: library.get(url, timeout=timeout).content


async def with_async_httpx(url, timeout):
    async with httpx2.AsyncClient(timeout=timeout) as client:
        return (await client.get(url)).content


def with_aiohttp(kind):
    async def get(url, timeout):
        async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(**{kind: timeout})) as answer:
            return await answer.read()

    return lambda *arguments: asyncio.run(get(*arguments))


async def with_tornado(url, timeout):
    return (await tornado.httpclient.AsyncHTTPClient().fetch(url, request_timeout=timeout)).body


def with_urllib3(url, timeout):
    return urllib3.PoolManager(timeout=urllib3.Timeout(read=timeout), retries=False).request("GET", url).data


def with_urllib(url, timeout):
    with urllib.request.urlopen(url, timeout=timeout) as answer:
        return answer.read()


# Each with its exception for late headers, and for a late body if that is another.
CLIENTS = {
    "httpx": (with_httpx(httpx), httpx.ReadTimeout),
    "httpx2": (with_httpx(httpx2), httpx2.ReadTimeout),
    "asyncio": (lambda *arguments: asyncio.run(with_async_httpx(*arguments)), httpx2.ReadTimeout),
    "trio": (lambda *arguments: trio.run(with_async_httpx, *arguments), httpx2.ReadTimeout),
    "requests": (with_httpx(requests), requests.ReadTimeout, requests.ConnectionError),
    "urllib3": (with_urllib3, urllib3.exceptions.ReadTimeoutError),
    "urllib": (with_urllib, TimeoutError),
    "aiohttp": (with_aiohttp("sock_read"), aiohttp.SocketTimeoutError),
    "aiohttp-total": (with_aiohttp("total"), TimeoutError),
    "tornado": (lambda *arguments: asyncio.run(with_tornado(*arguments)), tornado.simple_httpclient.HTTPTimeoutError),
}


def slowly(pieces, before):
    for position, piece in enumerate(pieces):
        time.sleep(4 * PAUSE * (position in before))
        yield piece


@pytest.mark.parametrize("name", [recent(name) if name == "asyncio" else name for name in CLIENTS])
def test_each_client_records_its_waits_and_replays_at_that_pace(server, path, name, monkeypatch):
    is_reading, begin = threading.Event(), http.client.HTTPResponse.begin

    def late(_):
        # urllib sends in one call and receives in another. The time between them is the caller's own, and no delay.
        assert name != "urllib" or is_reading.wait(PATIENCE)
        time.sleep(PAUSE)
        return as_sse(EVENTS)

    monkeypatch.setattr(http.client.HTTPResponse, "begin", lambda response: is_reading.set() or begin(response))
    server.routes["/s"] = late
    with llmcassette.use(path, timing=True):
        CLIENTS[name][0](f"{server.url}/s", PATIENCE)
    assert len(delays(path)) == 4
    assert total(delays(path)[0]) >= PAUSE / 2
    set_delays(path, [PAUSE / 4, 0, [PAUSE / 8, PAUSE / 8], 0])
    with llmcassette.use(path, timing=2):
        started = time.monotonic()
        assert CLIENTS[name][0](f"{server.url}/s", PATIENCE) == b"".join(EVENTS)
        assert time.monotonic() - started >= PAUSE * 0.95


@pytest.mark.parametrize("late", ["headers", "chunk", "body"])
@pytest.mark.parametrize("name", [recent(name) if name == "asyncio" else name for name in CLIENTS])
def test_a_delay_past_the_timeout_raises_the_clients_own(server, path, name, late):
    get, *errors = CLIENTS[name]
    server.routes["/s"] = Reply(b"{}") if late == "body" else as_sse(EVENTS)
    with llmcassette.use(path):
        get(f"{server.url}/s", PATIENCE)
    set_delays(path, {"headers": [LONG], "chunk": [0, 0, LONG], "body": [0, LONG]}[late])
    with llmcassette.use(path, timing=True), pytest.raises(errors[0 if late == "headers" else -1]):
        get(f"{server.url}/s", 0.02)


def gzipped(pieces):
    packer = zlib.compressobj(wbits=31)
    return [packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH) for piece in pieces] + [packer.flush()]


@pytest.mark.parametrize(
    ("pieces", "content_type", "headers"),
    [
        (EVENTS, "text/event-stream", {}),
        ([b": hello\r\n\r\n" + event({}, "a", "\r\n")] * 3, "text/event-stream", {}),
        (gzipped(EVENTS), "text/event-stream", {"content-encoding": "gzip"}),
        ([b'{"done": false}\n'] * 3, "application/x-ndjson", {}),
        ([aws_event("chunk", {})] * 3, "application/vnd.amazon.eventstream", {}),
    ],
    ids=["sse", "comments", "gzip", "ndjson", "eventstream"],
)
def test_a_delay_belongs_to_the_chunk_that_was_late(server, path, pieces, content_type, headers, monkeypatch):
    arrived, is_reading, needs_more = [], threading.Event(), stream_capture.Capture.needs_more

    def noticed(capture, seen):
        """The caller's own time is no delay, so the server's wait must not begin before the next read has."""
        is_needed = needs_more(capture, seen)
        if arrived:
            is_reading.set()
        return is_needed

    def body():
        yield b"".join(pieces[:2])
        assert is_reading.wait(PATIENCE)
        yield from slowly(pieces[2:], {0})

    monkeypatch.setattr(stream_capture.Capture, "needs_more", noticed)
    server.routes["/api/chat"] = lambda _: Reply(body(), content_type=content_type, headers=headers)
    chat = {"model": "m", "messages": []}
    with llmcassette.use(path, timing=True), httpx.stream("POST", f"{server.url}/api/chat", json=chat) as answer:
        for piece in answer.iter_raw():
            arrived.append(piece)
    assert delays(path)[2] == 0
    assert total(delays(path)[3]) > 0


def test_the_callers_own_time_is_no_delay(server, path, monkeypatch):
    clock, spent = stream_capture.clock, []
    monkeypatch.setattr(stream_capture, "clock", lambda: clock() + sum(spent))
    server.routes["/s"] = as_sse(EVENTS)
    with llmcassette.use(path, timing=True), httpx.stream("GET", f"{server.url}/s") as answer:
        for _ in answer.iter_raw():
            spent.append(LONG)
    assert sum(map(total, delays(path))) < LONG


def test_keep_alive_comments_break_a_delay_into_silences(server, path):
    server.routes["/s"] = lambda _: as_sse(slowly([EVENTS[0], b": wait\n\n", EVENTS[1]], {1, 2}))
    with llmcassette.use(path, timing=True):
        httpx.get(f"{server.url}/s", timeout=PATIENCE)
    assert len(delays(path)) == 3
    set_delays(path, [0, 0, [0.02, 0.02]])
    with llmcassette.use(path, timing=True):
        assert EVENTS[1] in httpx.get(f"{server.url}/s", timeout=0.03).content


@pytest.mark.parametrize("mode", ["none", "new_episodes"])
def test_the_sdks_retry_times_out_again(server, client, path, mode):
    record(client, path, "hi")
    set_delays(path, [LONG])
    with llmcassette.use(path, timing=True, record_mode=mode) as cassette, pytest.raises(openai.APITimeoutError):
        ask(client.with_options(timeout=0.01, max_retries=1), "hi")
    assert (len(server.seen), cassette.all_played) == (1, True)


@pytest.mark.parametrize("options", [{}, {"timing": False}, {"timing": 0}, {"timing": 0, "chunk_delay": LONG}])
def test_delays_are_not_waited_for_unless_asked(client, path, options):
    with llmcassette.use(path):
        ask(client, "hi", stream=True)
    set_delays(path, [LONG] * 3)
    with llmcassette.use(path, **options):
        assert ask(client.with_options(timeout=0.01), "hi", stream=True) == "echo: hi"


def test_recording_again_keeps_the_delays_of_an_unchanged_answer(client, path):
    record(client, path, "hi")
    assert delays(path) is None
    record(client, path, "hi", record_mode="all", timing=True)
    assert len(delays(path)) == 2
    set_delays(path, [LONG, 0])
    record(client, path, "hi", record_mode="all", timing=True)
    assert delays(path) == [LONG, 0]
    record(client, path, "hi", record_mode="all")
    assert delays(path) is None


def test_a_client_of_the_proxy_waits(server, path):
    server.routes["/s"] = Reply(b"{}")
    with llmcassette.use(path):
        httpx.get(f"{server.url}/s")
    set_delays(path, [PAUSE, PAUSE])
    script = (
        f"import time, urllib.request as u; t = time.time(); print(u.urlopen('{server.url}/s').read(), time.time() - t)"
    )
    with llmcassette.use(path, timing=True) as cassette:
        body, seconds = python("-c", script, env=cassette.env).stdout.split()
    assert (body, float(seconds) >= 1.9 * PAUSE, len(server.seen)) == ("b'{}'", True, 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_pools_worker_records_delays_and_times_out(server, path):
    with llmcassette.use(path, timing=True), ProcessPoolExecutor(1) as pool:
        pool.submit(with_urllib, f"{server.url}/s", PATIENCE).result()
    assert len(delays(path)) == 2
    set_delays(path, [LONG])
    with llmcassette.use(path, timing=True), ProcessPoolExecutor(1) as pool:
        for _ in range(2):
            assert isinstance(pool.submit(with_urllib, f"{server.url}/s", 0.01).exception(), TimeoutError)


def test_a_file_of_format_2_replays_with_its_delays_and_named_values():
    with llmcassette.use(
        ROOT / "tests/formats/2/timed_and_bound.json", record_mode="none", timing=1, bind={"tmp": "/x"}
    ):
        started = time.monotonic()
        answer = httpx.post("http://127.0.0.1:9/v1/completions", json={"model": "m", "prompt": "/x", "stream": True})
        assert time.monotonic() - started >= 0.03
    assert "".join(json.loads(line[6:])["choices"][0]["text"] for line in answer.text.split("\n\n")[:-2]) == "echo: /x"


@pytest.mark.parametrize("value", [-1, "fast", float("nan")])
def test_a_bad_scale_is_named(path, value):
    with pytest.raises(CassetteError, match="timing must be True, False or a number"):
        llmcassette.use(path, timing=value)


def test_a_bad_delay_in_a_file_is_named(client, path):
    record(client, path, "hi")
    set_delays(path, [0, -1])
    with pytest.raises(CassetteError, match=r"response\.delays\[1\]"):
        llmcassette.load(path)
