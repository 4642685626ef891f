"""What is replayed: each workload is a list of calls, made up from a fixed seed."""

import json
import os
import pickle
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

BASE_URL = "http://127.0.0.1:9/v1"  # never reached: every contender answers before a socket is opened
WORDS = ["the", "model", "answers", "each", "question", "with", "care", "and", "some", "weather", "in", "Oslo", "é"]


class Call(NamedTuple):
    path: str
    body: dict[str, Any]
    content_type: str
    reply: bytes
    items: int = 1  # the chunks or choices that a caller must get


def _text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(WORDS, k=words))


def _json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def _streamed(rng: random.Random, body: dict[str, Any], chunks: int) -> Call:
    head = {"id": f"chatcmpl-{rng.getrandbits(96):x}", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = ({"index": 0, "delta": {"content": f" {_text(rng, 1)}"}, "finish_reason": None} for _ in range(chunks))
    reply = b"".join(b"data: %b\n\n" % _json(head | {"choices": [choice]}) for choice in choices) + b"data: [DONE]\n\n"
    return Call("/chat/completions", {"model": "m", "stream": True, **body}, "text/event-stream", reply, chunks)


def one_stream(chunks: int) -> Iterator[Call]:
    yield _streamed(random.Random(1), {"messages": [{"role": "user", "content": "Write a poem."}]}, chunks)


def conversation() -> Iterator[Call]:
    rng = random.Random(2)
    tools = []
    for n in range(20):
        properties = {f"field{i}": {"type": "string", "description": _text(rng, 8)} for i in range(4)}
        parameters = {"type": "object", "properties": properties}
        tools.append({"type": "function", "function": {"name": f"tool{n}", "parameters": parameters}})
    messages = []
    for _ in range(30):
        messages = [*messages, {"role": "user", "content": _text(rng, 40)}]
        yield _streamed(rng, {"messages": messages, "tools": tools}, 50)
        messages = [*messages, {"role": "assistant", "content": _text(rng, 50)}]


def calls(count: int) -> Iterator[Call]:
    rng = random.Random(3)
    for n in range(count):
        body = {"model": "m", "messages": [{"role": "user", "content": f"Question {n}: {_text(rng, 20)}"}]}
        choice = {"index": 0, "message": {"role": "assistant", "content": _text(rng, 30)}, "finish_reason": "stop"}
        reply = {"id": f"chatcmpl-{rng.getrandbits(96):x}", "object": "chat.completion", "created": n, "model": "m"}
        yield Call("/chat/completions", body, "application/json", _json(reply | {"choices": [choice]}))


def embeddings(count: int) -> Iterator[Call]:
    rng = random.Random(4)
    for n in range(count):
        vector = [round(rng.uniform(-0.1, 0.1), 9) for _ in range(1536)]
        reply = {"object": "list", "model": "e", "data": [{"object": "embedding", "index": 0, "embedding": vector}]}
        body = {"model": "e", "input": f"Text {n}", "encoding_format": "float"}
        yield Call("/embeddings", body, "application/json", _json(reply))


def made(name: str) -> Iterator[Call]:
    size, _, kind = name.replace(",", "").partition(" ")
    match kind:
        case "test":
            return one_stream(50)
        case "chunks":
            return one_stream(int(size))
        case "calls":
            return calls(int(size))
        case "embeddings":
            return embeddings(int(size))
    return conversation()


def store(name: str, folder: str) -> None:
    """So that each is made up once, and not in the memory of a process that is measured."""
    if not os.path.exists(path := os.path.join(folder, name)):
        whole = list(made(name))
        for suffix, each in ("", whole), (" requests", [call._replace(reply=b"") for call in whole]):
            with open(path + suffix, "wb") as file:
                pickle.dump(each, file)


def load(name: str, folder: str, *, replies: bool) -> list[Call]:
    with open(os.path.join(folder, name if replies else f"{name} requests"), "rb") as file:
        return pickle.load(file)
