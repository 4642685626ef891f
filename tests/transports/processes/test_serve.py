"""`llmcassette serve`, as a real subprocess."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import anthropic
import httpx
import openai
import pytest
import ways_in
from fake import as_sse, event
from helpers import PATIENCE, ask, command, record, texts, user

import llmcassette


@contextmanager
def serving(*arguments):
    with subprocess.Popen(
        [sys.executable, "-m", "llmcassette", "serve", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@pytest.fixture
def url(server, client, tmp_path, path):
    server.routes["/broken"] = as_sse([event("a")], broken=True)
    with llmcassette.use(path):
        ask(client, "red roses"), ask(client, "a longer answer", stream=True)
        with pytest.raises(httpx.RemoteProtocolError):
            httpx.get(f"{server.url}/broken")
    before = path.read_bytes()
    with serving(tmp_path, "--port", "0", "--chunk-delay", "0.02") as address:
        yield address
    assert path.read_bytes() == before and len(server.seen) == 3


def test_the_sdk_gets_answers_as_often_as_it_asks(url):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="any")
    assert url.startswith("http://127.0.0.1:")
    assert [ask(client, "red roses") for _ in range(2)] == ["echo: red roses"] * 2
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.get(f"{url}/broken")


def test_curl_gets_one_http_chunk_per_event(url):
    body = json.dumps({"model": "m", "messages": user("a longer answer"), "stream": True})
    raw = subprocess.check_output(["curl", "-sS", "--raw", "--noproxy", "*", "-d", body, f"{url}/v1/chat/completions"])
    pieces = raw.split(b"\r\n")[1:-3:2]
    assert [piece.count(b"data: ") for piece in pieces] == [1] * 8 and pieces[-1] == b"data: [DONE]\n\n"


async def test_fifty_concurrent_streams(url):
    async def talk():
        stream = await client.chat.completions.create(model="m", messages=user("a longer answer"), stream=True)
        await all_open.wait()
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    all_open = asyncio.Barrier(50)
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="any", max_retries=0, timeout=PATIENCE) as client:
        assert await asyncio.gather(*(talk() for _ in range(50))) == ["echo: a longer answer"] * 50


@pytest.mark.recent_clients
def test_a_miss_is_a_400_in_the_providers_shape(url):
    import ollama

    with pytest.raises(openai.BadRequestError) as error:
        ask(openai.OpenAI(base_url=f"{url}/v1", api_key="any"), "blue roses")
    assert "[-red-]{+blue+} roses" in error.value.body["message"]
    with pytest.raises(anthropic.BadRequestError) as error:
        anthropic.Anthropic(base_url=url, api_key="any").messages.create(model="m", max_tokens=1, messages=user("a"))
    assert error.value.body["type"] == "error" and "no recording" in error.value.body["error"]["message"]
    with pytest.raises(ollama.ResponseError, match=r"^llmcassette: no recording"):
        ollama.Client(url).chat("m", user("a"))


def test_foreign_hosts_and_origins_learn_nothing(url):
    body = {"model": "m", "messages": user("blue roses")}
    answer = httpx.post(f"{url}/v1/chat/completions", json=body, headers={"host": "rebound.example"})
    assert answer.status_code == 403 and "roses" not in answer.text
    for origin, allowed in ("https://site.example", None), ("http://localhost:5173",) * 2:
        answer = httpx.options(url, headers={"origin": origin, "access-control-request-method": "POST"})
        assert answer.headers.get("access-control-allow-origin") == allowed


def test_malformed_and_oversized_requests_get_a_4xx_and_it_keeps_serving(url):
    head = b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\n"
    requests = {
        b"nonsense\r\n\r\n": 400,
        b"GET / HTTP/9.9\r\n\r\n": 400,
        b"BREW / HTTP/1.1\r\nhost: localhost\r\n\r\n": 400,
        b"GET /" + b"a" * 70_000 + b" HTTP/1.1\r\nhost: localhost\r\n\r\n": 414,
        head + b"content-length: -1\r\n\r\n": 400,
        head + b"content-length: 99\r\n\r\nshort": 400,
        head + b"content-length: 99999999999\r\n\r\n": 413,
        head + b"transfer-encoding: chunked\r\n\r\nzz\r\n": 400,
        head + b"content-length: 100000\r\n\r\n" + b"[" * 100_000: 400,
        head + b"content-length: 3\r\n\r\n{\xff}": 400,
    }
    for request, status in requests.items():
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=PATIENCE) as connection:
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
            assert connection.makefile("rb").readline().split()[:2] == [b"HTTP/1.1", b"%d" % status], request[:70]
    assert ask(openai.OpenAI(base_url=f"{url}/v1", api_key="any"), "red roses") == "echo: red roses"


def test_a_port_in_use_is_one_line(url, path):
    done = command("serve", path, "--port", url.rpartition(":")[2])
    assert done.returncode == 1 and done.stderr.startswith("llmcassette: cannot listen")


def test_chunk_delay_paces_a_stream(server, path):
    server.routes["/s"] = as_sse([event({"n": n}) for n in range(4)])
    with llmcassette.use(path):
        live = httpx.get(f"{server.url}/s").content
    with serving(path, "--port", "0", "--chunk-delay", "0.2") as url, httpx.Client(timeout=PATIENCE) as client:
        started = time.monotonic()
        assert client.get(f"{url}/s").content == live
        assert time.monotonic() - started >= 3 * 0.2


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_is_saved_by_the_time_that_its_client_has_the_answer(server, path, stream):
    prompt, server.say = "Some words. " * 20_000, lambda _: "noted"  # it takes a while to store
    with ways_in.serving(path, "--upstream", server.url) as process:
        said = ask(openai.OpenAI(base_url=f"{process.url}/v1", api_key="any"), prompt, stream=stream)
        os.kill(process.pid, signal.SIGKILL)
    assert [said] == texts(path) == ["noted"]


@pytest.mark.parametrize(("live", "status"), [("echo: a", 0), ('{"now": "in JSON"}', 1)])
def test_mode_verify_prints_its_findings_and_fails_on_a_change(server, client, path, live, status):
    record(client, path, "a")
    server.say = lambda _: live
    with ways_in.serving(path, "--upstream", server.url, "--record-mode", "verify") as process:
        assert ask(openai.OpenAI(base_url=f"{process.url}/v1", api_key="any"), "a") == "echo: a"
    assert process.returncode == status and ("1 changed" if status else "1 same") in process.stderr
    assert ("POST /v1/chat/completions is changed" in process.stderr) == bool(status)


def test_equal_requests_that_arrive_together_are_paid_for_once(server, path):
    all_sent = threading.Event()
    sent = threading.Barrier(4, action=all_sent.set)
    server.say = lambda _: "noted" if all_sent.wait(PATIENCE) else "late"

    def trace(step, _):
        if step == "http11.send_request_body.complete":
            sent.wait(PATIENCE)

    def post(url):
        body = {"model": "m", "messages": user("a")}
        return client.post(f"{url}/v1/chat/completions", json=body, extensions={"trace": trace}).status_code

    with serving(path, "--upstream", server.url) as url, httpx.Client() as client, ThreadPoolExecutor(4) as pool:
        assert [*pool.map(post, [url] * 4)] == [200] * 4
    assert (texts(path), len(server.seen)) == (["noted"], 1)
