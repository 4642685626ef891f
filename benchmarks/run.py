"""Prints the tables of docs/benchmarks.md, which gives the method. It needs Linux, and the `benchmark` extra."""

import argparse
import os
import tempfile
import time

import conversations
import extras
import growth
import proxy
import suites
import workloads
from race import Result, median_ratio, milliseconds, race, row, table

REPLAYS = ("one test", "30 turns", "1,000 calls", "200 embeddings", "5,000 chunks")
# vcrpy takes minutes on these, as it compares each request with every recording.
TOO_SLOW = {("vcrpy", "1,000 calls"), ("vcrpy", "200 embeddings")}
TOO_SLOW_FOR_QUICK = {("vcrpy", "30 turns"), ("cassetter", "1,000 calls"), ("cassetter", "200 embeddings")}


class Benchmark:
    def __init__(self, scratch: str, is_quick: bool, release: str | None) -> None:
        self.scratch, self.is_quick, self.release = scratch, is_quick, release
        self.seconds, self.turns = (0.6, 1) if is_quick else (12, 2)
        self._recorded: dict[tuple[str, ...], dict[str, str]] = {}

    def entry(self, name: str, workload: str, **rest: str) -> dict[str, str]:
        workloads.store(workload, self.scratch)
        if name == "release":
            rest["checkout"] = self.release
        return {"name": name, "workload": workload, "folder": tempfile.mkdtemp(dir=self.scratch), **rest}

    def recorded(self, name: str, workload: str) -> dict[str, str]:
        """An entry that replays what this contender has recorded."""
        if (name, workload) not in self._recorded:
            entry = self._recorded[name, workload] = self.entry(name, workload)
            race({} if name == "floor" else {name: entry | {"action": "record"}}, 0)
        return self._recorded[name, workload]

    def replay(self) -> None:
        table(
            "Through the openai SDK",
            "llmcassette",
            "Time / floor's",
            "Time / release's",
            "cassetter's / ours",
            "vcrpy's / ours",
            "Memory / floor's",
        )
        left_out = TOO_SLOW | TOO_SLOW_FOR_QUICK if self.is_quick else TOO_SLOW
        contenders = ["llmcassette", "floor", *(["release"] if self.release else []), "cassetter", "vcrpy"]
        for workload in REPLAYS:
            names = [name for name in contenders if (name, workload) not in left_out]
            entries = {name: self.recorded(name, workload) | {"client": "openai"} for name in names}
            best = race(entries, self.seconds, self.turns)
            ours, floor = best["llmcassette"], best["floor"]
            peers = (_times(best[name], ours) if name in best else "not run" for name in ("cassetter", "vcrpy"))
            ratios = _times(ours, floor), _times(ours, best["release"]) if self.release else "not run", *peers
            row(workload, milliseconds(ours.seconds), *ratios, f"{ours.mib / floor.mib:.2f}x")

    def conversations(self) -> None:
        conversations.main(self.scratch, is_quick=self.is_quick)

    def growth(self) -> None:
        table("Ten times the calls", "Calls", "Time for the most", "Time", "Peak memory")
        size = 40 if self.is_quick else 100
        for title, name, how in (
            ("Replay, file", "llmcassette", {}),
            ("Replay, folder", "folder", {}),
            ("Record, file", "llmcassette", {"action": "record"}),
            ("Record with `allow_playback_repeats`", "llmcassette", {"action": "record", "option": "repeats"}),
            ("Record after `.start()`, file", "llmcassette", {"action": "record", "blocks": "started"}),
        ):
            prepare = self.entry if "action" in how else self.recorded
            entries = {each: prepare(name, f"{each:,} calls") | how for each in (size, size * 10)}
            entries[size]["batch"] = "10"  # or it alone would fit between the busy spells of the machine
            small, large = race(entries, 0, self.turns).values()
            cells = milliseconds(large.seconds), _times(large, small), f"{large.mib / small.mib:.2f}x"
            row(title, f"{size:,} to {size * 10:,}", *cells)
        growth.main(self.scratch, is_quick=self.is_quick)

    def suite(self) -> None:
        tests, rounds = (50, 1) if self.is_quick else (200, 7)
        suites.on_vcrpy(self.scratch, tests, rounds)
        if self.release:
            suites.beside_release(self.scratch, self.release, tests, rounds)
        suites.sharing(self.scratch, tests=50 if self.is_quick else 250, rounds=1 if self.is_quick else 3)

    def plugin(self) -> None:
        suites.without_us(self.scratch, rounds=2 if self.is_quick else 5)

    def proxy(self) -> None:
        proxy.main(calls=100, streams=20) if self.is_quick else proxy.main(calls=300)

    def tools(self) -> None:
        table("A tool", "Time", "Target")
        row("A replayed call, of 1,000", f"{extras.replayed_tool_seconds(self.scratch) * 1e3:.3f} ms", "0.2 ms")
        row("Outside a cassette, more than the bare function", f"{extras.tool_overhead_seconds() * 1e6:.2f} µs", "1 µs")

    def imports(self) -> None:
        table("Importing us for a first cassette", "Time", "Time / release's")
        for title, client in ("After httpx", "httpx2"), ("After the openai SDK", "openai"):
            checkouts = ["", self.release] if self.release else [""]
            rounds = range(1 if self.is_quick else 11)
            times = [[extras.import_seconds(self.scratch, client, each) for each in checkouts] for _ in rounds]
            ours, *release = zip(*times, strict=True)
            row(title, milliseconds(min(ours)), f"{median_ratio(ours, *release):.2f}x" if release else "not run")

    def other(self) -> None:
        table("Other", "Time")
        row("Explaining a miss among 3,000 recordings", milliseconds(extras.miss_seconds(self.scratch)))


def _times(one: Result, other: Result) -> str:
    ratio = median_ratio(one.turns, other.turns)
    return f"{ratio:.{2 if ratio < 10 else 1}f}x"


def main() -> None:
    parts = ["replay", "conversations", "suite", "growth", "imports", "plugin", "proxy", "tools", "other"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"only these of: {', '.join(parts)}")
    parser.add_argument("--quick", action="store_true", help="smaller sizes and fewer turns")
    parser.add_argument("--release", metavar="PATH", type=os.path.abspath, help="a checkout to compare with")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if arguments.release and not os.path.isdir(os.path.join(arguments.release, "llmcassette")):
        parser.error(f"{arguments.release} is no checkout of llmcassette")
    for name in ("CI", "LLMCASSETTE_RECORD_MODE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(scratch, arguments.quick, arguments.release)
        for part in arguments.parts or parts:
            getattr(benchmark, part)()
    print(f"\nThis run took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
