"""Which recording answers, when several could."""

import json

import httpx
import pytest
from helpers import ask, record, stored

import llmcassette
from llmcassette import CassetteMiss


def test_equal_requests_replay_in_order_and_once_each(server, client, path):
    answers = iter(["one", "two"])
    server.say = lambda _: next(answers)
    record(client, path, "a", "a")
    with pytest.raises(CassetteMiss, match=r"used up(.|\n)*allow_playback_repeats"):
        record(client, path, "a", "a", "a")
    with llmcassette.use(path, allow_playback_repeats=True):
        assert [ask(client, "a") for _ in range(3)] == ["one", "two", "two"]


def test_an_ignored_host_breaks_ties_for_llms_and_counts_for_the_rest(server, client, path):
    record(client, path, "a")
    here = stored(path)[0]
    there = json.loads(json.dumps(here).replace(server.url, "https://llm.example").replace("echo", "there"))
    other = {"request": {"method": "GET", "url": "https://llm.example/x"}, "response": {"body": None}}
    local = {"request": {"method": "GET", "url": "http://[::1]:9/y"}, "response": {"body": None, "status": 204}}
    path.write_text(json.dumps([there, here, other, local]))
    with pytest.raises(CassetteMiss, match="URL host"), llmcassette.use(path, ignore=["host"]):
        assert [ask(client, "a"), ask(client, "a")] == ["echo: a", "there: a"]
        assert httpx.get(f"{server.url}/y").status_code == 204
        httpx.get(f"{server.url}/x")


def test_a_function_is_asked_once_for_each_call_that_comes_in_order(server, path):
    asked = []

    def same_url(live, recorded):
        asked.append(live.uri)
        return live.uri == recorded.uri

    with httpx.Client(base_url=server.url) as http:
        for order in (1, -1, 1):
            asked.clear()
            with llmcassette.use(path, match_on=[same_url]):
                assert all(http.get(f"/{number}").text == f"GET /{number} " for number in range(20)[::order])
    assert len(asked) == len(server.seen) == 20


@pytest.mark.parametrize("recorder", [None, "tests/test_other.py::test_it"])
def test_a_folder_repeats_an_answer_only_where_it_may_not_record(server, client, tmp_path, recorder):
    samples = map(str, range(9))
    server.say = lambda _: next(samples)
    record(client, folder := f"{tmp_path}/votes/", "a")
    for file in tmp_path.glob("votes/*") if recorder else ():
        file.write_text(json.dumps(stored(file)[0] | {"test_id": recorder}))
    for mode, expected in ("none", "000"), ("new_episodes", "012"), ("none", "0122"):
        with llmcassette.use(folder, record_mode=mode):
            assert "".join(ask(client, "a") for _ in expected) == expected


@pytest.mark.parametrize("name", ["cache.json", "cache/"])
def test_a_cache_pays_once_and_drops_nothing(server, client, tmp_path, name):
    for prompts, paid in ("aaba", 2), ("cca", 3), ("b", 3):
        options = {"record_mode": "new_episodes", "allow_playback_repeats": True, "live": ["other"]}
        cache = llmcassette.use(f"{tmp_path}/{name}", **options).start()
        for prompt in prompts:
            assert ask(client, prompt, stream=True) == f"echo: {prompt}"
        assert httpx.get(f"{server.url}/stock").status_code == 200
        assert len(llmcassette.load(tmp_path / name)) == paid
        cache.stop()
    assert len(server.seen) == 3 + 3


def test_a_fresh_key_for_the_prompt_cache_does_not_count(server, path):
    for key in "ab":
        with llmcassette.use(path):
            httpx.post(f"{server.url}/v1/responses", json={"model": "m", "input": "hi", "prompt_cache_key": key})
    assert len(server.seen) == 1
