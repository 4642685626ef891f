"""The figures that have no peer: importing, and explaining a miss."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import httpx2
from contender import answering, bare
from workloads import calls

import llmcassette


def import_seconds() -> float:
    script = "import time; t = time.process_time(); import llmcassette; print(time.process_time() - t)"
    return statistics.median(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(9))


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
