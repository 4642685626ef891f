"""One measurement, in a process of its own. `run.py` starts it, and reads its last line."""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import httpx2
from workloads import BASE_URL, WORKLOADS, Call

FILES = {"llmcassette": "c.json", "folder": "c/", "vcrpy": "c.yaml", "cassetter": "c.toml", "floor": ""}


def cassette(contender: str, path: str, mode: str) -> AbstractContextManager[Any]:
    if contender == "vcrpy":
        import vcr

        return vcr.use_cassette(path, record_mode=mode, match_on=["method", "uri", "body"])
    if contender == "cassetter":
        import cassetter

        return cassetter.use_cassette(path, record_mode=mode, match_on=["method", "uri", "json_body"])
    if contender == "floor":
        return nullcontext()
    import llmcassette

    return llmcassette.use(path, record_mode=mode)


def answering(calls: list[Call]) -> httpx2.Client:
    """Answers in order, from ready bytes. It is the floor, and the server that the others record from."""
    position = -1

    def answer(_: httpx2.Request) -> httpx2.Response:
        nonlocal position
        position = (position + 1) % len(calls)
        call = calls[position]
        return httpx2.Response(200, headers={"content-type": call.content_type}, content=call.reply)

    return httpx2.Client(transport=httpx2.MockTransport(answer))


def bare(client: httpx2.Client) -> Callable[[Call], int]:
    """Each caller returns the number of chunks or items that it got, which is checked."""

    def send(call: Call) -> int:
        answer = client.post(BASE_URL + call.path, json=call.body)
        return answer.content.count(b"data: {") if call.body.get("stream") else int(answer.content[-1:] == b"}")

    return send


def through_sdk(client: httpx2.Client) -> Callable[[Call], int]:
    import openai

    sdk = openai.OpenAI(base_url=BASE_URL, api_key="k", http_client=client, max_retries=0)

    def send(call: Call) -> int:
        if call.path == "/embeddings":
            return len(sdk.embeddings.create(**call.body).data)
        answer = sdk.chat.completions.create(**call.body)
        return sum(1 for _ in answer) if call.body.get("stream") else len(answer.choices)

    return send


def peak_mib() -> float:
    with open("/proc/self/status") as status:
        return int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]) / 1024


def main(action: str, contender: str, workload: str, client_name: str, folder: str) -> None:
    path = os.path.join(folder, FILES[contender])
    has_server = action == "record" or contender == "floor"
    calls, expected = [], []
    for call in WORKLOADS[workload]():
        calls.append(call if has_server else call._replace(reply=b""))
        expected.append(call.reply.count(b"data: {") or 1)
    send = {"httpx2": bare, "openai": through_sdk}[client_name](answering(calls) if has_server else httpx2.Client())
    with cassette(contender, os.path.join(folder, "unused-" + FILES[contender]), "none"):
        pass  # imports and one-time set-up are not timed

    times: list[float] = []
    while not times or (action == "replay" and sum(times) < 2 and len(times) < 300):
        if contender == "folder":  # each round must read it anew
            sys.modules["llmcassette.storage.folder"]._cache.clear()
        started = time.process_time()
        with cassette(contender, path, "once" if action == "record" else "none"):
            if action == "record":  # cassetter sees a custom transport only if the client is built within
                send = bare(answering(calls))
            got = [send(call) for call in calls]
        times.append(time.process_time() - started)
        assert got == expected
        if len(times) == 1:
            peak = peak_mib()
    print(json.dumps({"seconds": statistics.median(times), "mib": peak}))


if __name__ == "__main__":
    main(*sys.argv[1:])
