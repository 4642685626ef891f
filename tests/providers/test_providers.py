"""A tool loop through each provider's own SDK: recorded with a key, and replayed without one."""

import asyncio
import json

import anthropic
import boto3
import ollama
import pytest
from fake import as_sse, event
from google import genai
from helpers import SCHEMA, TOOLS, round_trip, stored, user, validate_labels

import llmcassette

SECRET = "an-opaque-credential-0123456789"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
streamed_or_not = pytest.mark.parametrize("stream", [False, True])
sync_or_async = pytest.mark.parametrize("is_async", [False, True])


@pytest.fixture
def check_loop(server, path, monkeypatch):
    def check(loop, stream, *variables):
        with monkeypatch.context() as keyed:
            for name in variables:
                keyed.setenv(name, SECRET)
            with llmcassette.use(path):
                assert loop() == ({"city": "Oslo"}, "echo: rain")
            first = path.read_bytes()
            path.unlink()
            with llmcassette.use(path):
                loop()
        assert path.read_bytes() == first, "a volatile field was stored"
        with llmcassette.use(path) as cassette:
            assert loop() == ({"city": "Oslo"}, "echo: rain")
        assert (len(server.seen), cassette.play_count) == (4, 2)
        assert (cassette.usage.input_tokens, cassette.usage.output_tokens) == (14, 6)
        assert SECRET.encode() not in first and cassette.recordings[1].text == "echo: rain"
        responses = [recording["response"] for recording in stored(path)]
        assert [isinstance(each["body"], list) for each in responses] == [stream, stream]
        if stream:
            assert [each["preview"].replace(" ", "") for each in responses] == ['weather({"city":"Oslo"})', "echo:rain"]

    return check


@streamed_or_not
@pytest.mark.parametrize("kind", ["sync", "async", "aiohttp"])
def test_anthropic(server, path, check_loop, stream, kind):
    async def turn_async(arguments):
        http_client = anthropic.DefaultAioHttpClient() if kind == "aiohttp" else None
        async with anthropic.AsyncAnthropic(base_url=server.url, http_client=http_client) as client:
            if not stream:
                return await client.messages.create(**arguments)
            async with client.messages.stream(**arguments) as events:
                return await events.get_final_message()

    def turn(messages):
        arguments = {"model": "m", "max_tokens": 9, "messages": messages}
        arguments["tools"] = [{"name": "weather", "input_schema": SCHEMA}]
        if kind != "sync":
            return asyncio.run(turn_async(arguments))
        client = anthropic.Anthropic(base_url=server.url)
        if not stream:
            return client.messages.create(**arguments)
        with client.messages.stream(**arguments) as events:
            return events.get_final_message()

    def loop():
        (call,) = turn(user("weather?")).content
        result = [{"type": "tool_result", "tool_use_id": call.id, "content": "rain"}]
        return call.input, turn([*user("weather?"), {"role": "assistant", "content": [call]}, *user(result)]).content[
            0
        ].text

    check_loop(loop, stream, "ANTHROPIC_API_KEY")
    assert ("RawContentBlockDeltaEvent" if stream else "Message") in validate_labels(path)


def test_anthropic_error_event(server, path):
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    deltas = [{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": t}} for t in "ab"]
    server.routes["/v1/messages"] = as_sse([event(each, each["type"]) for each in (*deltas, error)])
    client = anthropic.Anthropic(base_url=server.url, api_key="k")

    def call():
        seen = []
        with pytest.raises(anthropic.APIStatusError, match="Overloaded"):
            for each in client.messages.create(model="m", max_tokens=9, messages=user("hi"), stream=True):
                seen.append(each.delta.text)
        return seen

    assert round_trip(server, path, call, record_errors=True) == ["a", "b"]


@streamed_or_not
@sync_or_async
def test_gemini(server, path, check_loop, stream, is_async):
    async def turn_async(client, arguments):
        async with client.aio as aio:
            if not stream:
                return [await aio.models.generate_content(**arguments)]
            return [chunk async for chunk in await aio.models.generate_content_stream(**arguments)]

    def turn(contents):
        client = genai.Client(http_options={"base_url": server.url})
        tools = [{"function_declarations": [{"name": "weather", "parameters_json_schema": SCHEMA}]}]
        arguments = {"model": "gemini", "contents": contents, "config": {"tools": tools}}
        if is_async:
            return asyncio.run(turn_async(client, arguments))
        models = client.models
        return list(models.generate_content_stream(**arguments)) if stream else [models.generate_content(**arguments)]

    def loop():
        question = {"role": "user", "parts": [{"text": "weather?"}]}
        (first,) = turn([question])
        (call,) = first.function_calls
        result = {"function_response": {"id": call.id, "name": call.name, "response": {"result": "rain"}}}
        chunks = turn([question, first.candidates[0].content, {"role": "user", "parts": [result]}])
        return call.args, "".join(chunk.text for chunk in chunks)

    check_loop(loop, stream, "GEMINI_API_KEY")
    assert validate_labels(path) == {"GenerateContentResponse"}
    assert stored(path)[0]["response"].get("newline") == ("\r\n" if stream else None)


@streamed_or_not
@sync_or_async
def test_ollama(server, path, check_loop, stream, is_async):
    async def turn_async(arguments):
        answer = await ollama.AsyncClient(server.url).chat(**arguments)
        return [chunk async for chunk in answer] if stream else answer

    def turn(messages):
        arguments = {"model": "m", "messages": messages, "tools": TOOLS, "stream": stream}
        answer = asyncio.run(turn_async(arguments)) if is_async else ollama.Client(server.url).chat(**arguments)
        return list(answer) if stream else [answer]

    def loop():
        (first,) = turn(user("weather?"))
        chunks = turn([*user("weather?"), first.message, {"role": "tool", "content": "rain"}])
        return first.message.tool_calls[0].function.arguments, "".join(chunk.message.content for chunk in chunks)

    check_loop(loop, stream)
    assert validate_labels(path) == {"ChatResponse"}


def bedrock(server, region="us-east-1", **keys):
    return boto3.Session(**keys).client("bedrock-runtime", region_name=region, endpoint_url=server.url)


@streamed_or_not
def test_bedrock_converse(server, path, check_loop, stream):
    def turn(messages):
        tools = {"tools": [{"toolSpec": {"name": "weather", "inputSchema": {"json": SCHEMA}}}]}
        arguments = {"modelId": "amazon.nova-lite-v1:0", "messages": messages, "toolConfig": tools}
        if not stream:
            return bedrock(server).converse(**arguments)["output"]["message"]["content"][0]
        events = list(bedrock(server).converse_stream(**arguments)["stream"])  # botocore verifies the checksums
        deltas = [each["contentBlockDelta"]["delta"] for each in events if "contentBlockDelta" in each]
        if "contentBlockStart" not in events[1]:
            return {"text": "".join(delta["text"] for delta in deltas)}
        arguments = json.loads("".join(delta["toolUse"]["input"] for delta in deltas))
        return {"toolUse": events[1]["contentBlockStart"]["start"]["toolUse"] | {"input": arguments}}

    def loop():
        question = user([{"text": "weather?"}])
        call = turn(question)
        result = {"toolResult": {"toolUseId": call["toolUse"]["toolUseId"], "content": [{"text": "rain"}]}}
        return call["toolUse"]["input"], turn([*question, {"role": "assistant", "content": [call]}, *user([result])])[
            "text"
        ]

    check_loop(loop, stream, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    shapes = bedrock(server, aws_access_key_id="a", aws_secret_access_key="b").meta.service_model.shape_names
    labels = {payload.label for each in llmcassette.load(path) for payload in each.response.payloads}
    assert labels and {label.removeprefix("bedrock-runtime.") for label in labels} <= set(shapes)


def test_bedrock_replays_in_another_region_but_not_for_another_model(server, path):
    def call(client, model):
        events = client.invoke_model_with_response_stream(modelId=model, body=json.dumps({"messages": user("hi")}))
        return "".join(json.loads(each["chunk"]["bytes"]).get("delta", {}).get("text", "") for each in events["body"])

    with llmcassette.use(path):
        assert call(bedrock(server, aws_access_key_id="a", aws_secret_access_key="b"), "claude:0") == "echo: hi"
    assert stored(path)[0]["response"]["preview"] == "echo: hi"
    with llmcassette.use(path):
        assert call(bedrock(server, "eu-west-1"), "claude:0") == "echo: hi"
    with pytest.raises(llmcassette.CassetteMiss, match="URL path"), llmcassette.use(path):
        call(bedrock(server, "eu-west-1"), "claude:1")
    assert len(server.seen) == 1
