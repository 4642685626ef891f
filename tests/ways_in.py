"""The ways by which a call reaches a cassette, and a model for each protocol. A new way in is one row of `WAYS`."""

import json
import os
import re
import signal
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import asking
import asking_tools
import forked
import ways_in_mcp
from fake import Fake, as_json, pieces_of
from fake_websockets import FakeSockets, new_id
from helpers import PATIENCE, ROOT
from ways_in_mcp import McpModel
from websockets.exceptions import ConnectionClosed

import llmcassette

FOR_CHILD = ("openai", "httpx", "websockets.sync.client")
FOR_SERVE = (
    "llmcassette.cli",
    "llmcassette.transports.processes.serve",
    "llmcassette.transports.websocket.relay",
    "httpx",
    "httpcore",
    "httpx2",
    "httpcore2",
)


class Model:
    """It echoes each prompt, four characters to an event."""

    def __init__(self):
        self.calls = 0
        self.say = lambda prompt: f"echo: {prompt}"
        self.is_busy = False  # then it answers 429
        self.thinks = 0.0  # seconds, before each answer


class HttpModel(Model):
    def __init__(self):
        super().__init__()
        self._server = Fake()
        self._server.say = lambda prompt: self.say(prompt)
        self._server.routes["/v1/chat/completions"] = self._answer
        self.url, self.stop = self._server.url, self._server.stop

    def _answer(self, seen):
        self.calls += 1
        time.sleep(self.thinks)
        return as_json({"error": {"message": "slow down"}}, 429) if self.is_busy else self._server.chat(seen.json, "")


class SocketModel(Model, FakeSockets):
    """The Responses API. A connection counts as one call."""

    def __init__(self):
        Model.__init__(self)
        FakeSockets.__init__(self)
        self.url = self.http_url

    def _refuse(self, connection, request):
        self.calls += 1
        return connection.respond(429, "slow down") if self.is_busy else None

    def _handle(self, connection):
        with suppress(ConnectionClosed):
            self.converse(connection)

    def converse(self, connection):
        for event in map(json.loads, connection):
            time.sleep(self.thinks)
            place = {"item_id": new_id("msg"), "output_index": 0, "content_index": 0}
            for piece in pieces_of(self.say(event["input"])):
                connection.send(json.dumps({"type": "response.output_text.delta", "delta": piece, **place}))
            connection.send(json.dumps({"type": "response.completed", "response": {"id": new_id("resp")}}))


class Bench(NamedTuple):
    """What one test has of its own, and the pool that all share."""

    way: "Way"
    model: Model
    path: Path
    pool: object

    def run(self, *prompts, **options):
        """Asks each prompt within one opening of the cassette. Gives what was heard, or raises what that would."""
        return self.way.place(self, prompts, options | ({"tools": self.way.tools} if self.way.tools else {}))

    def stored(self):
        """The text of each recorded answer."""
        if self.way.model is McpModel:
            return ways_in_mcp.texts(self.path)
        return [_text_of_tool(each) if self.way.is_tool else each.text for each in llmcassette.load(self.path)]

    def texts(self, *prompts, **options):
        heard = self.run(*prompts, **options)
        assert all(each.status == 200 and not each.is_cut for each in heard), heard
        return [each.text for each in heard]


def _text_of_tool(recording):
    return "".join(event.get("yielded") or event.get("returned") or "" for event in recording.response.documents())


def in_process(bench, prompts, options):
    with llmcassette.use(bench.path, **options):
        return [bench.way.client(bench.model.url, prompt) for prompt in prompts]


def in_worker(bench, prompts, options):
    with llmcassette.use(bench.path, **options):
        return [bench.pool.submit(bench.way.client, bench.model.url, prompt).result(PATIENCE) for prompt in prompts]


def in_child(bench, prompts, options):
    with llmcassette.use(bench.path, **options) as cassette:
        return [bench.way.client(bench.model.url, prompt, os.environ | cassette.env) for prompt in prompts]


def python_websocket(url, prompt, env):
    done = forked.run("asking", url, prompt, preload=FOR_CHILD, timeout=PATIENCE, cwd=ROOT / "tests", env=env)
    assert done.returncode == 0, done.stderr
    return asking.Heard(**json.loads(done.stdout))


def through_serve(bench, prompts, options):
    with serving(bench.path, "--upstream", bench.model.url, *_flags(options)) as server:
        heard = [bench.way.client(server.url, prompt) for prompt in prompts] if server.url else []
    if server.returncode:
        raise llmcassette.CassetteError(server.stderr)
    for each in heard:
        if each.status == 400:
            raise llmcassette.CassetteMiss(each.error)
    return heard


def _flags(options):
    """Each option as the flag of the same name, whether or not there is one."""
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            text = f"re:{value.pattern}" if isinstance(value, re.Pattern) else value
            yield f"--{name.replace('_', '-')}={text}"


@contextmanager
def serving(*arguments):
    """A run of `llmcassette serve`, as `forked.started` gives it. Its `url` is empty if it has refused to start."""
    with forked.started("llmcassette", "serve", *arguments, preload=FOR_SERVE, timeout=PATIENCE) as server:
        output, errors = map(Path, server.files)
        deadline = time.monotonic() + PATIENCE
        while "\n" not in output.read_text() + errors.read_text():
            assert time.monotonic() < deadline, "it has said nothing"
            time.sleep(0.002)
        server.url = output.read_text().strip().rpartition(" ")[2]
        yield server
        if server.url:
            os.kill(server.pid, signal.SIGTERM)


class Way(NamedTuple):
    place: Callable  # where the client runs, and how it reaches the cassette
    client: Callable
    model: type[Model]
    streams: bool = True
    is_tool: bool = False  # which asks the model in its body
    tools: tuple = ()  # for the option


WAYS = {
    "sync_plain": Way(in_process, asking.plain, HttpModel, streams=False),
    "sync_streamed": Way(in_process, asking.streamed, HttpModel),
    "async_plain": Way(in_process, asking.async_plain, HttpModel, streams=False),
    "async_streamed": Way(in_process, asking.async_streamed, HttpModel),
    "sync_websocket": Way(in_process, asking.websocket, SocketModel),
    "async_websocket": Way(in_process, asking.async_websocket, SocketModel),
    "aiohttp_websocket": Way(in_process, asking.aiohttp_websocket, SocketModel),
    "worker_http": Way(in_worker, asking.streamed, HttpModel),
    "worker_websocket": Way(in_worker, asking.websocket, SocketModel),
    "child_http": Way(in_child, asking.curl, HttpModel),
    "child_websocket": Way(in_child, python_websocket, SocketModel),
    "serve_http": Way(through_serve, asking.streamed, HttpModel),
    "serve_websocket": Way(through_serve, asking.websocket, SocketModel),
    "marked_tool": Way(in_process, asking_tools.marked, HttpModel, is_tool=True),
    "async_generator_tool": Way(in_process, asking_tools.async_generator, HttpModel, is_tool=True),
    "worker_listed_tool": Way(in_worker, asking_tools.listed, HttpModel, is_tool=True, tools=(asking_tools.lookup,)),
    "mcp_stdio": Way(in_process, ways_in_mcp.over_stdio, McpModel),
    "mcp_http": Way(in_process, ways_in_mcp.over_http, McpModel),
    "worker_mcp_stdio": Way(in_worker, ways_in_mcp.over_stdio, McpModel),
    "child_mcp_http": Way(in_child, ways_in_mcp.from_child, McpModel),
    "serve_mcp_http": Way(through_serve, ways_in_mcp.over_http, McpModel),
}
