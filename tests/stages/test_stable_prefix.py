"""`stable_prefix`: a call that continues another begins as that one did."""

import copy
import json
from contextlib import nullcontext

import httpx
import pytest
from helpers import user
from matching.test_generated_conversations import APIS

import llmcassette
from llmcassette import CassetteError, steps

SYSTEM = {
    "responses": lambda text: {"instructions": text},
    "anthropic": lambda text: {"system": text},
    "gemini": lambda text: {"systemInstruction": {"parts": [{"text": text}]}},
    "bedrock": lambda text: {"system": [{"text": text}]},
}
URL = "http://127.0.0.1:9"  # a script sends nothing


def conversation(name, *, clock=("9:00", "9:00", "9:00"), edit=lambda body: None, url=URL):
    api, history = APIS[name], []
    for turn, time in enumerate(clock):
        history.append(api.turn("user", f"Question {turn}"))
        body = {"model": "m", "stream": False, api.field: list(history), **api.tools}
        if name in SYSTEM:
            body |= SYSTEM[name](f"It is {time} now.")
        else:
            body[api.field].insert(0, api.turn("system", f"It is {time} now."))
        if turn == 2:
            edit(body := copy.deepcopy(body))
        httpx.post(url + api.path, json=body).raise_for_status()
        history += api.exchange("call_1", "rain") if turn == 0 else [api.turn("assistant", f"Answer {turn}")]


def scripted(name):
    call = steps.tool_call("weather", {"n": 1} if name == "anthropic" else {})
    return llmcassette.script(call, "Answer 1", "Answer 2", stable_prefix=True)


for_each_api = pytest.mark.parametrize("name", ["openai", "responses", "anthropic", "gemini", "bedrock"])


@for_each_api
def test_a_conversation_that_only_grows_passes(name):
    with scripted(name) as cassette:
        conversation(name)
    assert len(cassette.calls) == 3


@for_each_api
@pytest.mark.parametrize(
    ("clock", "calls"),
    [(("9:00", "9:01", "9:01"), "2 continues call 1"), (("9:00", "9:00", "9:01"), "3 continues call 2")],
)
def test_a_clock_in_the_system_prompt_fails_with_the_changed_words(name, clock, calls):
    with pytest.raises(CassetteError, match=calls + r"(.|\n)*It is \[-9:00-\]\{\+9:01\+\} now"), scripted(name):
        conversation(name, clock=clock)


def more_tools(body):
    (tools := body.get("toolConfig", body)["tools"]).insert(
        0, json.loads(json.dumps(tools[0]).replace("weather", "time"))
    )


def without_first_question(body):
    history = body.get("messages") or body.get("input") or body["contents"]
    del history[history[0].get("role") == "system"]


@for_each_api
@pytest.mark.parametrize("edit", [more_tools, without_first_question])
def test_other_tools_or_a_shortened_history_fail(name, edit):
    with pytest.raises(CassetteError, match="3 continues call 2"), scripted(name):
        conversation(name, edit=edit)


def test_cache_marks_may_move():
    def for_anthropic(body):
        body["messages"][0]["content"] = [
            {"type": "text", "text": "Question 0", "cache_control": {"type": "ephemeral"}}
        ]

    def for_bedrock(body):
        body["messages"][0]["content"].append({"cachePoint": {"type": "default"}})

    for name, edit in ("anthropic", for_anthropic), ("bedrock", for_bedrock):
        with scripted(name) as cassette:
            conversation(name, edit=edit)
        assert len(cassette.calls) == 3


def test_separate_conversations_and_examples_continue_nothing():
    example = [*user("good"), {"role": "assistant", "content": "yes"}]
    with llmcassette.script(*["yes"] * 6, stable_prefix=True) as cassette:
        for messages in (*([*example, *user(text)] for text in "ab"), user("c"), user("d")):
            httpx.post(f"{URL}/v1/chat/completions", json={"model": "m", "messages": messages})
        for text in "cd":
            messages = [*user(text), {"role": "assistant", "content": "yes"}, *user("sure?")]
            httpx.post(f"{URL}/v1/chat/completions", json={"model": "m", "messages": messages})
    assert cassette.all_played


@pytest.mark.parametrize("instructions", ["Be brief.", "Be long."])
@pytest.mark.recent_clients
def test_behind_a_previous_response_the_instructions_count(client, instructions):
    fails = nullcontext() if instructions == "Be brief." else pytest.raises(CassetteError, match="instructions")
    with fails, llmcassette.script("a", "b", stable_prefix=True):
        first = client.responses.create(model="m", input="One", instructions="Be brief.")
        client.responses.create(model="m", input="Two", instructions=instructions, previous_response_id=first.id)


@pytest.mark.parametrize("options", [{"record_mode": "none"}, {"record_mode": "off"}, {"live": ["models"]}])
def test_it_holds_in_a_replay_and_for_live_calls(server, client, path, options):
    def talk():
        messages = user("One")
        for time in ("9:00", "9:01"):
            system = {"role": "system", "content": f"It is {time}."}
            answer = client.chat.completions.create(model="m", messages=[system, *messages]).choices[0].message.content
            messages += [{"role": "assistant", "content": answer}, *user("Two")]

    with llmcassette.use(path):
        talk()
    with pytest.raises(CassetteError, match="prompt cache"), llmcassette.use(path, stable_prefix=True, **options):
        talk()


def after(answer, held, *, system="It is 9:01.", question="Hello", first=None, second=None):
    """Two calls, of which the second holds an answer."""
    history = [{"role": "system", "content": system}, *user(question), {"role": "assistant", "content": held}]
    with llmcassette.script(answer, "Bye.", stable_prefix=True) as cassette:
        start = [{"role": "system", "content": "It is 9:00."}, *user("Hello")]
        for messages, more in (start, first), ([*history, *user("More")], second):
            httpx.post(f"{URL}/v1/chat/completions", json={"model": "m", "messages": messages} | (more or {}))
    return cassette


def test_a_short_answer_in_an_unrelated_history_continues_nothing():
    assert after("Yes", "Yes", question="Are you there?").all_played


def test_another_model_has_another_cache():
    assert after("Sunny.", "Sunny.", second={"model": "mini"}).all_played


def test_an_answer_is_known_without_its_thoughts():
    with pytest.raises(CassetteError, match="9:00"):
        after("<think>Let me see.</think>Sunny.", "Sunny.")


def test_the_order_of_a_tools_properties_counts():
    def tools(names):
        schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}}
        return {"tools": [{"type": "function", "function": {"name": "w", "parameters": schema}}]}

    with pytest.raises(CassetteError, match="order_of_properties"):
        after("Sunny.", "Sunny.", system="It is 9:00.", first=tools("ab"), second=tools("ba"))
