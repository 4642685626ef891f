"""WebSockets through the real SDKs, `websockets`, aiohttp, the proxy and `serve`."""

import asyncio
import base64
import json
import multiprocessing
import os
import ssl
import subprocess
import sys
import time
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import aiohttp
import jsonschema
import openai
import pytest
import trustme
import websockets
from fake_websockets import FakeSockets
from helpers import KEY, PATIENCE, ROOT, new_run, stored, with_openai
from websockets.sync.client import connect

import llmcassette
from llmcassette import CassetteMiss, cli, limits
from llmcassette.transports.websocket import client_state, relay
from llmcassette.transports.websocket.far_ends import RecordedEnd

pytestmark = pytest.mark.recent_clients
SOUND = bytes(range(256)) * 20


@pytest.fixture
def sockets():
    yield (fake := FakeSockets())
    fake.stop()


@pytest.fixture
def secure(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    context.num_tickets = 0  # they can hang the sync client, as transports/servers/proxy.py says
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    yield (fake := FakeSockets(context))
    fake.stop()


@pytest.fixture(autouse=True)
def allow_wait(monkeypatch):
    """Sets how long a client may wait for a frame. Shorten it only while no frame is on its way."""
    allow = partial(monkeypatch.setattr, limits, "STALL_SECONDS")
    allow(PATIENCE)
    return allow


def message(text, **more):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}], **more}
    return {"type": "conversation.item.create", "event_id": str(uuid.uuid4()), "item": item}


@contextmanager
def realtime(url, model="m"):
    with openai.OpenAI(api_key=KEY, websocket_base_url=f"{url}/v1").realtime.connect(model=model) as connection:
        assert connection.recv().type == "session.created"
        yield connection


def answer(connection):
    connection.send({"type": "response.create"})
    events = []
    while (event := connection.recv()).type != "response.done":
        events.append(event)
    return events


def say(connection, text):
    connection.send(message(text))
    return "".join(event.delta for event in answer(connection) if event.type.endswith("transcript.delta"))


def by_realtime(url, *prompts):
    with realtime(url) as connection:
        return [say(connection, prompt) for prompt in prompts]


def by_responses(url, *prompts):
    said, previous = [], None
    with openai.OpenAI(api_key=KEY, websocket_base_url=f"{url}/v1").responses.connect() as connection:
        for prompt in prompts:
            connection.send({"type": "response.create", "input": prompt, "previous_response_id": previous})
            said.append(connection.recv().delta)
            previous = connection.recv().response.id
    return said


async def by_background_reader(url, *prompts):
    client, answers = openai.AsyncOpenAI(api_key=KEY, websocket_base_url=f"{url}/v1"), []
    async with client.realtime.connect(model="m") as connection:

        async def read(added):
            text = ""
            async for event in connection:
                if event.type == "conversation.item.added" and not added.done():
                    added.set_result(None)
                text += event.delta if event.type.endswith("transcript.delta") else ""
                if event.type == "response.done":
                    answers.append(text)
                    return

        for count, prompt in enumerate(prompts):
            reader = asyncio.create_task(read(added := asyncio.Future()))
            await connection.send(message(prompt))
            # An answer that came too early would come with this event, and be read in the same turn of the loop.
            await asyncio.wait([added, reader], return_when=asyncio.FIRST_COMPLETED)
            assert len(answers) == count
            await asyncio.gather(reader, connection.send({"type": "response.create"}))
    return answers


def gemini(url):
    from google import genai

    client = genai.Client(api_key="AIza" + "x1Y" * 12, http_options={"base_url": url.replace("ws", "http", 1)})
    return client.aio.live.connect(model="m")


async def by_gemini(url, *prompts):
    said = []
    async with gemini(url) as session:
        for prompt in prompts:
            await session.send_client_content(turns={"role": "user", "parts": [{"text": prompt}]})
            said.append("".join([each.text or "" async for each in session.receive()]))
    return said


async def by_aiohttp(url, *prompts):
    said, options = [], {"ssl": ssl.create_default_context(), "headers": {"Authorization": f"Bearer {KEY}"}}
    async with aiohttp.ClientSession() as client, client.ws_connect(f"{url}/v1/responses", **options) as socket:
        for prompt in prompts:
            await socket.send_json({"type": "response.create", "input": prompt})
            said.append((await socket.receive_json())["delta"])
            await socket.receive()
    return said


def run(client, *arguments):
    result = client(*arguments)
    return asyncio.run(result) if asyncio.iscoroutine(result) else result


@pytest.mark.parametrize("client", [by_realtime, by_responses, by_background_reader, by_gemini, by_aiohttp])
def test_a_conversation_replays_and_a_changed_frame_is_a_miss(secure, path, client):
    for mode in ("once", "none"):
        with llmcassette.use(path, record_mode=mode, block_network=True) as cassette:
            assert run(client, secure.url, "hi", "red roses") == ["echo: hi", "echo: red roses"]
    assert (cassette.play_count, cassette.all_played, cassette.usage.total_tokens) == (1, True, 20)
    (recording,) = stored(path)
    assert recording["response"]["preview"] == "echo: hi\necho: red roses"
    assert path.read_text().count('\n      {"direction": ') == len(recording["response"]["body"])
    jsonschema.validate(recording, json.loads((ROOT / "llmcassette" / "cassette.schema.json").read_bytes()))
    with pytest.raises(CassetteMiss, match=r"\[-red-\]\{\+blue\+\} roses"), llmcassette.use(path):
        run(client, secure.url, "hi", "blue roses")
    assert secure.connections == 1 and KEY not in path.read_text() and "AIza" not in path.read_text()


@pytest.mark.parametrize("client", [by_responses, by_gemini])
def test_recording_the_same_again_changes_nothing(secure, path, client):
    files = set()
    for _ in range(2):
        with llmcassette.use(path, record_mode="all"):
            run(client, secure.url, "hi", "red roses")
        files.add(path.read_bytes())
    assert (secure.connections, len(files)) == (2, 1)


@pytest.mark.parametrize("client", [by_realtime, by_background_reader, by_aiohttp])
def test_without_a_recording_the_handshake_is_a_miss(sockets, path, client):
    with pytest.raises(CassetteMiss, match="no recording for GET ws://"), llmcassette.use(path, record_mode="none"):
        run(client, sockets.url, "hi")
    assert sockets.connections == 0


def test_a_handshakes_miss_is_logged_only_if_the_client_is_in_another_thread(sockets, path, caplog):
    with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none"):
        by_realtime(sockets.url, "hi")
    assert "another thread" not in caplog.text
    with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none"), ThreadPoolExecutor(1) as pool:
        pool.submit(by_realtime, sockets.url, "hi")
    assert "another thread" in caplog.text


@pytest.mark.parametrize(
    ("client", "error"), [(by_realtime, ConnectionRefusedError), (by_aiohttp, aiohttp.ClientConnectorError)]
)
def test_a_refused_connection_is_the_librarys_error(closed_port, path, client, error):
    with pytest.warns(UserWarning, match="not stored"), llmcassette.use(path), pytest.raises(error):
        run(client, closed_port.replace("http", "ws"), "hi")


def test_an_untrusted_certificate_is_refused(secure, path, monkeypatch, one_authority):
    monkeypatch.setenv("SSL_CERT_FILE", one_authority)
    with pytest.warns(UserWarning, match="not stored"), llmcassette.use(path), pytest.raises(ssl.SSLError):
        by_realtime(secure.url, "hi")


def test_a_refused_handshake_replays(sockets, path):
    for mode in ("once", "none"):
        refused = pytest.raises(websockets.InvalidStatus, match="404")
        with llmcassette.use(path, record_mode=mode), refused, realtime(sockets.url, "missing"):
            pass


def test_ignore_applies_to_frames(sockets, path):
    for day in ("2024-01-01", "2025-02-02"):
        with llmcassette.use(path, ignore=[llmcassette.DATE]):
            assert by_realtime(sockets.url, f"it is {day}") == ["echo: it is 2024-01-01"]


def speak(url, sound, size):
    with realtime(url) as connection:
        for start in range(0, len(sound), size):
            connection.input_audio_buffer.append(audio=base64.b64encode(sound[start : start + size]).decode())
        connection.input_audio_buffer.commit()
        assert connection.recv().type == "input_audio_buffer.committed"


async def speak_to_gemini(url, sound, size):
    async with gemini(url) as session:
        for start in range(0, len(sound), size):
            await session.send_realtime_input(audio={"data": sound[start : start + size], "mime_type": "audio/pcm"})
        await session.send_realtime_input(audio_stream_end=True)
        assert "".join([each.text or "" async for each in session.receive()]) == "echo: sound"


@pytest.mark.parametrize(("client", "field"), [(speak, "audio"), (speak_to_gemini, "realtime_input.audio.data")])
def test_audio_counts_by_its_joined_bytes(secure, path, client, field):
    for size in (1000, 700, len(SOUND)):
        with llmcassette.use(path):
            run(client, secure.url, SOUND, size)
    for other in (SOUND[:-1], SOUND + b"more", SOUND[:3000] + b"x" + SOUND[3001:]):
        with pytest.raises(CassetteMiss, match="audio"), llmcassette.use(path):
            run(client, secure.url, other, 1000)
    with llmcassette.use(path, ignore=[field]):
        run(client, secure.url, b"other" * 50, 100)
    assert secure.connections == 1


def test_ids_are_normalized_except_those_that_the_client_chose(sockets, path):
    for _ in range(2):
        with llmcassette.use(path), realtime(sockets.url) as connection:
            connection.send(message("weather", id="item_chosen_by_me_1"))
            added, call, *_ = answer(connection)
            output = {"type": "function_call_output", "call_id": call.item.call_id, "output": "sunny"}
            connection.send({"type": "conversation.item.create", "item": output})
            assert answer(connection)[0].item.call_id == call.item.call_id
            connection.send({"type": "nonsense", "event_id": (mine := str(uuid.uuid4()))})
            assert (added.item.id, connection.recv().error.event_id) == ("item_chosen_by_me_1", mine)
    assert sockets.connections == 1 and '"sess_' not in path.read_text()


def test_secrets_are_scrubbed_from_both_directions(sockets, path):
    for token in ("first-Zq81Lm0PqR55x", "other-Yt72Kn1OpS44w"):
        with (
            llmcassette.use(path, filter_sensitive_data=[("<NAME>", "Ada Quill")]),
            realtime(sockets.url) as connection,
        ):
            tool = {"type": "mcp", "server_url": "https://tools.test", "authorization": token}
            connection.send({"type": "session.update", "session": {"tools": [tool]}})
            assert say(connection, f"my key is {KEY}").startswith("echo: my key is ")
            assert say(connection, "Ada Quill") == "echo: Ada Quill"
    text = path.read_text()
    assert sockets.connections == 1 and not any(each in text for each in ("Zq81", KEY[-12:], "Quill"))
    assert cli.main(["check", str(path)]) == 0


@pytest.mark.parametrize(("prompts", "why"), [([], "it first sent .*hi"), (["hi"], "used up")])
def test_a_wait_that_cannot_end_is_a_miss(sockets, path, allow_wait, prompts, why):
    with llmcassette.use(path):
        by_realtime(sockets.url, "hi")
    with pytest.raises(CassetteMiss, match=why), llmcassette.use(path), realtime(sockets.url) as connection:
        for prompt in prompts:
            say(connection, prompt)
        allow_wait(0)
        list(connection)
        pytest.fail("the connection has closed cleanly")


def test_a_client_that_is_busy_is_not_waiting(sockets, path, allow_wait):
    with llmcassette.use(path):
        by_responses(sockets.url, "a")
    with llmcassette.use(path), connect(f"{sockets.url}/v1/responses", user_agent_header="OpenAI") as socket:
        for seconds in (0, PATIENCE):
            allow_wait(seconds)
            assert socket.ping(ack_on_close=True).wait(PATIENCE)  # the pong goes out after a check with this limit
        socket.send(json.dumps({"type": "response.create", "input": "a", "previous_response_id": None}))
        assert json.loads(socket.recv())["delta"] == "echo: a"


def test_the_time_spent_matching_a_frame_is_not_the_clients_wait(sockets, path, monkeypatch):
    with llmcassette.use(path):
        by_responses(sockets.url, "a")
    spent, from_client = [], RecordedEnd.from_client
    for module in (relay, client_state):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + sum(spent)))
    monkeypatch.setattr(RecordedEnd, "from_client", lambda *arguments: spent.append(3600) or from_client(*arguments))
    # Like a client in another process, which always counts as waiting.
    monkeypatch.setattr(client_state.OwnClientState, "has_waited", client_state.ClientState.has_waited)
    with llmcassette.use(path):
        assert by_responses(sockets.url, "a") == ["echo: a"]


def test_connections_find_their_recordings_in_any_order(sockets, path):
    async def together(*prompts):
        return await asyncio.gather(*(by_background_reader(sockets.url, prompt) for prompt in prompts))

    with llmcassette.use(path):
        asyncio.run(together("a", "b", "c"))
    with llmcassette.use(path) as cassette:
        assert asyncio.run(together("c", "a", "b")) == [["echo: c"], ["echo: a"], ["echo: b"]]
    assert (cassette.all_played, cassette.play_count) == (True, 3)
    with pytest.raises(CassetteMiss, match="used up"), llmcassette.use(path):
        assert [by_realtime(sockets.url, prompt) for prompt in "cb"] == [["echo: c"], ["echo: b"]]
        by_realtime(sockets.url, "b")


def test_changed_records_again_only_what_has_changed(sockets, path):
    for prompts, connections in (["a", "b"], 2), (["a", "b"], 2), (["a", "c"], 3):
        new_run()
        with llmcassette.use(path, record_mode="changed"):
            assert [by_realtime(sockets.url, prompt)[0][-1] for prompt in prompts] == prompts
        assert sockets.connections == connections
    assert [each["response"]["preview"] for each in stored(path)] == ["echo: a", "echo: c"]
    with llmcassette.use(path, record_mode="none"):
        assert by_realtime(sockets.url, "c") == ["echo: c"]
    with pytest.raises(CassetteMiss, match="'all'"), llmcassette.use(path, record_mode="changed"):
        by_realtime(sockets.url, "a", "and more")


def test_a_connection_that_is_open_when_the_block_ends_is_kept(sockets, path):
    with llmcassette.use(path):
        connection = (manager := realtime(sockets.url)).__enter__()
        say(connection, "hi")
    assert stored(path)[0]["response"]["preview"] == "echo: hi"
    with pytest.raises(CassetteMiss, match="outlived"):
        say(connection, "again")
    manager.__exit__(None, None, None)


def test_other_websockets_are_live_unless_asked_for(sockets, path):
    with llmcassette.use(path, record_mode="none"), connect(sockets.url) as socket:
        socket.send("hi")
        assert socket.recv() == "hi"
    with pytest.raises(CassetteMiss, match="block_network"), llmcassette.use(path, block_network=True):
        connect(sockets.url).__enter__()
    frames = ["", "text\0", b"\xff\x00", '{ "a":\n1}', '{"a": NaN}', b'{"a": 1}', "x" * 900_000]
    for _ in range(2):
        with llmcassette.use(path, record_websockets=True), connect(sockets.url) as socket:
            for frame in [*frames, ["in ", "pieces"]]:
                socket.send(frame)
            assert socket.ping().wait(PATIENCE)
            assert [socket.recv() for _ in range(len(frames) + 1)] == [*frames, "in pieces"]
    assert sockets.connections == 2


def echoed(url):
    with connect(url) as socket:
        socket.send("hi")
        return socket.recv()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("is_asked_for", "connections"), [(False, 2), (True, 1)])
def test_other_websockets_in_a_worker_are_as_in_its_parent(sockets, path, is_asked_for, connections):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for _ in range(2):
            with llmcassette.use(path, record_websockets=is_asked_for):
                assert pool.submit(echoed, sockets.url).result(PATIENCE) == "hi"
    assert sockets.connections == connections


@pytest.mark.parametrize(("word", "code"), [("close", 4321), ("break", 1006)])
def test_close_codes_and_broken_connections_replay(sockets, path, word, code):
    for _ in range(2):
        with llmcassette.use(path, record_websockets=True), connect(sockets.url) as socket:
            socket.send(word)
            assert word == "close" or socket.recv() == "last words"
            with pytest.raises(websockets.ConnectionClosedError):
                socket.recv()
            assert (socket.close_code, socket.close_reason) == (code, "that is all" * (word == "close"))
    assert sockets.connections == 1


def test_show_diff_and_check_understand_a_connection(sockets, tmp_path, capsys):
    for name, prompt in ("a", "red roses"), ("b", "red roses"), ("c", "blue roses"):
        with llmcassette.use(tmp_path / f"{name}.json", normalize=name != "b"):
            by_realtime(sockets.url, prompt, "more")
    a, b, c = (str(tmp_path / f"{name}.json") for name in "abc")
    assert [cli.main(words) for words in (["show", a], ["check", a], ["diff", a, b], ["diff", a, c])] == [0, 0, 0, 1]
    shown = capsys.readouterr().out
    assert shown.index("user: red roses") < shown.index("assistant: echo: red roses") < shown.index("user: more")
    assert "text: [-red-]{+blue+} roses" in shown and "reworded" in shown and "never replay" not in shown


CHILD = """
import sys, openai
with openai.OpenAI(api_key="k", websocket_base_url=sys.argv[1] + "/v1").responses.connect() as connection:
    connection.send({"type": "response.create", "input": sys.argv[2]})
    print(connection.recv())
    connection.recv()
"""


def test_a_child_process_is_recorded_through_the_proxy(secure, path):
    def child(cassette, prompt):
        return with_openai(CHILD, secure.url, prompt, env=os.environ | cassette.env)

    for _ in range(2):
        with llmcassette.use(path) as cassette:
            assert "echo: red" in child(cassette, "red").stdout
    with pytest.raises(CassetteMiss, match="blue"), llmcassette.use(path) as cassette:
        done = child(cassette, "blue")
    assert "[-red-]{+blue+}" in done.stdout and "1008" in done.stderr and secure.connections == 1


@contextmanager
def serving(*arguments):
    program = [sys.executable, "-m", "llmcassette", "serve", *arguments]
    with subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1].replace("http", "ws")
        finally:
            process.terminate()


def test_serve_records_and_replays(sockets, path):
    with serving(path, "--record-mode", "new_episodes", "--upstream", sockets.http_url) as url:
        assert by_realtime(url, "a") + by_realtime(url, "b") == ["echo: a", "echo: b"]
    with serving(path) as url:
        assert [by_realtime(url, prompt)[0] for prompt in "bab"] == ["echo: b", "echo: a", "echo: b"]
        with pytest.raises(websockets.ConnectionClosedError, match="1008"):
            by_realtime(url, "c")
        with pytest.raises(websockets.InvalidStatus, match="403"):
            connect(f"{url}/v1/realtime?model=m", origin="https://other.test").__enter__()
    assert sockets.connections == 2


def test_a_file_of_format_2_replays_whole():
    url, file = "ws://127.0.0.1:9", ROOT / "tests" / "formats" / "2" / "websockets.json"
    with llmcassette.use(file, record_mode="none", record_websockets=True) as cassette:
        assert by_realtime(url, "hi") == ["echo: hi"]
        with connect(f"{url}/echo") as closed, connect(f"{url}/broken") as broken:
            for frame in (b"\xff\x00", b'{"a":1}'):
                closed.send(frame)
                assert closed.recv() == frame
            closed.send("close"), broken.send("break")
            assert broken.recv() == "last words"
            for socket, code in (closed, 4321), (broken, 1006):
                with pytest.raises(websockets.ConnectionClosedError):
                    socket.recv()
                assert socket.close_code == code
    assert cassette.all_played


def test_calls_lists_a_connection_in_replay_too(sockets, path):
    for _ in range(2):
        with llmcassette.use(path) as cassette:
            by_responses(sockets.url, "a")
        assert [call.text for call in cassette.calls] == ["echo: a"]


async def test_other_ways_to_wait_end_in_a_miss_too(sockets, path, allow_wait):
    url = f"{sockets.url}/v1/responses"
    with llmcassette.use(path):
        by_responses(sockets.url, "a")
    allow_wait(0)
    with (
        pytest.raises(CassetteMiss, match="waits for a frame"),
        llmcassette.use(path),
        connect(url, user_agent_header="OpenAI") as socket,
    ):
        list(socket.recv_streaming())
    for wait in (lambda socket: anext(socket.recv_streaming()), lambda socket: socket.wait_closed()):
        with pytest.raises(CassetteMiss, match="waits for a frame"), llmcassette.use(path):
            async with websockets.connect(url, user_agent_header="OpenAI") as socket:
                await wait(socket)


def test_a_connection_that_goes_on_live_sends_the_servers_own_ids(sockets, path):
    def talk(last):
        with realtime(sockets.url) as connection:
            connection.send(message("a"))
            item = connection.recv().item.id
            connection.send(message(last) | {"previous_item_id": item})
            connection.recv()

    for last in "bc":
        with llmcassette.use(path, record_mode="changed"):
            talk(last)
    frames = [each["__data__"] for each in stored(path)[0]["response"]["body"]]
    assert frames[3]["previous_item_id"] == frames[2]["item"]["id"] and "rec-" not in repr(sockets.received)


def test_a_key_in_one_answer_takes_no_text_from_the_next(sockets, path):
    for _ in range(2):
        with llmcassette.use(path, record_websockets=True), connect(f"{sockets.url}/echo") as socket:
            answers = [socket.send(text) or socket.recv() for text in (KEY, "READY")]
        assert answers[1].endswith("READY") and KEY not in path.read_text()


@pytest.mark.parametrize("way", ["new", "fork", "sideband"])
def test_openai_live_replays_and_acknowledges_this_runs_event_id(sockets, path, way):
    live = openai.OpenAI(api_key=KEY, base_url=f"{sockets.http_url}/v1").live
    apis = {"fork": live.forks, "sideband": live.sideband}
    for mode, piece in ("once", 1024), ("none", 2560):
        connecting = partial(apis[way].connect, session_id="live_1") if way in apis else live.connect
        with llmcassette.use(path, record_mode=mode) as cassette, connecting() as connection:
            connection.send({"type": "session.start", "event_id": (mine := f"event_{uuid.uuid4().hex}"), "session": {}})
            started = connection.recv()
            assert (started.client_event_id, started.session.id) == (mine, "live_0123456789abcdef")
            for start in range(0, len(SOUND), piece):
                audio = base64.b64encode(SOUND[start : start + piece]).decode()
                connection.send({"type": "session.input_audio.append", "audio": audio})
            connection.send({"type": "response.create"})
            assert [connection.recv().type for _ in range(3)][-1] == "response.event"
        assert (cassette.calls[0].text, cassette.usage.total_tokens, sockets.connections) == ("Good day", 10, 1)


@pytest.mark.filterwarnings("ignore:Live Interactions usage")
async def test_a_live_interaction_replays(sockets, path):
    from google import genai

    client = genai.Client(api_key="k", http_options={"base_url": sockets.http_url})
    for mode in "once", "none":
        with llmcassette.use(path, record_mode=mode) as cassette:
            async with client.aio.interactions.connect(id="i") as connection:
                await connection.send("Hi")
                events = [event.event_type async for event in connection.receive()]
        assert events == ["step.delta", "interaction.completed"]
        assert (cassette.calls[0].text, cassette.usage.total_tokens, sockets.connections) == ("echo: Hi", 10, 1)
