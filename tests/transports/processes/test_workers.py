"""Other Python processes that work for a block."""

import itertools
import multiprocessing
import os
import urllib.request
from concurrent.futures import ProcessPoolExecutor

import pytest
from fake import as_json
from helpers import PATIENCE, python, texts

import llmcassette

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
SCRIPT = """
import concurrent.futures, multiprocessing, sys, urllib.request, llmcassette
def get(name): return urllib.request.urlopen(f"{{sys.argv[1]}}/{{name}}").read().decode()
if __name__ == "__main__":
    context = multiprocessing.get_context({method!r})
    with llmcassette.use("first"):
        run = {pool}
        run(["first"])
    for mode in ("once", "none"):
        with llmcassette.use("second", record_mode=mode, before_record_request=lambda request: request) as cassette:
            assert run(["a", "b"]) == ["GET /a ", "GET /b "]
    assert cassette.all_played and run(["outside"]) == ["GET /outside "]
    try:
        with llmcassette.use("second"): run(["missing"])
    except (llmcassette.CassetteMiss, llmcassette.CassetteError) as miss:
        print(str(miss)[:20])
"""
EXECUTOR = "lambda names, pool=concurrent.futures.ProcessPoolExecutor(1, context): list(pool.map(get, names))"
POOL = "lambda names, pool=context.Pool(1): pool.map(get, names)"
JOBLIB = "lambda names, j=__import__('joblib'): j.Parallel(2)(map(j.delayed(get), names))"


@pytest.mark.parametrize(
    ("method", "pool"),
    [
        *itertools.product(["fork", "spawn"], [EXECUTOR, POOL]),
        ("forkserver", EXECUTOR),
        pytest.param("spawn", JOBLIB, marks=pytest.mark.heavy),
    ],
    ids=lambda value: {EXECUTOR: "executor", POOL: "pool", JOBLIB: "joblib"}.get(value),
)
def test_work_is_covered_by_the_cassette_that_is_open_when_it_is_submitted(server, tmp_path, method, pool):
    (tmp_path / "main.py").write_text(SCRIPT.format(method=method, pool=pool))
    done = python("main.py", server.url, cwd=tmp_path)
    assert done.stdout == "no recording for GET\n", done.stderr
    assert sorted(seen.path for seen in server.seen) == ["/a", "/b", "/first", "/outside"]
    assert texts(tmp_path / "first.json") == ["GET /first "]
    assert sorted(texts(tmp_path / "second.json")) == ["GET /a ", "GET /b "]


def fetch(url):
    return urllib.request.urlopen(url).read()


def test_equal_requests_from_several_processes_play_once_each(server, path):
    numbers = itertools.count()
    server.routes["/x"] = lambda _: as_json(next(numbers))

    def run():
        with llmcassette.use(path), ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
            return sorted(pool.map(fetch, [f"{server.url}/x"] * 6, timeout=PATIENCE))

    assert run() == run() == [b"%d" % n for n in range(6)] and len(server.seen) == 6


def test_a_spawned_process_is_covered(server, path):
    for mode in ("once", "none"):
        with llmcassette.use(path, record_mode=mode) as cassette:
            worker = multiprocessing.get_context("spawn").Process(target=urllib.request.urlopen, args=(server.url,))
            worker.start(), worker.join(PATIENCE)
    assert cassette.play_count == len(server.seen) == 1


def test_a_forked_child_that_leaves_the_block_saves_nothing_twice(server, path):
    parent = os.getpid()
    try:
        with llmcassette.use(path):
            fetch(f"{server.url}/before")
            if child := os.fork():
                os.waitpid(child, 0)
            else:
                fetch(f"{server.url}/child")
    finally:
        if os.getpid() != parent:
            os._exit(0)
    assert texts(path) == ["GET /before ", "GET /child "]


def test_pruning_spares_what_workers_played(suite):
    source = """
    import multiprocessing
    @llmcassette.use
    def test_it():
        with multiprocessing.get_context("fork").Pool(2) as pool: pool.map(get, [1, 2])
    """
    suite.write(test_a=source)
    suite.run(passed=1)
    assert suite.run("--llm-prune", "--llm-strict", passed=1).ret == 0
    assert len(texts(suite.cassettes / "test_a/test_it.json")) == 2


def replay_in_this_worker(path):
    llmcassette.use(path, record_mode="none").start()


def test_work_from_outside_any_cassette_leaves_the_workers_own_open(server, path, tmp_path):
    context = multiprocessing.get_context("fork")
    with llmcassette.use(path):
        fetch(f"{server.url}/a")
    with llmcassette.use(tmp_path / "unrelated.json"), ProcessPoolExecutor(1, context) as pool:
        pool.submit(int).result(PATIENCE)
    with ProcessPoolExecutor(1, context, replay_in_this_worker, (path,)) as pool:
        assert pool.submit(fetch, f"{server.url}/a").result(PATIENCE) == b"GET /a "
    assert len(server.seen) == 1


LONG_FOLDER = """
import multiprocessing, os, sys, urllib.request, llmcassette
def get(): print(urllib.request.urlopen(sys.argv[1] + "/a").read().decode(), flush=True)
with llmcassette.use(sys.argv[2], record_mode="none", allow_playback_repeats=True):
    if not (child := os.fork()):
        get(), os._exit(0)
    os.waitpid(child, 0)
    process = multiprocessing.get_context("fork").Process(target=get)
    process.start(), process.join()
"""


def test_a_temporary_folder_may_be_too_long_for_a_socket(server, path, tmp_path):
    (folder := tmp_path / ("sandbox-" * 15)).mkdir()
    with llmcassette.use(path):
        fetch(f"{server.url}/a")
    variables = {"TMPDIR": str(folder), "PYTHONWARNINGS": "ignore:This process"}  # of a fork beside a thread
    done = python("-c", LONG_FOLDER, server.url, path, env=os.environ | variables)
    assert (done.stdout, done.stderr, len(server.seen)) == ("GET /a \n" * 2, "", 1)
