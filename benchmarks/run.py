"""Prints the tables of docs/benchmarks.md, which gives the method. It needs Linux, and the `benchmark` extra."""

import argparse
import os
import tempfile
import time

import extras
import proxy
import suites
import workloads
from race import Result, median_ratio, milliseconds, race, row, table

REPLAYS = ("one test", "30 turns", "1,000 calls", "1,000 embeddings", "20,000 chunks")
# vcrpy takes minutes on these, as it compares each request with every recording.
TOO_SLOW = {("vcrpy", "1,000 calls"), ("vcrpy", "1,000 embeddings")}
TOO_SLOW_FOR_QUICK = {("vcrpy", "30 turns"), ("cassetter", "1,000 calls"), ("cassetter", "1,000 embeddings")}


class Benchmark:
    def __init__(self, scratch: str, is_quick: bool) -> None:
        self.scratch, self.is_quick = scratch, is_quick
        self.seconds, self.turns = (0.6, 1) if is_quick else (5, 3)
        self._recorded: dict[tuple[str, ...], dict[str, str]] = {}

    def entry(self, name: str, workload: str, **rest: str) -> dict[str, str]:
        workloads.store(workload, self.scratch)
        return {"name": name, "workload": workload, "folder": tempfile.mkdtemp(dir=self.scratch), **rest}

    def recorded(self, name: str, workload: str, option: str = "") -> dict[str, str]:
        """An entry that replays what this contender has recorded."""
        if (name, workload, option) not in self._recorded:
            entry = self._recorded[name, workload, option] = self.entry(name, workload, option=option)
            race({} if name == "floor" else {name: entry | {"action": "record"}}, 0)
        return self._recorded[name, workload, option]

    def replay(self) -> None:
        table(
            "Through the openai SDK",
            "llmcassette",
            "Time / floor's",
            "cassetter's / ours",
            "vcrpy's / ours",
            "Memory / floor's",
        )
        left_out = TOO_SLOW | TOO_SLOW_FOR_QUICK if self.is_quick else TOO_SLOW
        for workload in REPLAYS:
            names = [
                name for name in ("llmcassette", "floor", "cassetter", "vcrpy") if (name, workload) not in left_out
            ]
            entries = {name: self.recorded(name, workload) | {"client": "openai"} for name in names}
            best = race(entries, self.seconds, self.turns)
            ours, floor = best["llmcassette"], best["floor"]
            peers = (_times(best[name], ours) if name in best else "not run" for name in ("cassetter", "vcrpy"))
            row(workload, milliseconds(ours.seconds), _times(ours, floor), *peers, f"{ours.mib / floor.mib:.2f}x")

    def options(self) -> None:
        table("Option", "Time", "Time / default's", "Memory / default's", "Imports vcrpy")
        for title, option, workload in (
            ("`ignore=[DATE]`", "ignore", "30 turns"),
            ("`ignore=[DATE]`", "ignore", "30 dated turns"),
            ("`filter_sensitive_data`", "filter_sensitive_data", "20,000 chunks"),
            ("`ignore_hosts`", "ignore_hosts", "one test"),
        ):
            entries = {each: self.recorded("llmcassette", workload, each) for each in ("", option)}
            if workload == "30 dated turns":
                workloads.store("30 turns a day later", self.scratch)
                entries[option] = entries[option] | {"workload": "30 turns a day later"}
            default, ours = race(entries, self.seconds / 2).values()
            cells = _times(ours, default), f"{ours.mib / default.mib:.2f}x", "yes" if ours.imported_vcrpy else "no"
            row(f"{title}, {workload}", milliseconds(ours.seconds), *cells)

    def recording(self) -> None:
        chunks = 5000 if self.is_quick else 50_000
        table(f"Recording {chunks:,} chunks", "Time", "For each chunk", "Peak memory")
        names = ("llmcassette", "cassetter", "vcrpy")
        entries = {name: self.entry(name, f"{chunks:,} chunks", action="record") for name in names}
        for name, best in race(entries, self.seconds / 2, self.turns).items():
            row(name, milliseconds(best.seconds), f"{best.seconds / chunks * 1e6:.1f} µs", f"{best.mib:.0f} MiB")

    def growth(self) -> None:
        table("Ten times the calls", "Calls", "Time for the most", "Time", "Peak memory")
        for title, name, size, how in (
            ("Replay, file", "llmcassette", 1000, {}),
            ("Replay, folder", "folder", 200, {}),
            ("Replay, a function in `match_on`", "llmcassette", 200, {"option": "match_on"}),
            ("Replay, a test for each call of one folder", "folder", 200, {"blocks": "per call"}),
            ("Record, file", "llmcassette", 200, {"action": "record"}),
            ("Record, folder", "folder", 200, {"action": "record"}),
            ("Record after `.start()`, file", "llmcassette", 100, {"action": "record", "blocks": "started"}),
            ("Record after `.start()`, folder", "folder", 100, {"action": "record", "blocks": "started"}),
            ("Record, a test for each call of one folder", "folder", 100, {"action": "record", "blocks": "per call"}),
        ):
            size = 40 if self.is_quick else size
            prepare = self.entry if "action" in how else self.recorded
            entries = {each: prepare(name, f"{each:,} calls") | how for each in (size, size * 10)}
            entries[size]["batch"] = "10"  # or it alone would fit between the busy spells of the machine
            small, large = race(entries, 0, 1 if self.is_quick else 5 if "action" in how else 9).values()
            cells = milliseconds(large.seconds), _times(large, small), f"{large.mib / small.mib:.2f}x"
            row(title, f"{size:,} to {size * 10:,}", *cells)

    def suite(self) -> None:
        suites.on_vcrpy(self.scratch, tests=50 if self.is_quick else 500, rounds=1 if self.is_quick else 7)

    def plugin(self) -> None:
        suites.without_us(self.scratch, rounds=2 if self.is_quick else 21)

    def proxy(self) -> None:
        proxy.main(calls=100, streams=20) if self.is_quick else proxy.main()

    def tools(self) -> None:
        table("A tool", "Time", "Target")
        row("A replayed call, of 1,000", f"{extras.replayed_tool_seconds(self.scratch) * 1e3:.3f} ms", "0.2 ms")
        row("Outside a cassette, more than the bare function", f"{extras.tool_overhead_seconds() * 1e6:.2f} µs", "1 µs")

    def other(self) -> None:
        table("Other", "Time")
        row("`import llmcassette`", milliseconds(extras.import_seconds()))
        row("Explaining a miss among 3,000 recordings", milliseconds(extras.miss_seconds(self.scratch)))


def _times(one: Result, other: Result) -> str:
    ratio = median_ratio(one.turns, other.turns)
    return f"{ratio:.{2 if ratio < 10 else 1}f}x"


def main() -> None:
    parts = ["replay", "options", "recording", "growth", "suite", "plugin", "proxy", "tools", "other"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"only these of: {', '.join(parts)}")
    parser.add_argument("--quick", action="store_true", help="smaller sizes and fewer turns")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in ("CI", "LLMCASSETTE_RECORD_MODE", "PYTHONDONTWRITEBYTECODE"):
        os.environ.pop(name, None)
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        benchmark = Benchmark(scratch, arguments.quick)
        for part in arguments.parts or parts:
            getattr(benchmark, part)()
    print(f"\nThis run took {time.monotonic() - started:.0f} s.")


if __name__ == "__main__":
    main()
