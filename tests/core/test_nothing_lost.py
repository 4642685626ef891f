"""Shared files, failed calls, signals and interrupted answers."""

import asyncio
import signal
import threading
from contextlib import suppress

import anyio
import httpx
import pytest
from fake import Reply, as_json, as_sse, event
from helpers import PATIENCE, ask, python, record, texts

import llmcassette


def test_all_keeps_what_other_tests_put_in_a_shared_file(suite, server, pytester):
    numbers = iter(range(99))
    server.routes["/first"] = lambda _: as_json(next(numbers))
    tests = [f"def test_{name}(): get(get('first'))\n" for name in "abc"]
    suite.write(test_a="pytestmark = pytest.mark.llmcassette('shared.json')\n" + "".join(tests))
    suite.run("--llm-record=all", passed=3)
    suite.write(test_a="pytestmark = pytest.mark.llmcassette('shared.json')\n" + "".join(tests[:2]))
    suite.run("--llm-record=all", "test_a.py::test_b", passed=1)
    assert {"GET /0 ", "GET /3 "} <= {*texts(pytester.path / "shared.json")}
    suite.run("--llm-record=changed", passed=2)
    assert [text for text in texts(pytester.path / "shared.json") if text.startswith("GET")] == ["GET /0 ", "GET /3 "]
    assert suite.run("--llm-record=none", "--llm-strict", passed=2).ret == 0


@pytest.mark.parametrize("mode", ["all", "changed"])
def test_nothing_is_dropped_from_a_run_in_which_a_call_failed(server, client, path, mode):
    record(client, path, "a", "b")
    server.routes["/busy"] = Reply(status=429)
    with pytest.warns(UserWarning, match="429"), llmcassette.use(path, record_mode=mode):
        ask(client, "a"), httpx.get(f"{server.url}/busy")
    assert record(client, path, "a", "b").play_count == 2


def test_all_keeps_what_earlier_cells_recorded_in_any_mode(server, tmp_path):
    script = f"""
from IPython import InteractiveShell
run = InteractiveShell.instance().run_cell
run("%load_ext llmcassette")
for name, option in ("a", ""), ("b", ""), ("c", "record_mode=all"):
    run(f"%%llmcassette nb.json {{option}}\\n__import__('httpx').get('{server.url}/{{name}}')").raise_error()"""
    python("-c", f"import os; os.environ['IPYTHONDIR'] = '.'{script}", cwd=tmp_path, check=True)
    assert sorted(texts(tmp_path / "nb.json")) == ["GET /a ", "GET /b ", "GET /c "]


def test_finished_calls_survive_sigterm(server, path):
    script = f"""
import os, signal, time, urllib.request, llmcassette
with llmcassette.use({str(path)!r}):
    urllib.request.urlopen("{server.url}/a").read()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep({PATIENCE})"""
    assert python("-c", script).returncode == -signal.SIGTERM
    assert [(each.text, each.unfinished) for each in llmcassette.load(path)] == [("GET /a ", True)]


def test_a_programs_own_sigterm_handler_is_left_alone(path):
    with llmcassette.use(path):
        pass
    assert signal.signal(signal.SIGTERM, print) is signal.SIG_DFL
    with llmcassette.use(path):
        assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is print


def test_a_test_that_passes_xfails_or_skips_leaves_nothing_unfinished(suite):
    suite.write(
        test_a="""
        @pytest.mark.xfail
        @llmcassette.use
        def test_xfail(): get(1), 1 / 0
        @pytest.mark.xfail
        @pytest.mark.llmcassette
        def test_marked(): get(1), 1 / 0
        @llmcassette.use
        def test_skip(): get(1), pytest.skip()
        def test_pass():
            with pytest.raises(ZeroDivisionError), llmcassette.use("cassettes/pass.json"): get(1), 1 / 0
        @llmcassette.use
        def test_fail(): get(1), 1 / 0
        """
    )
    suite.run(passed=1, failed=1, skipped=1, xfailed=2)
    unfinished = {file: llmcassette.load(suite.cassettes / file)[0].unfinished for file in suite.files()}
    assert len(unfinished) == 5 and [file for file in unfinished if unfinished[file]] == ["test_a/test_fail.json"]


@pytest.fixture
def paused(server):
    """A stream that sends its second event once the caller has been interrupted."""
    resume = threading.Event()

    def chunks():
        yield event({"n": 1})
        resume.wait(PATIENCE)
        yield event({"n": 2})

    server.routes["/s"] = lambda _: as_sse(chunks())
    yield resume
    resume.set()


async def read(url, waiting, resume):
    async with httpx.AsyncClient() as client, client.stream("GET", url) as answer:
        try:
            async for _ in answer.aiter_bytes():
                waiting()
        finally:
            resume.set()


async def in_asyncio_group(url, resume):
    async def fail():
        await began.wait()
        raise ZeroDivisionError

    began = asyncio.Event()
    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(read(url, began.set, resume)), group.create_task(fail())


async def in_anyio_group(url, resume):
    began = anyio.Event()
    with suppress(ExceptionGroup):
        async with anyio.create_task_group() as group:
            group.start_soon(read, url, began.set, resume)
            await began.wait()
            raise ZeroDivisionError


async def left_running(url, resume):
    began = asyncio.Event()
    task = asyncio.create_task(read(url, began.set, resume))
    await began.wait()
    return task


async def by_ctrl_c(url, resume):
    await read(url, lambda: asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT), resume)


@pytest.mark.parametrize("interrupted", [left_running, by_ctrl_c])
def test_an_interrupted_answer_does_not_poison_the_next_run(server, path, paused, interrupted, usual_signals):
    with suppress(KeyboardInterrupt), llmcassette.use(path):
        asyncio.run(interrupted(f"{server.url}/s", paused))
    with llmcassette.use(path):
        assert httpx.get(f"{server.url}/s").content == event({"n": 1}) + event({"n": 2})


@pytest.mark.parametrize("interrupted", [in_asyncio_group, in_anyio_group])
def test_a_stream_that_a_failed_sibling_cancels_replays_as_far_as_it_came(server, path, paused, interrupted):
    for _ in range(2):
        with llmcassette.use(path):
            asyncio.run(interrupted(f"{server.url}/s", paused))
    assert len(server.seen) == 1
    with pytest.raises(llmcassette.CassetteMiss, match="was cancelled"), llmcassette.use(path):
        httpx.get(f"{server.url}/s")


def test_a_classs_options_merge_with_a_methods(server, path):
    @llmcassette.use(filter_sensitive_data={"<EMAIL>": "ada@example.com"}, record_mode="none")
    class Case:
        @llmcassette.use(path, record_mode="once")
        def test_it(self):
            httpx.post(server.url, content="ada@example.com")

    Case().test_it()
    assert texts(path) == ["POST / <EMAIL>"]


def test_a_decorators_figures_are_those_of_its_latest_call(client, path):
    cassette = llmcassette.use(path)
    decorated = cassette(lambda: ask(client, "a"))
    decorated(), decorated()
    assert (cassette.play_count, cassette.all_played) == (1, True)
