"""Each test runs for both kinds of generator, marked and listed."""

import asyncio
import itertools
from contextlib import contextmanager

import pytest
from helpers import ask, stored

from llmcassette import CassetteMiss, tool, use

ran = []


def count(fails=False):
    try:
        for number in range(3):
            ran.append(number)
            try:
                if heard := (yield number):
                    yield ("heard", heard)
            except KeyError:
                yield "caught"
        if fails:
            raise ValueError("no more")
    finally:
        ran.append("closed")


async def count_async(fails=False):
    try:
        for number in range(3):
            ran.append(number)
            try:
                if heard := (yield number):
                    yield ("heard", heard)
            except KeyError:
                yield "caught"
        if fails:
            raise ValueError("no more")
    finally:
        ran.append("closed")


class Driven:
    """An async generator that never waits, with the methods of a plain one."""

    def __init__(self, items):
        self.send = lambda value: self._finish(items.asend(value))
        self.throw = lambda error: self._finish(items.athrow(error))
        self.close = lambda: self._finish(items.aclose())

    def __iter__(self):
        return self

    def __next__(self):
        return self.send(None)

    def _finish(self, step):
        try:
            step.send(None)
        except StopIteration as stop:
            return stop.value
        except StopAsyncIteration:
            raise StopIteration from None


@pytest.fixture(
    params=itertools.product([count, count_async], ["marked", "listed"]), ids=lambda p: p[0].__name__ + p[1]
)
def block(request, path):
    """Opens the cassette, and gives the tool."""
    function, how = request.param
    start = tool(function) if how == "marked" else function

    @contextmanager
    def opened():
        ran.clear()
        with use(path, tools=[] if how == "marked" else [function]):
            yield start if function is count else lambda **options: Driven(start(**options))

    return opened


def test_it_is_recorded_as_it_is_read(block, path):
    with block() as numbers:
        items = numbers()
        assert (next(items), ran) == (0, [0])
        assert list(items) == [1, 2]
    with block() as numbers:
        assert (list(numbers()), ran) == ([0, 1, 2], [])
    events = [each["__data__"] for each in stored(path)[0]["response"]["body"]]
    assert events == [{"yielded": 0}, {"yielded": 1}, {"yielded": 2}, {"returned": None}]


def test_an_exception_comes_after_the_items(block):
    for _ in range(2):
        seen = []
        with block() as numbers, pytest.raises(ValueError, match="no more"):
            seen.extend(numbers(fails=True))
        assert seen == [0, 1, 2]
    assert not ran


@pytest.mark.parametrize("closes", [True, False])
def test_one_that_is_left_early_runs_no_further(block, closes):
    with block() as numbers:
        items = numbers()
        assert next(items) == 0
        if closes:
            items.close()
    assert ran == ([0, "closed"] if closes else [0])
    items.close()
    with pytest.raises(CassetteMiss, match="left early"), block() as numbers:
        items = numbers()
        assert (next(items), ran) == (0, [])
        next(items)


def test_what_is_sent_and_thrown_must_be_as_recorded(block):
    for _ in range(2):
        with block() as numbers:
            items = numbers()
            seen = [next(items), items.send("tea"), next(items), items.throw(KeyError("a")), *items]
        assert seen == [0, ("heard", "tea"), 1, "caught", 2]
    assert not ran
    for other in ("coffee", None):
        with pytest.raises(CassetteMiss, match='its recording was sent "tea"'), block() as numbers:
            items = numbers()
            next(items)
            items.send(other)


def test_its_return_value_comes_back_and_only_its_own_calls_are_within_it(path, server, client):
    @tool
    def answers():
        yield ask(client, "inside")
        return (1,)

    for _ in range(2):
        with use(path):
            items = answers()
            assert (next(items), ask(client, "between")) == ("echo: inside", "echo: between")
            with pytest.raises(StopIteration) as stop:
                next(items)
        assert stop.value.value == (1,)
    assert (len(server.seen), len(stored(path))) == (2, 2)


async def test_a_timeout_between_items_happens_again(path):
    @tool
    async def slow():
        yield 1
        await asyncio.Event().wait()

    for _ in range(2):
        with use(path) as cassette:
            items = slow()
            assert await anext(items) == 1
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(items), 0.01)
    assert cassette.play_count == 1


def test_a_function_that_has_become_a_generator_is_a_miss(path):
    with use(path):
        tool(lambda: [1])()
    with pytest.raises(CassetteMiss, match="was not recorded as a generator"), use(path):
        list(tool(lambda: (yield 1))())
