"""The verdict on two answers to one request."""

import base64
import itertools
import json
import struct

import httpx
import pytest
from fake import Reply, as_json, as_sse, event
from helpers import TOOLS, user

import llmcassette
from llmcassette.display.verdict import verdict

CHAT = "/v1/chat/completions"


@pytest.fixture
def call(server, tmp_path):
    names = itertools.count()

    def recording(url, body, reply=None):
        if reply:
            server.routes[url] = reply if isinstance(reply, Reply) else as_json(reply)
        with llmcassette.use(path := tmp_path / f"{next(names)}.json", normalize=False):
            httpx.post(server.url + url, json=body)
        return llmcassette.load(path)[0]

    return recording


def chat(*messages, ending="stop", **more):
    messages = [{"content": each} if isinstance(each, str) else each for each in messages]
    return {"choices": [{"index": n, "message": m, "finish_reason": ending} for n, m in enumerate(messages)]} | more


def calling(arguments, name="f", content=None):
    return chat({"content": content, "tool_calls": [{"function": {"name": name, "arguments": arguments}}]})


def stream(*deltas, then=()):
    return as_sse([*(event({"choices": [{"delta": delta}]}) for delta in deltas), *map(event, then)])


def vector(*numbers, packed=False):
    return {"data": [{"embedding": base64.b64encode(struct.pack("2f", *numbers)).decode() if packed else numbers}]}


def output(*items, **more):
    return {"output": [{"type": "message", "content": [{"type": "output_text", "text": "a"}]}, *items]} | more


CASES = {
    "counts and model": (CHAT, chat("a", model="x", usage={"n": 1}), chat("a", model="y", usage={"n": 2}), "same"),
    "layout of arguments": (CHAT, calling('{"a":1,"b":2}'), calling('{"b": 2.0, "a": 1}'), "same"),
    "pieces of unknown content": (CHAT, stream({"x": "ab"}, {"x": "c"}), stream({"x": "a"}, {"x": "bc"}), "same"),
    "prose": (CHAT, chat("a"), chat("b"), "reworded"),
    "prose before a call": (CHAT, calling("{}"), calling("{}", content="Let me see."), "reworded"),
    "reasoning": (CHAT, chat("a"), chat({"content": "a", "reasoning": "hm"}), "reworded"),
    "second choice": (CHAT, chat("a", "b"), chat("a", "c"), "reworded"),
    "JSON values": (CHAT, chat('{"a": [0.5], "b": "x"}'), chat('{"b": "y", "a": [1, 3.5]}'), "reworded"),
    "a boolean": (CHAT, chat('{"approve": true}'), chat('{"approve": false}'), "changed"),
    "a bare boolean": (CHAT, chat("true"), chat("false"), "changed"),
    "a whole number": (CHAT, chat('{"a": [{"count": 1}]}'), chat('{"a": [{"count": 2}]}'), "changed"),
    "a null": (CHAT, chat('["a", null]'), chat('[null, "a"]'), "changed"),
    "a boolean in a block": (CHAT, chat("So:\n```json\n[true]\n```"), chat("So:\n```json\n[false]\n```"), "changed"),
    "JSON keys": (CHAT, chat('{"a": 1}'), chat('{"b": 1}'), "changed"),
    "JSON types": (CHAT, chat('[{"a": 1}]'), chat('[{"a": true}]'), "changed"),
    "JSON to prose": (CHAT, chat('{"a": 1}'), chat('Sure: {"a": 1}'), "changed"),
    "JSON in a block": (CHAT, chat('So:\n```json\n{"a": 1}\n```'), chat('So:\n```json\n{"b": 1}\n```'), "changed"),
    "arguments": (CHAT, calling('{"a": 1}'), calling('{"a": 2}'), "changed"),
    "tool": (CHAT, calling("{}"), calling("{}", "g"), "changed"),
    "finish reason": (CHAT, chat("a"), chat("a", ending="length"), "changed"),
    "refusal": (CHAT, chat("No."), chat({"refusal": "No."}), "changed"),
    "empty": (CHAT, chat("a"), chat(""), "changed"),
    "number of choices": (CHAT, chat("a"), chat("a", "a"), "changed"),
    "status": (CHAT, chat("a"), as_json({"error": {"message": "bad"}}, 400), "changed"),
    "error in a stream": (CHAT, stream({"content": "a"}), stream({"content": "a"}, then=[{"error": "x"}]), "changed"),
    "unknown content": (CHAT, chat({"content": "a", "x": 1}), chat({"content": "b", "x": 2}), "changed"),
    "unknown API": ("/v9/say", {"text": "a", "id": 1}, {"text": "b", "id": 1}, "changed"),
    "sound": (
        "/v1/audio/speech",
        *(Reply(data, content_type="audio/mpeg") for data in (b"\xff1", b"\xff2")),
        "changed",
    ),
    "built-in tool": ("/v1/responses", output(), output({"type": "web_search_call", "id": "ws_1"}), "changed"),
    "incomplete": ("/v1/responses", output(status="completed"), output(status="incomplete"), "changed"),
    "repeated request": ("/v1/responses", output(instructions="a"), output(instructions="b"), "same"),
    "packed vector": ("/v1/embeddings", vector(0.5, 1.0), vector(0.5, 1.0, packed=True), "same"),
    "vector noise": ("/v1/embeddings", vector(0.5, 1, packed=True), vector(0.5001, 1, packed=True), "reworded"),
    "other vector": ("/v1/embeddings", vector(0.5, 1), vector(0.6, 1), "changed"),
    "longer vector": ("/v1/embeddings", vector(0.5, 1), vector(0.5, 1, 0), "changed"),
}


@pytest.mark.parametrize("name", CASES)
def test_verdicts(call, name):
    url, old, new, kind = CASES[name]
    old, new = call(url, {"model": "m"}, old), call(url, {"model": "m"}, new)
    for found in verdict(old, new), verdict(new, old):
        assert (found.kind, bool(found.lines)) == (kind, kind != "same")


FUNCTION = [{"name": "f"}]
APIS = [
    (CHAT, {"messages": user("hi")}, {"tools": TOOLS}),
    ("/api/chat", {"messages": user("hi")}, {"tools": TOOLS}),
    ("/v1/responses", {"input": user("hi")}, {"tools": FUNCTION}),
    ("/v1/messages", {"messages": user("hi")}, {"tools": FUNCTION}),
    ("/model/m/invoke-with-response-stream", {"messages": user("hi")}, {"tools": FUNCTION}),
    ("/model/m/converse", {"messages": user("hi")}, {"toolConfig": {"tools": [{"toolSpec": FUNCTION[0]}]}}),
    ("/model/m/converse-stream", {"messages": user("hi")}, {"toolConfig": {"tools": [{"toolSpec": FUNCTION[0]}]}}),
    ("/v1/models/m:streamGenerateContent", {"contents": user("hi")}, {"tools": [{"functionDeclarations": FUNCTION}]}),
]


@pytest.mark.parametrize(("url", "body", "tools"), APIS, ids=[api[0] for api in APIS])
def test_every_api_is_understood_whole_and_streamed(server, call, url, body, tools):
    body = body | {"model": "m", "stream": False}
    old, old_call = call(url, body), call(url, body | tools)
    body["stream"] = True
    assert verdict(old, call(url, body)).kind == verdict(old_call, call(url, body | tools)).kind == "same"
    assert verdict(old, old_call).kind == "changed"
    server.say = lambda _: "echo: a longer answer"
    found = verdict(old, call(url, body))
    assert (found.kind, found.lines) == ("reworded", ["answer.text: echo: [-hi-]{+a longer answer+}"])


def test_what_decided_the_verdict_comes_first(call):
    old, new = (calling(json.dumps({"city": city}), content=f"To {city}.") for city in ("Oslo", "Rome"))
    found = verdict(call(CHAT, {}, old), call(CHAT, {}, new))
    assert found.reason == "the tool calls differ"
    assert found.lines == [
        'answer.tool_calls.0: f({"city": "[-Oslo-]{+Rome+}"})',
        "answer.text: To [-Oslo-]{+Rome+}.",
    ]
