"""The figures that have no peer: importing, explaining a miss, and tools."""

import os
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import suppress

import httpx2
from contender import answering, bare
from workloads import calls

import llmcassette

_FIRST_CASSETTE = """
import time, {client}
started = time.process_time()
import llmcassette
with llmcassette.use("none.json", record_mode="none"):
    print(time.process_time() - started)
"""


def import_seconds(folder: str, client: str, checkout: str) -> float:
    """Until a first cassette is open, once the client is imported. Without a `checkout`, for the installed one."""
    command = [sys.executable, "-c", _FIRST_CASSETTE.format(client=client)]
    return float(subprocess.check_output(command, cwd=folder, env=os.environ | {"PYTHONPATH": checkout}))


def record(path: str, count: int) -> list:
    made = list(calls(count))
    send = bare(answering(made))
    with llmcassette.use(path, record_mode="once"):
        for call in made:
            send(call)
    return made


def miss_seconds(folder: str) -> float:
    path = os.path.join(folder, "miss.json")
    call = record(path, 3000)[1500]
    call.body["messages"][0]["content"] += " Changed."
    send, times = bare(httpx2.Client()), []
    with suppress(llmcassette.CassetteMiss), llmcassette.use(path, record_mode="none"):
        for _ in range(9):
            started = time.process_time()
            try:
                send(call)
            except llmcassette.CassetteMiss as miss:
                assert "recording 1501 of 3000" in str(miss)
                times.append(time.process_time() - started)
    return statistics.median(times)


def book(item: str, count: int = 1) -> dict:
    return {"item": item, "count": count, "seats": ["12A", "12B"], "price": 19.5}


def replayed_tool_seconds(folder: str, calls: int = 1000) -> float:
    """With its share of opening the cassette."""
    marked = llmcassette.tool(book)

    def block() -> int:
        with llmcassette.use(os.path.join(folder, "tools.json"), record_mode="once") as cassette:
            for number in range(calls):
                marked(f"item {number}", count=2)
        return cassette.play_count

    block()
    assert block() == calls
    return min(timeit.repeat(block, timer=time.process_time, number=1, repeat=7)) / calls


def tool_overhead_seconds(calls: int = 100_000) -> float:
    """Once a cassette has been open, which makes it a little longer."""
    with llmcassette.script():
        pass

    def seconds(function: object) -> float:
        timer = timeit.Timer("function('tea', count=2)", timer=time.process_time, globals={"function": function})
        return min(timer.repeat(7, calls)) / calls

    return seconds(llmcassette.tool(book)) - seconds(book)
