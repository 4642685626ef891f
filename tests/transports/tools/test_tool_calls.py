"""Which call gets which recording, and what happens within a tool's body."""

import asyncio
import functools
import itertools
import re
import socket
import sqlite3
import sys
import threading
import time
import types
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from helpers import KEY, PATIENCE, ask, stored

import llmcassette
from llmcassette import CassetteError, CassetteMiss, tool, use

serial = itertools.count(1).__next__  # so a body that runs again gives another result


@tool
def book(item, count=1, *more, **options):
    return serial()


def twice(path, calls, **options):
    """What the calls give, which is the same when they are replayed."""
    with use(path, **options):
        live = calls()
    with use(path, **options | {"record_mode": "none"}) as cassette:
        assert calls() == live
    assert cassette.all_played
    return live


def assert_misses(path, call, words="no recording", **options):
    """The recordings stay unplayed, so the file goes."""
    with pytest.raises(CassetteMiss, match=words), use(path, **options):
        call()
    path.unlink()


def test_the_file_shows_the_arguments_and_the_result(path):
    result = twice(path, lambda: book("tea"))
    ((request, response),) = [(each["request"], each["response"]) for each in stored(path)]
    assert (request["method"], request["url"], request["endpoint"]) == ("CALL", f"tool:book?in={__name__}", "book")
    assert request["body"] == {"item": "tea", "count": 1, "more": [], "options": {}}
    assert response == {"body": {"__data__": {"returned": result}}, "is_streaming": False}


def test_equal_calls_match_however_they_are_written_and_in_any_order(path):
    with use(path):
        first, second = book({"a": 1, "b": {2: 3, 4: 5}}), book({"x", "y"}, 2)
    with use(path):
        assert book(count=2, item={"y", "x"}) == second
        assert book({"b": {4: 5, 2: 3}, "a": 1}, 1) == first


@pytest.mark.parametrize(
    ("recorded", "asked"),
    [(1, 1.0), (1, True), (0, None), ([1], (1,)), ({1: 2}, {"1": 2}), ({"a": None}, {}), ("a", b"a"), ({1}, [1])],
)
def test_arguments_that_only_look_alike_are_a_miss(path, recorded, asked):
    with use(path):
        book(recorded)
    assert_misses(path, lambda: book(asked))


def test_none_is_not_an_absent_keyword(path):
    with use(path):
        book("tea", note=None)
    assert_misses(path, lambda: book("tea"))


def test_a_miss_shows_the_changed_words_and_cannot_be_swallowed(path):
    def swallowing():
        with suppress(BaseException):
            book("a pot of black tea")

    with use(path):
        book("a pot of green tea")
    assert_misses(path, swallowing, re.escape("[-green-]{+black+}"))


def test_wrong_arguments_raise_pythons_own_error(path):
    with use(path, record_mode="none"), pytest.raises(TypeError, match=r"book\(\) missing 1 required"):
        book()


class Mailer:
    def __init__(self):
        self.connection = threading.Lock()

    @tool
    def send(self, to):
        return serial()

    @tool
    @classmethod
    def connect(cls, host):
        return serial()

    @staticmethod
    @tool
    def check(cls):
        return serial()


def test_methods_match_without_self(path):
    twice(path, lambda: [Mailer().send("ann"), Mailer.connect("h"), Mailer().check("first")])
    assert [(each["request"]["endpoint"], each["request"]["body"]) for each in stored(path)] == [
        ("Mailer.send", {"to": "ann"}),
        ("Mailer.connect", {"host": "h"}),
        ("Mailer.check", {"cls": "first"}),
    ]


def test_partials_bound_methods_and_compiled_functions(path):
    def add(a, b):
        return a + b + serial()

    tools = tool(functools.partial(add, 1)), tool(types.MethodType(lambda self, b: serial(), object()))
    twice(path, lambda: [*(each(2) for each in tools), tool(time.time_ns)()])
    assert stored(path)[0]["request"]["body"] == {"a": 1, "b": 2}


def test_a_decorator_may_pass_arguments_of_its_own(path):
    def query(connection, text):
        return serial()

    marked = tool(functools.wraps(query)(lambda text: query(object(), text)))
    twice(path, lambda: marked("select"))


def module_with_search(monkeypatch, name):
    module = types.ModuleType(name)
    exec("import llmcassette, uuid\n@llmcassette.tool\ndef search(text): return uuid.uuid4()", vars(module))
    monkeypatch.setitem(sys.modules, name, module)
    return module


def test_two_functions_of_one_name_get_their_own_answers(path, monkeypatch):
    shop, web = (module_with_search(monkeypatch, name) for name in ("shop", "web"))
    with use(path):
        answers = shop.search("a"), web.search("a")
    with use(path):
        assert (web.search("a"), shop.search("a")) == answers[::-1]
    with use(path, record_mode="all"):
        shop.search("a")
    assert_misses(path, lambda: web.search("a"), re.escape("[-shop-]{+web+}"))


def test_a_function_that_has_moved_keeps_its_recordings(path, monkeypatch):
    old, new = (module_with_search(monkeypatch, name) for name in ("old", "new"))
    with use(path):
        answer = old.search("a")
    old.search = new.search
    with use(path):
        assert new.search("a") == answer
    del sys.modules["old"]
    with use(path):
        assert new.search("a") == answer
    sys.modules["old"] = old


def test_an_argument_that_cannot_be_stored_says_what_to_do(path):
    words = r"argument 'item' cannot be stored, because a sqlite3.Connection is not plain data. Pass ignore=\['item'\]"
    connection, before = sqlite3.connect(":memory:"), serial()
    with pytest.raises(CassetteError, match=words), use(path), suppress(Exception):
        book(connection)
    assert serial() == before + 1
    twice(path, lambda: book(connection), ignore=["item"])
    connection.close()


def test_a_default_that_cannot_be_stored_is_left_out(path):
    @tool
    def stamp(text, clock=time.time):
        return clock()

    twice(path, lambda: stamp("a"))


@pytest.mark.parametrize(
    "options",
    [
        {"match_on": ["method", "host"]},
        {"match_on": ["uri", "headers", lambda a, b: a.headers["host"] == b.headers["host"]]},
        {"before_record_request": lambda request: None, "before_record_response": lambda response: None},
        {"filter_post_data_parameters": ["item"], "filter_query_parameters": ["in"], "filter_headers": ["a"]},
        {"filter_sensitive_data": [("<KEY>", lambda request, _: request.headers["authorization"])]},
        {"ignore_hosts": [re.compile(".*")], "ignore_localhost": True},
    ],
    ids=lambda options: next(iter(options)),
)
def test_options_that_are_written_for_http_leave_tools_alone(path, options):
    twice(path, lambda: book("tea"), **options)
    assert_misses(path, lambda: book("coffee"), **options)


def test_a_password_is_content(path):
    @tool
    def log_in(password):
        return password == "Right-pass-123"

    assert twice(path, lambda: log_in("Right-pass-123"))
    assert_misses(path, lambda: log_in("Wrong-pass-456"))


def test_keys_do_not_reach_the_disk(path, server):
    opaque, token = "f3Kq9ZxT7bLm2VwR8sNd4HyC", "Zp4Wm8Qs1Kd7Xv3Nb6Ty9Lr2"

    @tool
    def fetch(note, api_key, pass_word):
        httpx.get(server.url, headers={"authorization": f"Bearer {pass_word}"})
        return {"echo": [note, api_key, pass_word], "raw": KEY.encode(), "binary": b"\xff" + KEY.encode()}

    for _ in range(2):
        with use(path):
            result = fetch(f"use {KEY}", opaque, token)
    assert result["echo"] == ["use llmcassette-redacted", "llmcassette-redacted", "llmcassette-redacted"]
    assert result["raw"] == b"llmcassette-redacted" and KEY.encode() not in result["binary"]
    assert not any(each[-12:] in path.read_text() for each in (KEY, opaque, token))


def test_a_login_tool_is_not_run_again(path):
    @tool
    def log_in(grant_type):
        return {"access_token": uuid.uuid4().hex}

    with use(path):
        log_in("password")
    with use(path, record_mode="new_episodes"):
        assert log_in("password") == {"access_token": "llmcassette-redacted"}


def test_calls_within_a_tool_are_live_and_not_recorded(path, server, client):
    @tool
    def research(topic):
        thread = threading.Thread(target=ask, args=(client, "in a thread"))
        thread.start()
        thread.join(PATIENCE)
        return ask(client, topic), pool.submit(ask, client, "in a pool").result(), book(object())

    def calls():
        return research("tea"), pool.submit(ask, client, "afterwards").result()

    with ThreadPoolExecutor(1) as pool:
        twice(path, calls)
    assert [each["request"]["endpoint"] for each in stored(path)] == ["research", "/v1/chat/completions"]
    assert len(server.seen) == 4


def test_a_tool_is_no_part_of_the_budget_but_its_calls_are(path, client):
    twice(path, lambda: [book("a"), book("b")], max_calls=0)
    with pytest.raises(CassetteMiss, match="max_calls=0"), use(path.with_name("other.json"), max_calls=0):
        tool(lambda: ask(client, "a"))()


def test_block_network_lets_a_tool_connect_while_it_is_recorded(path, server):
    address = "127.0.0.1", httpx.URL(server.url).port

    @tool
    def ping():
        socket.create_connection(address).close()
        return httpx.get(server.url).status_code

    assert twice(path, ping, block_network=True) == 200
    with pytest.raises(CassetteMiss, match="block_network"), use(path, block_network=True):
        ping()
        socket.create_connection(address)


def test_a_script_and_mode_off_just_run_it(path):
    with llmcassette.script(), use(path, record_mode="off"):
        first = book(object())
    with llmcassette.script():
        assert book(object()) == first + 1


@tool
async def wait(event):
    await events[event].wait()
    return event, serial()


events = {}


async def test_concurrent_calls_get_their_own_results(path):
    events.update(a=asyncio.Event(), b=asyncio.Event())
    with use(path):
        tasks = [asyncio.create_task(wait(name)) for name in "ab"]
        events["b"].set()
        await tasks[1]
        events["a"].set()
        live = await asyncio.gather(*tasks)
    with use(path):
        assert await asyncio.gather(wait("b"), wait("a")) == live[::-1]


async def test_a_call_that_was_cancelled_waits_to_be_cancelled_again(path):
    events["never"] = asyncio.Event()
    for _ in range(2):
        with use(path) as cassette, pytest.raises(TimeoutError):
            await asyncio.wait_for(wait("never"), 0.01)
        events.clear()
    assert cassette.play_count == 1


def test_an_interrupted_call_is_not_stored(path):
    @tool
    def stop():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), use(path):
        stop()
    assert not path.exists()
