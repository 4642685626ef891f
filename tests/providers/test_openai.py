"""The openai SDK. CI runs this file under versions 1.x, 2.x and 3.x."""

import asyncio
import json
import os

import httpx
import openai
import pydantic
import pytest
from fake import COOKIE, ORGANIZATION, PROJECT, Reply, as_json, as_sse, event
from helpers import KEY, SCHEMA, TOOLS, ask, recent, round_trip, stored, user, validate_labels

import llmcassette

streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@streamed_or_not
def test_chat_has_the_shape_of_the_samples(server, client, path, stream):
    assert round_trip(server, path, lambda: ask(client, "héllo", stream=stream)) == "echo: héllo"
    recording = json.loads(path.read_bytes())
    assert list(recording) == ["test_id", "format", "request", "response"]
    assert recording["test_id"].endswith(f"test_chat_has_the_shape_of_the_samples[{stream}]")
    assert recording["request"] == {
        "method": "POST",
        "url": f"{server.url}/v1/chat/completions",
        "headers": {},
        "body": {"model": "m", "messages": user("héllo"), "stream": stream},
        "endpoint": "/v1/chat/completions",
        "model": "m",
    }
    assert list(recording["response"]) == ["headers", *["preview"] * stream, "body", "is_streaming"]
    assert validate_labels(path) == {"ChatCompletionChunk" if stream else "ChatCompletion"}
    assert "héllo" in path.read_text(encoding="utf-8")


def test_each_chunk_has_one_line_and_no_volatile_value(client, path):
    with llmcassette.use(path):
        live = list(client.chat.completions.create(model="m", messages=user("hello"), stream=True))
    assert live[0].id.startswith("chatcmpl-")
    lines = [line.strip(" ,") for line in path.read_text().splitlines() if "__data__" in line]
    chunks = [json.loads(line)["__data__"] for line in lines]
    assert len(chunks) == len(live)
    ((own_id, created, noise),) = {(chunk["id"], chunk["created"], chunk["obfuscation"]) for chunk in chunks}
    assert (own_id[:4], len(own_id), created, noise) == ("rec-", 16, 0, "")
    assert stored(path)[0]["response"]["preview"] == "echo: hello"


def test_without_normalize_the_replay_has_the_real_id(server, client, path):
    def call():
        return client.chat.completions.create(model="m", messages=user("hi")).model_dump()

    assert round_trip(server, path, call, normalize=False)["id"].startswith("chatcmpl-")


@streamed_or_not
def test_completions(server, client, path, stream):
    def call():
        answer = client.completions.create(model="m", prompt="Roses", stream=stream)
        return "".join(chunk.choices[0].text for chunk in (answer if stream else [answer]))

    assert round_trip(server, path, call) == "echo: Roses"
    assert validate_labels(path) == {"Completion"}


def test_embeddings_and_models(server, client, path):
    def call():
        vector = client.embeddings.create(model="e", input="x", encoding_format="float").data[0].embedding
        return vector, [model.id for model in client.models.list()]

    assert round_trip(server, path, call) == ([0.5, -0.25, 1.0], ["m"])
    assert validate_labels(path) == {"CreateEmbeddingResponse", "SyncPage"}
    assert '"embedding": [0.5, -0.25, 1.0]' in path.read_text()


def test_embeddings_in_the_sdks_own_base64(server, client, path):
    def call():
        return client.embeddings.create(model="e", input="x").data[0].embedding

    assert round_trip(server, path, call) == [0.5, -0.25, 1.0]


@pytest.mark.parametrize("recorded", [openai.NOT_GIVEN, "float", "base64"])
def test_embeddings_come_in_the_form_that_is_asked_for(server, client, path, recorded):
    def vectors():
        plain = httpx.post(f"{server.url}/v1/embeddings", json={"model": "e", "input": "x"}).json()["data"][0]
        answers = (client.embeddings.create(model="e", input="x", encoding_format=each) for each in forms)
        return [plain["embedding"], *(answer.data[0].embedding for answer in answers)]

    forms = (openai.NOT_GIVEN, "float", "base64")
    live = vectors()
    with llmcassette.use(path):
        client.embeddings.create(model="e", input="x", encoding_format=recorded)
    with llmcassette.use(path, allow_playback_repeats=True) as cassette:
        assert vectors() == live
    assert cassette.play_count == 4


@pytest.mark.recent_clients
def test_structured_output_through_parse_and_stream(server, client, path):
    class City(pydantic.BaseModel):
        name: str

    server.say = lambda _: '{"name": "Oslo"}'

    def call():
        arguments = {"model": "m", "messages": user("where?"), "response_format": City}
        with client.chat.completions.stream(**arguments) as stream:
            final = stream.get_final_completion()
        return client.chat.completions.parse(**arguments).choices[0].message.parsed, final.choices[0].message.parsed

    assert round_trip(server, path, call) == (City(name="Oslo"),) * 2


@pytest.mark.parametrize(
    ("transport", "stream"),
    [("httpx", False), recent("httpx", True), recent("aiohttp", False), recent("aiohttp", True)],
)
def test_async_tool_loop(server, path, stream, transport):
    async def loop():
        http_client = openai.DefaultAioHttpClient() if transport == "aiohttp" else None
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY, http_client=http_client) as client:

            async def turn(messages):
                if not stream:
                    return await client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
                tools = [{**TOOLS[0], "function": {**TOOLS[0]["function"], "strict": True}}]
                async with client.chat.completions.stream(model="m", messages=messages, tools=tools) as events:
                    return await events.get_final_completion()

            (call,) = (await turn(user("weather?"))).choices[0].message.tool_calls
            history = [{"role": "assistant", "tool_calls": [call.model_dump(exclude_none=True)]}]
            history.append({"role": "tool", "tool_call_id": call.id, "content": "rain"})
            return call.function.arguments, (await turn(user("weather?") + history)).choices[0].message.content

    assert round_trip(server, path, lambda: asyncio.run(loop())) == ('{"city": "Oslo"}', "echo: rain")
    assert validate_labels(path)
    assert stored(path)[0]["response"].get("preview") == ('weather({"city": "Oslo"})' if stream else None)


@streamed_or_not
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.recent_clients
def test_responses_tool_loop(server, client, path, stream, is_async):
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]

    async def create_async(**arguments):
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as async_client:
            answer = await async_client.responses.create(**arguments)
            return [each async for each in answer] if stream else answer

    def create(**arguments):
        arguments |= {"model": "m", "tools": tools, "stream": stream}
        answer = asyncio.run(create_async(**arguments)) if is_async else client.responses.create(**arguments)
        return list(answer)[-1].response if stream else answer

    def call():
        first = create(input="weather?")
        result = {"type": "function_call_output", "call_id": first.output[0].call_id, "output": "rain"}
        return first.id, create(input=[result], previous_response_id=first.id).output_text

    assert round_trip(server, path, call)[1] == "echo: rain"
    assert ("ResponseTextDeltaEvent" if stream else "Response") in validate_labels(path)
    assert [(each.text, each.usage.total_tokens) for each in llmcassette.load(path)] == [("", 10), ("echo: rain", 10)]


@streamed_or_not
def test_azure_replays_without_a_key(server, path, monkeypatch, stream):
    settings = {"azure_endpoint": server.url, "api_version": "2024-10-21"}

    async def call_async():
        async with openai.AsyncAzureOpenAI(**settings) as client:
            return (await client.chat.completions.create(model="m", messages=user("async"))).choices[0].message.content

    def call():
        return ask(openai.AzureOpenAI(**settings), "hi", stream=stream), asyncio.run(call_async())

    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "0123456789abcdef0123456789abcdef")
    with llmcassette.use(path):
        live = call()
    monkeypatch.delenv("AZURE_OPENAI_API_KEY")
    with llmcassette.use(path):
        assert call() == live == ("echo: hi", "echo: async")
    assert len(server.seen) == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_files_audio_images_and_batches(server, client, path, is_async):
    sound, lines = bytes(range(256)) * 3, b'{"custom_id": "a"}\n'
    file = {"id": "file-abc123", "object": "file", "bytes": 1, "created_at": 1, "filename": "a.jsonl"}
    batch = {"id": "batch_1", "object": "batch", "completion_window": "24h", "created_at": 1, "status": "validating"}
    batch |= {"endpoint": "/v1/embeddings", "input_file_id": file["id"]}
    server.routes = {
        "/v1/files": as_json(file | {"purpose": "batch", "status": "processed"}),
        "/v1/files/file-abc123/content": Reply(lines, content_type="application/octet-stream"),
        "/v1/batches": as_json(batch),
        "/v1/batches/batch_1": [as_json(batch | {"status": status}) for status in ("in_progress", "completed")],
        "/v1/audio/speech": Reply([sound[:100], sound[100:]], content_type="audio/mpeg"),
        "/v1/audio/transcriptions": as_json({"text": "hello"}),
        "/v1/images/edits": as_json({"created": 5, "data": [{"b64_json": "aGk="}]}),
    }

    async def calls(sdk):
        async def got(result):
            return await result if is_async else result

        uploaded = await got(sdk.files.create(file=("a.jsonl", lines), purpose="batch"))
        await got(sdk.batches.create(input_file_id=uploaded.id, endpoint="/v1/embeddings", completion_window="24h"))
        return (
            [(await got(sdk.batches.retrieve("batch_1"))).status for _ in range(2)],
            (await got(sdk.files.content(uploaded.id))).content,
            (await got(sdk.audio.speech.create(model="t", voice="alloy", input="hi"))).content,
            (await got(sdk.audio.transcriptions.create(model="w", file=("a.mp3", sound)))).text,
            (await got(sdk.images.edit(image=("a.png", sound), prompt="a hat"))).data[0].b64_json,
        )

    def call():
        return asyncio.run(calls(openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) if is_async else client))

    assert round_trip(server, path, call) == (["in_progress", "completed"], lines, sound, "hello", "aGk=")
    with pytest.raises(llmcassette.CassetteMiss, match=r"file\.base64"), llmcassette.use(path):
        client.audio.transcriptions.create(model="w", file=("a.mp3", sound[::-1]))


def test_an_error_reply_raises_the_same_error(server, client, path):
    server.routes["/v1/chat/completions"] = as_json({"error": {"message": "no such model", "code": "nope"}}, 404)

    def call():
        with pytest.raises(openai.NotFoundError) as error:
            ask(client, "hi", stream=True)
        return error.value.message, error.value.code

    assert round_trip(server, path, call)[1] == "nope"


def test_two_deltas_and_an_error_event(server, client, path):
    deltas = [event({"id": "x", "choices": [{"index": 0, "delta": {"content": text}}]}) for text in "ab"]
    server.routes["/v1/chat/completions"] = as_sse([*deltas, event({"error": {"message": "overloaded"}}, "error")])

    def call():
        seen = []
        with pytest.raises(openai.APIError, match="overloaded"):
            for chunk in client.chat.completions.create(model="m", messages=user("hi"), stream=True):
                seen.append(chunk.choices[0].delta.content)
        return seen

    assert round_trip(server, path, call, record_errors=True) == ["a", "b"]
    assert stored(path)[0]["response"]["done"] is False


def rate_limited_once(server, wait):
    limited = [as_json({"error": {"message": "slow down"}}, 429, **{"retry-after": wait})]
    server.routes["/v1/chat/completions"] = lambda seen: limited.pop() if limited else server.chat(seen.json, "")


@pytest.mark.recent_clients  # which say that an attempt is a retry
def test_a_429_is_not_stored(server, client, path):
    rate_limited_once(server, "0.01")
    with pytest.warns(UserWarning, match="429 reply .* not stored"):
        round_trip(server, path, lambda: ask(client, "hi"))
    assert [each.response.status for each in llmcassette.load(path)] == [200]


def test_a_stored_429_replays_without_the_wait(server, client, path):
    """The SDK waits for as long as `retry-after-ms` says, or without that, `retry-after`."""
    rate_limited_once(server, "0.01")
    replies = []
    client._client.event_hooks["response"] = [replies.append]
    round_trip(server, path, lambda: ask(client, "hi"), record_errors=True)
    assert [each.response.status for each in llmcassette.load(path)] == [429, 200]
    waits = [(each.headers["retry-after"], each.headers.get("retry-after-ms")) for each in replies if each.is_error]
    assert waits == [("0.01", None), ("0.01", "1")]


def test_one_changed_word_fails_at_once_and_is_shown(server, client, path):
    lines = [f"Rule {n}: always answer politely and in full." for n in range(1, 61)]
    with llmcassette.use(path):
        ask(client, "\n".join(lines))
    lines[40] = lines[40].replace("politely", "rudely")
    tries = []
    client._client.event_hooks["request"] = [tries.append]
    with pytest.raises(llmcassette.CassetteMiss) as miss, llmcassette.use(path):
        try:
            ask(client, "\n".join(lines))
        except Exception:
            pytest.fail("the application caught the miss")
    message = str(miss.value)
    assert "messages.0.content, line 41" in message and "[-politely-]{+rudely+}" in message and str(path) in message
    assert len(message.splitlines()) < 10 and len(message) < 800
    assert (len(tries), len(server.seen)) == (1, 1)


def test_no_key_cookie_organization_or_project_is_stored(server, path):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, organization=ORGANIZATION, project=PROJECT)
    secrets = (KEY, COOKIE, ORGANIZATION, PROJECT)
    with llmcassette.use(path):
        ask(client, "hi")
        assert KEY in ask(client, " and ".join(secrets), stream=True)
    assert llmcassette.load(path)[1].text == "echo: " + " and ".join(["llmcassette-redacted"] * 4)
    assert not any(secret[-10:] in path.read_text() for secret in secrets)


def test_replay_needs_no_key_and_a_live_call_names_the_variable(server, client, path):
    with llmcassette.use(path):
        ask(client, "hi")
    with pytest.raises(llmcassette.CassetteMiss, match="OPENAI_API_KEY is not set"):  # noqa: SIM117
        with llmcassette.use(path, record_mode="new_episodes"):
            keyless = openai.OpenAI(base_url=f"{server.url}/v1")
            assert ask(keyless, "hi") == "echo: hi"
            assert "ANTHROPIC_API_KEY" not in os.environ
            ask(keyless, "new")
    assert "OPENAI_API_KEY" not in os.environ
    with pytest.raises(llmcassette.CassetteMiss, match="OPENAI_API_KEY is not set"):
        ask(keyless, "outside any cassette")
    with llmcassette.use(path, placeholder_keys=False):
        assert "OPENAI_API_KEY" not in os.environ
    assert len(server.seen) == 1
