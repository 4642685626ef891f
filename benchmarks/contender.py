"""One contender, in a process of its own. For each line that it reads it takes a turn, and prints how it did."""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from typing import Any

import httpx2
import workloads
from workloads import BASE_URL, Call

OPTIONS = {"": {}, "repeats": {"allow_playback_repeats": True}}
FILES = {
    "llmcassette": "c.json",
    "release": "c.json",
    "folder": "c/",
    "vcrpy": "c.yaml",
    "cassetter": "c.toml",
    "floor": "",
}
TURN_SECONDS = 0.03


def cassette(contender: str, path: str, mode: str, **options: Any) -> AbstractContextManager[Any]:
    if contender == "vcrpy":
        import vcr

        return vcr.use_cassette(path, record_mode=mode, match_on=["method", "uri", "body"])
    if contender == "cassetter":
        import cassetter

        return cassetter.use_cassette(path, record_mode=mode, match_on=["method", "uri", "json_body"])
    if contender == "floor":
        return nullcontext()
    import llmcassette

    return llmcassette.use(path, record_mode=mode, **options)


def answering(calls: list[Call]) -> httpx2.Client:
    """Answers in order, from ready bytes. It is the floor, and the server that the others record from."""
    position = -1

    def answer(_: httpx2.Request) -> httpx2.Response:
        nonlocal position
        position = (position + 1) % len(calls)
        call = calls[position]
        return httpx2.Response(200, headers={"content-type": call.content_type}, content=call.reply)

    return httpx2.Client(transport=httpx2.MockTransport(answer))


def bare(client: httpx2.Client) -> Callable[[Call], None]:
    def send(call: Call) -> None:
        content = client.post(BASE_URL + call.path, json=call.body).content
        assert call.items == (content.count(b"data: {") if call.body.get("stream") else content[-1:] == b"}")

    return send


def through_sdk(client: httpx2.Client) -> Callable[[Call], None]:
    import openai

    sdk = openai.OpenAI(base_url=BASE_URL, api_key="k", http_client=client, max_retries=0)

    def send(call: Call) -> None:
        if call.path == "/embeddings":
            assert call.items == len(sdk.embeddings.create(**call.body).data)
        else:
            answer = sdk.chat.completions.create(**call.body)
            assert call.items == (sum(1 for _ in answer) if call.body.get("stream") else len(answer.choices))

    return send


def peak_mib() -> float:
    with open("/proc/self/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) / 1024


def forget_earlier_repeats() -> None:
    """A test would not find its folder parsed."""
    if folder := sys.modules.get("llmcassette.storage.folder"):
        folder._cache.clear()


def main(
    name: str,
    workload: str,
    folder: str,
    action: str = "replay",
    client: str = "httpx2",
    option: str = "",
    blocks: str = "one",  # or "started"
    batch: str = "1",  # the repeats that are timed as one
    checkout: str = "",  # of the llmcassette to use, if not the installed one
) -> None:
    if checkout:
        sys.path.insert(0, checkout)
    records, options = action == "record", OPTIONS[option]
    has_server = records or name == "floor"
    calls = workloads.load(workload, os.path.dirname(folder), replies=has_server)
    send = {"httpx2": bare, "openai": through_sdk}[client](answering(calls) if has_server else httpx2.Client())
    with cassette(name, os.path.join(folder, "unused-" + FILES[name]), "none", **options):
        pass  # imports and one-time set-up are not timed
    mode = "once" if records else "none"
    repeats = count()

    def seconds() -> float:
        path = os.path.join(folder, str(next(repeats) or "") if records else "", FILES[name])
        forget_earlier_repeats()
        started = time.process_time()
        opened = cassette(name, path, mode, **options)
        if blocks == "started":
            opened.start()
        with nullcontext() if blocks == "started" else opened:
            # cassetter sees a custom transport only if the client is built within.
            sender = bare(answering(calls)) if records and name == "cassetter" else send
            for call in calls:
                sender(call)
        if blocks == "started":
            opened.stop()
        return time.process_time() - started

    peak = 0.0
    for _ in sys.stdin:
        times = [seconds()]
        peak = peak or peak_mib()
        times[0] = (times[0] + sum(seconds() for _ in range(int(batch) - 1))) / int(batch)
        while batch == "1" and sum(times) < TURN_SECONDS:
            times.append(seconds())
        print(json.dumps([min(times), peak]), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
