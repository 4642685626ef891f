"""Two promises, over seeded conversations with each provider: a recording replays, and a changed request misses."""

import copy
import json
import random
import re
from dataclasses import dataclass

import httpx
import pytest
from botocore.eventstream import EventStreamBuffer
from fake import Reply, as_json, as_sse, event, fresh, last_text, pieces_of

import llmcassette
from llmcassette import CassetteMiss

WORDS = ["rain", "Oslo", "héllo", "雨", '"quoted"', "a\nb", "back\\slash", "100%", "{}", "null", "<eos>", "🙂", "0.0"]
VOLATILE = {"created", "created_at", "obfuscation", "p", "total_duration", "latencyMs"}
FUNCTIONS = {"tools": [{"type": "function", "function": {"name": "weather"}}]}


@dataclass
class Api:
    path: str
    tools: dict
    exchange: object  # from a tool call's id and a result, the turns that hold them
    field: str = "messages"
    turn: object = lambda role, text: {"role": role, "content": text}
    stream_path: str = ""


def chat_exchange(call_id, result):
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id, "content": result}]


APIS = {
    "openai": Api("/v1/chat/completions", FUNCTIONS, chat_exchange),
    "ollama": Api("/api/chat", FUNCTIONS, chat_exchange),
    "cohere": Api("/v2/chat", FUNCTIONS, chat_exchange),
    "responses": Api(
        "/v1/responses",
        {"tools": [{"type": "function", "name": "weather"}]},
        lambda id_, result: [
            {"type": "function_call", "call_id": id_, "name": "weather", "arguments": "{}"},
            {"type": "function_call_output", "call_id": id_, "output": result},
        ],
        "input",
    ),
    "anthropic": Api(
        "/v1/messages",
        {"tools": [{"name": "weather"}]},
        lambda id_, result: [
            {"role": "assistant", "content": [{"type": "tool_use", "id": id_, "name": "weather", "input": {"n": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id_, "content": result}]},
        ],
    ),
    "gemini": Api(
        "/v1/models/m:generateContent",
        {"tools": [{"functionDeclarations": [{"name": "weather"}]}]},
        lambda id_, result: [
            {"role": "model", "parts": [{"functionCall": {"id": id_, "name": "weather"}}]},
            {"role": "user", "parts": [{"functionResponse": {"id": id_, "response": {"result": result}}}]},
        ],
        "contents",
        lambda role, text: {"role": role, "parts": [{"text": text}]},
        "/v1/models/m:streamGenerateContent",
    ),
    "bedrock": Api(
        "/model/m/converse",
        {"toolConfig": {"tools": [{"toolSpec": {"name": "weather"}}]}},
        lambda id_, result: [
            {"role": "assistant", "content": [{"toolUse": {"toolUseId": id_, "name": "weather"}}]},
            {"role": "user", "content": [{"toolResult": {"toolUseId": id_, "content": [{"text": result}]}}]},
        ],
        turn=lambda role, text: {"role": role, "content": [{"text": text}]},
        stream_path="/model/m/converse-stream",
    ),
}
for_each_api = pytest.mark.parametrize("api", APIS.values(), ids=APIS)


@pytest.fixture
def http(server):
    def cohere(seen):
        text, head = server.turn(seen.json["messages"], seen.json.get("tools")), {"id": fresh("")}
        call = {"id": fresh("weather_"), "function": {"name": "weather", "arguments": "{}"}}
        if not seen.json["stream"]:
            message = {"tool_calls": [call]} if text is None else {"content": [{"text": text}]}
            return as_json(head | {"message": message, "finish_reason": "COMPLETE"})
        parts = [{"tool_calls": call}] if text is None else [{"content": {"text": each}} for each in pieces_of(text)]
        return as_sse([event(head), *(event({"index": 0, "delta": {"message": part}}) for part in parts)])

    server.routes["/v2/chat"] = cohere
    server.routes["/log.json"] = lambda seen: Reply(b'{ "saved" : %b }' % seen.content)
    with httpx.Client(base_url=server.url) as client:
        yield client


def documents(reply):
    if "amazon" in reply.headers["content-type"]:
        buffer = EventStreamBuffer()
        buffer.add_data(reply.content)
        return [json.loads(message.payload) for message in buffer]
    lines = (line.removeprefix("data: ") for line in reply.text.split("\n"))
    return [json.loads(line, object_hook=without_volatile) for line in lines if line.startswith("{")]


def without_volatile(fields):
    return {name: value for name, value in fields.items() if name not in VOLATILE}


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
        yield node, key
        yield from places(value)


def converse(api, http, seed):
    """Returns the requests to the model, and all that the program saw, with ids numbered as they first appear."""
    pick, history, ids, requests, seen = random.Random(seed), [], [], [], []

    def sentence():
        return " ".join(pick.choices(WORDS + ids[-3:], k=pick.randint(1, 4)))

    def ask(offers_tool):
        stream = pick.random() < 0.5
        body = {
            "model": "m",
            api.field: list(history),
            "seed": pick.randint(1, 9),
            **(api.tools if offers_tool else {}),
        }
        body |= {} if api.stream_path else {"stream": stream}
        headers = pick.choice([{}, {"anthropic-beta": "a,b"}, {"x-amzn-bedrock-guardrailversion": "1"}])
        requests.append({"url": (stream and api.stream_path) or api.path, "json": body, "headers": headers})
        for _ in range(pick.choice([1, 1, 2])):
            reply = http.post(**requests[-1] | {"headers": headers | {"x-request-id": fresh("")}})
            said = json.loads(json.dumps(documents(reply)), object_hook=without_volatile)
            fields = [(key, node[key]) for node, key in places(said) if isinstance(node[key], str)]
            text = "".join(value for key, value in fields if key in ("text", "content", "delta"))
            new_ids = [value for key, value in fields if key in ("id", "call_id", "toolUseId", "responseId")]
            ids.extend([reply.headers["x-request-id"], *dict.fromkeys(new_ids)])
            shape = [(key, value) for key, value in fields if key not in ("text", "content", "delta")]
            seen.append([reply.status_code, reply.headers["x-request-id"], len(said), shape, text])
        calls = [value for value in new_ids if re.match("call_|tool|weather_", value)]
        return text, (calls or new_ids or [None])[0]

    for turn in range(pick.randint(1, 3)):
        history.append(api.turn("user", sentence()))
        offers_tool = turn == 0 and pick.random() < 0.6
        text, call_id = ask(offers_tool)
        if offers_tool:
            history += api.exchange(call_id, sentence())
            text, _ = ask(offers_tool)
        assert text.endswith(last_text(history))
        history.append(api.turn("assistant", text))
        quoted = pick.choice(ids)
        logs = [
            {"url": "/log.json", "json": {"about": f"see\n{quoted}."}},
            {"url": f"/logs/{quoted}.txt", "params": {"of": f'"{quoted}"'}},
            {"url": "/log", "content": b"\0%c%b" % (len(quoted), quoted.encode())},
            {"url": "/log", "data": {"id": quoted}},
        ]
        for log in pick.sample(logs, pick.randint(0, 2)):
            seen.append(http.post(**log).text)
    numbers = {id_: f"<{number}>" for number, id_ in enumerate(dict.fromkeys(ids))}
    return requests, re.sub("|".join(numbers), lambda match: numbers[match[0]], json.dumps(seen))


@for_each_api
def test_what_was_just_recorded_replays_equal_to_the_live_run(server, http, tmp_path, api):
    for seed in range(12):
        path = f"{tmp_path}/{seed}{'/' if seed % 4 == 0 else '.json'}"
        for mode in ("once", "all"):
            with llmcassette.use(path, record_mode=mode):
                _, live = converse(api, http, seed)
            calls = len(server.seen)
            with llmcassette.use(path, record_mode="none", allow_playback_repeats=False) as cassette:
                assert converse(api, http, seed)[1] == live, seed
            assert cassette.all_played and len(server.seen) == calls


def changes(request):
    """Each differs from the request in one thing that counts."""
    yield request | {"url": request["url"] + "?version=2"}
    yield request | {"url": "/other" + request["url"]}
    yield request | {"json": request["json"] | {"temperature": 0}}
    yield request | {"headers": request["headers"] | {"range": "bytes=0-1"}}
    for name, value in request["headers"].items():
        yield from (request | {"headers": headers} for headers in ({}, {name: value + "0"}))
    for position in range(len([*places(request["json"])])):
        for change in ("remove", "alter", "nest"):
            body = copy.deepcopy(request["json"])
            node, key = [*places(body)][position]
            value = node[key]
            if key == "stream" or (key in ("id", "call_id", "toolUseId") and change == "alter"):
                continue
            if change == "remove":
                del node[key]
            elif change == "nest":
                node[key] = {"value": value}
            elif isinstance(value, str | int):
                node[key] = value + (" " if isinstance(value, str) else 1)
            else:
                node[key] = [*value, value[0]] if isinstance(value, list) else value | {"name": "x"}
            yield request | {"json": body}


@for_each_api
def test_any_change_to_a_request_that_counts_is_a_miss(http, tmp_path, api):
    for seed in range(3):
        with llmcassette.use(tmp_path / "whole.json", record_mode="off"):
            request = converse(api, http, seed)[0][-1]
        with llmcassette.use(tmp_path / f"{seed}.json"):
            http.post(**request)
        answered = []
        with (
            pytest.raises(CassetteMiss),
            llmcassette.use(tmp_path / f"{seed}.json", allow_playback_repeats=True) as cassette,
        ):
            http.post(**request)
            for changed in changes(request):
                try:
                    answered.append((changed, http.post(**changed)))
                except CassetteMiss:
                    continue
        assert (answered, cassette.play_count) == ([], 1)
