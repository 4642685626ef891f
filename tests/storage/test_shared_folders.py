"""Blocks of one process share a large folder without each looking at all of it, and still see every edit."""

import json
import os
from unittest import mock

import httpx
import pytest
from helpers import texts
from msgspec.structs import replace

import llmcassette
from llmcassette.storage import disk, folder

COUNT = 40


class Service:
    def __init__(self):
        self.seen = []
        self._client = httpx.Client(transport=httpx.MockTransport(self._answer))

    def _answer(self, request):
        self.seen.append(request.url.path[1:])
        return httpx.Response(200, text=f"answer {self.seen[-1]}")

    def get(self, name):
        return self._client.get(f"https://service.test/{name}").text


@pytest.fixture
def service():
    return Service()


@pytest.fixture
def home(tmp_path, service, monkeypatch):
    """A folder that this process remembers, as if it had been recorded long ago."""
    with llmcassette.use(f"{tmp_path}/c/"):
        for number in range(COUNT):
            service.get(f"n{number}")
    service.seen.clear()
    for path in (*(tmp_path / "c").iterdir(), tmp_path / "c"):
        os.utime(path, (1, 1))
    monkeypatch.setattr(disk.Stamp, "is_settled", lambda stamp: stamp.modified_ns == 10**9)
    assert len(llmcassette.load(tmp_path / "c")) == COUNT
    return tmp_path / "c"


def file_of(home, number):
    return sorted(home.iterdir())[number]


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_a_replay_looks_only_at_the_file_that_answers(home, service):
    for mode in ("none", "once", "new_episodes"):
        with mock.patch.object(folder, "_file", wraps=folder._file) as looks, llmcassette.use(home, record_mode=mode):
            assert service.get("n7") == "answer n7"
        assert looks.call_count == 1


def test_calls_after_start_look_at_each_file_once(home, service):
    with mock.patch.object(folder, "_file", wraps=folder._file) as looks:
        cassette = llmcassette.use(home, record_mode="new_episodes").start()
        for name in "abcde":
            service.get(name)
        cassette.stop()
    assert looks.call_count == COUNT and texts(home)[COUNT:] == [f"answer {name}" for name in "abcde"]


@pytest.mark.parametrize("mode", ["none", "once", "new_episodes"])
def test_an_edited_answer_replays(home, service, mode):
    edit(file_of(home, 7), "answer n7", "edited n7")
    with llmcassette.use(home, record_mode=mode):
        assert (service.get("n6"), service.get("n7")) == ("answer n6", "edited n7")


@pytest.mark.parametrize("mode", ["none", "once", "new_episodes", "changed"])
def test_an_edited_request_is_no_miss_and_no_live_call(home, service, mode):
    edit(file_of(home, 7), "/n7", "/other")
    with llmcassette.use(home, record_mode=mode):
        assert service.get("other") == "answer n7"
    assert service.seen == []


def test_the_request_from_before_an_edit_is_a_miss(home, service):
    edit(file_of(home, 7), "/n7", "/other")
    with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(home, record_mode="none"):
        service.get("n7")


def test_an_edit_behind_a_link_is_seen(home, service, tmp_path):
    link = file_of(home, 7)
    link.symlink_to(link.rename(tmp_path / "outside.json"))
    os.utime(home, (1, 1))
    llmcassette.load(home)
    edit(tmp_path / "outside.json", "answer n7", "edited n7")
    with llmcassette.use(home, record_mode="none"):
        assert service.get("n7") == "edited n7"


def test_a_file_that_an_edit_has_damaged_is_named(home, service):
    file_of(home, 7).write_text('{"request": ')
    with pytest.raises(llmcassette.CassetteError, match=r"0008-.*truncated"), llmcassette.use(home, record_mode="none"):
        service.get("n7")


def test_what_has_played_stays_played_when_an_edit_moves_it(home, service):
    first = file_of(home, 0)
    recording = json.loads(first.read_text())
    first.write_text(json.dumps([recording, recording]))
    with llmcassette.use(home, record_mode="changed", allow_playback_repeats=False):
        for name in ("n7", "n0", "n0", "n6", "n7"):
            service.get(name)
    assert service.seen == ["n7"]
    assert sorted(texts(home)) == [f"answer {name}" for name in ("n0", "n0", "n6", "n7", "n7")]


def test_a_save_that_drops_sees_edits(home, service):
    edit(file_of(home, 1), "answer n1", "edited n1")
    given_away = file_of(home, 2)
    given_away.write_text(json.dumps(json.loads(given_away.read_text()) | {"test_id": "test_other.py::test"}))
    with llmcassette.use(home, record_mode="changed"):
        service.get("n0")
    assert texts(home) == ["answer n0", "answer n2"]


def test_what_is_saved_or_edited_during_a_block_is_not_dropped(home, service):
    with llmcassette.use(home, record_mode="changed"):
        service.get("n0")
        edit(file_of(home, 0), "answer n0", "edited n0")
        with llmcassette.use(home, record_mode="new_episodes"):
            service.get("inner")
    with llmcassette.use(home, record_mode="none"):
        assert (service.get("n0"), service.get("inner")) == ("edited n0", "answer inner")


def test_a_deleted_file_and_a_new_one_are_seen(home, service):
    edit(file_of(home, 7).rename(home / "moved.json"), "/n7", "/other")
    with llmcassette.use(home, record_mode="new_episodes"):
        assert (service.get("other"), service.get("n7")) == ("answer n7", "answer n7")
    assert service.seen == ["n7"]


def test_changes_within_one_tick_of_a_coarse_clock_are_seen(tmp_path, service, monkeypatch):
    frozen = replace(disk.stamp_of(str(tmp_path)), modified_ns=2**62, changed_ns=2**62)
    monkeypatch.setattr(disk, "stamp_of", lambda _: frozen)
    with llmcassette.use(tmp_path):
        for number in range(COUNT):
            service.get(f"n{number}")
    llmcassette.load(tmp_path)
    edit(file_of(tmp_path, 7), "answer n7", "edited n7")
    file_of(tmp_path, 8).unlink()
    with llmcassette.use(tmp_path, record_mode="new_episodes"):
        assert (service.get("n7"), service.get("n8")) == ("edited n7", "answer n8")
    assert service.seen[COUNT:] == ["n8"]
