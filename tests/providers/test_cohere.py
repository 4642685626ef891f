"""Cohere's v2 chat, through its SDK."""

import cohere
import pytest
from fake import ARGUMENTS, as_json, as_sse, event, fresh, pieces_of
from helpers import TOOLS, command, round_trip, user, validate_labels

import llmcassette

USAGE = {"billed_units": {"input_tokens": 5, "output_tokens": 2}, "tokens": {"input_tokens": 7.0, "output_tokens": 3}}


def answer(seen):
    result = seen.json["messages"][-1]
    call = {"id": fresh("weather_"), "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
    if result["role"] == "tool":
        text = f"It is {result['content']}"
        message, ending = {"content": [{"type": "text", "text": text}]}, "COMPLETE"
        deltas = [("content-start", {"content": {"type": "text", "text": ""}})]
        deltas += [("content-delta", {"content": {"text": piece}}) for piece in pieces_of(text)]
    else:
        message, ending = {"tool_plan": "Look it up.", "tool_calls": [call]}, "TOOL_CALL"
        deltas = [("tool-plan-delta", {"tool_plan": piece}) for piece in pieces_of("Look it up.")]
        deltas += [("tool-call-start", {"tool_calls": call | {"function": {"name": "weather", "arguments": ""}}})]
        deltas += [("tool-call-delta", {"tool_calls": {"function": {"arguments": p}}}) for p in pieces_of(ARGUMENTS)]
    if not seen.json["stream"]:
        message["role"] = "assistant"
        return as_json({"id": fresh(""), "message": message, "finish_reason": ending, "usage": USAGE})
    events = [
        {"type": "message-start", "id": fresh(""), "delta": {"message": {"role": "assistant"}}},
        *({"type": kind, "index": 0, "delta": {"message": delta}} for kind, delta in deltas),
        {"type": "message-end", "delta": {"finish_reason": ending, "usage": USAGE}},
    ]
    return as_sse([*(event(each, each["type"]) for each in events), event("[DONE]")])


def tool_loop(url, stream):
    client, asked = cohere.ClientV2(base_url=url), {"model": "m", "tools": TOOLS, "messages": user("Weather?")}
    if stream:
        events = list(client.chat_stream(**asked))
        call_id = next(each.delta.message.tool_calls.id for each in events if each.type == "tool-call-start")
    else:
        call_id = client.chat(**asked).message.tool_calls[0].id
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": ARGUMENTS}}
    asked["messages"] += [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call_id, "content": "sunny"},
    ]
    if stream:
        events = client.chat_stream(**asked)
        return "".join(each.delta.message.content.text for each in events if each.type == "content-delta")
    return client.chat(**asked).message.content[0].text


@pytest.fixture(autouse=True)
def keyed(server, monkeypatch):
    server.routes["/v2/chat"] = answer
    monkeypatch.delenv("COHERE_API_KEY", raising=False)
    monkeypatch.setenv("CO_API_KEY", "made-up")


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_has_labels_text_usage_and_stable_ids(server, path, tmp_path, stream):
    assert round_trip(server, path, lambda: tool_loop(server.url, stream)) == "It is sunny"
    first, second = llmcassette.load(path)
    assert (second.text, first.usage) == ("It is sunny", llmcassette.Usage(7, 3))
    assert ("ToolCallStartV2ChatStreamResponse" if stream else "V2ChatResponse") in validate_labels(path)
    assert f"reasoning: Look it up.\ntool call: weather({ARGUMENTS})" in command("show", path).stdout
    with llmcassette.use(tmp_path / "again.json"):
        tool_loop(server.url, stream)
    assert (tmp_path / "again.json").read_bytes() == path.read_bytes()


def test_replay_needs_no_key_and_a_live_call_names_the_variable(server, path, monkeypatch):
    with llmcassette.use(path):
        tool_loop(server.url, False)
    monkeypatch.delenv("CO_API_KEY")
    with llmcassette.use(path):
        assert tool_loop(server.url, False) == "It is sunny"
    with pytest.raises(llmcassette.CassetteMiss, match="CO_API_KEY"), llmcassette.use(path, record_mode="new_episodes"):
        tool_loop(server.url, True)
    assert len(server.seen) == 2


async def test_async_stream(server, path):
    asked = {"model": "m", "messages": [{"role": "tool", "tool_call_id": "a", "content": "wet"}]}
    for mode in ("once", "none"):
        async with llmcassette.use(path, record_mode=mode), cohere.AsyncClientV2(base_url=server.url) as client:
            events = [each async for each in client.chat_stream(**asked)]
        assert events[-1].delta.finish_reason == "COMPLETE"
    assert llmcassette.load(path)[0].text == "It is wet" and len(server.seen) == 1
