"""Contenders take short turns, so that a busy spell of the machine does not fall on one of them."""

import json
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


def race(entries: Mapping[Hashable, Mapping[str, str]], seconds: float, turns: int = 1) -> dict[Hashable, Result]:
    """The best turn of each entry, which is the arguments of a contender. All get `turns`, and more for `seconds`."""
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
    return {key: min(each) for key, each in results.items()}


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def table(*headings: str) -> None:
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
