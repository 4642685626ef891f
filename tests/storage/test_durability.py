"""Saves that are killed, refused or raced."""

import errno
import json
import os
import re
import shutil
import signal
import stat
import subprocess
import sys
import time
from types import SimpleNamespace

import httpx
import pytest
from helpers import PATIENCE, python, texts
from msgspec.structs import replace

import llmcassette
from llmcassette.storage import disk

each_layout = pytest.mark.parametrize("name", ["file.json", "folder/"])


def record(server, path, *names, **options):
    with llmcassette.use(path, **options), httpx.Client() as client:
        for name in names:
            client.get(f"{server.url}/{name}")


def script(server, path, names, mode, before_exit=""):
    """With pytest imported, it records as the test that started it, and so may replace that test's recordings."""
    return f"""
import os, signal, sys, urllib.request, llmcassette, pytest
with llmcassette.use({path!r}, record_mode={mode!r}):
    for name in {names!r}:
        urllib.request.urlopen("{server.url}/" + name).read()
    {before_exit}
"""


FORKER = """
import json, os, sys, llmcassette, pytest, urllib.request
llmcassette.use
os.environ["PYTEST_CURRENT_TEST"] = os.environ["PYTEST_CURRENT_TEST"].replace("(setup)", "(call)")
for line in sys.stdin:
    if not os.fork():
        exec(json.loads(line))
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture
def run_forked():
    """Runs a script and returns its exit status. A fork costs far less than a new interpreter."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", FORKER], **pipes) as forker:

        def run(source):
            print(json.dumps(source), file=forker.stdin, flush=True)
            return int(forker.stdout.readline())

        yield run


@each_layout
def test_sigkill_at_every_step_of_a_save_leaves_the_old_cassette_or_the_new(server, tmp_path, name, run_forked):
    """The process kills itself just before its nth operation on a file."""
    path, old, new = f"{tmp_path}/work/{name}", ["GET /a ", "GET /b "], ["GET /b ", "GET /c ", "GET /d "]
    outcomes = []
    for step in range(200):
        shutil.rmtree(tmp_path / "work", ignore_errors=True)
        record(server, path, "a", "b")
        hook = f"""steps = iter(range({step}))
    def on_event(event, _):
        if event.startswith(("open", "os.", "shutil.")) and event != "os.kill" and next(steps, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(on_event)"""
        status = run_forked(script(server, path, "bcd", "all", hook))
        assert texts(path) in (old, new)
        outcomes.append(texts(path) == new)
        record(server, path, *("bcd" if outcomes[-1] else "ab"), "e", record_mode="new_episodes")
        assert texts(path) == [*(new if outcomes[-1] else old), "GET /e "]
        assert not list((tmp_path / "work").rglob(".*"))
        if status != -signal.SIGKILL:
            break
    assert status == 0 and outcomes == sorted(outcomes) and outcomes.count(False) > 3


@each_layout
def test_a_full_disk_leaves_the_old_cassette(server, tmp_path, name):
    path = f"{tmp_path}/{name}"
    record(server, path, "a")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    done = python("-B", "-c", script(server, path, "bc", "new_episodes", limit))
    assert "CassetteError" in done.stderr and "cannot write it: File too large" in done.stderr
    assert texts(path) == ["GET /a "] and not list(tmp_path.rglob(".*"))


@each_layout
def test_an_unwritable_folder_replays_and_keeps_new_calls_elsewhere(server, tmp_path, name, monkeypatch):
    path = f"{tmp_path}/tree/{name}"
    record(server, path, "a")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    real_open = open

    def read_only(file, mode="r", *arguments, **options):  # permissions would not stop root
        if "r" not in mode and str(file).startswith(f"{tmp_path}/tree"):
            raise OSError(errno.EROFS, "Read-only file system")
        return real_open(file, mode, *arguments, **options)

    monkeypatch.setattr("builtins.open", read_only)
    record(server, path, "a")
    with pytest.raises(llmcassette.CassetteError, match="Read-only file system") as error:
        record(server, path, "b", record_mode="new_episodes")
    assert texts(path) == ["GET /a "]
    assert texts(re.search(r"kept in (\S+)", str(error.value))[1]) == ["GET /a ", "GET /b "]
    assert httpx.get(f"{server.url}/outside").text == "GET /outside "


def test_saving_keeps_permissions_and_symlinks_and_leaves_nothing_behind(server, tmp_path, path):
    record(server, path, "a")
    path.chmod(0o640)
    (link := tmp_path / "link.json").symlink_to(path)
    record(server, link, "a", "b", record_mode="new_episodes")
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640 and len(texts(path)) == 2
    assert sorted(os.listdir(tmp_path)) == ["cassette.json", "link.json"]


@each_layout
def test_four_processes_lose_nothing(server, tmp_path, name):
    path = f"{tmp_path}/{name}"
    source = """
import sys, urllib.request, llmcassette
for n in range(15):
    with llmcassette.use(sys.argv[1], record_mode="new_episodes"):
        urllib.request.urlopen(f"{sys.argv[2]}-{n}").read()"""
    workers = [subprocess.Popen([sys.executable, "-c", source, path, f"{server.url}/{each}"]) for each in "abcd"]
    assert [worker.wait(PATIENCE) for worker in workers] == [0] * 4
    assert sorted(texts(path)) == sorted(f"GET /{each}-{n} " for each in "abcd" for n in range(15))


def test_a_file_damaged_during_the_block_is_not_overwritten(server, path, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(llmcassette.CassetteError, match=r"conflict.*kept in"), llmcassette.use(path):
        httpx.get(server.url)
        path.write_text("{\n<<<<<<< HEAD\n")
    assert path.read_text() == "{\n<<<<<<< HEAD\n"


@pytest.mark.parametrize("age", [0, 3600], ids=["within one tick of the file system's clock", "an hour later"])
def test_a_folder_is_parsed_once_yet_an_edit_is_seen(server, tmp_path, monkeypatch, age):
    # A file's ctime cannot be set, so it is the clock that makes the files old or keeps them new.
    now, stamp_of = time.time_ns() + age * 10**9, disk.stamp_of
    monkeypatch.setattr(disk, "time", SimpleNamespace(time_ns=lambda: now))
    if not age:
        monkeypatch.setattr(disk, "stamp_of", lambda path: replace(stamp_of(path), modified_ns=now, changed_ns=now))
    record(server, f"{tmp_path}/", "a", "b")
    first = llmcassette.load(tmp_path)
    assert all(a is b for a, b in zip(first, llmcassette.load(tmp_path), strict=True))
    times = (file := min(tmp_path.iterdir())).stat()
    while file.stat().st_ctime_ns == times.st_ctime_ns:  # the size and the modification time stay the same
        file.write_text(file.read_text().replace("GET /a ", "PUT /a "))
        os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert texts(tmp_path) == ["PUT /a ", "GET /b "]
    assert llmcassette.load(tmp_path)[1] is first[1]
