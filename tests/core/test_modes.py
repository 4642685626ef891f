"""What each record mode replays, sends and saves."""

import httpx
import pytest
from fake import Reply, as_json
from helpers import ask, record, stored, texts

import llmcassette
from llmcassette import CassetteMiss


def test_once_records_and_then_only_replays(server, client, path):
    assert record(client, path, "a", "b").play_count == 0
    cassette = record(client, path, "b")
    assert (cassette.play_count, cassette.all_played, cassette.usage.total_tokens) == (1, False, 20)
    assert cassette.recordings[0].request.body["messages"][0]["content"] == "a"
    assert cassette.recordings[0].response.body["choices"][0]["message"]["content"] == "echo: a"
    with pytest.raises(CassetteMiss):
        record(client, path, "c")
    assert len(server.seen) == 2


@pytest.mark.parametrize("mode", ["none", "replay"])
def test_none_without_a_cassette_is_a_miss(server, client, path, mode):
    with pytest.raises(CassetteMiss, match="does not exist"):
        record(client, path, "a", record_mode=mode)
    assert not server.seen and not path.exists()


@pytest.mark.parametrize("mode", ["new_episodes", "record-if-missing"])
def test_new_episodes_adds_what_is_missing(server, client, path, mode):
    record(client, path, "a")
    record(client, path, "a", "b", "a", record_mode=mode)
    assert texts(path) == ["echo: a", "echo: b", "echo: a"] and len(server.seen) == 3
    assert len({each["response"]["body"]["__data__"]["id"] for each in stored(path)}) == 3


@pytest.mark.parametrize("mode", ["all", "record"])
def test_all_replaces_only_when_the_block_ends_well(client, path, mode):
    record(client, path, "a", "b")
    before = path.read_bytes()
    with pytest.raises(ZeroDivisionError), llmcassette.use(path, record_mode=mode):
        ask(client, "c")
        raise ZeroDivisionError
    assert path.read_bytes() == before and record(client, path, "a", "b").all_played
    record(client, path, "c", record_mode=mode)
    assert texts(path) == ["echo: c"]


def test_all_keeps_a_recording_whose_new_call_failed(server, path):
    with llmcassette.use(path):
        httpx.get(f"{server.url}/x")
    server.routes["/x"] = Reply(status=401)
    with pytest.warns(UserWarning, match="401"), llmcassette.use(path, record_mode="all"):
        httpx.get(f"{server.url}/x")
    assert texts(path) == ["GET /x "]


@pytest.mark.parametrize("mode", ["off", "live"])
def test_off_is_live_and_stores_nothing(server, client, path, mode):
    record(client, path, "a")
    record(client, path, "a", "b", record_mode=mode)
    assert texts(path) == ["echo: a"] and len(server.seen) == 3


@pytest.mark.parametrize("name", ["file.json", "folder/"])
def test_a_failed_first_recording_is_kept_and_continued(server, client, tmp_path, name):
    path = f"{tmp_path}/{name}"
    with pytest.raises(ZeroDivisionError), llmcassette.use(path):
        ask(client, "a")
        raise ZeroDivisionError
    assert [each.unfinished for each in llmcassette.load(path)] == [True]
    record(client, path, "a", "b")
    assert [each.unfinished for each in llmcassette.load(path)] == [False, False] and len(server.seen) == 2
    with pytest.raises(CassetteMiss):
        record(client, path, "c")


def test_the_order_in_which_modes_apply(server, client, path, monkeypatch):
    monkeypatch.setenv("CI", "true")
    with pytest.raises(CassetteMiss):
        record(client, path, "a")
    monkeypatch.setenv("LLMCASSETTE_RECORD_MODE", "once")
    with pytest.raises(CassetteMiss):
        record(client, path, "a", record_mode="none")
    record(client, path, "a")
    monkeypatch.delenv("LLMCASSETTE_RECORD_MODE")
    monkeypatch.setenv("CI", "false")
    record(client, path.with_name("other.json"), "a")
    assert len(server.seen) == 2


def test_drop_unused_requests(client, path):
    record(client, path, "a", "b")
    record(client, path, "b", drop_unused_requests=True, record_mode="none")
    assert len(texts(path)) == 2
    record(client, path, "b", drop_unused_requests=True)
    assert texts(path) == ["echo: b"]


def test_other_errors_are_stored_by_default(server, path):
    server.routes["/x"] = as_json({"error": "bad"}, 400)
    with llmcassette.use(path):
        httpx.get(f"{server.url}/x")
    assert stored(path)[0]["response"]["status"] == 400


def test_an_interrupted_stream_is_recorded_anew(server, client, path):
    with pytest.raises(KeyboardInterrupt), llmcassette.use(path):
        ask(client, "kept")
        stream = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "a"}], stream=True)
        raise KeyboardInterrupt
    stream.close()
    with llmcassette.use(path):
        assert (ask(client, "kept"), ask(client, "a", stream=True)) == ("echo: kept", "echo: a")
    assert len(server.seen) == 3
