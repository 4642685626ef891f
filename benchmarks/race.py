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
    turns: list[float]
    mib: float

    @property
    def seconds(self) -> float:
        return min(self.turns)


def race(entries: Mapping[Hashable, Mapping[str, str]], seconds: float, turns: int = 1) -> dict[Hashable, Result]:
    """Each entry is the arguments of a contender. All get `turns`, and the quick ones more for `seconds`."""
    results: dict[Hashable, Result] = {}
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
                taken, *rest = json.loads(line)
                results.setdefault(key, Result([], *rest)).turns.append(taken)

        take_turns([*entries] * turns)
        quick, end = [key for key in entries if results[key].seconds < seconds / 4], time.monotonic() + seconds
        while quick and time.monotonic() < end:
            take_turns(quick)
    return results


def median_ratio(times: Iterable[float], others: Iterable[float]) -> float:
    """Each turn is held against its neighbour, which has most likely met the same noise."""
    return statistics.median(one / other for one, other in zip(times, others, strict=False))


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
