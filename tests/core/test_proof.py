"""A recording is dropped only on proof that it is not needed."""

import asyncio
import multiprocessing
import os
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest
from fake import as_json
from helpers import PATIENCE, python, texts
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import seeded

import llmcassette
from llmcassette.arguments import Arguments
from llmcassette.block import Block
from llmcassette.core import test_context

sent = []
service = httpx.Client(transport=httpx.MockTransport(lambda request: answer(request.url.path[1:])))
DROPPING = [{"record_mode": "changed"}, {"record_mode": "all"}, {"drop_unused_requests": True}]
FORK = multiprocessing.get_context("fork")


def answer(name):
    sent.append(name)
    return httpx.Response(200, text=name)


def get(names):
    for name in names:
        service.get(f"https://service.test/{name}")


@pytest.fixture
def both(path):
    with llmcassette.use(path):
        get("ab")
    return path


def run_program(path, mode, blocks):
    """Each block is its prompts and how it ends. They are all of one run, which is a new one."""
    test = test_context.TestContext(test_context.Run(mode=mode))
    with ExitStack() as left_open:
        for prompts, end in blocks:
            with suppress(ZeroDivisionError), ExitStack() as stack:
                block = Block(Arguments.of(path, {}).assembled(test))
                (left_open if end == "around the rest" else stack).enter_context(block)
                get(prompts)
                if end == "fails":
                    raise ZeroDivisionError


ends = st.sampled_from(["passes", "passes", "passes", "fails", "around the rest"])
programs = st.lists(st.tuples(st.text("abcd", max_size=3), ends), min_size=1, max_size=4)


@settings(seeded, max_examples=120)
@given(old=st.text("abcd", min_size=1, max_size=5), mode=st.sampled_from(["changed", "all"]), blocks=programs)
def test_a_run_drops_just_what_it_has_shown_not_to_be_needed(tmp_path_factory, old, mode, blocks):
    path = tmp_path_factory.mktemp("proof") / "cassette.json"
    run_program(path, "once", [(old, "passes")])
    sent.clear()
    run_program(path, mode, blocks)
    held, paid = texts(path), set(sent)
    if all(prompts and end != "fails" for prompts, end in blocks):
        assert set(held) == {prompt for prompts, _ in blocks for prompt in prompts}
    else:
        assert all(held.count(prompt) >= old.count(prompt) for prompt in old)
    if mode == "changed":
        assert not {
            prompt for prompt in paid if all(prompts.count(prompt) <= old.count(prompt) for prompts, _ in blocks)
        }
    run_program(path, "none", [(prompts, "passes") for prompts, end in blocks if end != "fails"])


def test_blocks_that_begin_alike_replay_after_a_run_in_mode_all(server, path, monkeypatch):
    server.routes["/first"] = lambda _: as_json(len(server.seen))

    @llmcassette.use(path)
    def talk(topic):
        return httpx.get(f"{server.url}/{topic}/{httpx.get(f'{server.url}/first').text}").text

    said = []
    for mode in ("all", "none"):
        monkeypatch.setenv("LLMCASSETTE_RECORD_MODE", mode)
        said.append([talk("a"), talk("b")])
    assert said == [["GET /a/1 ", "GET /b/1 "]] * 2


@pytest.mark.parametrize("options", DROPPING, ids=str)
def test_a_helper_that_calls_itself_keeps_the_calls_of_each_level(both, options):
    @llmcassette.use(both, **options)
    def helper(names):
        if names[1:]:
            helper(names[1:])
        get(names[0])

    helper("ab")
    assert sorted(texts(both)) == ["a", "b"]


@pytest.mark.parametrize(("end", "left"), [("", ["GET /a "]), ("1 / 0", ["GET /a ", "GET /b "])])
def test_a_program_that_fails_after_its_block_drops_nothing(server, path, end, left):
    script = f"""
import sys, urllib.request, llmcassette
with llmcassette.use({str(path)!r}):
    for name in sys.argv[1]: urllib.request.urlopen("{server.url}/" + name).read()
"""
    python("-c", script, "ab", check=True)
    python("-c", script + end, "a", env=os.environ | {"LLMCASSETTE_RECORD_MODE": "changed"})
    assert texts(path) == left


def in_a_thread(stack, wait):
    (thread := threading.Thread(target=wait)).start()
    stack.callback(thread.join)
    return thread.join


def in_a_thread_pool(stack, wait):
    return stack.enter_context(ThreadPoolExecutor(1)).submit(wait).result


def in_a_process(stack, wait):
    (process := FORK.Process(target=wait)).start()
    stack.callback(process.join)
    return process.join


def in_a_process_pool(stack, wait):
    return stack.enter_context(ProcessPoolExecutor(1, FORK)).submit(wait).result


def in_a_multiprocessing_pool(stack, wait):
    return stack.enter_context(FORK.Pool(1)).apply_async(wait).get


def in_a_lazy_map(stack, wait):
    results = stack.enter_context(FORK.Pool(1)).imap(wait, [None])
    return lambda: list(results)


gate = None


def wait_at_the_gate(_=None):
    gate.wait(PATIENCE)


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize(
    "start", [in_a_thread, in_a_thread_pool, in_a_process, in_a_process_pool, in_a_multiprocessing_pool, in_a_lazy_map]
)
def test_nothing_is_dropped_while_work_is_unfinished(both, start, is_finished, monkeypatch):
    monkeypatch.setitem(globals(), "gate", FORK.Event())
    with ExitStack() as stack:
        with llmcassette.use(both, record_mode="changed"):
            get("a")
            finish = start(stack, wait_at_the_gate)
            if is_finished:
                gate.set(), finish()
        gate.set(), finish()
    assert texts(both) == (["a"] if is_finished else ["a", "b"])


@pytest.mark.parametrize("is_finished", [False, True])
async def test_nothing_is_dropped_while_a_task_is_unfinished(both, is_finished):
    async with llmcassette.use(both, record_mode="changed"):
        get("a")
        task = asyncio.create_task(asyncio.sleep(0))
        if is_finished:
            await task
    await task
    assert texts(both) == (["a"] if is_finished else ["a", "b"])


def test_nothing_is_dropped_if_a_childs_calls_were_not_seen(both):
    with pytest.warns(UserWarning, match="no child"), llmcassette.use(both, record_mode="changed") as cassette:
        get("a")
        assert cassette.env
    assert texts(both) == ["a", "b"]


@pytest.mark.parametrize(("replayed", "kept"), [("abc", "abc"), ("b", "ab")])
def test_what_a_block_in_another_mode_has_played_is_needed(path, replayed, kept):
    run_program(path, "once", [("abc", "passes")])
    test = test_context.TestContext(test_context.Run(mode="changed"))
    for options, prompts in ({"record_mode": "none"}, replayed), ({}, "a"):
        with Block(Arguments.of(path, options).assembled(test)):
            get(prompts)
    assert "".join(texts(path)) == kept
