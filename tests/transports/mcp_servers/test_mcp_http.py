"""MCP as it is known on the wire, whatever client speaks it."""

import gc
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import aiohttp
import anyio
import forked
import httpx
import pytest
from fake import as_json
from helpers import PATIENCE, ROOT, stored
from mcp_clients import MCP, Shop, call, calling

import llmcassette
from llmcassette import CassetteMiss
from llmcassette.transports.mcp.events import Event, EventReader

TOKEN = "d41d8cd98f00b204e9800998ecf8427e"
START = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": "2025-11-25"}}


@pytest.fixture
def shop(tmp_path):
    made = Shop("mcp", tmp_path)
    yield made
    made.stop()


def echo(number, text, **meta):
    params = {"name": "echo", "arguments": {"text": text}, "_meta": meta}
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}


def with_httpx(url, *messages):
    with httpx.Client(timeout=PATIENCE) as client:
        headers = {"mcp-session-id": client.post(url, json=START).headers["mcp-session-id"]}
        return [client.post(url, json=message, headers=headers).text for message in messages]


def with_aiohttp(url, *messages):
    async def main():
        async with aiohttp.ClientSession() as client:
            async with client.post(url, json=START) as start:
                headers = {"mcp-session-id": start.headers["mcp-session-id"]}
                await start.read()
            return [await (await client.post(url, json=message, headers=headers)).text() for message in messages]

    return anyio.run(main)


@pytest.mark.filterwarnings("ignore:.*has not seen the replayed calls")
@pytest.mark.parametrize("client", [with_httpx, with_aiohttp])
@pytest.mark.parametrize("end", ["mcp", "json"])
def test_a_bare_client_gets_its_own_ids_in_the_servers_form_and_a_live_session(shop, path, client, end):
    url = f"{shop.http.url}/{end}"
    with llmcassette.use(path):
        client(url, echo(1, "a"))
    shop.http.sessions.clear()
    with llmcassette.use(path, record_mode="changed"):
        bodies = client(url, echo("x", "a"), echo(9, "b"))
    replies = [json.loads(body.partition("data: ")[2] if end == "mcp" else body) for body in bodies]
    assert [(each["id"], each["result"]["content"][0]["text"]) for each in replies] == [
        ("x", "echo: a"),
        (9, "echo: b"),
    ]
    assert shop.asked() == ["initialize", "echo"] * 2


def test_a_trace_does_not_count_but_a_tenant_does(shop, path):
    with llmcassette.use(path):
        with_httpx(shop.url, echo(1, "a", tenant="ayr", traceparent="00-1"))
    with llmcassette.use(path):
        with_httpx(shop.url, echo(1, "a", tenant="ayr", traceparent="00-2", progressToken=4))
    with pytest.raises(CassetteMiss, match="tenant"), llmcassette.use(path):
        with_httpx(shop.url, echo(1, "a", tenant="ely"))


def test_the_host_and_path_count_but_not_a_loopback_port(shop, path, closed_port):
    shop.run(path, calling("echo a"))
    shop.url = f"{closed_port.replace('127.0.0.1', 'localhost')}/mcp"
    assert shop.run(path, calling("echo a")) == ["echo: a"]
    for shop.url in (f"{closed_port}/other", "http://shop.example/mcp"):
        with pytest.raises(CassetteMiss):
            shop.run(path, calling("echo a"))


def test_two_servers_on_new_ports_keep_their_own_listings(path, tmp_path):
    async def main(shops):
        async with shops[0].session() as first, shops[1].session() as second:
            if shops[1].http.sessions:
                next(iter(shops[1].http.sessions.values())).tools.append("vault")
            sessions = [first, second] + [first] * (not shops[1].http.sessions)
            return [(await session.list_tools()).tools[-1].name for session in sessions]

    for expected in (["die", "vault"], ["die", "vault", "die"]):
        shops = [Shop("mcp", tmp_path), Shop("mcp", tmp_path)]
        with llmcassette.use(path):
            assert anyio.run(main, shops) == expected
        for each in shops:
            each.stop()


@pytest.mark.parametrize(
    "message",
    [
        {"method": "eth_blockNumber", "params": []},
        {"method": "tasks/get", "params": {"id": "t"}},
        {"method": "initialize", "params": {"protocolVersion": 1}},
    ],
)
def test_other_json_rpc_stays_plain_http(server, path, message):
    server.routes["/rpc"] = lambda _: as_json({"jsonrpc": "2.0", "id": 1, "result": "0x1"})
    with llmcassette.use(path):
        httpx.post(f"{server.url}/rpc", json={"jsonrpc": "2.0", "id": 1, **message})
    assert [each["request"]["url"] for each in stored(path)] == [f"{server.url}/rpc"]


def test_a_stream_that_the_server_closes_early_is_resumed(shop, path):
    shop.http.closes_early = True
    assert shop.run(path, calling("echo a")) == shop.run(path, calling("echo a")) == ["echo: a"]
    assert shop.calls() == ["echo"]


@pytest.mark.filterwarnings("ignore:.*has not seen the replayed calls")
def test_a_login_is_asked_for_only_where_a_call_goes_live(shop, path):
    library = __import__("httpx2" if MCP > 1 else "httpx")
    shop.http.token, logins, plain = TOKEN, [], shop.transport

    class Login(library.Auth):
        token = ""

        def auth_flow(self, request):
            request.headers.update({"authorization": f"Bearer {self.token}"} if self.token else {})
            if (yield request).status_code == 401:
                logins.append(request)
                self.token, request.headers["authorization"] = TOKEN, f"Bearer {TOKEN}"
                yield request

    shop.transport = lambda: plain(http_client=library.AsyncClient(auth=Login()))
    with pytest.warns(UserWarning, match="401"):
        shop.run(path, calling("echo a"))
    assert (shop.run(path, calling("echo a")), len(logins)) == (["echo: a"], 1)
    with pytest.warns(UserWarning, match="401"):
        assert shop.run(path, calling("echo a", "echo b"), record_mode="changed") == ["echo: a", "echo: b"]
    assert shop.run(path, calling("echo a", "echo b")) == ["echo: a", "echo: b"]
    assert len(logins) == 2 and TOKEN not in path.read_text()


def test_block_network_stops_a_live_server(shop, path):
    with pytest.raises(CassetteMiss, match="block_network"):
        shop.run(path, calling("echo a"), live=["mcp"], block_network=True)
    assert shop.asked() == []


def test_an_ignored_host_is_left_alone(shop, path):
    async def work(session):
        return await call(session, "echo", "a")

    assert shop.run(path, work, ignore_localhost=True, record_mode="none") == "echo: a"


def test_events_are_the_same_however_they_are_cut():
    stream = b"\xef\xbb\xbfevent: a\r\ndata: 1\r\ndata: 2\r\n\r\n: alive\n\nid: 7\ndata:\n\ndata:3\r\r"
    for size in range(1, len(stream) + 1):
        reader = EventReader()
        found = [event for at in range(0, len(stream), size) for event in reader.feed(stream[at : at + size])]
        assert (found, reader.last_id) == ([Event("a", b"1\n2"), Event("message", b"3")], "7")


CHILD = """
import sys, anyio
from mcp import ClientSession
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp_clients import answering, calling

async def main(url, *steps):
    async with (sse_client if url.endswith("sse") else streamable_http_client)(url) as streams:
        async with ClientSession(*streams[:2], **answering(str.upper)) as session:
            await session.initialize()
            print(await calling(*steps)(session))

anyio.run(main, *sys.argv[1:])
"""


@pytest.mark.filterwarnings("ignore:.*has not seen the replayed calls")
@pytest.mark.parametrize("end", ["mcp", "sse"])
def test_a_child_through_the_proxy(shop, path, tmp_path, end):
    (tmp_path / "child.py").write_text(f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n{CHILD}")

    def child(*steps, **options):
        with llmcassette.use(path, **options) as cassette:
            given = {"preload": ("mcp",), "timeout": PATIENCE, "cwd": tmp_path, "env": os.environ | cassette.env}
            return forked.run("child", f"{shop.http.url}/{end}", *steps, **given).stdout.strip()

    assert child("ask why", "echo a") == "['WHY, accept', 'echo: a']"
    assert child("echo a", "ask why") == "['echo: a', 'WHY, accept']"
    with pytest.raises(CassetteMiss, match=r"\{\+b\+\}"):
        child("echo b")
    assert child("echo a", "echo b", record_mode="changed") == "['echo: a', 'echo: b']"
    assert shop.calls() == ["ask", "echo", "echo"]


def test_a_pools_worker_goes_from_one_cassette_to_the_next(server, tmp_path):
    server.routes["/mcp"] = lambda seen: as_json({"jsonrpc": "2.0", "id": seen.json["id"], "result": {}})
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for name in "aba":
            with llmcassette.use(tmp_path / f"{name}.json"):
                reply = pool.submit(httpx.post, f"{server.url}/mcp", json=echo(name, name)).result(PATIENCE)
            assert reply.json()["id"] == name
            gc.collect()
    assert len(server.seen) == 2
