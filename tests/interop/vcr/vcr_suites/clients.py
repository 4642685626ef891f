"""What a suite may expect of vcrpy. It is recorded on plain vcrpy, and must then pass with and without --llm-vcr."""

import asyncio
import gzip
import json
import os
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import aiohttp
import httpx
import pytest
import requests
import urllib3
import vcr as vcrpy
from vcr.errors import CannotOverwriteExistingCassetteException

URL, CLOSED, KEY = os.environ["SERVER"], os.environ["CLOSED"], os.environ["KEY"]
CHAT = f"{URL}/v1/chat/completions"
IS_REPLAY = "RECORDING" not in os.environ
replay_only = pytest.mark.skipif(not IS_REPLAY, reason="there is nothing to record")
pytestmark = pytest.mark.vcr


def chat(text, **more):
    return {"model": "m", "messages": [{"role": "user", "content": text}], **more}


def said(answer):
    return answer["choices"][0]["message"]["content"]


@pytest.fixture(scope="module")
def vcr_config():
    return {"filter_headers": ["x-private"], "filter_query_parameters": ["nonce"]}


def test_the_cassette(vcr):
    for text in ("a", "b"):
        assert said(httpx.post(CHAT, json=chat(text)).json()) == f"echo: {text}"
    assert [json.loads(each.body) for each in vcr.requests] == [chat("a"), chat("b")]
    assert [each["status"]["code"] for each in vcr.responses] == [200, 200]
    assert len(vcr) == 2
    assert vcr._path.endswith("test_the_cassette.yaml")
    assert vcr.record_mode == ("none" if IS_REPLAY else "once")
    if IS_REPLAY:
        assert (vcr.play_count, dict(vcr.play_counts), vcr.all_played) == (2, {0: 1, 1: 1}, True)
        with pytest.raises(CannotOverwriteExistingCassetteException):
            httpx.post(CHAT, json=chat("a"))
        vcr.rewind()
        assert not vcr.all_played
        assert said(httpx.post(CHAT, json=chat("a")).json()) == "echo: a"


@pytest.mark.vcr(match_on=["method", "uri", "body"])
@pytest.mark.parametrize("post", [httpx.post, requests.post], ids=["httpx", "requests"])
def test_body_matcher(post):
    headers = {"Authorization": f"Bearer {KEY}", "x-private": "private-value"}
    for text in ("é", "b")[:: -1 if IS_REPLAY else 1]:
        url = f"{CHAT}?key={KEY}&nonce={os.getpid()}"
        assert said(post(url, json=chat(text), headers=headers).json()) == f"echo: {text}"


@pytest.mark.vcr(match_on=["uri", "raw_body", "headers"])
def test_exact_matchers():
    assert httpx.get(f"{URL}/empty").text == requests.get(f"{URL}/empty").text == "GET /empty "
    assert requests.post(f"{URL}/form", data={"a": "1"}).text == "POST /form a=1"
    assert said(requests.post(CHAT, json=chat("spaced")).json()) == "echo: spaced"
    with urllib.request.urlopen(f"{URL}/plain") as answer:
        assert answer.read() == b"GET /plain "


@pytest.mark.vcr(match_on=["method", "uri", "body"])
def test_aiohttp():
    async def calls():
        async with aiohttp.ClientSession() as session:
            first = await (await session.request("post", CHAT, json=chat("a"))).json()
            return said(first), await (await session.post(f"{URL}/form", data={"n": 1})).text()

    assert asyncio.run(calls()) == ("echo: a", "POST /form n=1")


def test_streams_and_threads():
    with httpx.stream("POST", CHAT, json=chat("a", stream=True)) as answer:
        assert answer.headers["x-request-id"].startswith("req_")
        assert [line for line in answer.iter_lines() if line][-1] == "data: [DONE]"
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(httpx.get, f"{URL}/thread").result().text == "GET /thread "


def test_uploads_with_a_new_boundary_each_time():
    assert "contents" in httpx.post(f"{URL}/upload", files={"file": ("a.txt", b"contents")}).text


def test_compressed():
    assert httpx.get(f"{URL}/gzip").text == "packed"
    with urllib.request.urlopen(f"{URL}/gzip") as answer:
        body = answer.read()
        assert (gzip.decompress(body) if answer.headers["content-encoding"] else body) == b"packed"


def test_errors_and_retries():
    assert httpx.get(f"{URL}/busy").status_code == 429
    with requests.Session() as session:
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=urllib3.Retry(2, status_forcelist=[503])))
        assert session.get(f"{URL}/flaky").text == "at last"


@pytest.mark.vcr(record_mode="once")
def test_refused_connection():
    with pytest.raises(httpx.ConnectError):
        httpx.get(CLOSED)


@pytest.mark.vcr(ignore_localhost=True)
def test_ignored_host(vcr):
    assert httpx.post(f"{URL}/ignored/v1/chat/completions", json=chat("a")).is_success
    assert len(vcr) == 0


def test_leaving_the_cassette(vcr):
    with vcrpy.patch.force_reset():
        assert requests.get(f"{URL}/ignored").text == "GET /ignored "
    assert len(vcr) == 0


@replay_only
@pytest.mark.block_network
@pytest.mark.vcr("test_named.yaml", ignore_hosts=["localhost"])
def test_borrowed_cassette_and_blocked_network():
    assert httpx.get(f"{URL}/named").text == "GET /named "
    with pytest.raises(RuntimeError, match="Network is disabled"):
        httpx.get(URL.replace("127.0.0.1", "localhost"))


@pytest.mark.default_cassette("test_named")
@pytest.mark.vcr(allow_playback_repeats=True)
def test_default_cassette_and_repeats():
    for _ in range(1 + IS_REPLAY):
        assert httpx.get(f"{URL}/named").text == "GET /named "


def test_nested(vcr):
    with vcrpy.use_cassette("cassettes/inner.yaml") as inner:
        assert httpx.get(f"{URL}/inner").text == "GET /inner "
    assert httpx.get(f"{URL}/outer").text == "GET /outer "
    assert [inner.requests[0].path, vcr.requests[-1].path] == ["/inner", "/outer"]


def test_decorators():
    my_vcr = vcrpy.VCR(cassette_library_dir="cassettes", inject_cassette=True)

    @my_vcr.use_cassette
    async def decorated(cassette):
        async with httpx.AsyncClient() as client:
            return (await client.get(f"{URL}/decorated")).text, len(cassette)

    assert asyncio.run(decorated()) == ("GET /decorated ", 1)


def test_in_process_transports(vcr):
    runs = []

    def application(environ, start):
        runs.append("application")
        start("200 OK", [])
        return [b"application"]

    async def async_application(scope, receive, send):
        runs.append("async application")
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"async"})

    def mocked(request):
        runs.append("mock")
        return httpx.Response(200, stream=httpx.ByteStream(b"mock"))

    assert httpx.Client(transport=httpx.WSGITransport(application)).get(f"{URL}/app").text == "application"
    assert httpx.Client(transport=httpx.MockTransport(mocked)).get(f"{URL}/mock").text == "mock"
    assert asyncio.run(httpx.AsyncClient(transport=httpx.ASGITransport(async_application)).get(URL)).text == "async"
    is_recorded = not vcrpy.__version__.startswith(("8.0", "8.1"))
    assert (len(vcr), len(runs)) == (3 * is_recorded, 0 if IS_REPLAY and is_recorded else 3)
