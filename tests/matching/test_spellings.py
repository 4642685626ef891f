"""Requests that an API defines as the same."""

import httpx
import pytest
import vcr
from fake import as_json
from helpers import TOOLS, user

import llmcassette
from llmcassette import CassetteMiss

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
HI, IN_PARTS = {"messages": user("hi")}, {"messages": user([{"type": "text", "text": "hi"}])}


def tool_use(arguments):
    return {"messages": user([{"type": "tool_use", "id": "a", "name": "f", "input": arguments}])}


@pytest.mark.parametrize(
    ("target", "one", "other", "same"),
    [
        (CHAT, HI, IN_PARTS, True),
        (CHAT, HI, {"messages": [{"role": "user", "content": "hi", "name": None}]}, True),
        (CHAT, HI | {"tools": TOOLS}, HI | {"tools": TOOLS, "tool_choice": "auto", "n": 1.0}, True),
        (CHAT, HI, HI | {"n": 2}, False),
        (CHAT, HI, HI | {"n": True}, False),
        (CHAT, HI, HI | {"tool_choice": "required"}, False),
        (CHAT, HI, {"messages": user([{"type": "text", "text": text} for text in "hi"])}, False),
        (CHAT, HI | {"tools": [{"default": None}]}, HI | {"tools": [{}]}, False),
        (MESSAGES, HI | {"system": "s"}, IN_PARTS | {"system": [{"type": "text", "text": "s"}]}, True),
        (MESSAGES, HI, HI | {"tool_choice": {"type": "auto"}}, True),
        (MESSAGES, HI, {"messages": user([{"type": "text", "text": "hi", "citations": None}])}, True),
        (MESSAGES, HI, {"messages": user([{"type": "text", "text": "hi", "cache_control": {}}])}, False),
        (MESSAGES, tool_use({"city": None}), tool_use({}), False),
        (RESPONSES, {"input": "hi"}, {"input": user([{"type": "input_text", "text": "hi"}]), "store": True}, True),
        (RESPONSES, {"input": "hi"}, {"input": [{"role": "system", "content": "hi"}]}, False),
        ("/v1/models/m:generateContent", {"contents": []}, {"contents": [], "generationConfig": {}}, True),
        (CHAT, HI, HI | {"logit_bias": {}, "stop": [], "metadata": {}}, True),
        (CHAT, HI, HI | {"web_search_options": {}}, False),
        (MESSAGES, HI | {"tools": [{"name": "f"}]}, HI | {"tools": [{"name": "f", "max_uses": None}]}, True),
        (MESSAGES, HI | {"tools": [{"name": "f"}]}, HI | {"tools": [{"name": "f", "allowed_domains": []}]}, False),
        (MESSAGES, HI, HI | {"stop_sequences": [], "metadata": {"user_id": None}}, True),
        (RESPONSES, {"input": "hi"}, {"input": "hi", "include": [], "tools": [], "reasoning": {"effort": None}}, True),
        (
            "/model/m/converse",
            HI,
            HI | {"additionalModelRequestFields": {}, "inferenceConfig": {"stopSequences": []}},
            True,
        ),
        ("/v1/models/m:generateContent", {"contents": []}, {"contents": [], "safetySettings": []}, True),
        ("/v1/models/m:generateContent", {"contents": []}, {"contents": [], "tools": [{"googleSearch": {}}]}, False),
        ("/shop", HI, IN_PARTS, False),
    ],
    ids=lambda _: "",
)
def test_another_spelling_replays_and_another_meaning_misses(server, tmp_path, target, one, other, same):
    server.routes[target] = as_json({})
    for number, (recorded, asked) in enumerate([(one, other), (other, one)]):
        with llmcassette.use(tmp_path / f"{number}.json"):
            httpx.post(server.url + target, json=recorded | {"model": "m"})
        try:
            with llmcassette.use(tmp_path / f"{number}.json") as cassette:
                httpx.post(server.url + target, json=asked | {"model": "m"})
        except CassetteMiss:
            pass
        assert cassette.play_count == same


def test_a_miss_lists_only_the_differences_that_count(server, path):
    server.routes[MESSAGES] = as_json({})
    with llmcassette.use(path):
        httpx.post(server.url + MESSAGES, json={"model": "m", "system": "Rhyme.", "messages": user("On 2020-01-01")})
    parts = [[{"type": "text", "text": text}] for text in ("Rhyme.", "On 2021-01-01")]
    with pytest.raises(CassetteMiss) as miss, llmcassette.use(path):
        body = {"model": "m", "system": parts[0], "messages": user(parts[1]), "tools": []}
        httpx.post(server.url + MESSAGES, json=body)
    message = str(miss.value)
    assert "messages.0.content: On [-2020" in message and "ignore=[llmcassette.DATE]" in message
    assert "Rhyme" not in message and "tools" not in message


@pytest.mark.parametrize("registered", [False, True])
def test_an_exact_match_wins(server, path, registered):
    def texts(*bodies):
        with llmcassette.register(vcr.VCR()).use_cassette(str(path)) if registered else llmcassette.use(path):
            replies = [httpx.post(server.url + CHAT, json=body | {"model": "m"}).json() for body in bodies]
        return [reply["choices"][0]["message"]["content"] for reply in replies]

    server.say = lambda _: str(len(server.seen))
    assert texts(HI, IN_PARTS) == ["1", "2"]
    assert texts(IN_PARTS, HI) == ["2", "1"]
    assert texts(HI | {"n": 1}) == ["1"]
