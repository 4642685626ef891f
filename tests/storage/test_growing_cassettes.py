"""Adding one call to a cassette, without going through all the rest."""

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
from llmcassette.core.saver import Saver
from llmcassette.storage import file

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
