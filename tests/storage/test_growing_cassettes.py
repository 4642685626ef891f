"""Adding one call to a cassette, and seeing one change in a folder, without going through all the rest."""

import os
import signal
import tempfile
from pathlib import Path
from unittest import mock

import httpx
import pytest
from helpers import python, texts
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import seeded

import llmcassette
from llmcassette.core import test_context
from llmcassette.core.saver import Saver
from llmcassette.storage import file, folder, folder_changes

LONG = "word " * 8000  # two of these make a file worth a spare


def answer(request):
    name = request.url.path[1:]
    return httpx.Response(200, text=f"{name} {LONG if name == 'long' else ''}{request.url.query.decode()}")


client = httpx.Client(transport=httpx.MockTransport(answer))


def call(name, **options):
    client.get(f"https://service.test/{name}", **options)


def words(path):
    return [text.split()[0] for text in texts(path)]


def contents(root):
    return {each.name: each.read_bytes() for each in Path(root).rglob("[!.]*") if each.is_file()}


@settings(seeded, max_examples=20)
@given(
    st.lists(st.sampled_from(["a", "b", "long", "long", "quote", "login"]), min_size=2, max_size=6),
    st.sampled_from(["c.json", "c/"]),
    st.sampled_from(["once", "new_episodes", "changed", "all"]),
)
def test_after_each_call_the_disk_holds_what_a_whole_save_would_write(steps, name, mode):
    def history():
        with tempfile.TemporaryDirectory() as root:
            cassette, seen = llmcassette.use(f"{root}/{name}", record_mode=mode).start(), []
            for step in steps:
                headers = {"authorization": "Bearer h7Qx92LmPz41Tk"} if step == "login" else {}
                call("a?h7Qx92LmPz41Tk" if step == "quote" else step, headers=headers)
                seen.append(contents(root))
            cassette.stop()
            assert not list(Path(root).rglob(".*"))
            return [*seen, contents(root)]

    with mock.patch.object(Saver, "_append", return_value=False):
        whole = history()
    assert history() == whole


def test_a_long_file_is_not_read_or_written_again_for_each_call(path):
    cassette = llmcassette.use(path).start()
    for name in ["long"] * 4:
        call(name)
    with mock.patch.object(file, "_bytes", side_effect=AssertionError):
        for name in "abc":
            call(name)
    assert words(path) == ["long"] * 4 + [*"abc"]
    cassette.stop()


def test_what_others_do_to_a_growing_file_is_kept(path):
    cassette = llmcassette.use(path, record_mode="new_episodes").start()
    for name in ["long"] * 4:
        call(name)
    with llmcassette.use(path, record_mode="new_episodes"):
        call("other")
    call("a")
    os.link(path, backup := path.with_name("backup.json"))
    for name in "bcd":
        call(name)
    path.write_bytes(path.read_bytes().replace(b'"d "', b'"edited "'))
    call("e")
    assert words(path)[4:] == ["other", *"abc", "edited", "e"] and words(backup)[4:] == ["other", "a"]
    cassette.stop()


KILLED = """
import itertools, os, signal, sys, httpx, llmcassette
client = httpx.Client(transport=httpx.MockTransport(lambda r: httpx.Response(200, text=r.url.path + " " * 25000)))
for step in itertools.count():
    if not os.fork():
        llmcassette.use(f"{sys.argv[1]}/{step}/c.json", record_mode="once").start()
        for name in "abcde":
            client.get("https://service.test/" + name)
        steps = iter(range(step))
        def on_event(event, _):
            if event.startswith(("open", "os.")) and event != "os.kill" and next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(on_event)
        client.get("https://service.test/f")
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs fork and SIGKILL")
def test_sigkill_at_every_step_of_adding_a_call_loses_no_earlier_one(tmp_path):
    assert python("-c", KILLED, str(tmp_path)).returncode == 0
    found = set()
    for each in tmp_path.iterdir():
        found.add("".join(words(each / "c.json")))
        with llmcassette.use(each / "c.json", record_mode="new_episodes"):
            call("g")
        assert os.listdir(each) == ["c.json"]
    assert found == {"/a/b/c/d/e", "/a/b/c/d/e/f"}


CHANGES = ["edit", "delete", "first", "last", "rename", "record", "link", "edit link", "swap folder"]


@settings(seeded, max_examples=25)
@given(st.lists(st.sampled_from(CHANGES), min_size=1, max_size=6))
def test_a_watched_folder_reads_as_one_read_anew(monkeypatch, changes):
    monkeypatch.setattr(test_context, "current", lambda: test_context.TestContext(test_context.Run()))  # of no test
    with tempfile.TemporaryDirectory() as root, mock.patch.object(folder, "_WORTH_WATCHING", 0):
        home, outside = Path(root, "c"), Path(root, "outside.json")
        with llmcassette.use(f"{home}/"):
            for name in "abcdefg":
                call(name)
        sample = min(home.iterdir()).read_text()
        outside.write_text(sample)
        for step, change in enumerate(changes):
            victim, text = max(home.iterdir()), sample.replace('"a "', f'"{step} "')
            places = {"edit": victim, "edit link": outside, "first": home / f"0000-{step}.json"}
            if change == "delete":
                victim.unlink()
            elif change == "rename":
                victim.rename(home / f"moved{step}.json")
            elif change == "link":
                (home / f"0003-{step}.json").symlink_to(outside)
            elif change == "swap folder":
                home.rename(f"{root}/old{step}")
                home.mkdir()
                for number in range(7):
                    (home / f"000{number}-a.json").write_text(text)
            elif change == "record":
                with llmcassette.use(home, record_mode="new_episodes"):
                    call(f"new{step}")
            else:
                places.get(change, home / f"010{step}-a.json").write_text(text)
            anew = folder._Folder(str(home))
            anew.refresh()
            assert llmcassette.load(home) == anew.snapshot().recordings and folder._cache[str(home)].last == anew.last


def test_a_test_that_shares_a_large_folder_looks_only_at_the_files_that_are_new(tmp_path):
    if not folder_changes.watch(str(tmp_path)):
        pytest.skip("this file system's changes cannot be watched")
    for number in range(40):
        cassette = llmcassette.use(tmp_path, record_mode="new_episodes")
        with mock.patch.object(folder, "_file", wraps=folder._file) as looks, cassette:
            call(number)
    assert looks.call_count == 1 and words(tmp_path) == [*map(str, range(40))]
