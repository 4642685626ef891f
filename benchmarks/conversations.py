"""Long conversations: the size of their files, and what recording and replaying them costs beside the floor."""

import base64
import difflib
import json
import os
import random
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import contender
import workloads
from race import median_ratio, milliseconds, row, table
from workloads import Call

import llmcassette

PEERS = ("vcrpy", "cassetter")
SYSTEM_PROMPT = "You are a careful assistant."


def _text(rng: random.Random, size: int) -> str:
    return " ".join(rng.choices(workloads.WORDS, k=size))[:size]


def _turns(questions: list[Any], answer_size: int, system: str = SYSTEM_PROMPT, **fields: Any) -> Iterator[Call]:
    rng, messages = random.Random(5), [{"role": "system", "content": system}]
    for question in questions:
        messages = [*messages, {"role": "user", "content": question}]
        answer = {"role": "assistant", "content": _text(rng, answer_size)}
        reply = {"id": f"chatcmpl-{rng.getrandbits(96):x}", "object": "chat.completion", "created": 1, "model": "m"}
        reply["choices"] = [{"index": 0, "message": answer, "finish_reason": "stop"}]
        body = {"model": "m", "messages": messages, **fields}
        yield Call("/chat/completions", body, "application/json", json.dumps(reply).encode())
        messages = [*messages, answer]


def agent(system: str = SYSTEM_PROMPT) -> list[Call]:
    """30 turns of 2 KB, with 20 tools."""
    rng = random.Random(6)
    tools = next(workloads.conversation()).body["tools"]
    return [*_turns([_text(rng, 1000) for _ in range(30)], 1000, system, tools=tools)]


def screenshots() -> list[Call]:
    """10 turns, with a new image of 300 KB in each."""
    images = (base64.b64encode(b"\x89PNG\r\n\x1a\n" + random.Random(n).randbytes(300_000)).decode() for n in range(10))
    urls = (f"data:image/png;base64,{image}" for image in images)
    return [*_turns([[{"type": "image_url", "image_url": {"url": url}}] for url in urls], 100)]


def one_prompt() -> list[Call]:
    """30 turns of 2 KB in one string, as a chat template or a ReAct agent writes them."""

    def flattened(call: Call) -> Call:
        prompt = "".join(f"{each['role']}: {each['content']}\n" for each in call.body["messages"]) + "assistant:"
        return call._replace(path="/completions", body={"model": "m", "prompt": prompt})

    return [*map(flattened, agent())]


def chat(turns: int, *, with_ids: bool = False) -> list[Call]:
    """Of 1 KB each. `with_ids` puts a UUID in each question, which is another in each run."""
    rng = random.Random(7)
    return [*_turns([_text(rng, 500) + (f" {uuid.uuid4()}" if with_ids else "") for _ in range(turns)], 500)]


def run(name: str, path: str, mode: str, calls: list[Call], **options: Any) -> float:
    """Its CPU time."""
    started = time.process_time()
    with contender.cassette(name, path, mode, **options):
        send = contender.bare(contender.answering(calls))  # cassetter sees it only if it is built within
        for call in calls:
            send(call)
    return time.process_time() - started


class Conversations:
    def __init__(self, scratch: str, is_quick: bool) -> None:
        self.scratch, self.is_quick = scratch, is_quick
        self._numbers = count()

    def new_path(self, name: str = "llmcassette") -> str:
        return os.path.join(self.scratch, f"{next(self._numbers)}-{contender.FILES[name]}")

    def recorded(self, calls: list[Call], name: str = "llmcassette", **options: Any) -> Path:
        run(name, path := self.new_path(name), "once", calls, **options)
        return Path(path)

    def sizes(self) -> None:
        table("File / its last request", "Last request", "llmcassette", *PEERS)
        for title, calls in (
            ("30 turns with 20 tools", agent()),
            ("30 turns in one growing prompt", one_prompt()),
            ("10 turns with a new 300 KB image", screenshots()),
        ):
            last = len(json.dumps(calls[-1].body, separators=(",", ":"), ensure_ascii=False).encode())
            sizes = (self.recorded(calls, name).stat().st_size for name in ("llmcassette", *PEERS))
            row(title, f"{last / 1000:,.0f} KB", *(f"{size / last:.2f}x" for size in sizes))

    def edit(self) -> None:
        table("30 turns with the same answers", "Lines changed")
        path = self.recorded(agent())
        before = path.read_text().splitlines()
        run("llmcassette", str(path), "all", agent("You are a bold assistant."))
        lines = difflib.unified_diff(before, path.read_text().splitlines(), n=0)
        row("An edit to the system prompt", str(sum(line.startswith("+ ") for line in lines)))

    def times(self) -> None:
        turns, rounds = (50, 1) if self.is_quick else (300, 5)
        table(f"{turns} turns of 1 KB, through bare httpx", "Time", "Time / floor's")
        calls, bind = chat(turns), {"bind": [llmcassette.UUID]}
        plain, bound = str(self.recorded(calls)), str(self.recorded(chat(turns, with_ids=True), **bind))
        contenders: dict[str, Callable[[], float]] = {
            "Recording": lambda: run("llmcassette", self.new_path(), "once", calls),
            "Replaying": lambda: run("llmcassette", plain, "none", calls),
            "Replaying with `bind=[UUID]`": lambda: run(
                "llmcassette", bound, "none", chat(turns, with_ids=True), **bind
            ),
        }
        for title, seconds in contenders.items():
            ours, floor = zip(*((seconds(), run("floor", "", "", calls)) for _ in range(rounds)), strict=True)
            row(title, milliseconds(min(ours)), f"{median_ratio(ours, floor):.2f}x")

    def memory(self) -> None:
        turns = 100 if self.is_quick else 500
        table(f"Recording {turns} turns of 1 KB", "Peak memory")
        for name in ("llmcassette", "floor"):
            command = [sys.executable, __file__, name, self.new_path(name), str(turns)]
            row(name, f"{float(subprocess.check_output(command)):.0f} MiB")


def main(scratch: str, *, is_quick: bool = False) -> None:
    conversations = Conversations(scratch, is_quick)
    conversations.sizes()
    conversations.edit()
    conversations.times()
    conversations.memory()


if __name__ == "__main__":  # in a process of its own, for `memory`
    name, path, turns = sys.argv[1:]
    run(name, path, "once", chat(int(turns)))
    print(contender.peak_mib())
