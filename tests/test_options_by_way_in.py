"""Each option, by each way in. A cell works as it does in-process, or is refused in the words that `REFUSALS` lists.

The options that are about HTTP or about models leave a tool's call alone, which `for_tools` checks in their place.

A new option is one function with `@row`. A new way in is one row of `ways_in.WAYS`.
"""

import multiprocessing
import re
import uuid
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from typing import get_args

import asking
import pytest
from asking import Heard
from helpers import KEY
from ways_in import WAYS, Bench, SocketModel, through_serve
from ways_in_mcp import McpModel

import llmcassette
from llmcassette import CassetteError, CassetteMiss, steps
from llmcassette.core.modes import Mode
from llmcassette.options import Options

ROWS = {}  # by their names
FOR_TOOLS = {}  # what holds in place of a row, by its name
CROSSED = set()  # the options that they are about

NOT_CROSSED = {
    "cassette_library_dir": "it only says where the file is",
    "normalize": "it changes what is saved, once no transport has a part in it",
    "keep_headers": "likewise, and a replayed WebSocket's handshake has headers of its own",
    "drop_unused_requests": "mode `changed` is crossed, which drops by the same rule",
    "record_websockets": "it means nothing over HTTP; see test_websockets.py",
    "chunk_delay": "it is for the chunks of an HTTP stream; see test_streams.py and test_serve.py",
    "judge": "mode `verify` is crossed, and calls it in the cassette's own process",
    "match_on": "`ignore` is crossed, which goes into the same matcher",
    "placeholder_keys": "it sets variables before there is any call; see test_placeholder_keys.py",
    "ignore_hosts": "it keeps calls from coming in; see test_guard.py and test_proxy.py",
    "ignore_localhost": "as `ignore_hosts`",
    "block_network": "it is about connections that do not come in; see test_guard.py",
    "tools": "it is a way in",
    "stable_prefix": "it reads `cassette.calls` once the block has ended; see test_stable_prefix.py",
    "filter_headers": "`before_record_request` is crossed, which runs in the same layer",
    "filter_query_parameters": "as `filter_headers`",
    "filter_post_data_parameters": "as `filter_headers`",
}

SOCKETS = [name for name, way in WAYS.items() if way.model is SocketModel]
SERVE = [name for name, way in WAYS.items() if way.place is through_serve]
TOOLS = [name for name, way in WAYS.items() if way.is_tool]
MCP = [name for name, way in WAYS.items() if way.model is McpModel]
# A row, the ways that refuse it, and their words. The first that fits counts.
REFUSALS = [
    ("bind_a_pattern", SERVE, "unrecognized arguments: --bind"),
    ("bind_a_name", SERVE, "unrecognized arguments: --bind"),
    ("filter_sensitive_data", SERVE, "unrecognized arguments: --filter-sensitive-data"),
    ("before_record_request", SERVE, "unrecognized arguments: --before-record-request"),
    ("before_record_response", SERVE, "unrecognized arguments: --before-record-response"),
    ("allow_playback_repeats", SERVE, "unrecognized arguments: --allow-playback-repeats"),
    ("an_error_as_a_fault", SERVE, "unrecognized arguments: --faults"),
    ("a_cut_while_recording", SERVE, "unrecognized arguments: --faults"),
    ("a_cut_in_replay", SERVE, "unrecognized arguments: --faults"),
    ("timing", SERVE, "unrecognized arguments: --timing"),
    ("max_calls", SERVE, "unrecognized arguments: --max-calls"),
    ("record_errors", SERVE, "unrecognized arguments: --record-errors"),
    ("live", SERVE, "unrecognized arguments: --live"),
    ("live_calls_keep_their_recordings", SERVE, "unrecognized arguments: --live"),
    ("a_cut_while_recording", SOCKETS, "a WebSocket cannot be cut after some events"),
    ("a_cut_in_replay", SOCKETS, "a WebSocket cannot be cut after some events"),
    ("mode_verify", SOCKETS, "is unchecked: a WebSocket is not verified"),
    *((name, MCP, "was never reached") for name in ("an_error_as_a_fault", "a_cut_while_recording")),
]


def row(*options):
    def add(check):
        ROWS[check.__name__] = check
        CROSSED.update(options)
        return check

    return add


def for_tools(*rows):
    def add(check):
        FOR_TOOLS.update(dict.fromkeys((each.__name__ for each in rows), check))
        return check

    return add


def assert_replays(bench, *prompts, **options):
    """The cassette holds just these, and they replay without the model."""
    answers, calls = [f"echo: {prompt}" for prompt in prompts], bench.model.calls
    assert bench.stored() == answers
    assert bench.texts(*prompts, record_mode="none", **options) == answers
    assert bench.model.calls == calls


@row("ignore")
def ignore(bench):
    bench.run("it is 2024-01-01")
    with pytest.raises(CassetteMiss, match="2025"):
        bench.run("it is 2025-02-02")
    assert bench.texts("it is 2025-02-02", ignore=[llmcassette.DATE]) == ["echo: it is 2024-01-01"]
    assert bench.model.calls == 1


@row("bind")
def bind_a_pattern(bench):
    for _ in range(2):
        prompts = [f"ship {uuid.uuid4()}", f"bill {uuid.uuid4()}"]
        assert bench.texts(*prompts, bind=[llmcassette.UUID]) == [f"echo: {prompt}" for prompt in prompts]
    assert bench.model.calls == 2


@row("bind")
def bind_a_name(bench):
    for order in ("order-7c1e55d0a9b24f63", "order-of-another-length"):
        assert bench.texts(f"ship {order} now", bind={"order": order}) == [f"echo: ship {order} now"]
    assert (bench.stored(), bench.model.calls) == (["echo: ship <bind/order> now"], 1)


@row("filter_sensitive_data")
def filter_sensitive_data(bench):
    for name in ("Ada Quill", "Bo Marlinspike"):
        assert bench.texts(f"I am {name}", filter_sensitive_data=[("<NAME>", name)]) == [f"echo: I am {name}"]
    assert (bench.stored(), bench.model.calls) == (["echo: I am <NAME>"], 1)
    assert "Quill" not in bench.path.read_text()


@row()
def scrubbing(bench):
    assert bench.texts(f"my key is {KEY}") == [f"echo: my key is {KEY}"]
    assert bench.texts(f"my key is {KEY}") == bench.stored() == ["echo: my key is llmcassette-redacted"]
    written = bench.path.read_text()
    assert KEY[-12:] not in written and asking.KEY[-12:] not in written and bench.model.calls == 1


@row("before_record_request")
def before_record_request(bench):
    def tagged(request):
        request.uri += "?tag=seen"
        return request

    bench.run("a", before_record_request=tagged)
    assert llmcassette.load(bench.path)[0].request.url.endswith("tag=seen")
    assert_replays(bench, "a", before_record_request=tagged)


@row("before_record_response")
def before_record_response(bench):
    def shouted(response):
        response["body"]["string"] = response["body"]["string"].replace(b"echo", b"ECHO")
        return response

    assert bench.texts("a", before_record_response=shouted) == ["echo: a"]
    assert bench.texts("a") == ["ECHO: a"]


@row("allow_playback_repeats")
def allow_playback_repeats(bench):
    bench.run("a")
    assert bench.texts("a", "a", allow_playback_repeats=True) == ["echo: a"] * 2
    with pytest.raises(CassetteMiss):
        bench.run("a", "a")
    assert_replays(bench, "a")


@row("faults")
def an_error_as_a_fault(bench):
    for _ in range(2):
        assert bench.run("a", "a", faults={1: steps.error(429)}) == [Heard(status=429), Heard("echo: a")]
    assert (bench.stored(), bench.model.calls) == (["echo: a"], 1)


def assert_cut_and_retried(bench):
    cut, retry = bench.run("red roses", "red roses", faults={1: steps.disconnect(after=2)})
    assert cut == Heard("echo: re" if bench.way.streams else "", is_cut=True)
    assert (retry, bench.model.calls) == (Heard("echo: red roses"), 1)
    assert_replays(bench, "red roses")


@row("faults")
def a_cut_while_recording(bench):
    assert_cut_and_retried(bench)


@row("faults")
def a_cut_in_replay(bench):
    bench.run("red roses")
    assert_cut_and_retried(bench)


@row("timing")
def timing(bench):
    bench.model.thinks = 0.05
    bench.run("a", timing=True)
    (heard,) = bench.run("a", timing=4)
    assert heard == Heard("echo: a") and heard.seconds >= 4 * 0.049  # a delay is rounded down
    assert bench.model.calls == 1


@row("max_calls")
def max_calls(bench):
    with pytest.raises(CassetteMiss, match="max_calls=1"):
        bench.run("a", "b", max_calls=1)
    assert bench.model.calls == 1
    assert_replays(bench, "a", max_calls=0)


@row("record_errors")
def record_errors(bench):
    bench.model.is_busy = True
    for _ in range(2):
        assert bench.run("a", record_errors=True) == [Heard(status=429)]
    assert bench.model.calls == 1
    without = bench._replace(path=bench.path.with_name("without.json"))
    with pytest.warns(UserWarning, match="a 429 reply .* was not stored"):
        assert without.run("a") == [Heard(status=429)]
    assert not without.path.exists()


@row("live")
def live(bench):
    bench.run("a")
    written, bench.model.say = bench.path.read_bytes(), lambda prompt: f"live: {prompt}"
    kind, other = ("mcp", "models") if bench.way.model is McpModel else ("models", "mcp")
    assert bench.texts("a", live=["tools", kind] if bench.way.is_tool else [kind]) == ["live: a"]
    assert bench.path.read_bytes() == written
    assert_replays(bench, "a", live=["other", other])


@row("live")
def live_calls_keep_their_recordings(bench):
    bench.run("a", "b")
    written = bench.path.read_bytes()
    assert bench.texts("a", live=["models", "tools", "mcp"], record_mode="changed") == ["echo: a"]
    assert bench.path.read_bytes() == written


@row("record_mode")
def mode_once(bench):
    assert bench.texts("a", record_mode="once") == ["echo: a"]
    with pytest.raises(CassetteMiss, match="'once'"):
        bench.run("b", record_mode="once")
    assert (bench.texts("a", record_mode="once"), bench.model.calls) == (["echo: a"], 1)


@row("record_mode")
def mode_none(bench):
    with pytest.raises(CassetteMiss, match="no recording"):
        bench.run("a", record_mode="none")
    assert not bench.path.exists() and bench.model.calls == 0
    bench.run("a")
    assert_replays(bench, "a")


@row("record_mode")
def mode_new_episodes(bench):
    bench.run("a", "b")
    assert bench.texts("a", "c", record_mode="new_episodes") == ["echo: a", "echo: c"]
    assert bench.model.calls == 3
    assert_replays(bench, "a", "b", "c")


@row("record_mode")
def mode_changed(bench):
    bench.run("a", "b")
    assert bench.texts("a", "c", record_mode="changed") == ["echo: a", "echo: c"]
    assert bench.model.calls == 3
    assert_replays(bench, "a", "c")


@row("record_mode")
def mode_all(bench):
    bench.run("a", "b")
    bench.model.say = lambda prompt: f"anew: {prompt}"
    assert bench.texts("a", record_mode="all") == bench.stored() == bench.texts("a") == ["anew: a"]
    assert bench.model.calls == 3


@row("record_mode")
def mode_verify(bench):
    bench.run("a")
    written = bench.path.read_bytes()
    assert bench.texts("a", record_mode="verify") == ["echo: a"]
    bench.model.say = lambda _: '{"now": "in JSON"}'
    with pytest.raises(CassetteError, match="is changed"):
        bench.run("a", record_mode="verify")
    assert (bench.path.read_bytes(), bench.model.calls) == (written, 3)


@row("record_mode")
def mode_off(bench):
    bench.run("a")
    bench.model.say = lambda prompt: f"live: {prompt}"
    assert bench.texts("a", record_mode="off") == ["live: a"]
    assert_replays(bench, "a")


@for_tools(before_record_request, before_record_response)
def hooks_get_no_tool_call(bench):
    seen = []

    def hook(message):
        seen.append(message)

    hooks = {"before_record_request": hook, "before_record_response": hook}
    assert bench.texts("a", **hooks) == ["echo: a"]
    assert_replays(bench, "a", **hooks)
    assert not seen


@for_tools(an_error_as_a_fault, a_cut_while_recording, a_cut_in_replay)
def a_fault_is_for_no_call_within_a_tool(bench):
    with pytest.raises(CassetteError, match="never reached: the block made 0 model calls"):
        bench.run("a", faults={1: steps.error(429)})
    assert_replays(bench, "a")


@for_tools(record_errors)
def an_exception_is_always_stored(bench):
    bench.model.is_busy = True
    for _ in range(2):
        assert bench.run("a") == [Heard(status=429)]
    assert bench.model.calls == 1


@for_tools(mode_verify)
def verify_runs_no_tool(bench):
    bench.run("a")
    assert bench.texts("a", record_mode="verify") == ["echo: a"]
    assert bench.model.calls == 1


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as started:
        yield started


@pytest.fixture(params=[pytest.param(name, marks=[pytest.mark.recent_clients] * (name in SOCKETS)) for name in WAYS])
def way(request):
    return request.param


@pytest.fixture
def bench(way, path, pool):
    model = WAYS[way].model()
    yield Bench(WAYS[way], model, path, pool)
    model.stop()


@pytest.mark.filterwarnings("ignore:.*has not seen the replayed calls")
@pytest.mark.filterwarnings("ignore:.*nothing was verified")
@pytest.mark.parametrize("name", ROWS)
def test_it_works_or_is_refused(name, way, bench):
    words = next((words for refused, ways, words in REFUSALS if refused == name and way in ways), None)
    is_as_for_a_tool = way in MCP and words is None and name in ("mode_verify", "a_cut_in_replay")
    if is_as_for_a_tool or (way in TOOLS and name in FOR_TOOLS):
        FOR_TOOLS[name](bench)
    elif way in MCP and "stdio" in way and name == "record_errors":  # it has no status; see test_mcp_wires.py
        assert bench.texts("a", record_errors=True) == ["echo: a"]
        assert_replays(bench, "a")
    elif words is None:
        ROWS[name](bench)
    else:
        with pytest.raises((CassetteMiss, CassetteError), match=re.escape(words)):
            ROWS[name](bench)


def test_each_option_is_crossed_or_has_a_reason():
    assert sorted([*CROSSED, *NOT_CROSSED]) == sorted(each.name for each in fields(Options))


def test_each_mode_has_a_row_and_each_refusal_a_cell():
    assert {f"mode_{mode}" for mode in get_args(Mode)} <= ROWS.keys()
    assert all(name in ROWS and ways for name, ways, _ in REFUSALS)
