"""A tool's result on its way to the next prompt, and equal calls that run side by side."""

import asyncio
import json
import multiprocessing
import uuid
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import asking
import pytest
from helpers import ask, stored

from llmcassette import CassetteError, CassetteMiss, tool, use


def tell_model(client, name, result, prompt="Go on."):
    call = {"id": "call_1", "type": "function", "function": {"name": name, "arguments": "{}"}}
    turns = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_1", "content": result}]
    client.chat.completions.create(model="m", messages=[{"role": "user", "content": prompt}, *turns])


@pytest.mark.parametrize("password", ["Tmp05088aec", "swordfish", "p&ß/1!"], ids=["mixed", "word", "signs"])
@pytest.mark.parametrize("spell", [repr, json.dumps, lambda result: f"It is {result['password']}."])
def test_a_short_password_in_a_result_is_marked_in_later_calls_too(path, client, password, spell):
    reset = tool(lambda: {"password": password})
    for _ in range(2):
        with use(path) as cassette:
            ask(client, spell(reset()))
    assert cassette.play_count == 2
    assert password not in path.read_text() and "u00df" not in path.read_text()


def test_a_password_that_the_program_has_said_itself_is_marked_only_behind_its_name(path, client):
    reset = tool(lambda: {"password": "admin"})
    for _ in range(2):
        with use(path) as cassette:
            ask(client, "You are the admin.")
            ask(client, f"You are the admin. {reset()}")
    assert cassette.play_count == 3 and "'admin'" not in path.read_text()


class Account:
    def __init__(self, number):
        self.number, self.session, self.reads = number, uuid.uuid4(), 0

    @tool
    async def balance(self):
        reads = self.reads = self.reads + 1
        await asyncio.sleep(0)
        return f"{self.number} {reads}"


async def balances(*accounts):
    return await asyncio.gather(*(each.balance() for each in accounts))


async def test_equal_calls_of_several_tasks_get_the_results_of_their_own_objects(path):
    with use(path):
        first = Account(3)
        await balances(first, Account(1), first)
    with use(path) as cassette:
        first = Account(3)
        assert await balances(Account(1), first, first) == ["1 1", "3 1", "3 2"]
    assert cassette.play_count == 3


async def test_objects_that_a_replay_cannot_tell_apart_are_a_miss(path):
    with use(path):
        await balances(Account(uuid.uuid4()), Account(uuid.uuid4()))
    with pytest.raises(CassetteMiss, match="on different objects"), use(path):
        await balances(Account(uuid.uuid4()))
    path.unlink()


async def test_equal_calls_of_one_task_play_in_their_order(path):
    results = []
    for _ in range(2):
        with use(path):
            results.append([await Account(uuid.uuid4()).balance() for _ in range(2)])
    assert results[0] == results[1]
    assert "made_on" not in path.read_text()


async def test_tasks_that_follow_each_other_play_in_their_order(path):
    results = []
    for _ in range(2):
        with use(path):
            results.append([await balances(Account(uuid.uuid4())) for _ in range(2)])
    assert results[0] == results[1]


def test_closures_in_a_pool_get_their_own_results(path):
    def run(name):
        return tool(lambda: name.upper())()

    for names in ("ab", "ba"):
        with use(path) as cassette, ThreadPoolExecutor(1) as pool:
            assert "".join(pool.map(run, names)) == names.upper()
    assert cassette.play_count == 2


@pytest.mark.parametrize("is_marked", [True, False])
def test_the_hint_for_another_result_knows_whether_the_tool_is_marked(path, client, is_marked):
    def slow():
        return "late"

    def run(said):
        with use(path, tools=[slow] if is_marked else []):
            slow()
            tell_model(client, "slow", said)

    run("Timed out.")
    with pytest.raises(CassetteMiss) as miss:
        run("late")
    assert ("timing=True" in str(miss.value), "mark that tool" in str(miss.value)) == (is_marked, not is_marked)
    path.unlink()


async def test_a_plain_wrapper_of_a_coroutine_function_is_refused_by_name(path):
    with pytest.raises(CassetteError, match="directly above the `async def`"), use(path):
        await tool(lambda: asyncio.sleep(0))()


def test_a_bound_whole_number_is_this_runs(path):
    look_up = tool(lambda id: {"id": id, "age": 30})
    for id_ in (100_001, 200_002):
        with use(path, bind={"user": id_}) as cassette:
            assert look_up(id_) == {"id": id_, "age": 30}
    assert cassette.play_count == 1


def test_work_that_a_tool_gives_to_a_pool_of_processes_is_not_recorded(path, server):
    @tool
    def research():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(asking.plain, server.url, "tea").result().text

    for _ in range(2):
        with use(path):
            assert research() == "echo: tea"
    assert [each["request"]["endpoint"] for each in stored(path)] == ["research"] and len(server.seen) == 1
