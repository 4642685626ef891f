import asyncio
import multiprocessing
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import boto3
import httpx
import httpx2
import openai
import pytest
import requests
import vcr
from helpers import KEY, PATIENCE, VCRPY, ask, needs_vcrpy_10, python, texts, user

import llmcassette


async def ask_async(client, text):
    return (await client.chat.completions.create(model="m", messages=user(text))).choices[0].message.content


@pytest.fixture
async def async_client(server):
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
        yield client


async def test_gathered_calls_each_get_their_own_answer(server, async_client, path):
    prompts = [f"question {n}" for n in range(20)]
    for seed in range(3):
        random.Random(seed).shuffle(prompts)
        async with llmcassette.use(path):
            answers = await asyncio.gather(*(ask_async(async_client, prompt) for prompt in prompts))
        assert answers == [f"echo: {prompt}" for prompt in prompts]
    assert len(server.seen) == 20


@pytest.mark.parametrize("by_start", [False, True])
async def test_cassettes_in_separate_tasks_stay_separate(async_client, tmp_path, by_start):
    barrier = asyncio.Barrier(3)

    async def talk(name):
        cassette = llmcassette.use(tmp_path / name)
        cassette.start() if by_start else cassette.__enter__()
        for _ in range(2):
            await barrier.wait()
            await ask_async(async_client, name)
        cassette.stop()

    await asyncio.gather(*map(talk, "abc"))
    assert [texts(tmp_path / name) for name in "abc"] == [[f"echo: {name}"] * 2 for name in "abc"]


def test_cassettes_in_separate_threads_stay_separate(server, client, tmp_path):
    barrier = threading.Barrier(4, timeout=PATIENCE)

    def talk(name):
        with llmcassette.use(tmp_path / name):
            barrier.wait()
            ask(client, name)
            requests.get(f"{server.url}/{name}")
            barrier.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, "abcd"))
    assert [texts(tmp_path / name) for name in "abcd"] == [[f"echo: {name}", f"GET /{name} "] for name in "abcd"]


def test_a_thread_that_could_belong_to_several_cassettes_fails_clearly(server, client, tmp_path):
    opened, done = threading.Event(), threading.Event()

    def other():
        with suppress(llmcassette.CassetteMiss), llmcassette.use(tmp_path / "other"):
            opened.set()
            done.wait(PATIENCE)

    with ThreadPoolExecutor(2) as pool:
        pool.submit(other)
        opened.wait(PATIENCE)
        with pytest.raises(llmcassette.CassetteMiss, match="several cassettes"), llmcassette.use(tmp_path / "own"):
            pool.submit(ask, client, "whose?").exception()
            done.set()
    assert not server.seen


def test_the_innermost_of_nested_cassettes_gets_the_call(client, tmp_path):
    with llmcassette.use(tmp_path / "outer"), ThreadPoolExecutor(1) as pool:
        ask(client, "before")
        with llmcassette.use(tmp_path / "inner"):
            pool.submit(ask, client, "within").result()
        ask(client, "after")
    assert (texts(tmp_path / "outer"), texts(tmp_path / "inner")) == (["echo: before", "echo: after"], ["echo: within"])


def sender(name, url):
    if name == "boto3":
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
        client = boto3.client("bedrock-runtime", region_name="us-east-1", endpoint_url=url, **keys)
        return lambda n: client.converse(modelId="m", messages=user([{"text": str(n)}]))["output"]
    client = {"httpx": httpx.Client, "httpx2": httpx2.Client, "requests": requests.Session}[name]()
    return lambda n: client.get(f"{url}/{n}", timeout=PATIENCE).text


@pytest.mark.parametrize("name", ["httpx", "httpx2", "requests", "boto3"])
def test_a_thread_pool_records_every_call_and_none_goes_live_in_replay(server, path, name):
    send = sender(name, server.url)
    with ThreadPoolExecutor(8) as pool:
        with llmcassette.use(path):
            live = list(pool.map(send, range(64)))
        with llmcassette.use(path, record_mode="none"):
            assert list(pool.map(send, reversed(range(64)))) == live[::-1]
        with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path, record_mode="none"):
            errors = [future.exception() for future in [pool.submit(send, n) for n in range(64, 128)]]
    assert all(isinstance(error, llmcassette.CassetteMiss) for error in errors)
    assert len(server.seen) == len(llmcassette.load(path)) == 64


@pytest.mark.parametrize("library", [httpx, httpx2, requests])
def test_plain_vcrpy_works_before_within_around_and_after(server, tmp_path, library):
    if library is httpx2 and VCRPY < (8, 2):
        pytest.skip("this vcrpy does not know httpx2")

    def get(name):
        assert library.get(f"{server.url}/{name}").text == f"GET /{name} "

    def plain(name):
        return vcr.use_cassette(str(tmp_path / f"{name}.yaml"))

    for _ in range(2):
        with plain("first"):
            get("a")
        with llmcassette.use(tmp_path / "outer"):
            get("b")
            with plain("inner"):
                get("c")
            get("d")
        with plain("around"):
            with llmcassette.use(tmp_path / "within"):
                get("e")
            get("f")
        with llmcassette.use(tmp_path / "last"):
            get("g")
    assert [seen.path[1] for seen in server.seen] == list("abcdefg")
    assert texts(tmp_path / "outer") == ["GET /b ", "GET /d "] and texts(tmp_path / "inner.yaml") == ["GET /c "]
    assert texts(tmp_path / "within") == ["GET /e "]
    if library is not requests:  # whose live calls go over vcrpy's connections, so it stores them too
        assert texts(tmp_path / "around.yaml") == ["GET /f "]


def test_a_client_library_first_imported_within_the_cassette(server, path):
    script = f"""
import llmcassette
with llmcassette.use({str(path)!r}):
    import httpx, requests
    httpx.get("{server.url}/a"), requests.get("{server.url}/b")"""
    assert python("-c", script).stderr == ""
    assert texts(path) == ["GET /a ", "GET /b "]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_loses_no_call(server, path):
    with llmcassette.use(path):
        httpx.get(f"{server.url}/parent")
        worker = multiprocessing.get_context("fork").Process(target=httpx.get, args=(f"{server.url}/child",))
        worker.start()
        worker.join(PATIENCE)
    recordings = llmcassette.load(path)
    assert sorted(each.text for each in recordings) == ["GET /child ", "GET /parent "]
    assert not any(each.unfinished for each in recordings)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_recordings_of_forked_workers_are_not_dropped_and_their_miss_does_not_hang(server, path):
    def fetch(names, **options):
        with llmcassette.use(path, **options), multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map_async(text_at, [f"{server.url}/{name}" for name in names]).get(PATIENCE)

    for options in ({}, {"record_mode": "all"}, {"drop_unused_requests": True}):
        fetch("abc", **options)
        assert sorted(texts(path)) == ["GET /a ", "GET /b ", "GET /c "]
    with pytest.raises(llmcassette.CassetteError, match="no recording"):
        fetch("x")


def text_at(url):
    return httpx.get(url).text


@needs_vcrpy_10
def test_force_reset_leaves_a_vcrpy_cassette_that_is_within_ours(server, tmp_path, path):
    with llmcassette.use(path), vcr.use_cassette(str(tmp_path / "theirs.yaml")) as theirs:
        with vcr.patch.force_reset():
            text_at(f"{server.url}/outside")
        text_at(f"{server.url}/inside")
    assert [each.path for each in theirs.requests] == ["/inside"]


def test_a_vcrpy_cassette_in_another_thread_takes_only_its_own_calls(server, tmp_path, path):
    theirs = vcr.use_cassette(str(tmp_path / "theirs.yaml"))
    with ThreadPoolExecutor(1) as other, llmcassette.use(path):
        other.submit(theirs.__enter__).result()
        text_at(f"{server.url}/ours")
        other.submit(text_at, f"{server.url}/theirs").result()
        other.submit(theirs.__exit__, None, None, None).result()
        text_at(f"{server.url}/ours")
    assert (texts(path), texts(tmp_path / "theirs.yaml")) == (["GET /ours "] * 2, ["GET /theirs "])
