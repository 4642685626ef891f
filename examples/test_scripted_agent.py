"""An agent's tool loop, retry and fallback, tested with no key, no server and no cassette: `pytest examples`."""

import json

import openai

import llmcassette
from llmcassette import steps

CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


def weather(arguments):
    try:
        return f"22 °C in {json.loads(arguments)['city']}"
    except (ValueError, KeyError):
        return "Error: give a JSON object with a city."


def complete(client, messages):
    try:
        return client.chat.completions.create(model="large", messages=messages, tools=TOOLS)
    except (openai.APITimeoutError, openai.InternalServerError):
        return client.chat.completions.create(model="small", messages=messages, tools=TOOLS)


def run_agent(question):
    messages = [{"role": "user", "content": question}]
    with openai.OpenAI(max_retries=1) as client:
        while (message := complete(client, messages).choices[0].message).tool_calls:
            messages.append(message)
            for call in message.tool_calls:
                messages.append({"role": "tool", "tool_call_id": call.id, "content": weather(call.function.arguments)})
    return message.content


def test_the_tool_loop():
    with llmcassette.script(steps.tool_call("weather", {"city": "Paris"}), "Sunny.") as cassette:
        assert run_agent("Weather in Paris?") == "Sunny."
    assert cassette.calls[1].request.body["messages"][-1]["content"] == "22 °C in Paris"


@llmcassette.script(steps.tool_call("weather", '{"city": '), lambda request: request.body["messages"][-1]["content"])
def test_the_model_is_told_of_its_broken_arguments():
    assert run_agent("Weather in Paris?").startswith("Error")


@llmcassette.script(steps.error(429, retry_after=20), "Sunny.")
def test_a_rate_limit_is_retried():
    assert run_agent("Weather in Paris?") == "Sunny."


def test_the_fallback_model():
    with llmcassette.script(steps.error(503), steps.timeout(), "Sunny.") as cassette:
        assert run_agent("Weather in Paris?") == "Sunny."
    assert [call.request.model for call in cassette.calls] == ["large", "large", "small"]
