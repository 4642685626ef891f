"""niquests, and the libraries whose urllib3 it has replaced with its fork. They need an environment of their own."""

import asyncio
import gzip
import threading

import pytest
from fake import Reply, as_sse, event
from helpers import PATIENCE, python, round_trip, stored, texts, user

import llmcassette

niquests = pytest.importorskip("niquests")
requests = pytest.importorskip("requests")
pytestmark = pytest.mark.niquests


async def async_pieces(method, url, **options):
    async with niquests.AsyncSession() as session:
        answer = await session.request(method, url, stream=True, **options)
        async for piece in await answer.iter_content():
            yield piece


def read_async(method, url, got, **options):
    async def read():
        async for piece in async_pieces(method, url, **options):
            got(piece)

    asyncio.run(read())


def reader(library, size):
    def read(method, url, got, **options):
        with library.request(method, url, stream=True, **options) as answer:
            for piece in answer.iter_content(size):
                got(piece)

    return read


READERS = {"requests": reader(requests, 512), "niquests": reader(niquests, -1), "async niquests": read_async}
each_reader = pytest.mark.parametrize("read", READERS.values(), ids=READERS)


@each_reader
def test_bodies_replay_and_another_request_is_a_miss(server, path, read):
    server.routes["/zip"] = Reply(gzip.compress(b'{"a":1}'), headers={"content-encoding": "gzip"})
    server.routes["/none"] = Reply(status=204, content_type=None)

    def calls():
        pieces = []
        for method, name, body in ("POST", "x", b"a"), ("GET", "zip", None), ("HEAD", "x", None), ("GET", "none", None):
            read(method, f"{server.url}/{name}", pieces.append, data=body)
        return b"".join(pieces)

    assert round_trip(server, path, calls) == b'POST /x a{"a":1}'
    with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path):
        read("POST", f"{server.url}/x", len, data=b"b")
    assert len(server.seen) == 4


@each_reader
def test_chunks_arrive_as_they_come_and_replay_one_at_a_time(server, path, read):
    arrived, in_time, pieces = threading.Event(), [], []

    def chunks():
        yield event({"n": 1})
        in_time.append(arrived.wait(PATIENCE))
        yield event({"n": 2})

    server.routes["/s"] = lambda _: as_sse(chunks())
    for got in (lambda _: arrived.set(), pieces.append):
        with llmcassette.use(path):
            read("GET", f"{server.url}/s", got)
    assert in_time == [True] and pieces == [event({"n": 1}), event({"n": 2})]


@pytest.mark.parametrize("name", ["requests", "niquests"])
def test_leaving_early_stores_the_whole_answer(server, path, name):
    left = threading.Event()

    def chunks():
        yield event({"n": 1})
        left.wait(PATIENCE)
        yield event({"n": 2})

    server.routes["/s"] = lambda _: as_sse(chunks())
    with llmcassette.use(path), pytest.raises(ZeroDivisionError):
        READERS[name]("GET", f"{server.url}/s", lambda _: left.set() or 1 / 0)
    assert [chunk["__data__"] for chunk in stored(path)[0]["response"]["body"]] == [{"n": 1}, {"n": 2}]


@each_reader
def test_a_broken_body_replays_as_the_same_error(server, path, read):
    server.routes["/x"] = Reply(b'{"a', headers={"content-length": 50}, broken=True)

    def call():
        with pytest.raises(OSError) as error:
            read("GET", f"{server.url}/x", len)
        return error.type

    assert round_trip(server, path, call).__name__ == "ChunkedEncodingError"


def test_multiplexed_calls_and_async_uploads_replay(server, path):
    server.routes["/b"] = Reply([b"in ", b"pieces"], content_type="text/plain")

    async def upload():
        async def body():
            yield b"a"
            yield b"b"

        async with niquests.AsyncSession() as session:
            return (await session.post(f"{server.url}/up", data=body())).text

    def calls():
        with niquests.Session(multiplexed=True) as session:
            answers = [session.get(f"{server.url}/{name}") for name in "ab"]
            session.gather()
        return [*(answer.text for answer in answers), asyncio.run(upload())]

    assert round_trip(server, path, calls) == ["GET /a ", "in pieces", "POST /up ab"]


def test_an_sse_url_is_refused(server, path):
    with pytest.raises(llmcassette.CassetteMiss, match="cannot be recorded"), llmcassette.use(path):
        niquests.get(server.url.replace("http", "psse"))
    assert not server.seen


def test_boto3_replays_whole_and_streamed(server, path):
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    client = pytest.importorskip("boto3").client("bedrock-runtime", endpoint_url=server.url, **keys)
    given = {"modelId": "m", "messages": user([{"text": "a"}])}

    def calls():
        return client.converse(**given)["output"], len(list(client.converse_stream(**given)["stream"]))

    round_trip(server, path, calls)
    assert texts(path) == ["echo: a", "echo: a"]


def test_the_fork_replays_under_its_own_name(server, path):
    script = f"""
import asyncio, llmcassette, urllib3_future
async def get():
    async with urllib3_future.AsyncPoolManager() as pools:
        return await (await pools.request("GET", "{server.url}/b")).data
for mode in ("once", "none"):
    with llmcassette.use({str(path)!r}, record_mode=mode):
        print(urllib3_future.request("GET", "{server.url}/a").data.decode(), asyncio.run(get()).decode())"""
    done = python("-c", script)
    assert (done.stdout, done.stderr, len(server.seen)) == ("GET /a  GET /b \n" * 2, "", 2)
