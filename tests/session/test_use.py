"""Modes, paths, options and the forms of `use`."""

import asyncio
import json
import os
import re
import threading
from contextlib import suppress

import httpx
import pytest
from fake import Reply, as_json
from helpers import ask, python, stored, texts

import llmcassette
from llmcassette import CassetteError, CassetteMiss


def record(client, path, *prompts, **options):
    with llmcassette.use(path, **options) as cassette:
        for prompt in prompts:
            ask(client, prompt)
    return cassette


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
    assert path.read_bytes() == before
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


def test_equal_requests_replay_in_order_and_once_each(server, client, path):
    answers = iter(["one", "two"])
    server.say = lambda _: next(answers)
    record(client, path, "a", "a")
    with pytest.raises(CassetteMiss, match=r"used up(.|\n)*allow_playback_repeats"):
        record(client, path, "a", "a", "a")
    with llmcassette.use(path, allow_playback_repeats=True):
        assert [ask(client, "a") for _ in range(3)] == ["one", "two", "two"]


def test_a_swallowed_miss_is_raised_on_exit(client, path):
    def swallow():
        with suppress(BaseException):
            ask(client, "a")

    with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none"):
        thread = threading.Thread(target=swallow)
        thread.start()
        thread.join()


def test_drop_unused_requests(client, path):
    record(client, path, "a", "b")
    record(client, path, "b", drop_unused_requests=True, record_mode="none")
    assert len(texts(path)) == 2
    record(client, path, "b", drop_unused_requests=True)
    assert texts(path) == ["echo: b"]


def test_paths(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(client, "plain", "a")
    record(client, "gpt-4.1", "a", cassette_library_dir="library")
    record(client, "folder/", "a", "b")
    with llmcassette.use("moved.json"):
        os.chdir("folder")
        ask(client, "a")
    assert sorted(os.listdir(tmp_path)) == ["folder", "library", "moved.json", "plain.json"]
    assert os.listdir(tmp_path / "library") == ["gpt-4.1.json"]
    assert [name[:17] for name in sorted(os.listdir())] == ["0001-completions-", "0002-completions-"]
    assert record(client, tmp_path / "folder", "b", "b").play_count == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recordmode": "none"}, "Did you mean 'record_mode'"),
        ({"record_mode": "new_episode"}, "Did you mean 'new_episodes'"),
        ({"match_on": ["bdy"]}, "Did you mean 'body'"),
        ({"chunk_delay": -1}, "chunk_delay must be a number"),
        ({"ignore": [3]}, "ignore must be a list of dotted paths"),
        ({"normalize": "no"}, "normalize must be True or False"),
    ],
)
def test_a_bad_option_names_the_file_and_the_cause(path, options, message):
    with pytest.raises(CassetteError, match=f"cassette.json: .*{message}"):
        llmcassette.use(path, **options)


def test_a_block_needs_a_path():
    with pytest.raises(CassetteError, match="needs a path"), llmcassette.use():
        pass


def test_every_kind_of_function_can_be_decorated(server, client, tmp_path):
    use = llmcassette.use(cassette_library_dir=tmp_path)

    @use
    async def coroutine():
        return ask(client, "coroutine")

    @use
    def generator():
        sent = yield ask(client, "generator")
        return ask(client, sent)

    @use
    async def async_generator():
        yield ask(client, "async generator")

    @use
    class Thing:
        def method(self):
            return ask(client, "method")

        @staticmethod
        def static():
            return ask(client, "static")

    wrapped = use(lambda: coroutine.__wrapped__())

    async def collect():
        return [await coroutine(), await wrapped(), *[each async for each in async_generator()]]

    for _ in range(2):
        assert asyncio.run(collect()) == ["echo: coroutine", "echo: coroutine", "echo: async generator"]
        assert (Thing().method(), Thing.static()) == ("echo: method", "echo: static")
        running = generator()
        assert next(running) == "echo: generator"
        with pytest.raises(StopIteration, match="echo: sent"):
            running.send("sent")
    assert len(server.seen) == 7
    assert len(list(tmp_path.glob("test_use/*.json"))) == 6


def test_interleaved_generators_keep_their_own_cassettes(client, tmp_path):
    def talk(name):
        for turn in "12":
            yield ask(client, name + turn)

    list(zip(*(llmcassette.use(tmp_path / name)(talk)(name) for name in "ab"), strict=True))
    assert [texts(tmp_path / name) for name in "ab"] == [["echo: a1", "echo: a2"], ["echo: b1", "echo: b2"]]


def test_start_saves_each_call_before_stop(client, path):
    cassette = llmcassette.use(path).start()
    try:
        ask(client, "a")
        assert texts(path) == ["echo: a"]
    finally:
        cassette.stop()
    assert "unfinished" not in path.read_text()


def test_keep_headers(server, client, path):
    record(client, path, "a", keep_headers=["X-Request-Id"])
    with llmcassette.use(path):
        answer = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "a"}])
    assert answer._request_id.startswith("req_")


def test_vcrpy_filters_run_once_per_call(server, path):
    runs = []

    def before_request(request):
        runs.append(request.headers.get("x-drop"))
        return None if request.path == "/skip" else request

    def before_response(response):
        response["body"]["string"] = response["body"]["string"].replace(b"POST", b"filtered")
        return response

    options = {"filter_query_parameters": ["t"], "filter_post_data_parameters": [("nonce", "N")]}
    options |= {"before_record_request": before_request, "before_record_response": before_response}
    answers = []
    for run in "12":
        with llmcassette.use(path, filter_headers=["x-drop"], **options):
            answers.append(httpx.post(f"{server.url}/x?t={run}", json={"nonce": run}, headers={"x-drop": "1"}).text)
            httpx.get(f"{server.url}/skip")
    assert [answer.split()[0] for answer in answers] == ["POST", "filtered"]
    assert runs == [None] * 4
    (recording,) = stored(path)
    assert (recording["request"]["url"], recording["request"]["body"]) == (f"{server.url}/x", {"nonce": "N"})


def test_a_failing_hook_is_raised_and_the_call_is_not_paid_twice(server, client, path):
    with pytest.raises(ZeroDivisionError):
        record(client, path, "a", before_record_response=lambda _: 1 / 0)
    assert len(server.seen) == 1


def test_ignore_localhost_and_host_patterns(server, client, path):
    record(client, path, "a", ignore_localhost=True, record_mode="none")
    record(client, path, "a", ignore_hosts=[re.compile(r"127\..*")], record_mode="none")
    assert len(server.seen) == 2 and not path.exists()


def test_filter_sensitive_data_hides_across_chunks_and_restores(client, path):
    with llmcassette.use(path, filter_sensitive_data={"<NAME>": "Customer Ünique"}):
        ask(client, "Customer Ünique", stream=True)
    assert texts(path) == ["echo: <NAME>"] and "nique" not in path.read_text(encoding="utf-8")
    with llmcassette.use(path, filter_sensitive_data=[("<NAME>", lambda *_: "Other")]):
        assert ask(client, "Other", stream=True) == "echo: Other"


def test_match_on(server, path):
    url = f"{server.url}/x"
    with llmcassette.use(path, match_on=["uri", "headers"]):
        httpx.post(url, content="a", headers={"x-kind": "1", "authorization": "Bearer hidden"})
    assert "hidden" not in path.read_text()
    with llmcassette.use(path, match_on=["uri", "headers"]):
        assert httpx.post(url, content="b", headers={"x-kind": "1"}).text == "POST /x a"
    with pytest.raises(CassetteMiss, match="x-kind"), llmcassette.use(path, match_on=["uri", "headers"]):
        httpx.post(url, content="a", headers={"x-kind": "2"})
    with pytest.raises(CassetteMiss, match="refused"), llmcassette.use(path, match_on=[lambda a, b: a.body == b.body]):
        httpx.post(url, content="b")


def test_the_host_breaks_ties_for_llms_and_counts_for_the_rest(server, client, path):
    record(client, path, "a")
    here = stored(path)[0]
    there = json.loads(json.dumps(here).replace(server.url, "https://llm.example").replace("echo", "there"))
    other = {"request": {"method": "GET", "url": "https://llm.example/x"}, "response": {"body": None}}
    local = {"request": {"method": "GET", "url": "http://[::1]:9/y"}, "response": {"body": None, "status": 204}}
    path.write_text(json.dumps([there, here, other, local]))
    with pytest.raises(CassetteMiss, match="URL host"), llmcassette.use(path):
        assert [ask(client, "a"), ask(client, "a")] == ["echo: a", "there: a"]
        assert httpx.get(f"{server.url}/y").status_code == 204
        httpx.get(f"{server.url}/x")


def test_a_miss_suggests_the_ignore_that_would_do(client, path):
    record(client, path, "other", "Today is 2026-01-02, job 123e4567-e89b-12d3-a456-426614174000.")
    later = "Today is 2027-11-12, job 00000000-e89b-12d3-a456-426614174999."
    with pytest.raises(CassetteMiss, match=r"recording 2 of 2(.|\n)*ignore=\[llmcassette.DATE, llmcassette.UUID\]"):
        record(client, path, later)
    assert record(client, path, later, ignore=[llmcassette.DATE, llmcassette.UUID]).play_count == 1
    with pytest.raises(CassetteMiss) as miss:
        record(client, path, later.replace("job", "task"))
    assert "ignore=" not in str(miss.value)


def test_other_errors_are_stored_by_default(server, path):
    server.routes["/x"] = as_json({"error": "bad"}, 400)
    with llmcassette.use(path):
        httpx.get(f"{server.url}/x")
    assert stored(path)[0]["response"]["status"] == 400


def test_import_and_plain_use_load_neither_vcr_nor_an_sdk(path):
    script = f"""
import sys, llmcassette
assert "msgspec" not in sys.modules
with llmcassette.use({str(path)!r}): pass
print(sorted({{"vcr", "openai", "httpx", "yaml", "aiohttp"}} & set(sys.modules)))"""
    assert python("-c", script).stdout == "[]\n"


def test_a_function_that_returns_a_generator_keeps_its_cassette(server, client, path):
    def lazily():
        ask(client, "now")
        return (ask(client, prompt) for prompt in ["later"])

    for mode in ("once", "all", "none"):
        assert list(llmcassette.use(path, record_mode=mode)(lazily)()) == ["echo: later"]
        assert texts(path) == ["echo: now", "echo: later"]
    llmcassette.use(path)(lazily)()  # dropped unused, which closes it
    assert ask(client, "outside") == "echo: outside" and len(server.seen) == 5


def test_an_interrupted_stream_is_recorded_anew(server, client, path):
    with pytest.raises(KeyboardInterrupt), llmcassette.use(path):
        ask(client, "kept")
        stream = client.chat.completions.create(model="m", messages=[{"role": "user", "content": "a"}], stream=True)
        raise KeyboardInterrupt
    stream.close()
    with llmcassette.use(path):
        assert (ask(client, "kept"), ask(client, "a", stream=True)) == ("echo: kept", "echo: a")
    assert len(server.seen) == 3
