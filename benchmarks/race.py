"""Contenders take short turns, so that a busy spell of the machine does not fall on one of them."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Hashable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple


class Result(NamedTuple):
    seconds: float
    mib: float
    imported_vcrpy: bool


Entries = Mapping[Hashable, Mapping[str, str]]  # the arguments of each contender


def race(entries: Entries, seconds: float, turns: int = 1) -> dict[Hashable, Result]:
    """The best turn of each."""
    return {key: min(each) for key, each in all_turns(entries, seconds, turns).items()}


def median_ratio(times: Iterable[float], others: Iterable[float]) -> float:
    """For turns too long to fit between the busy spells of the machine. Each is held against its neighbour."""
    return statistics.median(one / other for one, other in zip(times, others, strict=True))


def all_turns(entries: Entries, seconds: float, turns: int) -> dict[Hashable, list[Result]]:
    """All get `turns`, and the quick ones more for `seconds`."""
    results: dict[Hashable, list[Result]] = {key: [] for key in entries}
    with ExitStack() as stack:
        command = [sys.executable, str(Path(__file__).with_name("contender.py"))]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = {
            key: stack.enter_context(subprocess.Popen([*command, json.dumps(entry)], **pipes))
            for key, entry in entries.items()
        }

        def take_turns(keys: Iterable[Hashable]) -> None:
            for key in keys:
                print(file=processes[key].stdin, flush=True)
                if not (line := processes[key].stdout.readline()):
                    raise SystemExit(f"this contender has failed: {entries[key]}")
                results[key].append(Result(*json.loads(line)))

        take_turns([*entries] * turns)
        end = time.monotonic() + seconds
        while time.monotonic() < end and (quick := [key for key in entries if min(results[key]).seconds < seconds / 4]):
            take_turns(quick)
    return results


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
