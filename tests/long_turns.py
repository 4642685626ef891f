"""Conversations whose turns are large enough to be shared."""

import json

import httpx

import llmcassette

URL = "http://127.0.0.1:9/v1/chat/completions"


def said(text, role="user", size=400):
    return {"role": role, "content": f"{text} ".ljust(size, ".")}


TOOLS = [{"type": "function", "function": {"name": f"tool{n}", "description": "It helps. " * 30}} for n in range(3)]


def _answer(request):
    """It depends on the last message alone."""
    is_json = request.headers.get("content-type") == "application/json"
    last = str(json.loads(request.content).get("messages", [""])[-1])[:60] if is_json else ""
    message = {"role": "assistant", "content": f"You said {last}"}
    return httpx.Response(
        200,
        json={
            "id": "chatcmpl-a1B2c3",
            "object": "chat.completion",
            "created": 1,
            "model": "m",
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
        },
    )


client = httpx.Client(transport=httpx.MockTransport(_answer))


def turns(count, topic="weather", system="You are terse."):
    history = [said(f"{topic} {n}", "assistant" if n % 2 else "user") for n in range(2 * count)]
    first = {"role": "system", "content": system}
    return [{"model": "m", "messages": [first, *history[: 2 * n + 1]], "tools": TOOLS} for n in range(count)]


def send(path, bodies, **options):
    with llmcassette.use(path, **options) as cassette:
        for body in bodies:
            client.post(URL, json=body)
    return cassette


def bodies_in(path):
    return [recording.request.body for recording in llmcassette.load(path)]
