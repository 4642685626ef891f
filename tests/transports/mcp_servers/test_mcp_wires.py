"""What holds on each wire, through the mcp package's own client."""

import json
import uuid
from contextlib import AsyncExitStack

import anyio
import jsonschema
import pytest
from helpers import KEY, PATIENCE, ROOT, ask, new_run, stored
from mcp_clients import MCP, WIRES, Shop, answering, call, calling

import llmcassette
from llmcassette import CassetteMiss, limits


@pytest.fixture(params=WIRES)
def shop(request, tmp_path):
    made = Shop(request.param, tmp_path)
    yield made
    made.stop()


def methods(path):
    return [recording.request.endpoint for recording in llmcassette.load(path) if "sse/" not in recording.request.url]


def twice(shop, path, work, **options):
    """Live, and then from the cassette."""
    live = shop.run(path, work, **options)
    assert shop.asked()
    written = path.read_bytes()
    assert shop.run(path, work, **options) == live
    assert (shop.asked(), path.read_bytes(), shop.cassette.all_played) == ([], written, True)
    return live


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_calls_replay_in_any_order_without_the_server(shop, path, backend):
    if (MCP, backend) == (1, "trio") and shop.wire in ("mcp", "json"):
        pytest.skip("under Trio, mcp 1 posts one of two parallel requests twice")
    assert shop.run(path, calling("echo a", "echo b"), backend=backend) == ["echo: a", "echo: b"]
    assert shop.calls() == ["echo", "echo"]

    async def at_once(session):
        heard = {}

        async def one(text):
            heard[text] = await call(session, "echo", text)

        async with anyio.create_task_group() as group:
            for text in "ba":
                group.start_soon(one, text)
        return heard

    assert shop.run(path, at_once, backend=backend, block_network=True) == {"a": "echo: a", "b": "echo: b"}
    assert shop.asked() == [] and shop.cassette.all_played


def test_a_recording_holds_the_params_and_the_result(shop, path):
    shop.run(path, calling("echo a"))
    assert methods(path) == ["/initialize", "/tools/call", "/tools/list"]
    (recording,) = (each for each in stored(path) if each["request"]["endpoint"] == "/tools/call")
    assert recording["request"]["body"] == {"name": "echo", "arguments": {"text": "a"}}
    assert recording["response"]["body"]["__data__"] == {"result": {"content": [{"type": "text", "text": "echo: a"}]}}
    jsonschema.validate(stored(path), json.loads((ROOT / "llmcassette/cassette.schema.json").read_text()))
    written = path.read_bytes()
    shop.run(path, calling("echo a"), record_mode="all")
    assert path.read_bytes() == written


# With JSON bodies, progress comes on another stream than the result, and so in no order.
@pytest.mark.parametrize("shop", ["stdio", "mcp", "sse"], indirect=True)
def test_progress_comes_before_its_result(shop, path):
    async def work(session):
        steps = []

        async def note(progress, *_):
            steps.append(progress)

        await call(session, "echo", "so that the token is another")
        return await call(session, "count", progress_callback=note), steps

    assert twice(shop, path, work) == ("echo: ", [1, 2])
    assert "progressToken" not in path.read_text()


def test_questions_replay_in_their_place_and_a_model_call_within_is_recorded(shop, path, server, client):
    callbacks = answering(lambda text: ask(client, text).replace(" ", ""))
    assert twice(shop, path, calling("ask why", "roots"), callbacks=callbacks) == [
        "echo:why, accept",
        "file:///echo:root",
    ]
    assert len(server.seen) == 2


def test_another_reply_is_a_miss_and_changed_records_it(shop, path):
    asked = []
    shop.run(path, calling("ask why"), answering(str.upper))
    other = answering(lambda text: asked.append(text) or text.upper(), action="decline")
    with pytest.raises(CassetteMiss, match=r"(?s)client's reply.*accept.*decline"):
        shop.run(path, calling("ask why"), other)
    asked.clear()
    assert shop.run(path, calling("ask why"), other, record_mode="changed") == ["WHY, decline"]
    assert asked == ["why"] and methods(path).count("/tools/call") == 1
    shop.asked()
    assert shop.run(path, calling("ask why"), other) == ["WHY, decline"]
    assert shop.asked() == []


def test_a_reply_is_scrubbed_and_bound(shop, path):
    for _ in range(2):
        name = str(uuid.uuid4())
        callbacks = answering(lambda _, name=name: f"{name} {KEY}.")
        (heard,) = shop.run(path, calling("ask why"), callbacks, bind=[llmcassette.UUID])
        assert heard.startswith(name)
    assert shop.calls() == ["ask"] and KEY not in path.read_text()


def test_a_miss_is_raised_where_the_call_is_awaited(shop, path):
    shop.run(path, calling("echo red"))
    with pytest.raises(CassetteMiss, match=r"\[-red-\]\{\+blue\+\}"):
        shop.run(path, calling("echo blue"))
    heard = []

    async def swallowing(session):
        with pytest.raises(CassetteMiss):
            await call(session, "echo", "blue")
        heard.append(await call(session, "echo", "red"))

    with pytest.raises(CassetteMiss):
        shop.run(path, swallowing)
    assert (heard, shop.calls()) == (["echo: red"], ["echo"])


def test_changed_needs_the_server_only_from_the_first_new_call(shop, path):
    shop.run(path, calling("echo a", "echo b"))
    shop.asked()
    shop.run(path, calling("echo a", "echo b"), record_mode="changed")
    assert shop.asked() == []
    new_run()
    with pytest.warns(UserWarning, match="has not seen the replayed calls of echo"):
        assert shop.run(path, calling("echo a", "echo c"), record_mode="changed") == ["echo: a", "echo: c"]
    assert [line for line in shop.asked() if line != "start"] == ["initialize", "notifications/initialized", "echo"]
    assert shop.run(path, calling("echo a", "echo c")) == ["echo: a", "echo: c"]
    assert shop.cassette.all_played and "echo: b" not in path.read_text()


def listing(before, after):
    async def work(session):
        async def has_vault():
            return "vault" in [tool.name for tool in (await session.list_tools()).tools]

        found = [await has_vault() for _ in range(before)]
        await call(session, "unlock")
        return found + [await has_vault() for _ in range(after)]

    return work


def test_a_listing_repeats_freely_and_changes_where_it_did(shop, path):
    shop.run(path, listing(2, 1))
    assert shop.run(path, listing(1, 2)) == [False, True, True]
    assert shop.cassette.all_played
    assert shop.run(path, listing(4, 1)) == [False] * 4 + [True]
    written = path.read_bytes()
    shop.run(path, listing(1, 0), record_mode="changed")
    assert path.read_bytes() == written


def test_a_notification_after_a_call_follows_it_in_a_replay(shop, path):
    updated = []

    async def hear(message):
        if "resources/updated" in repr(message):
            updated[-1].set()

    async def work(session):
        updated.append(anyio.Event())
        await call(session, "echo")
        assert not updated[-1].is_set()
        await call(session, "notify")
        await updated[-1].wait()

    twice(shop, path, work, callbacks={"message_handler": hear})


def test_a_call_that_timed_out_does_so_again_and_a_longer_wait_is_a_miss(shop, path, monkeypatch):
    async def work(session):
        with pytest.raises(Exception, match=r"(?i)timed out"):
            await call(session, "slow", seconds=0.2)
        return await call(session, "echo", "a")

    assert twice(shop, path, work) == "echo: a"
    monkeypatch.setattr(limits, "STALL_SECONDS", -1)
    with pytest.raises(CassetteMiss, match="goes on waiting"):
        shop.run(path, calling("slow"))


@pytest.mark.parametrize("name", ["mcp", "corner shop", "own"])
def test_live_lets_a_server_run_and_keeps_its_recordings(shop, path, name):
    name = name if name != "own" else "fake_mcp.py" if shop.wire == "stdio" else "127.0.0.1"
    shop.run(path, calling("echo a"))
    shop.asked()
    assert shop.run(path, calling("echo a", "echo b"), live=[name], record_mode="none") == ["echo: a", "echo: b"]
    assert shop.calls() == ["echo", "echo"] and "echo: b" not in path.read_text()
    shop.run(path, calling("echo a"))


def test_verify_asks_the_model_again_but_not_the_server(shop, path, server, client):
    async def work(session):
        return await call(session, "add", ask(client, "a"))

    shop.run(path, work)
    shop.asked()
    assert shop.run(path, work, record_mode="verify") == "echo: echo: a"
    assert (shop.asked(), len(server.seen)) == ([], 2)


def test_match_on_does_not_take_the_params_out_of_matching(shop, path):
    def same_messages(one, other):
        return one.method == "GET" or json.loads(one.body)["messages"] == json.loads(other.body)["messages"]

    options = {"match_on": ["method", "host", "port", same_messages]}
    shop.run(path, calling("echo a", "echo b"), **options)
    assert shop.run(path, calling("echo b", "echo a"), **options) == ["echo: b", "echo: a"]


def test_hooks_get_a_post_of_json_rpc(shop, path):
    def hide(request):
        message = json.loads(request.body or "{}")
        assert request.port and request.scheme in ("http", "https")
        if message.get("method") == "tools/call":
            del message["id"]
            message["params"]["arguments"]["text"] = "someone"
            request.body = json.dumps(message)
        return request

    def shout(response):
        response["body"]["string"] = response["body"]["string"].replace(b"Ada", b"***")
        return response

    options = {"before_record_request": hide, "before_record_response": shout, "filter_headers": ["x-a"]}
    assert shop.run(path, calling("echo Ada"), **options) == ["echo: Ada"]
    assert shop.run(path, calling("echo Bo"), **options) == ["echo: ***"]
    assert "Ada" not in path.read_text()


def test_a_hook_that_blanks_bodies_leaves_calls_apart(shop, path):
    def blank(request):
        request.body = None
        return request

    shop.run(path, calling("echo a", "echo b"), before_record_request=blank)
    assert shop.run(path, calling("echo b", "echo a"), before_record_request=blank) == ["echo: b", "echo: a"]


def test_a_kept_connection_gives_each_cassette_its_own_calls_and_a_handshake(shop, tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"

    async def main():
        async with AsyncExitStack() as kept:
            with llmcassette.use(first):
                session = await kept.enter_async_context(shop.session())
                assert await call(session, "echo", "a") == "echo: a"
            with llmcassette.use(second):
                assert await call(session, "echo", "b") == "echo: b"
            assert await call(session, "who")

    for live in (["echo", "echo", "who"], ["who"]):
        anyio.run(main)
        assert shop.calls() == live
    assert shop.run(second, calling("echo b")) == ["echo: b"]
    assert shop.asked() == [] and "echo: a" not in second.read_text()


def test_a_connection_made_outside_any_cassette_is_recorded_within_one(shop, path):
    async def main():
        async with shop.session() as session:
            await session.list_tools()
            with llmcassette.use(path):
                return await call(session, "echo", "a")

    if shop.wire == "sse":
        with pytest.raises(BaseExceptionGroup) as raised:  # the client's reader may fail beside it
            anyio.run(main)
        assert raised.group_contains(CassetteMiss, match="does not see")
        assert shop.calls() == []
    else:
        assert [anyio.run(main), anyio.run(main), shop.calls()] == ["echo: a", "echo: a", ["echo"]]


@pytest.mark.filterwarnings("ignore:.*has not seen the replayed calls")
def test_a_folder(shop, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    shop.run(folder, listing(1, 1))
    assert shop.run(folder, listing(2, 2), record_mode="none") == [False, False, True, True]
    for mode in ("changed", "none"):
        assert shop.run(folder, calling("echo a"), record_mode=mode) == ["echo: a"]
    assert shop.calls() == ["unlock", "echo"] and shop.cassette.all_played


def test_mode_off_leaves_the_server_alone(shop, path):
    assert shop.run(path, calling("echo a"), record_mode="off") == ["echo: a"]
    assert shop.calls() == ["echo"] and not path.exists()


@pytest.mark.skipif(MCP < 2, reason="only mcp 2 probes for a newer protocol")
def test_a_newer_client_replays_an_older_ones_recordings(shop, path, tmp_path):
    from mcp import Client, types

    async def main():
        with anyio.fail_after(PATIENCE):
            async with Client(shop.transport(), client_info=types.Implementation(name="new", version="9")) as client:
                return (await client.call_tool("echo", {"text": "a"})).content[0].text

    shop.run(path, calling("echo a"))
    shop.asked()
    with llmcassette.use(path):
        assert anyio.run(main) == "echo: a"
    with pytest.raises(CassetteMiss), llmcassette.use(tmp_path / "none.json", record_mode="none"):
        anyio.run(main)
    assert shop.asked() == []
