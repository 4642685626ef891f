"""A user's function may wait for another thread's call through the same cassette, so it runs under no lock of ours."""

import contextvars
import threading

import asking
import httpx
import pytest
from helpers import PATIENCE, ask, recent
from ways_in import HttpModel, SocketModel

import llmcassette
from llmcassette import UUID, steps

# These bring each lock into play.
LOCKING = {"bind": [UUID], "max_calls": 100}


class Errand:
    """Each time that it is run, it waits for a call that another thread makes. That call sends nobody."""

    def __init__(self, call):
        self._call, self._own = call, threading.local()
        self.is_wanted = False
        self.results = []  # None for a call that has not come back

    def run(self):
        if not self.is_wanted or getattr(self._own, "is_on_errand", False) or None in self.results:
            return
        results = []

        def go():
            self._own.is_on_errand = True
            results.append(self._call())

        thread = threading.Thread(target=contextvars.copy_context().run, args=(go,), daemon=True)
        thread.start()
        thread.join(PATIENCE)
        self.results.append(results[0] if results else None)

    def giving(self, function):
        def run_first(*arguments):
            self.run()
            return function(*arguments)

        return run_first


OPTIONS = {
    "before_record_request": lambda errand: errand.giving(lambda request: request),
    "before_record_response": lambda errand: errand.giving(lambda response: response),
    "filter_sensitive_data": lambda errand: [("<NAME>", errand.giving(lambda request, response: "Ada Quill"))],
    "match_on": lambda errand: ["llmcassette", errand.giving(lambda live, recorded: True)],
}


@pytest.mark.parametrize("mode", ["new_episodes", "changed", "all"])
@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(
    ("kind", "client"), [(HttpModel, asking.streamed), recent(SocketModel, asking.websocket)], ids=["http", "websocket"]
)
def test_hooks_filters_and_matchers(server, path, kind, client, option, mode):
    model, errand = kind(), Errand(lambda: httpx.get(f"{server.url}/errand").text)
    with llmcassette.use(path):
        client(model.url, "old")
    with llmcassette.use(path, record_mode=mode, **LOCKING, **{option: OPTIONS[option](errand)}):
        errand.is_wanted = True
        said = [client(model.url, prompt).text for prompt in ("old", "new")]
    model.stop()
    is_never_asked = (option, mode) == ("match_on", "all")  # nothing is replayed
    assert said == ["echo: old", "echo: new"]
    assert set(errand.results) == (set() if is_never_asked else {"GET /errand "})


def test_a_filter_that_runs_for_the_retry_of_a_cut_answer(server, path):
    model, errand = HttpModel(), Errand(lambda: httpx.get(f"{server.url}/errand").text)
    options = {
        "filter_sensitive_data": OPTIONS["filter_sensitive_data"](errand),
        "faults": {1: steps.disconnect(after=1)},
    }
    with llmcassette.use(path, **LOCKING, **options):
        errand.is_wanted = True
        said = [asking.streamed(model.url, "a").text for _ in range(2)]
    model.stop()
    assert said == ["echo", "echo: a"] and set(errand.results) == {"GET /errand "}


def test_a_judge(server, client, path):
    errand = Errand(lambda: ask(client, "Are they alike?"))
    with llmcassette.use(path):
        ask(client, "a")
    server.say, errand.is_wanted = lambda _: "in other words", True
    with llmcassette.use(path, record_mode="verify", judge=errand.giving(lambda old, new: True), **LOCKING):
        assert ask(client, "a") == "echo: a"
    assert errand.results == ["in other words"]


@pytest.mark.parametrize("where", ["script", "faults"])
def test_a_step(client, path, where):
    errand = Errand(lambda: ask(client, "b"))
    step, errand.is_wanted = errand.giving(lambda request: "first"), True
    if where == "script":
        cassette = llmcassette.script(step, "second", max_calls=100)
    else:
        cassette = llmcassette.use(path, faults={1: step, 2: "second"}, **LOCKING)
    with cassette:
        assert ask(client, "a") == "first"
    assert errand.results == ["second"]
