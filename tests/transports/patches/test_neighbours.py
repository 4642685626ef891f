"""Other patchers, and loops that several tests share. Those that need a fresh process get one."""

import asyncio
import itertools
import subprocess
import sys
import threading
import time

import anyio.from_thread
import openai
import pytest
from fake import as_sse, event
from helpers import KEY, PATIENCE, ask, python, texts, user

import llmcassette
from llmcassette import CassetteMiss

NEIGHBOURS = {
    "respx": """
import respx
@contextlib.contextmanager
def neighbour():
    with respx.mock(assert_all_called=False) as mock:
        mock.get(URL + "/mocked").respond(text=next(answers))
        mock.get(URL + "/real").pass_through()
        yield""",
    "mock.patch": """
from unittest import mock
def neighbour():
    real, text = httpx.HTTPTransport.handle_request, next(answers)
    def handle(self, request):
        return httpx.Response(200, text=text) if request.url.path == "/mocked" else real(self, request)
    return mock.patch.object(httpx.HTTPTransport, "handle_request", handle)""",
}


@pytest.mark.parametrize("order", ["neighbour(), cassette", "cassette, neighbour()"])
@pytest.mark.parametrize("neighbour", NEIGHBOURS.values(), ids=NEIGHBOURS)
def test_a_mock_answers_first_and_what_it_passes_on_is_recorded(server, path, neighbour, order):
    script = f"""
import contextlib, httpx, llmcassette
URL, answers = {server.url!r}, iter("ab"){neighbour}
for mode in ("once", "none"):
    cassette = llmcassette.use({str(path)!r}, record_mode=mode)
    with {order}:
        print(httpx.get(URL + "/mocked").text, httpx.get(URL + "/real").text)
with llmcassette.use({str(path)!r}):
    httpx.get(URL + "/real")"""
    done = python("-c", script)
    assert (done.stdout, done.stderr) == ("a GET /real \nb GET /real \n", "")
    assert texts(path) == ["GET /real "] and len(server.seen) == 1


def test_undoing_an_earlier_mock_leaves_interception_in_place(server, path):
    script = f"""
import httpx, llmcassette, requests, urllib3
from unittest import mock
patches = [mock.patch("httpx.HTTPTransport.handle_request"), mock.patch("urllib3.HTTPConnectionPool.urlopen")]
[patch.start() for patch in patches]
with llmcassette.use({str(path)!r}):
    mock.patch.stopall()
    httpx.get("{server.url}/a"), requests.get("{server.url}/b")"""
    assert python("-c", script).stderr == "" and texts(path) == ["GET /a ", "GET /b "]


@pytest.mark.parametrize(
    "earlier", ["vcr.use_cassette('theirs.yaml')", "mock.patch.object(session, '_request', wraps=session._request)"]
)
def test_a_patcher_around_the_first_cassette_does_not_take_our_patch_with_it(server, tmp_path, earlier):
    script = f"""
import aiohttp, asyncio, contextlib, llmcassette, vcr
from unittest import mock
async def get():
    async with aiohttp.request("GET", "{server.url}/a") as answer: await answer.read()
session, around = aiohttp.ClientSession, contextlib.ExitStack()
around.enter_context({earlier})
with llmcassette.use("c.json"):
    around.close()
    asyncio.run(get())"""
    assert python("-c", script, cwd=tmp_path).stderr == "" and texts(tmp_path / "c.json") == ["GET /a "]


def test_a_call_past_a_patch_that_a_mock_kept_off_is_a_miss_and_the_next_cassette_records(server, tmp_path):
    script = f"""
import aiohttp, asyncio, llmcassette
from unittest import mock
async def get():
    async with aiohttp.request("GET", "{server.url}/a") as answer: await answer.read()
(patch := mock.patch("aiohttp.ClientSession._request")).start()
try:
    with llmcassette.use("c.json", record_mode="none"):
        patch.stop()
        asyncio.run(get())
except llmcassette.CassetteMiss as miss: print("hides aiohttp.client.ClientSession._request" in str(miss))
with llmcassette.use("c.json"): asyncio.run(get())"""
    assert python("-c", script, cwd=tmp_path).stdout == "True\n"
    assert texts(tmp_path / "c.json") == ["GET /a "] and len(server.seen) == 1


@pytest.mark.recent_clients
@pytest.mark.parametrize("first", ["", "with llmcassette.use('other'): pass"], ids=["before", "after"])
def test_opentelemetry_sees_each_call_once_and_can_be_removed(server, tmp_path, first):
    script = f"""
import httpx, llmcassette
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
spans = []
{first}
HTTPXClientInstrumentor().instrument(tracer_provider=TracerProvider(), request_hook=lambda span, _: spans.append(span))
for mode in ("once", "none", "none"):
    with llmcassette.use("c.json", record_mode=mode):
        if len(spans) == 2: HTTPXClientInstrumentor().uninstrument()
        httpx.get("{server.url}/a")
    print(len(spans), end="")"""
    assert python("-c", script, cwd=tmp_path).stdout == "122" and len(server.seen) == 1


def test_under_pyfakefs_cassettes_are_real_files(suite, server, pytester):
    suite.write(
        test_a="""
        import os
        def test_block(fs):
            with llmcassette.use("cassettes/block.json"): get(1)
            assert not os.path.exists("cassettes")
        @llmcassette.use
        def test_decorated(fs): get(2)
        @pytest.mark.llmcassette
        def test_marked(fs): get(3)
        def test_late_features(fs):
            with pytest.warns(match="no child"), llmcassette.use("cassettes/block.json") as cassette:
                assert get(1) and "HTTPS_PROXY" in cassette.env
            with pytest.raises(llmcassette.CassetteMiss, match="recording 1 of 1"):
                with llmcassette.use("cassettes/block.json", timing=True, max_calls=1, filter_headers=["a"]): get(2)
        """
    )
    for _ in range(2):  # in a new interpreter, since what is imported late must be found too
        pytester.runpytest_subprocess("-p", "llmcassette", "-p", "pyfakefs.pytest_plugin").assert_outcomes(passed=4)
    assert suite.files() == ["block.json", "test_a/test_decorated.json", "test_a/test_marked.json"]
    assert len(server.seen) == 3


def test_a_first_cassette_within_a_patch_of_sys_modules_leaves_later_ones_whole(server, tmp_path):
    script = f"""
import asyncio, sys, aiohttp, llmcassette
from unittest import mock

async def get():
    async with aiohttp.ClientSession() as session, session.get("{server.url}/a"): pass

with mock.patch.dict(sys.modules), llmcassette.use("first.json"): pass
try:
    with llmcassette.use("second.json", record_mode="none", faults={{1: llmcassette.steps.error(429)}}):
        asyncio.run(get())
except llmcassette.CassetteMiss as miss:
    print(str(miss).splitlines()[0])"""
    done = python("-c", script, cwd=tmp_path)
    assert "GET" in done.stdout and (done.stderr, server.seen) == ("", [])


def test_a_worker_that_is_forked_after_such_a_cassette_works_for_later_ones(server, tmp_path):
    script = f"""
import multiprocessing, sys, httpx, llmcassette
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

def get():
    return httpx.get("{server.url}/a").text

with mock.patch.dict(sys.modules), llmcassette.use("first.json"): pass
with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    pool.submit(abs, 1).result()
    try:
        with llmcassette.use("second.json", record_mode="none"):
            pool.submit(get).result()
    except llmcassette.CassetteMiss as miss:
        print(str(miss).splitlines()[0])"""
    assert "GET" in python("-c", script, cwd=tmp_path).stdout and server.seen == []


@pytest.mark.heavy
def test_pytest_httpx_answers_first(suite, server):
    source = f"""
    import httpx, os
    @pytest.mark.httpx_mock(should_mock=lambda request: request.url.path == "/mocked")
    @llmcassette.use
    def test_it(httpx_mock):
        httpx_mock.add_response(text=str(os.getpid()))
        assert httpx.get("{server.url}/mocked").text == str(os.getpid())
        httpx.get("{server.url}/real")
    """
    suite.write(test_a=source)
    for _ in range(2):
        suite.run("-p", "pytest_httpx", passed=1)
    assert [seen.path for seen in server.seen] == ["/real"]


def test_under_a_frozen_clock_an_endless_stream_is_still_cut(server, path):
    server.routes["/s"] = lambda _: as_sse(time.sleep(0.01) or event({"n": n}) for n in itertools.count())
    script = f"""
import asyncio, freezegun, httpx, llmcassette, llmcassette.limits
llmcassette.limits.DRAIN_SECONDS = 0.2
async def leave():
    async with httpx.AsyncClient() as client, client.stream("GET", "{server.url}/s"): pass
with freezegun.freeze_time("2024-01-01"), llmcassette.use({str(path)!r}):
    with httpx.stream("GET", "{server.url}/s"): pass
    asyncio.run(leave())"""
    python("-c", script, check=True)
    assert [each.response.error.kind for each in llmcassette.load(path)] == ["cut", "cut"]


def test_a_miss_leaves_anyios_shared_runner_running(suite, server):
    source = f"""
    import httpx
    pytestmark = pytest.mark.anyio
    @pytest.fixture(scope="session")
    def anyio_backend(): return "asyncio"
    @pytest.fixture(scope="session", autouse=True)
    async def shared(): yield
    async def chat(): await httpx.AsyncClient().post("{server.url}/v1/completions", json=dict(model="m", prompt="a"))
    @pytest.mark.llmcassette(record_mode="none")
    async def test_miss(): await chat()
    async def test_unmarked(): await chat()
    """
    suite.write(test_a=source)
    suite.run("-p", "anyio", failed=1, passed=1)


def test_a_miss_leaves_a_portal_running(client, path):
    with anyio.from_thread.start_blocking_portal() as portal:
        with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none"):
            portal.call(ask, client, "a")
        assert portal.call(ask, client, "b") == "echo: b"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_miss_in_a_worker_thread_is_shown_at_once_and_fails_the_block(client, path, caplog):
    tries = []
    client._client.event_hooks["request"] = [tries.append]
    with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none"):
        (worker := threading.Thread(target=ask, args=(client, "a"))).start()
        worker.join(PATIENCE)
        shown = caplog.text
    assert "no recording" in shown and len(tries) == 1


def test_a_miss_is_logged_once_for_worker_tasks_and_not_for_the_main_task(server, path, caplog):
    async def chat():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
            await client.chat.completions.create(model="m", messages=user("a"))

    async def in_workers():
        await asyncio.gather(chat(), chat(), return_exceptions=True)

    for main, logged in (chat, 0), (in_workers, 1):
        with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none"):
            asyncio.run(main())
        assert caplog.text.count("a miss in another thread or task") == logged


def test_a_test_that_waits_for_its_ended_worker_shows_the_miss_past_pytests_capture(suite):
    suite.write(
        test_a=f"""
        import threading
        @llmcassette.use(record_mode="none")
        def test_it():
            threading.Thread(target=get, args=["a"]).start()
            threading.Event().wait({PATIENCE})
        """
    )
    command = [sys.executable, "-m", "pytest", "-p", "llmcassette"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
        shown = next(filter(str.strip, run.stderr), "")
        run.kill()
    assert shown.startswith("llmcassette: a miss in another thread or task: no recording")


def test_in_the_blocks_own_code_no_handler_of_exceptions_stops_a_miss(client, path):
    caught = []
    with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none"):
        for prompt in "ab":
            try:
                ask(client, prompt)
            except Exception as error:
                caught.append(error)
    assert not caught


def test_a_call_is_recorded_although_httpcore_has_escaped_our_patches(server, path):
    script = f"""
import sys, httpx, llmcassette
with llmcassette.use({str(path)!r}, record_mode="once"):
    httpx.Client()
    for name in [name for name in sys.modules if name.startswith("httpcore")]:
        del sys.modules[name]
    import httpcore
    transport = httpx.HTTPTransport()
    transport._pool = httpcore.ConnectionPool()
    httpx.Client(transport=transport).get({server.url!r} + "/real")"""
    assert python("-c", script).stderr == ""
    assert texts(path) == ["GET /real "]


@pytest.mark.parametrize("early", ["import httpcore", ""], ids=["imported before", "imported within"])
def test_a_library_is_patched_after_the_import_hooks_were_reset(server, path, early):
    script = f"""
import sys, llmcassette
finders = sys.meta_path.copy()
with llmcassette.use({str(path)!r}, record_mode="none"):
    pass
sys.meta_path[:] = finders
{early}
with llmcassette.use({str(path)!r}, record_mode="once"):
    import httpcore
    httpcore.request("GET", {server.url!r} + "/real")"""
    assert python("-c", script).stderr == ""
    assert texts(path) == ["GET /real "]
