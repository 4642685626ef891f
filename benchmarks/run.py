"""Compares llmcassette with vcrpy, cassetter and the floor: `python benchmarks/run.py [WORKLOAD ...]`.

docs/benchmarks.md gives the method. It needs Linux, and `pip install -e ".[benchmark]"`.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import extras
from workloads import WORKLOADS

# The peers take minutes on these, as they compare each request with every recording.
TOO_SLOW = {"vcrpy": ("1,000 calls", "10,000 calls", "1,000 embeddings"), "cassetter": ("10,000 calls",)}
SIZES = ("1,000 calls", "10,000 calls")
ROUNDS = 3


def measure(*arguments: str) -> dict[str, float]:
    output = subprocess.check_output([sys.executable, Path(__file__).with_name("contender.py"), *arguments])
    return json.loads(output.splitlines()[-1])


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.{2 if seconds < 0.01 else 1 if seconds < 0.1 else 0}f} ms"


def fastest(results: Iterable[dict[str, float]]) -> dict[str, float]:
    return min(results, key=lambda result: result["seconds"])


def recording(name: str, workload: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return measure("record", name, workload, "httpx2", folder)


def compare(workload: str, folder: str, scaling: dict[tuple[str, str, str], dict[str, float]]) -> None:
    names = [name for name in ("llmcassette", "floor", "cassetter", "vcrpy") if workload not in TOO_SLOW.get(name, ())]
    names += ["folder"] * workload.endswith("calls")
    for name in names:
        if name != "floor":
            measure("record", name, workload, "httpx2", folder)
    for client in ("httpx2",) if workload == "10,000 calls" else ("httpx2", "openai"):
        # The contenders take turns, so that a busy spell of the machine does not fall on one of them.
        rounds = [{name: measure("replay", name, workload, client, folder) for name in names} for _ in range(ROUNDS)]
        best = {name: fastest(each[name] for each in rounds) for name in names}
        ours = best["llmcassette"]["seconds"]
        cells = [milliseconds(ours), f"{ours / best['floor']['seconds']:.2f}x"]
        cells += [
            f"{best[name]['seconds'] / ours:.1f}x" if name in best else "not run" for name in ("cassetter", "vcrpy")
        ]
        cells.append(f"{best['llmcassette']['mib'] / best['floor']['mib']:.2f}x")
        print(f"| {workload} | {client} | {' | '.join(cells)} |", flush=True)
        if client == "httpx2":
            scaling.update({(name, "replay", workload): result for name, result in best.items()})


def main(workloads: list[str]) -> None:
    scaling: dict[tuple[str, str, str], dict[str, float]] = {}
    print(
        "| Workload | Client | llmcassette | Time / floor's | cassetter's / ours | vcrpy's / ours | Memory / floor's |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for position, workload in enumerate(workloads or WORKLOADS):
            os.mkdir(folder := os.path.join(scratch, str(position)))
            compare(workload, folder, scaling)
        if workloads:
            return
        print("\n| 10,000 calls against 1,000 | Time for 10,000 | Time | Peak memory |\n|---|--:|--:|--:|")
        for name, layout in ("llmcassette", "file"), ("folder", "folder"):
            rounds = [{size: recording(name, size) for size in SIZES} for _ in range(ROUNDS)]
            scaling |= {(name, "record", size): fastest(each[size] for each in rounds) for size in SIZES}
            for action in ("replay", "record"):
                small, large = (scaling[name, action, size] for size in SIZES)
                ratios = " | ".join(f"{large[figure] / small[figure]:.1f}x" for figure in ("seconds", "mib"))
                print(f"| {action}, {layout} | {milliseconds(large['seconds'])} | {ratios} |")
        first, later = extras.shared_folder_seconds(scratch)
        print("\n| Other | Time |\n|---|--:|")
        print(f"| `import llmcassette` | {milliseconds(extras.import_seconds())} |")
        print(f"| Explaining a miss among 3,000 recordings | {milliseconds(extras.miss_seconds(scratch))} |")
        print(f"| A folder of 1,000 recordings: the first test | {milliseconds(first)} |")
        print(f"| The same folder: each later test | {milliseconds(later)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
