"""Records from a real Ollama, stops it, and replays: `pytest -m real_server`."""

import asyncio
import json
import os
import re
import subprocess
import sys
from urllib.parse import urlsplit

import anthropic
import ollama
import openai
import pytest
from helpers import ROOT, TOOLS, user, validate_labels

import llmcassette

pytestmark = pytest.mark.real_server
sys.path.insert(0, str(ROOT / "scripts"))

import real_server  # noqa: E402

QUESTION = user("What is the capital of France?")
SETTINGS = {"model": real_server.MODEL, "temperature": 0}


def sdk(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="ollama")


def chat(url):
    return sdk(url).chat.completions.create(messages=QUESTION, max_tokens=12, **SETTINGS).choices[0].message.content


def chat_streamed_async(url):
    async def talk():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="ollama") as client:
            stream = await client.chat.completions.create(messages=QUESTION, max_tokens=12, stream=True, **SETTINGS)
            return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    return asyncio.run(talk())


def tool_call(url):
    history = []
    for city in ("Rome", "Lima"):  # the model calls a tool only after two worked examples
        call = {"id": city, "type": "function", "function": {"name": "weather", "arguments": f'{{"city": "{city}"}}'}}
        history += [*user(f"Weather in {city}?"), {"role": "assistant", "content": "", "tool_calls": [call]}]
    messages = history + user("Weather in Paris?")
    stream = sdk(url).chat.completions.create(messages=messages, tools=TOOLS, max_tokens=40, stream=True, **SETTINGS)
    return [call.function.arguments for chunk in stream for call in chunk.choices[0].delta.tool_calls or ()]


def completion(url):
    stream = sdk(url).completions.create(prompt=QUESTION[0]["content"], max_tokens=12, stream=True, **SETTINGS)
    return "".join(chunk.choices[0].text for chunk in stream)


def responses(url):
    stream = sdk(url).responses.create(input=QUESTION, max_output_tokens=16, stream=True, **SETTINGS)
    return list(stream)[-1].response.output_text


def messages(url):
    client = anthropic.Anthropic(base_url=url, api_key="ollama")
    arguments = {"model": real_server.MODEL, "extra_body": {"temperature": 0}, "max_tokens": 12, "messages": QUESTION}
    with client.messages.stream(**arguments) as stream:
        return stream.get_final_text() + client.messages.create(**arguments).content[0].text


def native(url):
    stream = ollama.Client(url).chat(
        real_server.MODEL, QUESTION, stream=True, options={"temperature": 0, "num_predict": 12}
    )
    return "".join(chunk.message.content for chunk in stream)


def models(url):
    return [model.id for model in sdk(url).models.list()]


def unknown_model(url):
    with pytest.raises(openai.NotFoundError) as error:
        sdk(url).chat.completions.create(model="absent", messages=QUESTION)
    return error.value.body["message"]


def embeddings(url):
    """Ollama may refuse embeddings from a chat model; either way, the replay must be the same."""
    try:
        return len(sdk(url).with_options(max_retries=0).embeddings.create(model=real_server.MODEL, input="a").data)
    except openai.APIStatusError as error:
        return error.status_code


EXPECTED = dict.fromkeys([chat, chat_streamed_async, completion, responses, messages, native], "Paris")
EXPECTED |= {tool_call: "{", models: "smol", unknown_model: "not found", embeddings: ""}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    answers, versions = {}, {}
    with real_server.running() as url:
        for call in [*EXPECTED, *EXPECTED]:
            with llmcassette.use(folder / call.__name__, record_mode="all", record_errors=True):
                answers[call] = call(url)
            versions.setdefault(call, []).append((folder / f"{call.__name__}.json").read_bytes())
    assert not real_server.is_listening(urlsplit(url).port)
    return url, folder, answers, versions


@pytest.mark.parametrize("call", EXPECTED)
def test_it_replays_with_the_server_stopped(recorded, call):
    url, folder, answers, (first, second) = *recorded[:3], recorded[3][call]
    with llmcassette.use(folder / call.__name__, record_mode="none") as cassette:
        assert call(url) == answers[call]
    assert cassette.all_played and EXPECTED[call] in str(answers[call])
    assert first == second, "recording again changed the file"


@pytest.mark.parametrize("call", [chat, chat_streamed_async, tool_call, native, models])
def test_its_data_is_valid_as_its_type(recorded, call):
    assert validate_labels(recorded[1] / f"{call.__name__}.json")


def test_verify_finds_the_same_answers_and_then_a_changed_finish_reason(tmp_path):
    def calls(url):
        return [call(url) for call in (chat, chat_streamed_async, responses, messages, native, tool_call)]

    path = tmp_path / "verify.json"
    with real_server.running() as url:
        with llmcassette.use(path):
            live = calls(url)
        with llmcassette.use(path, record_mode="verify"):
            assert calls(url) == live
        path.write_text(re.sub(r'"finish_reason": "\w+"', '"finish_reason": "content_filter"', path.read_text()))
        with pytest.raises(llmcassette.CassetteError, match="is changed"), llmcassette.use(path, record_mode="verify"):
            calls(url)


def test_a_child_process_is_recorded_through_the_proxy(tmp_path):
    def child(cassette):
        body = json.dumps({"messages": QUESTION, "max_tokens": 12, "stream": True, **SETTINGS})
        subprocess.run(
            ["curl", "-sf", "-d", body, f"{url}/v1/chat/completions"], env=os.environ | cassette.env, check=True
        )

    with real_server.running() as url, llmcassette.use(tmp_path / "child.json") as cassette:
        child(cassette)
    with llmcassette.use(tmp_path / "child.json") as cassette:
        child(cassette)
    assert cassette.play_count == 1 and "Paris" in cassette.recordings[0].text
