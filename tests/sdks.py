"""One question through each SDK, plain or through its stream helper, with the answers in one shape.

Each function takes a base URL and whether to stream. Where an SDK can validate strictly, it does.
"""

import json
from typing import Any, NamedTuple

import anthropic
import boto3
import botocore.config
import cohere
import ollama
import openai
from google import genai
from helpers import user
from openai.lib.streaming.chat import ChatCompletionStreamState


class Heard(NamedTuple):
    text: str
    calls: list[tuple[str, Any]]
    reasoning: str
    finish: str
    tokens: tuple[int, int]


STRICT = {"max_retries": 0, "_strict_response_validation": True}
WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}


def joined(pieces):
    return "".join(piece or "" for piece in pieces)


def chat(url, stream):
    create = openai.OpenAI(base_url=f"{url}/v1", **STRICT).chat.completions.create
    answer = create(model="m", messages=user("hi"), **WITH_USAGE if stream else {})
    if stream:
        state = ChatCompletionStreamState()
        for chunk in answer:
            state.handle_chunk(chunk)
        answer = state.current_completion_snapshot
    message, usage = answer.choices[0].message, answer.usage
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
    rest = getattr(message, "reasoning_content", ""), answer.choices[0].finish_reason
    return Heard(message.content or "", calls, *rest, (usage.prompt_tokens, usage.completion_tokens))


def responses(url, stream):
    api = openai.OpenAI(base_url=f"{url}/v1", **STRICT).responses
    if stream:
        with api.stream(model="m", input="hi") as helper:
            events = list(helper)
        answer = events[-1].response
        assert joined(each.delta for each in events if each.type == "response.output_text.delta") == answer.output_text
    else:
        answer = api.create(model="m", input="hi")
    calls = [(item.name, json.loads(item.arguments)) for item in answer.output if item.type == "function_call"]
    reasoning = joined(part.text for item in answer.output if item.type == "reasoning" for part in item.summary)
    finish = answer.incomplete_details.reason if answer.incomplete_details else answer.status
    return Heard(answer.output_text, calls, reasoning, finish, (answer.usage.input_tokens, answer.usage.output_tokens))


def messages(url, stream):
    api = anthropic.Anthropic(base_url=url, **STRICT).messages
    arguments = {"model": "m", "max_tokens": 9, "messages": user("hi")}
    if stream:
        with api.stream(**arguments) as helper:
            answer = helper.get_final_message()
    else:
        answer = api.create(**arguments)
    text, reasoning = (joined(getattr(each, name, "") for each in answer.content) for name in ("text", "thinking"))
    calls = [(block.name, block.input) for block in answer.content if block.type == "tool_use"]
    return Heard(text, calls, reasoning, answer.stop_reason, (answer.usage.input_tokens, answer.usage.output_tokens))


def gemini(url, stream):
    with genai.Client(http_options={"base_url": url}) as client:
        method = client.models.generate_content_stream if stream else client.models.generate_content
        answer = method(model="gemini", contents="hi")
        chunks = list(answer) if stream else [answer]
    parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
    text, reasoning = (joined(part.text for part in parts if part.thought is kind) for kind in (None, True))
    calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
    usage, finish = chunks[-1].usage_metadata, chunks[-1].candidates[0].finish_reason
    return Heard(text, calls, reasoning, finish, (usage.prompt_token_count, usage.candidates_token_count))


def ollama_chat(url, stream):
    answer = ollama.Client(url).chat("m", user("hi"), stream=stream)
    chunks = list(answer) if stream else [answer]
    said, last = [chunk.message for chunk in chunks], chunks[-1]
    calls = [(call.function.name, call.function.arguments) for each in said for call in each.tool_calls or ()]
    text, reasoning = joined(each.content for each in said), joined(each.thinking for each in said)
    return Heard(text, calls, reasoning, last.done_reason, (last.prompt_eval_count, last.eval_count))


def bedrock(url):
    config = botocore.config.Config(retries={"total_max_attempts": 1})
    return boto3.Session().client("bedrock-runtime", "us-east-1", endpoint_url=url, config=config)


def converse(url, stream):
    arguments = {"modelId": "m", "messages": user([{"text": "hi"}])}
    if stream:
        answer, pieces, calls = {}, [], []
        for event in bedrock(url).converse_stream(**arguments)["stream"]:
            ((_, data),) = event.items()
            answer |= data
            pieces.append(data.get("delta", {}))
            if "start" in data:
                calls.append([data["start"]["toolUse"]["name"], ""])
            elif "toolUse" in pieces[-1]:
                calls[-1][1] += pieces[-1]["toolUse"]["input"]
        calls = [(name, json.loads(text)) for name, text in calls]
        thoughts = [each.get("reasoningContent", {}) for each in pieces]
    else:
        answer = bedrock(url).converse(**arguments)
        pieces = answer["output"]["message"]["content"]
        calls = [(each["toolUse"]["name"], each["toolUse"]["input"]) for each in pieces if "toolUse" in each]
        thoughts = [each["reasoningContent"]["reasoningText"] for each in pieces if "reasoningContent" in each]
    text, reasoning = (joined(each.get("text") for each in group) for group in (pieces, thoughts))
    usage = answer["usage"]
    return Heard(text, calls, reasoning, answer["stopReason"], (usage["inputTokens"], usage["outputTokens"]))


def cohere_chat(url, stream):
    client = cohere.ClientV2("key", base_url=url)
    if stream:
        events = list(client.chat_stream(model="m", messages=user("hi")))
        answer, calls = events[-1].delta, []
        blocks = [each.delta.message.content for each in events if each.type == "content-delta"]
        for each in events:
            if each.type == "tool-call-start":
                calls.append([each.delta.message.tool_calls.function.name, ""])
            elif each.type == "tool-call-delta":
                calls[-1][1] += each.delta.message.tool_calls.function.arguments
    else:
        answer = client.chat(model="m", messages=user("hi"))
        blocks = answer.message.content
        calls = [(call.function.name, call.function.arguments) for call in answer.message.tool_calls or ()]
    text, reasoning = (joined(getattr(each, name, "") for each in blocks) for name in ("text", "thinking"))
    tokens = answer.usage.tokens.input_tokens, answer.usage.tokens.output_tokens
    return Heard(text, [(name, json.loads(each)) for name, each in calls], reasoning, answer.finish_reason, tokens)
