"""What the proxy behind `cassette.env` adds to a replayed call, and whether it keeps 200 streams apart.

`python benchmarks/proxy.py` starts itself as the child. The calls are to an https URL, so they are tunnelled.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import httpx2

URL = "https://127.0.0.1:9/v1/chat/completions"  # never reached
CHUNKS = 50


def body(number: int, stream: bool) -> dict:
    return {"model": "m", "stream": stream, "messages": [{"role": "user", "content": f"Question {number}"}]}


def answer(request: httpx2.Request) -> httpx2.Response:
    asked = json.loads(request.content)
    text = asked["messages"][0]["content"]
    if not asked["stream"]:
        return httpx2.Response(200, json={"choices": [{"message": {"content": text}}]})
    chunks = (json.dumps({"choices": [{"delta": {"content": f"{text}: {n};"}}]}) for n in range(CHUNKS))
    events = "".join(f"data: {chunk}\n\n" for chunk in chunks)
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, text=events)


def median_seconds(client: httpx2.Client, calls: int) -> float:
    times = []
    for number in range(calls):
        started = time.perf_counter()
        assert f'"Question {number}"' in client.post(URL, json=body(number, False)).text
        times.append(time.perf_counter() - started)
    return statistics.median(times)


async def whole_streams(streams: int) -> int:
    async def is_whole(number: int) -> bool:
        async with client.stream("POST", URL, json=body(number, True)) as response:
            await all_open.wait()
            lines = [line async for line in response.aiter_lines() if line]
        texts = [json.loads(line.removeprefix("data: "))["choices"][0]["delta"]["content"] for line in lines]
        return texts == [f"Question {number}: {n};" for n in range(CHUNKS)]

    all_open = asyncio.Barrier(streams)
    async with httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=60) as client:
        return sum(await asyncio.gather(*map(is_whole, range(streams))))


def main(calls: int = 1000, streams: int = 200) -> None:
    import llmcassette

    with tempfile.TemporaryDirectory() as folder:
        path, recording = os.path.join(folder, "c.json"), httpx2.Client(transport=httpx2.MockTransport(answer))
        with llmcassette.use(path, record_mode="once"):
            for number, stream in [*((n, False) for n in range(calls)), *((n, True) for n in range(streams))]:
                recording.post(URL, json=body(number, stream))
        with llmcassette.use(path, record_mode="none"):
            in_process = median_seconds(httpx2.Client(), calls)
        # With a pause between chunks, all streams are under way at once.
        with llmcassette.use(path, record_mode="none", chunk_delay=0.05) as cassette:
            command = [sys.executable, __file__, str(calls), str(streams)]
            output = subprocess.check_output(command, env=os.environ | cassette.env)
    seconds, whole = json.loads(output)
    print("\n| The proxy | |\n|---|--:|")
    print(f"| A replayed call, in process | {in_process * 1000:.2f} ms |")
    print(f"| The same from a child, over TLS | {seconds * 1000:.2f} ms |")
    print(f"| Streams that arrived whole, of {streams} at once | {whole} |")


if __name__ == "__main__":
    if sys.argv[1:]:
        calls, streams = map(int, sys.argv[1:])
        print(json.dumps([median_seconds(httpx2.Client(), calls), asyncio.run(whole_streams(streams))]))
    else:
        main()
