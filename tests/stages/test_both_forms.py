"""`ignore=["stream"]`: one recording answers a plain call and a streamed one."""

import json
from contextlib import suppress

import httpx
import openai
import pytest
import sdks
from anthropic.lib.streaming._messages import accumulate_event
from fake import Reply, as_json, as_sse, event
from helpers import ask, shared, user
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.lib.streaming.responses import ResponseStreamState

import llmcassette
from llmcassette import CassetteMiss, json_paths, providers, steps
from llmcassette.messages import both_forms, model_output, render
from llmcassette.storage.formats import writer

EITHER = {"ignore": ["stream"], "record_mode": "none"}
CHAT = "/v1/chat/completions"
SUFFIXES = (".json", ".yaml", ".txt")


@pytest.mark.filterwarnings("ignore:The `__fields__` attribute")
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "call", [sdks.chat, sdks.responses, sdks.messages, sdks.gemini, sdks.ollama_chat, sdks.converse, sdks.cohere_chat]
)
def test_each_sdk_hears_the_same_in_the_other_form(call, stream, server, path, monkeypatch):
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "k")
    with llmcassette.script(steps.reply("It rains.", [("f", {"a": "b c"}), ("g", {})], "Hm, so.")) as script:
        call(server.url, stream)
    headers, body = render.render_whole(script.calls[0].response)
    server.routes[script.calls[0].request.endpoint] = Reply(body, 200, dict(headers)["content-type"])
    with llmcassette.use(path):
        live = call(server.url, stream)
    with llmcassette.use(path, **EITHER):
        assert call(server.url, not stream) == live
    with pytest.raises(CassetteMiss), llmcassette.use(path):
        call(server.url, not stream)
    assert (live.text, len(live.calls), len(server.seen)) == ("It rains.", 2, 1)


def test_a_chunk_of_usage_comes_only_if_it_is_asked_for(client, server, path):
    chunks = [{"choices": [{"delta": {"content": "hi"}}]}, {"choices": [], "usage": {"prompt_tokens": 1}}]
    server.routes[CHAT] = as_sse([*map(event, chunks)])
    with llmcassette.use(path):
        list(client.chat.completions.create(model="m", messages=user("q"), **sdks.WITH_USAGE))
    with llmcassette.use(path, **EITHER):
        assert ask(client, "q", stream=True) == "hi"


def test_a_recording_in_the_calls_own_form_comes_first(client, server, path):
    with llmcassette.use(path):
        ask(client, "q")
        server.routes[CHAT] = as_sse([event({"choices": [{"delta": {"content": "streamed"}}]})])
        ask(client, "q", stream=True)
    with llmcassette.use(path, **EITHER):
        assert [ask(client, "q", stream=True), ask(client, "q")] == ["streamed", "echo: q"]


def test_calls_that_share_an_index_stay_apart(client, server, path):
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": "{}"}} for name in "fg"]
    server.routes[CHAT] = as_sse([event({"choices": [{"delta": {"tool_calls": [call]}}]}) for call in calls])
    with llmcassette.use(path):
        ask(client, "q", stream=True)
    with llmcassette.use(path, **EITHER):
        message = client.chat.completions.create(model="m", messages=user("q")).choices[0].message
    assert [(each.function.name, each.function.arguments) for each in message.tool_calls] == [("f", "{}"), ("g", "{}")]


@pytest.mark.parametrize(
    ("endpoint", "reply", "why"),
    [
        (CHAT, as_sse([event({"choices": []}), event({"error": {"message": "no"}})]), "holds an error"),
        ("/v1/responses", as_sse([event({"type": "response.created", "response": {}})]), "ends before"),
        ("/talk", as_sse([event({"text": "hi"})]), "not known"),
    ],
)
def test_a_stream_that_makes_no_whole_answer_is_a_miss(server, path, endpoint, reply, why):
    server.routes[endpoint] = reply
    with llmcassette.use(path, record_errors=True):
        httpx.post(server.url + endpoint, json={"model": "m", "stream": True})
    with pytest.raises(CassetteMiss, match=why), llmcassette.use(path, **EITHER):
        httpx.post(server.url + endpoint, json={"model": "m"})


def test_an_error_answers_both_forms(client, server, path):
    server.routes[CHAT] = as_json({"error": {"message": "too long"}}, 400)
    for stream in False, True:
        with llmcassette.use(path, ignore=["stream"]), pytest.raises(openai.BadRequestError, match="too long"):
            ask(client, "q", stream=stream)
    assert len(server.seen) == 1


def in_other_form(request, base):
    forms, body, path = request.address.endpoint.forms, request.body, request.endpoint
    query, stream = dict(request.address.query), both_forms.delivery_of(request) == "whole"
    if forms.paths and path.endswith(forms.paths):
        path = path.removesuffix(forms.paths[stream]) + forms.paths[not stream]
        query = {name: value for name, value in query.items() if name != "alt"}
        query |= dict([forms.framing_parameter] if stream and forms.framing_parameter else [])
    else:
        body = body | {"stream": stream, "stream_options": {"include_usage": True} if stream else None}
    headers = {name: value for name, value in request.headers.items() if name.startswith("anthropic")}
    return {"url": base + path, "params": query, "json": body, "headers": headers}


def accumulated(endpoint, chunks):
    """The whole answer according to the SDK, for the APIs whose SDK can tell."""
    if endpoint.endswith("/chat/completions"):
        state = ChatCompletionStreamState()
        for chunk in chunks:
            for call in json_paths.objects(chunk, "choices.*.delta.tool_calls.*"):
                call["type"] = call.get("type") or "function"  # the SDK fails on the null that some servers send
            state.handle_chunk(openai.types.chat.ChatCompletionChunk.construct(**chunk))
        usage = json_paths.first(chunks[::-1], "*.usage", "*.x_groq.usage")
        return state.current_completion_snapshot.to_dict(warnings=False) | {"usage": usage}
    if endpoint.endswith("/responses"):
        state = ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
        kind = openai.types.responses.ResponseStreamEvent
        events = [state.handle_event(openai._models.construct_type(type_=kind, value=each)) for each in chunks]
        return events[-1][-1].response.to_dict(warnings=False)
    if endpoint.endswith("/messages"):
        message, buffers = None, {}
        for chunk in (each for each in chunks if each["type"] != "ping"):
            message = accumulate_event(event=chunk, current_snapshot=message, json_bufs=buffers)
        return message.to_dict(warnings=False)
    return None


def gist(endpoint, documents):
    def tidy(call):
        name, _, arguments = call.partition("(")
        return name, json.loads(arguments[:-1] or "{}")

    said = [
        (each.text, each.reasoning, [*map(tidy, each.tool_calls)]) for each in model_output.choices(endpoint, documents)
    ]
    chunks = [chunk for each in documents for chunk in (each if isinstance(each, list) else [each])]
    reasons = [
        each for chunk in chunks for each in json_paths.strings(chunk, *providers.DISPLAY.finish_reasons) if each
    ]
    reasons += json_paths.strings(chunks[-1], "interaction.status")
    return said, reasons[-1:], model_output.usage(endpoint, documents)


def model_answers(folder):
    for file in sorted(each for each in folder.rglob("*") if each.suffix in SUFFIXES):
        with suppress(llmcassette.CassetteError):  # it holds no HTTP
            for each in llmcassette.load(file):
                is_answer = each.replayable and each.request.method == "POST" and each.response.status == 200
                if is_answer and each.llm_endpoint and each.llm_endpoint.forms and each.response.documents():
                    yield file.name, each


@pytest.mark.heavy
@pytest.mark.parametrize("folder", shared("[rsv]*"))
def test_public_recordings_answer_in_the_other_form(folder, closed_port, path):
    answers = list(model_answers(folder))
    with httpx.Client() as http:
        for name, old in answers:
            path.write_bytes(writer.file_of([writer.text_of(old)]))
            with llmcassette.use(path, ignore=["stream", "host"], record_mode="none") as cassette:
                http.post(**in_other_form(old.request, closed_port))
            endpoint, new = old.request.address.endpoint, cassette.calls[0].response
            assert new.is_streaming is (both_forms.delivery_of(old.request) == "whole"), name
            assert gist(endpoint, new.documents()) == gist(endpoint, old.response.documents()), name
            stream, whole = (new, old.response) if new.is_streaming else (old.response, new)
            if by_sdk := accumulated(old.request.endpoint, stream.documents()):
                assert gist(endpoint, [by_sdk]) == gist(endpoint, whole.documents()), name
    assert answers
