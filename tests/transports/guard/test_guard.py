"""Connections that no patch makes. Every name here leads to a loopback server of the test's own."""

import asyncio
import socket
import sys
from contextlib import suppress

import anyio
import httpx
import pytest
import trio
from helpers import ask, python, record, user

import llmcassette
from llmcassette import CassetteMiss


@pytest.fixture
def port(server, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **options: resolve("127.0.0.1", *rest, **options))
    return int(server.url.rpartition(":")[2])


def by_socket(host, port):
    socket.create_connection((host, port)).close()


def by_asyncio(host, port):
    async def connect():
        (await asyncio.open_connection(host, port))[1].close()

    asyncio.run(connect())


def by_trio(host, port):
    async def connect():
        with trio.socket.socket() as sock:
            await sock.connect((host, port))

    trio.run(connect)


def look_up(host):
    """Only the event, as the interpreter raises it before it asks anyone."""
    sys.audit("socket.getaddrinfo", host, 443, 0, 0, 0)


HOSTS = ["api.openai.com", "API.Anthropic.com.", "bedrock-runtime.eu-west-1.amazonaws.com", "x.openai.azure.com"]


@pytest.mark.parametrize("host", [*HOSTS, "us-central1-aiplatform.googleapis.com", "api.cohere.com"])
@pytest.mark.parametrize("connect", [by_socket, by_asyncio, lambda host, _: look_up(host)])
def test_a_providers_host_is_a_miss_that_names_host_library_and_remedy(path, port, host, connect):
    message = rf"(?i)(test_guard|asyncio) would connect to the model server {host.rstrip('.')}:\d+ .*ignore_hosts"
    with pytest.raises(CassetteMiss, match=message), llmcassette.use(path, record_mode="none"):
        connect(host, port)


@pytest.mark.parametrize("connect", [by_socket, by_asyncio, by_trio])
def test_the_address_of_the_cassettes_own_model_calls_is_a_miss_even_if_swallowed(client, path, port, connect):
    record(client, path, "a")
    with pytest.raises(CassetteMiss, match=f"127.0.0.1:{port}"), llmcassette.use(path), suppress(BaseException):
        connect("127.0.0.1", port)
    with llmcassette.use(path, ignore_hosts=[f"127.0.0.1:{port + 1}", f"localhost:{port}"]):
        by_socket("localhost", port)
        ask(client, "a")


def test_other_hosts_work_and_are_named_once(suite, port):
    source = f"""
    import socket
    resolve = socket.getaddrinfo
    socket.getaddrinfo = lambda _, *rest: resolve("127.0.0.1", *rest)
    def connect(*hosts):
        for host in hosts: socket.create_connection((host, {port})).close()
    @llmcassette.use(record_mode="none")
    def test_replaying(): connect("db.example", "db.example", "localhost", "s3.amazonaws.com")
    @llmcassette.use
    def test_recording(): connect("api.openai.com")
    """
    suite.write(test_a=source)
    named = "llmcassette: live and not recorded: test_a connected to"
    lines = [f"{named} db.example:{port} (test_a.py::test_replaying)", f"{named} s3.amazonaws.com:*"]
    lines += [f"{named} the model server api.openai.com:*", "llmcassette: 0 replayed, 0 recorded, 1 live*"]
    suite.run("-p", "xdist", "-n1", passed=2).stdout.fnmatch_lines(lines, consecutive=True)
    logged = suite.run("-p", "no:llmcassette", "-p", "no:logging", "-s", passed=2).stderr.lines
    assert [line.split()[-1] for line in logged] == [
        f"{host}:{port}" for host in ("db.example", "s3.amazonaws.com", HOSTS[0])
    ]


def test_block_network_allows_only_what_is_recorded_or_exempt(server, client, path, port, tmp_path, monkeypatch):
    async def talk():
        async with httpx.AsyncClient() as async_client:
            await async_client.get(f"http://localhost:{port}/async")

    monkeypatch.chdir(tmp_path)
    with llmcassette.use(path, block_network=True, ignore_hosts=[f"db.example:{port}"]) as cassette:
        ask(client, "a"), asyncio.run(talk()), by_socket("db.example", port)
        with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as unix:
            listener.bind("s"), listener.listen(), unix.connect("s")
    assert len(cassette.recordings) == 2
    blocked = [
        lambda: by_socket("127.0.0.1", port),
        lambda: look_up("other.example"),
        lambda: by_socket("db.example", 1),
    ]
    for connect in blocked:
        with (
            pytest.raises(CassetteMiss, match="block_network"),
            llmcassette.use(path, block_network=True, ignore_hosts=[f"db.example:{port}"]),
        ):
            connect()
    with (
        pytest.raises(CassetteMiss, match="block_network"),
        llmcassette.use(path, block_network=True, record_mode="off"),
    ):
        ask(client, "over the connection that is open")
    with llmcassette.use(tmp_path / "other", block_network=True, ignore_localhost=True):
        by_socket("127.0.0.1", port)
    assert len(server.seen) == 2


def by_anyio(host, port):
    async def connect():
        await (await anyio.connect_tcp(host, port)).aclose()

    asyncio.run(connect())


def by_trio_stream(host, port):
    async def connect():
        await (await trio.open_tcp_stream(host, port)).aclose()

    trio.run(connect)


@pytest.mark.parametrize("connect", [by_socket, by_asyncio, by_anyio, by_trio_stream])
def test_a_connection_is_judged_by_the_name_that_the_program_gave(path, port, connect):
    with llmcassette.use(path, block_network=True, ignore_hosts=["db.example"]):
        connect("db.example", port)
    with pytest.raises((CassetteMiss, BaseExceptionGroup)) as raised, llmcassette.use(path, block_network=True):
        connect("other.example", port)
    assert "would connect to other.example" in repr(raised.value)


def test_a_debugger_may_reach_its_other_half(server, tmp_path):
    pytest.importorskip("debugpy")
    script = f"""
import debugpy.server, llmcassette
from _pydevd_bundle.pydevd_comm import start_client
with llmcassette.use("c.json", block_network=True):
    print(start_client("127.0.0.1", {server.url.rpartition(":")[2]}).getpeername()[0])"""
    assert python("-c", script, cwd=tmp_path).stdout == "127.0.0.1\n"


@pytest.mark.parametrize("how", [["--llm-block-network"], ["-o", "llmcassette_block_network=1", "-p", "xdist", "-n1"]])
def test_the_flag_covers_unmarked_tests_fixtures_and_imports(suite, server, how):
    suite.write(
        test_a="""
        import asyncio, contextlib
        @pytest.fixture(scope="session")
        def shared(): get("fixture")
        def test_fixture(shared): pass
        def test_unmarked(): get("unmarked")
        def test_swallowed():
            with contextlib.suppress(BaseException): get("swallowed")
        @llmcassette.use
        def test_recorded(): get("recorded")
        def test_loop(): asyncio.run(asyncio.sleep(0))
        """,
        test_b="try: get('import')\nexcept BaseException: pass\ndef test_it(): pass",
    )
    suite.run(*how, "--continue-on-collection-errors", passed=2, failed=2, errors=2)
    assert [seen.path for seen in server.seen] == ["/recorded"]


CHAT = """
def chat(): urllib.request.urlopen("{}/v1/completions", b'{{"model": "m", "prompt": "a"}}').read()
"""


def test_in_mode_none_a_test_with_no_cassette_is_counted_and_named(suite, server):
    suite.write(test_a=CHAT.format(server.url) + "def test_forgot(): chat(), chat()\ndef test_other(): get(1)")
    lines = ["*connected to the model server 127.0.0.1:* (test_a.py::test_forgot, with no cassette)", "* 2 live;*"]
    suite.run("--llm-record=none", passed=2).stdout.fnmatch_lines(lines)
    suite.run(passed=2).stdout.no_fnmatch_line("llmcassette*")


def test_pytest_recordings_mode_none_counts_if_it_was_given_and_ours_was_not(suite, server):
    suite.write(test_a="@llmcassette.use\ndef test_it(): get(1)")
    suite.run("-p", "recording", "--record-mode=none", failed=1)
    suite.run("-p", "recording", "--record-mode=none", "--llm-record=off", passed=1)
    suite.run("-p", "recording", passed=1)
    assert len(server.seen) == 2


async def test_a_task_that_outlives_its_cassette_calls_no_model(server, path, port):
    async def later(call):
        await ended.wait()
        return await call

    ended, body = asyncio.Event(), {"model": "m", "messages": user("a")}
    async with httpx.AsyncClient(base_url=server.url) as client:
        async with llmcassette.use(path, record_mode="none"):
            calls = (
                client.post("/v1/chat/completions", json=body),
                asyncio.open_connection(HOSTS[0], port),
                client.get("/x"),
            )
            tasks = [asyncio.create_task(later(call)) for call in calls]
        ended.set()
        *misses, other = await asyncio.gather(*tasks, return_exceptions=True)
        assert all(isinstance(miss, CassetteMiss) and "outlived" in str(miss) for miss in misses)
        assert other.text == "GET /x " and len(server.seen) == 1
        assert (await client.post("/v1/chat/completions", json=body)).is_success


def by_grpc(port):
    import grpc

    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        channel.unary_unary("/a/b")(b"", timeout=1)


def by_async_grpc(port):
    import grpc

    async def call():
        async with grpc.aio.insecure_channel(f"dns:///127.0.0.1:{port}") as channel:
            await channel.unary_stream("/a/b")(b"", timeout=1).read()

    asyncio.run(call())


def by_pycurl(port):
    import pycurl

    (curl := pycurl.Curl()).setopt(pycurl.URL, f"127.0.0.1:{port}/x")
    return curl.perform_rb()


def by_uvloop(port):
    import uvloop

    uvloop.run(asyncio.open_connection("127.0.0.1", port))


@pytest.mark.heavy
@pytest.mark.parametrize("connect", [by_grpc, by_async_grpc, by_pycurl, by_uvloop])
def test_libraries_with_sockets_of_their_own_get_the_same_check(server, client, path, port, connect):
    record(client, path, "a")
    with pytest.raises(CassetteMiss, match=f"model server 127.0.0.1:{port}"), llmcassette.use(path):
        connect(port)
    assert len(server.seen) == 1 and by_pycurl(port) == b"GET /x "


@pytest.mark.heavy
@pytest.mark.parametrize("handle", ["pycurl.Curl()", "Curl()", "Own()", "Curl().duphandle()"])
def test_pycurl_is_guarded_though_it_was_imported_before_the_first_cassette(server, tmp_path, handle):
    script = f"""
import llmcassette, pycurl
from pycurl import Curl
class Own(Curl): pass
with llmcassette.use("c.json", block_network=True):
    (curl := {handle}).setopt(pycurl.URL, "{server.url}")
    curl.perform()"""
    assert "pycurl would connect" in python("-c", script, cwd=tmp_path).stderr and not server.seen


def test_the_flag_covers_workers_that_have_no_cassette(suite, server):
    suite.write(
        test_a="""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        @pytest.mark.parametrize("kind", ["spawn", "fork"])
        def test_it(kind):
            with ProcessPoolExecutor(1, multiprocessing.get_context(kind)) as pool:
                pool.submit(get, "x").exception()
        """
    )
    suite.run("--llm-block-network", failed=2).stdout.fnmatch_lines(["*would connect to 127.0.0.1*"])
    assert not server.seen
    suite.run("--llm-record=none", passed=2)
