"""Steps, `timing`, `bind` and `record_errors` on a WebSocket, beyond the one turn of test_options_by_way_in.py."""

import json
import threading
import time
import uuid
from contextlib import contextmanager
from socket import SHUT_RDWR
from types import SimpleNamespace

import aiohttp
import asking
import pytest
from asking import Heard
from helpers import PATIENCE, ROOT, stored, texts
from ways_in import SocketModel
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

import llmcassette
from llmcassette import UUID, CassetteMiss, limits, steps

pytestmark = pytest.mark.recent_clients


@pytest.fixture
def model():
    yield (started := SocketModel())
    started.stop()


@contextmanager
def connected(model):
    with connect(f"{model.url.replace('http', 'ws')}/v1/responses", user_agent_header="OpenAI") as socket:
        yield socket


def turn(socket, prompt):
    socket.send(json.dumps({"type": "response.create", "input": prompt}))
    text = ""
    while (event := json.loads(socket.recv()))["type"] != "response.completed":
        text += event["delta"]
    return text


def talk(model, *prompts):
    with connected(model) as socket:
        return [turn(socket, prompt) for prompt in prompts]


def with_step(step, where, path):
    return llmcassette.script(step) if where == "script" else llmcassette.use(path, record_mode=where, faults={1: step})


@pytest.mark.parametrize("where", ["script", "once", "none", "off"])
class TestSteps:
    @pytest.mark.parametrize("client", [asking.websocket, asking.async_websocket])
    def test_an_error_refuses_the_handshake(self, model, path, where, client):
        with with_step(steps.error(503, "try later"), where, path):
            heard = client(model.url, "a")
        assert (heard.status, model.calls) == (503, 0) and "try later" in heard.error

    @pytest.mark.parametrize(
        ("step", "error"), [(steps.timeout(), TimeoutError), (steps.disconnect(), ConnectionError)]
    )
    def test_a_timeout_or_a_disconnect_ends_the_handshake(self, model, path, where, step, error):
        with with_step(step, where, path), pytest.raises(Exception) as raised:
            talk(model, "a")
        with llmcassette.use(path, record_mode="off"):
            assert talk(model, "a") == ["echo: a"]
        lost = isinstance(raised.value.__cause__, EOFError)  # as websockets says that a server has hung up
        assert (ConnectionError if lost else raised.type) is error and model.calls == 1

    @pytest.mark.parametrize(
        ("step", "words"),
        [
            ("Sunny.", "a WebSocket takes only steps.error"),
            (steps.disconnect(after=1), "cannot be cut after some events"),
        ],
    )
    def test_a_reply_or_a_cut_is_a_miss(self, model, path, where, step, words):
        with pytest.raises(CassetteMiss, match=words), with_step(step, where, path):
            talk(model, "a")
        assert model.calls == 0


def test_a_timeout_is_aiohttps_own(model):
    with llmcassette.script(steps.timeout()), pytest.raises(aiohttp.ServerTimeoutError):
        asking.aiohttp_websocket(model.url, "a")


def test_in_mode_off_the_connection_after_a_fault_is_live(model, path):
    with llmcassette.use(path, record_mode="off", faults={1: steps.error(429)}):
        assert [asking.websocket(model.url, "a") for _ in range(2)] == [Heard(status=429), Heard("echo: a")]
    assert model.calls == 1 and not path.exists()


def test_a_connection_that_is_only_passed_on_ends_when_its_server_ends_it(model, path, monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 2 * PATIENCE)
    model.converse = lambda connection: connection.socket.shutdown(SHUT_RDWR)
    with llmcassette.use(path, record_mode="off", max_calls=1), connected(model) as connection:
        with pytest.raises(ConnectionClosedError):
            connection.recv(PATIENCE)
        assert connection.close_code == 1006


def test_in_mode_off_a_connection_counts_in_the_budget(model, path):
    with pytest.raises(CassetteMiss, match="max_calls=1"), llmcassette.use(path, record_mode="off", max_calls=1):
        talk(model, "a"), talk(model, "b")
    assert model.calls == 1


def test_a_connection_that_goes_on_live_is_one_call_for_faults(model, path):
    with llmcassette.use(path):
        talk(model, "a")
    with llmcassette.use(path, record_mode="changed", faults={2: steps.error(429)}):
        assert [asking.websocket(model.url, prompt) for prompt in "bc"] == [Heard("echo: b"), Heard(status=429)]


def test_timing_stores_and_replays_a_delay_for_each_frame(model, path):
    model.thinks = 0.05
    with llmcassette.use(path, timing=True):
        talk(model, "a", "b")
    response = stored(path)[0]["response"]
    _, *delays = response["delays"]  # the first is the handshake's
    firsts = [at + 1 for at, frame in enumerate(response["body"][:-2]) if frame["direction"] == "send"]
    assert len(delays) == len(response["body"]) and [delays[at] >= 0.049 for at in firsts] == [True, True]
    with llmcassette.use(path, timing=3), connected(model) as socket:
        for prompt in "ab":
            started = time.monotonic()
            assert turn(socket, prompt) == f"echo: {prompt}" and time.monotonic() - started >= 3 * 0.049


def test_a_file_of_format_3_replays_whole_at_its_pace(closed_port):
    file, model = ROOT / "tests/formats/3/timed_websocket.json", SimpleNamespace(url=closed_port)
    with llmcassette.use(file, record_mode="none", timing=2, bind={"order": "order-2"}) as cassette:
        started = time.monotonic()
        assert talk(model, "hi", "ship order-2") == ["echo: hi", "echo: ship order-2"]
        assert time.monotonic() - started >= 2 * (0.05 + 0.05)
    assert cassette.all_played


def test_a_recorded_delay_is_not_a_wait_in_vain(model, path, monkeypatch):
    model.thinks = 0.1
    with llmcassette.use(path, timing=True):
        talk(model, "a")
    (recording,) = stored(path)
    recording["response"]["delays"][3] = 3600  # so that the second delta is on its way for the rest of the test
    path.write_text(json.dumps(recording))
    with llmcassette.use(path, timing=True), connected(model) as socket:
        socket.send(json.dumps({"type": "response.create", "input": "a"}))
        assert socket.ping().wait(PATIENCE)  # so the frame has been taken
        monkeypatch.setattr(limits, "STALL_SECONDS", 0)
        assert json.loads(socket.recv())["delta"] == "echo"


def test_a_client_on_a_timer_may_wait_as_long_as_it_did_while_the_server_talked(model, path, monkeypatch):
    def chatter(connection):
        connection.recv()
        while not is_interrupted.wait(0.1):
            connection.send('{"type": "response.output_text.delta", "delta": "la "}')
        connection.recv()
        connection.send('{"type": "response.completed"}')
        connection.recv()

    is_interrupted, model.converse = threading.Event(), chatter
    with llmcassette.use(path), connected(model) as socket:
        socket.send('{"type": "response.create"}')
        for _ in range(17):
            socket.recv()
        socket.send('{"type": "response.cancel"}')
        is_interrupted.set()
        while "completed" not in socket.recv():
            pass
    (cancel,) = [each for each in stored(path)[0]["response"]["body"] if "cancel" in each["__data__"].get("type", "")]
    assert cancel["pause"] >= 2
    with pytest.raises(CassetteMiss, match="waits for a frame"), llmcassette.use(path), connected(model) as socket:
        started = time.monotonic()
        socket.send('{"type": "response.create"}')
        socket.recv()
        monkeypatch.setattr(limits, "STALL_SECONDS", 0)
        list(socket)
    assert time.monotonic() - started >= 2


@pytest.mark.parametrize("is_named", [False, True])
def test_bound_values_pass_both_ways_over_several_turns_and_deltas(model, path, is_named):
    for _ in range(2):
        first, second = str(uuid.uuid4()), str(uuid.uuid4())
        prompts = [f"ship {first}", "and now?", f"bill {second}", f"swap {second} and {first}"]
        with llmcassette.use(path, bind={"first": first, "second": second} if is_named else [UUID]) as cassette:
            assert talk(model, *prompts) == [f"echo: {prompt}" for prompt in prompts]
    assert model.calls == 1 and cassette.all_played


@pytest.mark.parametrize("is_named", [False, True])
def test_a_later_answer_holds_the_value_of_an_earlier_turn(model, path, is_named):
    for _ in range(2):
        order = str(uuid.uuid4())
        model.say = lambda _, order=order: f"about {order}"
        with llmcassette.use(path, bind={"order": order} if is_named else [UUID]):
            assert talk(model, order, "which?") == [f"about {order}"] * 2
    assert model.calls == 1


def test_a_named_value_may_be_in_the_servers_frames_alone(model, path):
    model.say = lambda _: "shipping order-7c1e55d0a9b24f63 today"
    for order in ("order-7c1e55d0a9b24f63", "order-2"):
        with llmcassette.use(path, bind={"order": order}):
            assert talk(model, "where?") == [f"shipping {order} today"]
    with pytest.raises(CassetteMiss, match="holds the value named 'order'"), llmcassette.use(path):
        talk(model, "where?")


def test_a_bound_value_that_was_one_may_not_become_two(model, path):
    with llmcassette.use(path, bind=[UUID]):
        talk(model, order := str(uuid.uuid4()), f"again {order}")
    with pytest.raises(CassetteMiss, match=order), llmcassette.use(path, bind=[UUID]):
        talk(model, str(uuid.uuid4()), f"again {uuid.uuid4()}")


def test_bound_values_agree_when_a_connection_goes_on_live(model, path):
    def run(*verbs, **options):
        order = uuid.uuid4()
        with llmcassette.use(path, bind=[UUID], **options):
            assert [talk(model, f"{verb} {order}") for verb in verbs] == [[f"echo: {verb} {order}"] for verb in verbs]

    run("ship")
    run("ship", "bill", record_mode="new_episodes")
    run("ship", "bill", record_mode="none")
    assert model.calls == 2


CLOSES = [(1007, "API key not valid. Please pass a valid API key."), *((code, "") for code in range(1011, 1015))]


def close_code(model):
    with connected(model) as socket, pytest.raises(ConnectionClosedError) as raised:
        turn(socket, "a")
    return raised.value.rcvd.code


@pytest.mark.parametrize(("code", "reason"), CLOSES)
def test_a_close_that_speaks_of_the_key_or_the_moment_is_stored_only_on_request(model, path, code, reason):
    model.converse = lambda connection: (connection.recv(), connection.close(code, reason))
    with pytest.warns(UserWarning, match="not stored; pass record_errors"), llmcassette.use(path):
        assert close_code(model) == code
    assert not path.exists()
    for _ in range(2):
        with llmcassette.use(path, record_errors=True):
            assert close_code(model) == code
    assert model.calls == 2


def test_a_close_that_speaks_of_the_request_is_stored(model, path):
    model.converse = lambda connection: (connection.recv(), connection.close(1007, "Unknown field in the setup."))
    for _ in range(2):
        with llmcassette.use(path):
            assert close_code(model) == 1007
    assert model.calls == 1


@pytest.mark.parametrize("options", [{}, {"record_mode": "changed"}, {"drop_unused_requests": True}])
def test_turns_that_were_never_sent_are_unplayed_but_stay(model, path, options):
    with llmcassette.use(path):
        talk(model, "a", "b", "c")
    written = path.read_bytes()
    for prompts, all_played in ("a", False), ("abc", True):
        with llmcassette.use(path, **options) as cassette:
            talk(model, *prompts)
        assert (cassette.all_played, path.read_bytes()) == (all_played, written)


def test_turns_that_were_never_sent_fail_a_strict_run_and_are_not_pruned(suite, model):
    source = """
    import json
    from websockets.sync.client import connect
    @llmcassette.use
    def test_it():
        with connect("{url}/v1/responses", user_agent_header="OpenAI") as socket:
            for prompt in {prompts!r}:
                socket.send(json.dumps(dict(type="response.create", input=prompt)))
                while "completed" not in socket.recv(): pass
    """
    url = model.url.replace("http", "ws")
    suite.write(test_a=source.format(url=url, prompts="ab"))
    suite.run(passed=1)
    suite.write(test_a=source.format(url=url, prompts="a"))
    assert suite.run("--llm-strict", passed=1).ret == 1
    suite.run("--llm-prune", passed=1)
    assert texts(suite.cassettes / "test_a/test_it.json") == ["echo: a\necho: b"]


def test_all_keeps_the_recorded_values_of_frames(model, path):
    files = set()
    for mode in "once", "all":
        with llmcassette.use(path, record_mode=mode, bind=[UUID]):
            talk(model, str(uuid.uuid4()), str(uuid.uuid4()))
        files.add(texts(path)[0])
    assert len(files) == 1


def test_a_short_connection_leaves_a_longer_one_that_starts_alike(model, path):
    with llmcassette.use(path):
        long, short = talk(model, "a", "b"), talk(model, "a")
    with llmcassette.use(path, record_mode="none") as cassette:
        assert (talk(model, "a"), talk(model, "a", "b")) == (short, long)
    assert cassette.all_played
