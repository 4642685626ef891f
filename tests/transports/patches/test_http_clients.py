"""Any HTTP call, through each client library."""

import asyncio
import gzip
import http.client
import io
import json
import pickle
import ssl
import sys
import threading
import urllib.request
import zlib

import aiohttp
import aiohttp.test_utils
import aiohttp.web
import brotli
import httpcore
import httplib2
import httpx
import httpx2
import pytest
import requests
import tornado.httpclient
import trio
import trustme
import urllib3
import zstandard
from fake import Reply
from helpers import PATIENCE, recent, round_trip, stored

import llmcassette


def by_httpx(library):
    def call(method, url, body):
        answer = library.request(method, url, content=body, follow_redirects=True)
        return answer.status_code, answer.headers, answer.content

    return call


def by_async_httpx(run):
    async def call(method, url, body):
        async with httpx2.AsyncClient(follow_redirects=True) as client:
            answer = await client.request(method, url, content=body)
        return answer.status_code, answer.headers, answer.content

    return lambda *arguments: run(call, *arguments)


def by_requests(method, url, body):
    answer = requests.request(method, url, data=body)
    return answer.status_code, answer.headers, answer.content


def by_urllib3(method, url, body):
    answer = urllib3.PoolManager().request(method, url, body=body)
    return answer.status, answer.headers, answer.data


def by_urllib(method, url, body):
    with urllib.request.urlopen(urllib.request.Request(url, body, method=method)) as answer:
        return answer.status, answer.headers, answer.read()


def by_httplib2(method, url, body):
    answer, content = httplib2.Http().request(url, method, body)
    return answer.status, answer, content


async def by_aiohttp(method, url, body):
    async with aiohttp.request(method, url, data=body) as answer:
        return answer.status, answer.headers, await answer.read()


async def by_tornado(method, url, body):
    answer = await tornado.httpclient.AsyncHTTPClient().fetch(url, method=method, body=body)
    return answer.code, answer.headers, answer.body


class OnHttpcore(httpx.BaseTransport):
    def handle_request(self, request):
        with httpcore.ConnectionPool() as pool:
            answer = pool.request(request.method, str(request.url), headers=request.headers.raw, content=request.read())
        return httpx.Response(answer.status, headers=answer.headers, content=answer.content)


class OnAsyncHttpcore(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request):
        given = {"headers": request.headers.raw, "content": await request.aread()}
        async with httpcore.AsyncConnectionPool() as pool:
            answer = await pool.request(request.method, str(request.url), **given)
        return httpx.Response(answer.status, headers=answer.headers, content=answer.content)


async def by_async_httpcore(method, url, body):
    answer = await httpx.AsyncClient(transport=OnAsyncHttpcore(), follow_redirects=True).request(
        method, url, content=body
    )
    return answer.status_code, answer.headers, answer.content


CLIENTS = {
    "httpcore": by_httpx(httpx.Client(transport=OnHttpcore())),
    "async httpcore": lambda *arguments: asyncio.run(by_async_httpcore(*arguments)),
    "httpx": by_httpx(httpx),
    "httpx2": by_httpx(httpx2),
    "httpx2 on asyncio": by_async_httpx(lambda call, *arguments: asyncio.run(call(*arguments))),
    "httpx2 on trio": by_async_httpx(trio.run),
    "requests": by_requests,
    "urllib3": by_urllib3,
    "urllib": by_urllib,
    "httplib2": by_httplib2,
    "aiohttp": lambda *arguments: asyncio.run(by_aiohttp(*arguments)),
    "tornado": lambda *arguments: asyncio.run(by_tornado(*arguments)),
}
each_client = pytest.mark.parametrize(
    "send", [(recent if name == "httpx2 on asyncio" else pytest.param)(send, id=name) for name, send in CLIENTS.items()]
)
BODIES = [
    ("application/json", b'{"a":1.50,"b":"\\u00e9"}'),
    ("application/json", b'{\n  "a": [\n    1,\n    2\n  ]\n}\n'),
    ("application/json", b'{ "odd" :1}'),
    ("application/json", b'[NaN,-Infinity,"\\ud800",123456789012345678901234567890]'),
    ("application/json", b'{"__data__":1,"__type__":"x"}'),
    ("application/json", b"[" * 5000 + b"]" * 5000),
    ("application/json", b"null"),
    ("text/html; charset=latin-1", "é".encode("latin-1")),
    ("application/x-ndjson", b'{"a": 1}\n\nnot json\n{"b": 2}'),
    ("text/event-stream", b": hi\r\n\r\nevent: e\r\nid: 1\r\ndata: a\r\ndata: b\r\n\r\ndata: cut"),
    (None, bytes(range(256))),
    ("text/plain", b""),
]


@each_client
def test_bodies_replay_byte_for_byte(server, path, send):
    server.routes = {f"/{n}": Reply(body, content_type=kind) for n, (kind, body) in enumerate(BODIES)}

    def calls():
        answers = [send("POST", f"{server.url}/{n}", body) for n, (_, body) in enumerate(BODIES)]
        return [(headers.get("content-type"), content) for _, headers, content in answers]

    assert round_trip(server, path, calls) == BODIES


@each_client
def test_redirects_chunked_bodies_head_and_no_content(server, path, send):
    server.routes["/old"] = Reply(status=302, headers={"location": "/new?a=1"})
    server.routes["/new"] = Reply([b"a", b"b"], content_type="text/plain")
    server.routes["/none"] = Reply(status=204, content_type=None)

    def calls():
        return (
            send("GET", f"{server.url}/old", None)[::2],
            send("HEAD", f"{server.url}/head", None)[1]["content-length"],
            send("DELETE", f"{server.url}/none", None)[::2],
        )

    assert round_trip(server, path, calls) == ((200, b"ab"), "11", (204, b""))


@each_client
def test_a_miss_reaches_no_server(server, path, send):
    with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path, record_mode="none"):
        send("GET", f"{server.url}/x", None)
    assert not server.seen
    assert send("GET", f"{server.url}/x", None)[2] == b"GET /x "


@each_client
def test_https_replays_with_no_connection(path, send):
    path.write_text(
        json.dumps({"request": {"method": "GET", "url": "https://localhost/x"}, "response": {"body": "ok"}})
    )
    with llmcassette.use(path):
        assert send("GET", "https://127.0.0.1:9/x", None)[2] == b"ok"


@each_client
@pytest.mark.parametrize("failure", ["refused", "reset"])
def test_a_failure_before_the_headers_warns_or_replays_as_the_clients_own_error(
    server, closed_port, path, send, failure
):
    server.routes["/x"] = hang_up
    url = f"{closed_port if failure == 'refused' else server.url}/x"
    with pytest.raises(Exception) as outside:
        send("POST", url, b"a")
    with (
        pytest.warns(UserWarning, match="not stored.*record_errors"),
        llmcassette.use(path),
        pytest.raises(outside.type),
    ):
        send("POST", url, b"a")
    assert not path.exists()
    with llmcassette.use(path, record_errors=True), pytest.raises(outside.type):
        send("POST", url, b"a")
    seen = len(server.seen)
    with llmcassette.use(path, record_mode="none") as cassette, pytest.raises(Exception) as replayed:
        send("POST", url, b"a")
    assert (replayed.type, cassette.all_played, len(server.seen)) == (outside.type, True, seen)


def hang_up(_):
    raise ConnectionAbortedError


async def aiohttp_with(url, **limits):
    async with aiohttp.request("GET", url, timeout=aiohttp.ClientTimeout(**limits)):
        pass


async def tornado_with(url, seconds):
    await tornado.httpclient.AsyncHTTPClient().fetch(url, request_timeout=seconds)


IMPATIENT = {
    "httpx": lambda url, seconds: httpx.get(url, timeout=httpx.Timeout(PATIENCE, read=seconds)),
    "requests": lambda url, seconds: requests.get(url, timeout=(PATIENCE, seconds)),
    "urllib": lambda url, seconds: urllib.request.urlopen(url, timeout=seconds),
    "aiohttp, total": lambda url, seconds: asyncio.run(aiohttp_with(url, total=seconds)),
    "aiohttp, read": lambda url, seconds: asyncio.run(aiohttp_with(url, sock_read=seconds)),
    "tornado": lambda url, seconds: asyncio.run(tornado_with(url, seconds)),
}


@pytest.mark.parametrize("send", IMPATIENT.values(), ids=IMPATIENT)
def test_a_timeout_before_the_headers_replays_with_no_wait(server, path, send):
    server.routes["/x"] = lambda _: ended.wait(PATIENCE) and Reply()
    ended = threading.Event()
    with llmcassette.use(path, record_errors=True), pytest.raises(Exception, match=r"(?i)time|^$") as live:
        send(f"{server.url}/x", 0.2)
    with llmcassette.use(path), pytest.raises(Exception) as replayed:
        send(f"{server.url}/x", 10_000)
    ended.set()
    assert replayed.type is live.type


@each_client
def test_verify_sends_the_call_and_gives_the_recorded_answer(server, path, send):
    def call():
        body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "a"}], "stream": True}).encode()
        return send("POST", f"{server.url}/v1/chat/completions", body)[2]

    with llmcassette.use(path):
        call()
    with llmcassette.use(path):
        recorded = call()
    server.say, compared = lambda _: "other words", []
    with llmcassette.use(path, record_mode="verify", judge=lambda old, new: not compared.append((old.text, new.text))):
        assert call() == recorded
    assert compared == [("echo: a", "other words")]


def lines_by_http_client(url, lines):
    connection = http.client.HTTPConnection(url.split("/")[2])
    connection.putrequest("POST", "/v1/messages")
    for line in [*lines, ("content-length", 2)]:
        connection.putheader(*line)
    connection.endheaders(b"{}")
    connection.getresponse().read()
    connection.close()


async def lines_by_aiohttp(url, lines):
    async with aiohttp.request("POST", url, headers=lines, data=b"{}") as answer:
        await answer.read()


async def lines_by_tornado(url, lines):
    headers = tornado.httputil.HTTPHeaders()
    for line in lines:
        headers.add(*line)
    await tornado.httpclient.AsyncHTTPClient().fetch(url, method="POST", headers=headers, body=b"{}")


WITH_HEADER_LINES = {
    "http.client": lines_by_http_client,
    "http.client, folded": lambda url, lines: lines_by_http_client(
        url, [(lines[0][0], f"{lines[0][1]},", lines[1][1])] if lines[1:] else lines
    ),
    "httpcore": lambda url, lines: httpcore.request("POST", url, headers=lines, content=b"{}"),
    "httpx": lambda url, lines: httpx.post(url, headers=lines, content=b"{}"),
    "urllib3": lambda url, lines: urllib3.request("POST", url, headers=urllib3.HTTPHeaderDict(lines), body=b"{}"),
    "aiohttp": lambda *arguments: asyncio.run(lines_by_aiohttp(*arguments)),
    "tornado": lambda *arguments: asyncio.run(lines_by_tornado(*arguments)),
}


@pytest.mark.parametrize("send", WITH_HEADER_LINES.values(), ids=WITH_HEADER_LINES)
def test_repeated_header_lines_are_one_list(server, path, send):
    def call(*betas):
        with llmcassette.use(path):
            send(f"{server.url}/v1/messages", [("anthropic-beta", beta) for beta in betas])

    server.routes["/v1/messages"] = Reply(b"{}")
    call("a", "b"), call("a", "b"), call("a, b")
    for changed in ("other", "b"), ("a", "other"):
        with pytest.raises(llmcassette.CassetteMiss):
            call(*changed)
    assert len(server.seen) == 1


def test_tornado_replays_where_a_redirect_led_and_streams(server, path):
    server.routes["/old"] = Reply(status=302, headers={"location": "/new"})

    async def fetch():
        pieces = []
        answer = await tornado.httpclient.AsyncHTTPClient().fetch(f"{server.url}/old", streaming_callback=pieces.append)
        return answer.effective_url, b"".join(pieces)

    assert round_trip(server, path, lambda: asyncio.run(fetch())) == (f"{server.url}/new", b"GET /new ")


def test_an_upload_is_read_as_the_library_reads_it(server, path):
    class Short:
        def __init__(self):
            self.data = io.BytesIO(b"0123456789")

        def read(self, size):
            return self.data.read(3)

        def __len__(self):
            return 10

    assert round_trip(server, path, lambda: requests.post(server.url, data=Short()).content) == b"POST / 0123456789"


def test_a_chunk_that_looks_like_the_end_of_an_upload_is_not(server, path):
    def upload(last):
        return urllib.request.urlopen(server.url, iter([b"count\r\n0\r\n", last])).read()

    assert round_trip(server, path, lambda: upload(b"1")) == b"POST / count\r\n0\r\n1"
    with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path):
        upload(b"2")


@pytest.mark.filterwarnings("ignore:.*ConnectionRefusedError was not stored")
@pytest.mark.parametrize("options", [{"record_mode": "off"}, {"ignore_localhost": True}, {}])
def test_connect_connects_where_the_request_will_go_live(closed_port, path, options):
    with llmcassette.use(path, **options), pytest.raises(ConnectionRefusedError):
        http.client.HTTPConnection(closed_port.removeprefix("http://")).connect()


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), recent("zstd", zstandard.compress)],
)
def test_compressed_replies_replay_without_the_library(server, path, monkeypatch, encoding, compress):
    body = b'{"text":"%b"}' % (b"word " * 50)
    server.routes["/x"] = Reply(compress(body), headers={"content-encoding": encoding})
    with llmcassette.use(path):
        assert httpx.get(f"{server.url}/x").content == body
    for name in ("brotli", "brotlicffi", "zstandard"):
        monkeypatch.setitem(sys.modules, name, None)
    path.write_text(path.read_text().replace("word word", "edited"))
    with llmcassette.use(path):
        answer = httpx.get(f"{server.url}/x")
    assert "edited" in answer.json()["text"] and "content-encoding" not in answer.headers
    assert int(answer.headers["content-length"]) == len(answer.content)


@pytest.mark.parametrize("name", ["requests", "aiohttp"])
def test_gzip_through_clients_that_decode_at_other_levels(server, path, name):
    server.routes["/x"] = Reply(gzip.compress(b'{"a":1}'), headers={"content-encoding": "gzip"})
    assert round_trip(server, path, lambda: CLIENTS[name]("GET", f"{server.url}/x", None)[2]) == b'{"a":1}'
    assert stored(path)[0]["response"]["body"] == {"__data__": {"a": 1}}


def test_uploads_from_files_generators_and_forms(server, path):
    async def form():
        data = aiohttp.FormData({"a": "1", "file": io.BytesIO(b"\xff\x00")})
        return (await by_aiohttp("POST", f"{server.url}/form", data))[0]

    def calls():
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        answers = []
        for body in (iter([b"a", b"b"]), io.BytesIO(b"file")):
            connection.request("PUT", "/raw", body)
            answers.append(connection.getresponse().read())
        connection.close()
        answers.append(requests.put(f"{server.url}/raw", data=iter([b"c", b"d"])).content)
        answers.append(httpx.put(f"{server.url}/raw", content=iter([b"e"])).content)
        return answers, requests.post(f"{server.url}/form", files={"f": b"x"}).status_code, asyncio.run(form())

    assert round_trip(server, path, calls)[0] == [b"PUT /raw " + body for body in (b"ab", b"file", b"cd", b"e")]


def test_aiohttp_readline_advances(server, path):
    server.routes["/x"] = Reply(b"a\nb\n", content_type="text/plain")

    async def lines():
        async with aiohttp.ClientSession() as session, session.get(f"{server.url}/x") as answer:
            return [await answer.content.readline() for _ in range(3)]

    assert round_trip(server, path, lambda: asyncio.run(lines())) == [b"a\n", b"b\n", b""]


def test_an_application_under_test_runs_and_its_own_calls_are_recorded(server, path):
    runs = []

    def application(environ, start_response):
        runs.append(1)
        start_response("200 OK", [])
        return [httpx.get(f"{server.url}/inner").content]

    client = httpx.Client(transport=httpx.WSGITransport(application))
    assert round_trip(server, path, lambda: client.get("http://localhost/").text) == "GET /inner "
    assert len(runs) == 2 and len(stored(path)) == 1


@pytest.mark.parametrize("name", ["httpx", "requests", "urllib"])
def test_through_a_proxy_the_targets_own_url_is_recorded(server, path, monkeypatch, name):
    monkeypatch.setenv("http_proxy", server.url)
    monkeypatch.setattr("urllib.request._opener", None)
    url = "http://127.0.0.1:9/x"
    assert round_trip(server, path, lambda: CLIENTS[name]("GET", url, None)[2]) == f"GET {url} ".encode()
    assert stored(path)[0]["request"]["url"] == url


def test_urllib3_retries_go_through_the_tries_of_a_cassette(path):
    request = {"method": "GET", "url": "http://127.0.0.1:9/x"}
    path.write_text(json.dumps([{"request": request, "response": {"status": n, "body": None}} for n in (503, 200)]))
    with llmcassette.use(path):
        retries = urllib3.Retry(2, status_forcelist=[503])
        assert urllib3.PoolManager().request(**request, retries=retries).status == 200


async def test_a_websocket_is_live_with_a_warning_and_then_a_miss(path):
    async def greet(request):
        await (socket := aiohttp.web.WebSocketResponse()).prepare(request)
        await socket.send_str("hello")
        return socket

    (application := aiohttp.web.Application()).router.add_get("/", greet)
    async with aiohttp.test_utils.TestServer(application) as server, aiohttp.ClientSession() as session:
        with pytest.warns(UserWarning, match="WebSocket"), llmcassette.use(path):
            async with session.ws_connect(server.make_url("/")) as socket:
                assert await socket.receive_str() == "hello"
        with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path, record_mode="none"):
            await session.ws_connect(server.make_url("/"))


@pytest.mark.parametrize("name", ["httpx", "requests", "urllib", "aiohttp"])
def test_recording_over_tls(server, path, tmp_path, monkeypatch, name):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").configure_cert(serving := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.setenv(variable, str(tmp_path / "ca.pem"))
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", ssl.create_default_context())
    monkeypatch.setattr("urllib.request._opener", None)
    url = server.with_tls(serving)
    assert round_trip(server, path, lambda: CLIENTS[name]("POST", f"{url}/x", b"a")[2]) == b"POST /x a"
    assert stored(path)[0]["request"]["url"] == f"{url}/x"


@pytest.mark.parametrize("library", [httpx, httpx2])
@pytest.mark.parametrize("body", [b"data: a\n\n", [b"data: a\n\n"]], ids=["text", "stream"])
def test_a_replayed_httpx_response_behaves_as_a_live_one(server, path, library, body):
    server.routes["/x"] = Reply(body, content_type="text/plain" if isinstance(body, bytes) else "text/event-stream")

    def calls():
        whole = library.get(f"{server.url}/x")
        facts = [pickle.loads(pickle.dumps(whole)).content, whole.num_bytes_downloaded, [*whole.iter_bytes(4)]]
        with library.stream("GET", f"{server.url}/x") as answer:
            facts += [[*answer.iter_lines()], answer.is_closed, answer.elapsed.total_seconds() >= 0]
            with pytest.raises(library.StreamConsumed):
                answer.read()
        return facts

    assert round_trip(server, path, calls)[:2] == [b"data: a\n\n", 9]


def test_each_line_of_a_header_that_http_client_repeats_counts(server, path):
    def send(*betas):
        connection = http.client.HTTPConnection(server.url.removeprefix("http://"))
        connection.putrequest("GET", "/a")
        for beta in betas:
            connection.putheader("anthropic-beta", beta)
        connection.endheaders()
        return connection.getresponse().read()

    assert round_trip(server, path, lambda: send("short-context", "tools")) == b"GET /a "
    with pytest.raises(llmcassette.CassetteMiss, match="long"), llmcassette.use(path):
        send("long-context", "tools")
