"""Whole pytest runs: a vcrpy suite as it is, taken over and converted, one that shares a cassette, one without us."""

import http.server
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import workloads
from race import median_ratio, milliseconds, row, table

_SUITE = """
import openai, pytest

client = openai.OpenAI(base_url="http://127.0.0.1:{port}/v1", api_key="k", max_retries=0)

@pytest.mark.{marker}
@pytest.mark.parametrize("number", range({tests}))
def test_answer(number):
    reply = client.chat.completions.create(model="m", messages=[dict(role="user", content=f"Question {{number}}")])
    assert reply.choices[0].message.content
"""
_EMPTY_TESTS = 600
# It notes the CPU time from the loading of plugins to collection, and that of the quickest batch of tests.
_TIMER = """
import pathlib, time

loaded, times = time.process_time(), []

def pytest_collection():
    times.append(time.process_time())

def pytest_runtest_logstart():
    times.append(time.process_time())

def pytest_sessionfinish():
    batches = [(end - start) / 3 for start, end in zip(times[1:], times[4:])]
    pathlib.Path("times").write_text(f"{times[0] - loaded} {min(batches, default=0)}")
"""
_SHARING_SUITE = """
import httpx2, pytest

client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={reply})))

@pytest.mark.llmcassette({path!r})
@pytest.mark.parametrize("number", range({tests}))
def test_answer(number):
    text = f"Question {{number}}" + (", edited" if number < EDITED else "")
    client.post("{url}/chat/completions", json=dict(model="m", messages=[dict(role="user", content=text)]))
"""
_TIMER_OF_TESTS = """
import pathlib, time, pytest, llmcassette

with llmcassette.script():  # imports are not timed
    pass

@pytest.hookimpl(wrapper=True)
def pytest_runtestloop():
    started = time.process_time()
    yield
    pathlib.Path("seconds").write_text(str(time.process_time() - started))
    return True
"""
_WITHOUT_US = ("-p", "no:llmcassette")


def _seconds(folder: Path, *arguments: str, checkout: str = "") -> float:
    """Without a `checkout`, with the llmcassette that is installed."""
    environment = os.environ | {"PYTHONPATH": checkout}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stdout[-3000:] + done.stderr[-3000:])
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _pytest(folder: Path, *arguments: str, checkout: str = "") -> float:
    return _seconds(
        folder, "pytest", "-q", "-p", "no:cassetter", "-p", "no:cacheprovider", *arguments, checkout=checkout
    )


class _Server(http.server.BaseHTTPRequestHandler):
    reply = next(workloads.calls(1)).reply

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(self.reply)))
        self.end_headers()
        self.wfile.write(self.reply)

    def log_message(self, *_: object) -> None:
        pass


class SharingSuite:
    """Its tests make one call each, and all have the same cassette."""

    def __init__(self, folder: str, cassette: str, tests: int) -> None:
        self._folder = Path(folder)
        path, reply = os.path.join(folder, cassette), json.loads(_Server.reply)
        self._source = _SHARING_SUITE.format(path=path, reply=reply, tests=tests, url=workloads.BASE_URL)
        (self._folder / "conftest.py").write_text(_TIMER_OF_TESTS)

    def seconds(self, mode: str, edited: int = 0) -> float:
        """From the first test to the last. So many tests have another prompt than at first."""
        (self._folder / "test_it.py").write_text(f"EDITED = {edited}\n{self._source}")
        _pytest(self._folder, "-p", "no:recording", f"--llm-record={mode}")
        return float((self._folder / "seconds").read_text())


def sharing(scratch: str, tests: int, rounds: int) -> None:
    file, folder = (SharingSuite(tempfile.mkdtemp(dir=scratch), cassette, tests) for cassette in ("c.json", "c/"))
    for suite in (file, folder):
        suite.seconds("new_episodes")
    of_file, of_folder = zip(*((file.seconds("none"), folder.seconds("none")) for _ in range(rounds)), strict=True)
    table(f"{tests} tests that share", "Time", "Time / a folder's")
    row("One file", milliseconds(min(of_file)), f"{median_ratio(of_file, of_folder):.2f}x")


def on_vcrpy(scratch: str, tests: int, rounds: int) -> None:
    original, converted = Path(scratch, "original"), Path(scratch, "converted")
    original.mkdir()
    with http.server.HTTPServer(("127.0.0.1", 0), _Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (original / "test_it.py").write_text(_SUITE.format(port=server.server_port, marker="vcr", tests=tests))
        _pytest(original, *_WITHOUT_US, "--record-mode=once")
        server.shutdown()
    shutil.copytree(original, converted, ignore=shutil.ignore_patterns("__pycache__"))
    (converted / "test_it.py").write_text(_SUITE.format(port=server.server_port, marker="llmcassette", tests=tests))
    _seconds(converted, "llmcassette", "convert", "cassettes", "cassettes")
    for each in converted.rglob("*.yaml"):
        each.unlink()
    runs = {
        "On pytest-recording": (original, *_WITHOUT_US),
        "Under `--llm-vcr`": (original, "--llm-vcr"),
        "Converted": (converted, "-p", "no:recording", "--llm-record=none"),
    }
    times = [[_pytest(*run) for run in runs.values()] for _ in range(rounds)]
    by_run = [*zip(*times, strict=True)]
    table(f"{tests} tests, from start to end", "Time", "Time / pytest-recording's")
    for title, seconds in zip(runs, by_run, strict=True):
        row(title, milliseconds(min(seconds)), f"{median_ratio(seconds, by_run[0]):.2f}x")


def beside_release(scratch: str, release: str, tests: int, rounds: int) -> None:
    folders = {checkout: Path(tempfile.mkdtemp(dir=scratch)) for checkout in ("", release)}

    def run_both(mode: str) -> list[float]:
        arguments = "-p", "no:recording", f"--llm-record={mode}"
        return [_pytest(folder, *arguments, checkout=checkout) for checkout, folder in folders.items()]

    with http.server.HTTPServer(("127.0.0.1", 0), _Server) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for folder in folders.values():
            (folder / "test_it.py").write_text(
                _SUITE.format(port=server.server_port, marker="llmcassette", tests=tests)
            )
        run_both("once")
        server.shutdown()
    ours, theirs = zip(*(run_both("none") for _ in range(rounds)), strict=True)
    table(f"{tests} tests, from start to end", "Time", "Time / release's")
    row("With our marker", milliseconds(min(ours)), f"{median_ratio(ours, theirs):.2f}x")


def without_us(scratch: str, rounds: int) -> None:
    (folder := Path(scratch, "unrelated")).mkdir()
    (folder / "timer.py").write_text(_TIMER)
    (folder / "test_it.py").write_text("".join(f"def test_{n}(): pass\n" for n in range(_EMPTY_TESTS)))

    def figures(*arguments: str) -> list[float]:
        _pytest(folder, "-p", "timer", "-p", "no:recording", *arguments)
        return [*map(float, (folder / "times").read_text().split())]

    times = [(*figures(*_WITHOUT_US), *figures()) for _ in range(rounds)]
    start, test, our_start, our_test = zip(*times, strict=True)
    table("A suite that does not use us", "Without the plugin", "The plugin adds", "Share")
    for title, off, on, scale, unit in (
        ("From loading plugins to collection", start, our_start, 1e3, "ms"),
        ("An empty test", test, our_test, 1e6, "µs"),
    ):
        share = median_ratio(on, off) - 1
        row(title, *(f"{each * scale:.0f} {unit}" for each in (min(off), min(off) * share)), f"{share:.1%}")
