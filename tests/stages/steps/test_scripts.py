"""`llmcassette.script`. Each client is pointed at a closed port, so a call that went live would fail."""

import asyncio
import json
import math
import os
import time
from types import SimpleNamespace

import anthropic
import botocore.exceptions
import ollama
import openai
import pytest
import sdks
from google import genai
from helpers import ask, python, user

import llmcassette
from llmcassette import CassetteError, CassetteMiss, steps

# The reasons that each API gives for a tool call and for `finish="length"`.
FINISHES = {
    sdks.chat: ("tool_calls", "length"),
    sdks.responses: ("completed", "max_output_tokens"),
    sdks.messages: ("tool_use", "max_tokens"),
    sdks.gemini: ("STOP", "MAX_TOKENS"),
    sdks.ollama_chat: ("stop", "length"),
    sdks.converse: ("tool_use", "max_tokens"),
    sdks.cohere_chat: ("TOOL_CALL", "MAX_TOKENS"),
}
TEXT = "  Il fait ☀️\n\nà Paris. "
CALLS = [("weather", {"city": "São Paulo", "days": [1, 2]}), ("time", {})]


@pytest.fixture
def offline(closed_port):
    return openai.OpenAI(base_url=f"{closed_port}/v1", api_key="k", max_retries=0)


@pytest.mark.filterwarnings("ignore:The `__fields__` attribute")
@pytest.mark.parametrize("call", FINISHES)
def test_each_sdk_hears_the_same_reply_plain_and_streamed(call, closed_port):
    full = steps.reply(TEXT, [steps.tool_call(*CALLS[0]), CALLS[1]], reasoning="Let me think.")
    with llmcassette.script(full, full, *[steps.reply("Half a", finish="length")] * 2) as cassette:
        plain, streamed, *cut = (call(closed_port, stream) for stream in (False, True, False, True))
    assert plain == streamed == (TEXT, CALLS, "Let me think.", FINISHES[call][0], plain.tokens)
    assert min(plain.tokens) > 0
    assert [(each.text, each.finish) for each in cut] == [("Half a", FINISHES[call][1])] * 2
    assert [each.text for each in cassette.calls] == [TEXT, TEXT, "Half a", "Half a"]
    assert cassette.all_played and cassette.play_count == 4


def test_googles_interactions_and_claude_behind_invoke_model(closed_port):
    reply = steps.reply("one two", CALLS, reasoning="Hm.")
    with llmcassette.script(*[reply] * 4) as cassette, genai.Client(http_options={"base_url": closed_port}) as google:
        assert google.interactions.create(model="m", input="hi").steps[2].arguments == CALLS[0][1]
        events = google.interactions.create(model="m", input="hi", stream=True)
        assert [each.delta.text for each in events if each.event_type == "step.delta" and each.index == 1] == [
            "one",
            " two",
        ]
        api = anthropic.AnthropicBedrock(base_url=closed_port, aws_region="us-east-1").messages
        with api.stream(model="m", max_tokens=9, messages=user("hi")) as stream:
            assert stream.get_final_text() == api.create(model="m", max_tokens=9, messages=user("hi")).content[1].text
    assert [each.text for each in cassette.calls] == ["one two"] * 4


def test_completions_and_ollamas_generate(offline, closed_port):
    with llmcassette.script(*["one two"] * 4):
        assert offline.completions.create(model="m", prompt="p").choices[0].text == "one two"
        strict = openai.OpenAI(base_url=f"{closed_port}/v1", **sdks.STRICT)
        chunks = strict.completions.create(model="m", prompt="p", stream=True)
        assert [(each.choices[0].text, each.choices[0].finish_reason) for each in chunks] == [("one two", "stop")]
        assert ollama.Client(closed_port).generate("m", "p").response == "one two"
        chunks = ollama.Client(closed_port).generate("m", "p", stream=True)
        assert [each.response for each in chunks] == ["one", " two", ""]
    with pytest.raises(CassetteMiss, match="has no tool calls"), llmcassette.script(steps.tool_call("f", {})):
        offline.completions.create(model="m", prompt="p")


@pytest.mark.parametrize(
    ("call", "limited", "timed_out"),
    [
        (sdks.chat, openai.RateLimitError, "APITimeoutError"),
        (sdks.messages, anthropic.RateLimitError, "APITimeoutError"),
        (sdks.gemini, genai.errors.ClientError, "ReadTimeout"),
        (sdks.ollama_chat, ollama.ResponseError, "ReadTimeout"),
        (sdks.converse, botocore.exceptions.ClientError, "ReadTimeoutError"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_errors_and_timeouts_are_the_sdks_own(call, limited, timed_out, stream, closed_port):
    with llmcassette.script(steps.error(429, "Slow down"), steps.timeout()):
        with pytest.raises(limited, match="ThrottlingException.*Slow down" if call is sdks.converse else "Slow down"):
            call(closed_port, stream)
        with pytest.raises(Exception) as caught:
            call(closed_port, stream)
    assert caught.typename == timed_out


def test_an_sdks_retry_takes_the_next_step_without_the_wait(offline, monkeypatch):
    waits = []
    monkeypatch.setattr("openai._base_client.time", SimpleNamespace(**vars(time) | {"sleep": waits.append}))
    with llmcassette.script(steps.error(429, retry_after=30), {"a": "é"}) as cassette:
        assert json.loads(ask(offline.with_options(max_retries=1), "q")) == {"a": "é"}
    assert waits == [0.001]
    assert cassette.calls[0].response.headers["retry-after"] == ["30"]


def test_arguments_in_a_string_are_sent_as_they_are_and_ids_differ(offline):
    with llmcassette.script(*[steps.tool_call("f", '{"city": ')] * 2):
        answers = [offline.chat.completions.create(model="m", messages=user("q")) for _ in range(2)]
    first, second = (each.choices[0].message.tool_calls[0] for each in answers)
    assert first.function.arguments == '{"city": '
    assert first.id != second.id


def test_a_function_gets_the_request_and_its_exception_fails_the_block(offline):
    with llmcassette.script(lambda request: request.body["messages"][0]["content"].upper()):
        assert ask(offline, "echo") == "ECHO"
    with pytest.raises(KeyError, match="tools"), llmcassette.script(lambda request: request.body["tools"]):
        ask(offline, "q")
    with pytest.raises(CassetteError, match="not a NoneType"), llmcassette.script(lambda _: None):
        ask(offline, "q")


def test_a_disconnect_delivers_the_start_of_the_next_reply_which_stays(offline):
    seen, asked = [], []
    with llmcassette.script(steps.disconnect(after=3), lambda request: asked.append(request) or "a b c d"):
        with pytest.raises(Exception, match=r"peer closed|Connection error"):
            seen.extend(offline.chat.completions.create(model="m", messages=user("q"), stream=True))
        assert ask(offline, "q", stream=True) == "a b c d"
    assert [chunk.choices[0].delta.content for chunk in seen] == ["", "a", " b"]
    assert len(asked) == 1
    with llmcassette.script(steps.disconnect(after=3)), pytest.raises(openai.APIConnectionError):
        ask(offline, "q")


def test_embeddings_are_stable_unit_vectors_and_use_no_step(offline, closed_port):
    with llmcassette.script(), genai.Client(http_options={"base_url": closed_port}) as google:
        a, b = (each.embedding for each in offline.embeddings.create(model="m", input=["a", "b"], dimensions=8).data)
        same = offline.embeddings.create(model="m", input="a", dimensions=8, encoding_format="float").data[0].embedding
        assert len(offline.embeddings.create(model="m", input=[1, 2, 3]).data[0].embedding) == 1536
        assert ollama.Client(closed_port).embed("m", "a", dimensions=8).embeddings == [a]
        answer = google.models.embed_content(model="e", contents=["a", "b"], config={"output_dimensionality": 8})
        titan = sdks.bedrock(closed_port).invoke_model(modelId="titan-embed", body='{"inputText":"a","dimensions":8}')
        assert json.load(titan["body"])["embedding"] == a
    assert [each.values for each in answer.embeddings] == [a, b]
    assert a == same != b and len(a) == 8
    assert math.hypot(*a) == pytest.approx(1)


def test_a_call_past_the_end_misses_and_a_step_left_over_fails(offline):
    with pytest.raises(CassetteMiss, match="has 1 step, and none is left"), llmcassette.script("a"):
        ask(offline, "q"), ask(offline, "q")
    with (
        pytest.raises(CassetteError, match=r"1 of the script's 2 steps went unused.*'b'"),
        llmcassette.script("a", "b"),
    ):
        ask(offline, "q")
    with pytest.raises(ZeroDivisionError), llmcassette.script("a"):
        raise ZeroDivisionError


@pytest.mark.parametrize("mode", ["all", "off", "verify"])
def test_no_mode_or_ignored_host_lets_a_model_call_out(client, server, mode, monkeypatch, tmp_path):
    monkeypatch.setenv("LLMCASSETTE_RECORD_MODE", mode)
    monkeypatch.chdir(tmp_path)
    with llmcassette.script("a", ignore_localhost=True):
        assert ask(client, "q") == "a"
    with pytest.raises(CassetteMiss, match="only calls to a model"), llmcassette.script():
        client.models.list()
    assert not server.seen and not os.listdir()


def test_a_decorated_coroutine_starts_its_script_anew_each_time(closed_port):
    @llmcassette.script("one two")
    async def run():
        client = anthropic.AsyncAnthropic(base_url=closed_port)
        async with client, client.messages.stream(model="m", max_tokens=9, messages=user("q")) as stream:
            return [text async for text in stream.text_stream]

    assert asyncio.run(run()) == asyncio.run(run()) == ["one", " two"]


def test_a_child_process_gets_the_steps(closed_port):
    child = f"""
import json, urllib.request, urllib.error
for _ in range(3):
    try:
        answer = urllib.request.urlopen("{closed_port}/v1/chat/completions", b'{{"model": "m", "messages": []}}')
        print(json.load(answer)["choices"][0]["message"]["content"])
    except urllib.error.HTTPError as error:
        print(error.code)"""
    with llmcassette.script(steps.error(429), steps.timeout(), "hello") as cassette:
        assert python("-c", child, env=os.environ | cassette.env).stdout.split() == ["429", "504", "hello"]
    assert len(cassette.calls) == 3


def test_under_pytest_with_the_marker_and_the_fixture(suite, closed_port):
    suite.write(
        test_it="""
        pytestmark = pytest.mark.llmcassette
        def chat():
            return urllib.request.urlopen("http://localhost/v1/chat/completions", b'{"messages": []}').read()
        @pytest.fixture(scope="module")
        def shared(): pass
        @llmcassette.script("scripted")
        def test_script(llm_cassette):
            assert b"scripted" in chat() and llm_cassette.calls[0].text == "scripted"
        @pytest.mark.llmcassette(faults={1: "faulty"})
        def test_fault(shared):
            assert b"faulty" in chat()
        """.replace("http://localhost", closed_port)
    )
    suite.run("--llm-strict", "--llm-prune", passed=2)
    assert not suite.files()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: llmcassette.script(["a"]), "not a list"),
        (lambda: llmcassette.script(steps.timeout), "add parentheses"),
        (lambda: llmcassette.script({"a": {1}}), "cannot be written as JSON"),
        (lambda: steps.reply(finish="lenght"), "Did you mean 'length'"),
        (lambda: steps.reply(tool_calls=["f"]), "tool_calls must be"),
        (lambda: steps.error(200), "400 to 599"),
        (lambda: steps.disconnect(-1), "0 or more"),
        (lambda: llmcassette.use("x", faults={0: "a"}), "from 1"),
        (lambda: llmcassette.use("x", faults=["a"]), "must be a dict"),
    ],
)
def test_bad_steps_are_refused_at_once(make, message):
    with pytest.raises(CassetteError, match=message):
        make()
