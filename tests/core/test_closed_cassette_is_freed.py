"""A suite opens thousands of cassettes, so none may stay in memory once its block and its workers have ended."""

import gc
import multiprocessing
import os
import sys
import time
import weakref
from concurrent.futures import ProcessPoolExecutor

import asking
import forked
import pytest
from helpers import OPENAI, PATIENCE, ROOT, recent
from ways_in import HttpModel, SocketModel

import llmcassette


def plainly(url, cassette, pools):
    return asking.streamed(url, "a").text


def in_an_executor(url, cassette, pools):
    return pools[0].submit(asking.streamed, url, "a").result(PATIENCE).text


def in_a_pool(url, cassette, pools):
    return pools[1].apply_async(asking.streamed, (url, "a")).get(PATIENCE).text


def in_a_fork(url, cassette, pools):
    if not (child := os.fork()):
        try:
            asking.streamed(url, "a")
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    return cassette.calls[0].text


def over_a_websocket(url, cassette, pools):
    return asking.websocket(url, "a").text


def through_the_proxy(url, cassette, pools):
    return asking.curl(url, "a", os.environ | cassette.env).text


def is_freed(references):
    """A thread that has served the cassette may need a moment to end."""
    deadline = time.monotonic() + PATIENCE / 3
    while any(each() for each in references) and time.monotonic() < deadline:
        gc.collect()
        time.sleep(0.001)
    return not any(each() for each in references)


def record_and_replay(use, path):
    model = SocketModel() if use is over_a_websocket else HttpModel()
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, context) as executor, context.Pool(1) as pool:  # they outlive the cassettes
        executor.submit(int).result(PATIENCE)
        for mode in ("once", "none"):
            with llmcassette.use(path, record_mode=mode) as cassette:
                said = use(model.url, cassette, (executor, pool))
            references = [weakref.ref(each) for each in (cassette._assembly, cassette._assembly.source)]
            del cassette
            print(said, "freed" if is_freed(references) else "kept")


@pytest.mark.parametrize(
    "use", [plainly, in_an_executor, in_a_pool, in_a_fork, recent(over_a_websocket), through_the_proxy]
)
def test_after_recording_and_after_replay(path, use):
    """In a process of its own, since pytest's summary holds a cassette until its test has ended."""
    module = "core.test_closed_cassette_is_freed"
    done = forked.run(module, use.__name__, path, preload=OPENAI, timeout=PATIENCE, cwd=ROOT / "tests")
    assert done.stdout == "echo: a freed\n" * 2, done.stderr


def test_under_the_marker(suite):
    source = """
    import gc, weakref
    references = []
    @pytest.mark.llmcassette
    def test_first(llm_cassette):
        references.append(weakref.ref(llm_cassette._assembly.source))
        get("a")
    def test_second():
        gc.collect()
        assert [each() for each in references] == [None]
    """
    suite.write(test_a=source)
    for _ in range(2):
        suite.run(passed=2)
    assert suite.files() == ["test_a/test_first.json"]


if __name__ == "__main__":
    record_and_replay(globals()[sys.argv[1]], sys.argv[2])
