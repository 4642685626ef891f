"""The option `tools`."""

import asyncio
import functools
import inspect
import itertools
import multiprocessing
import time
import uuid
from concurrent.futures import ProcessPoolExecutor

import pytest
from helpers import PATIENCE, stored

from llmcassette import CassetteError, tool, use

serial = itertools.count(1).__next__


def refund(order: "int", *, reason="none"):
    return uuid.uuid4()


class Base:
    def send(self, to):
        return serial()


class Mailer(Base):
    def send(self, to):
        return super().send(to)

    @classmethod
    async def connect(cls):
        return serial()


def test_it_reaches_earlier_references_and_ends_with_the_block(path):
    registry, before = {"refund": refund, "send": Mailer().send}, (refund.__code__, refund.__kwdefaults__, {})
    results = []
    for _ in range(2):
        with use(path, tools=[refund, Mailer.send, Mailer.connect]):
            results.append([registry["refund"](1), registry["send"]("ann"), asyncio.run(Mailer.connect())])
            assert inspect.signature(refund, eval_str=True).parameters["order"].annotation is int
    assert results[0] == results[1] and refund(1) != results[0][0]
    assert (refund.__code__, refund.__kwdefaults__, vars(refund)) == before
    assert stored(path)[0]["request"]["body"] == {"order": 1, "reason": "none"}


def test_closures_partials_and_wrappers(path):
    calls = 0

    def counted(a, b):
        nonlocal calls
        calls += 1
        return calls

    wrapper = functools.wraps(refund)(lambda *args: refund(*args))
    results = []
    for _ in range(2):
        with use(path, tools=[functools.partial(counted, 1), wrapper]):
            results.append([counted(1, 2), wrapper(3)])
    assert results[0] == results[1] and wrapper.__wrapped__ is refund
    assert counted(1, 2) == 2


def test_one_that_is_marked_too_is_called_once(path):
    marked = tool(refund)
    for _ in range(2):
        with use(path, tools=marked) as cassette:
            marked(1)
        assert len(cassette.calls) == 1


async def test_blocks_that_are_open_at_once_each_have_their_own(tmp_path):
    async def block(name, tools, barrier, turns):
        with use(tmp_path / f"{name}.json", tools=tools):
            await barrier.wait()
            for _ in range(turns):  # so that another block ends first
                await asyncio.sleep(0)
            return refund(1)

    async def run():
        barrier = asyncio.Barrier(3)
        blocks = ("a", [refund], barrier, 0), ("none", [], barrier, 2), ("b", [refund], barrier, 4)
        return await asyncio.gather(*(block(*each) for each in blocks))

    code = refund.__code__
    live, again = await run(), await run()
    assert [first == second for first, second in zip(live, again, strict=True)] == [True, False, True]
    assert live[0] != live[2] and refund.__code__ is code


def test_it_holds_in_a_cassette_that_is_opened_within_the_block(path):
    results = set()
    for _ in range(2):
        with use(path.with_name("outer.json"), tools=[refund]), use(path):
            results.add(refund(1))
    assert len(results) == 1


def in_worker():
    return refund(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_it_holds_in_a_forked_worker_for_just_as_long(path):
    results = set()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for _ in range(2):
            with use(path, tools=[refund]):
                results.add(pool.submit(in_worker).result(PATIENCE))
        assert len(results) == 1 and pool.submit(in_worker).result(PATIENCE) not in results


@pytest.mark.parametrize("given", [[time.time], [Mailer], [Mailer()], [property(refund)], "refund"])
def test_what_has_no_code_to_swap_is_refused(path, given):
    with pytest.raises(CassetteError, match="Pass the function that does its work"):
        use(path, tools=given)
