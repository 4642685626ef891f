"""An id gets its stand-in everywhere or nowhere, and the stand-ins make no noise in a diff."""

import anthropic
import httpx
import pytest
from fake import as_json, fresh
from helpers import TOOLS, ask, new_run, stored, texts, user

import llmcassette
from llmcassette import CassetteMiss


def chat(server, **fields):
    return httpx.post(f"{server.url}/v1/chat/completions", json={"model": "m", "messages": user("hi"), **fields}).json()


@pytest.mark.parametrize("call_id", ["tool_weather_3ufTt1zQx0Yb7kLm9PwA", "call_0", "7"])
def test_an_id_that_a_reply_repeats_stays_one_id(server, path, call_id):
    message = {"tool_calls": [{"id": call_id}], "reasoning_details": [{"id": call_id}]}
    server.routes["/v1/chat/completions"] = as_json({"id": fresh("gen-"), "choices": [{"message": message}]})
    for mode in ("once", "none"):
        with llmcassette.use(path, record_mode=mode):
            got = chat(server)["choices"][0]["message"]
            chat(server, messages=[got])
        assert got["tool_calls"] == got["reasoning_details"]
    assert (got == message) == (len(call_id) < 9)


def test_an_id_that_is_quoted_while_its_stream_is_open(server, client, path):
    for mode in ("once", "none"):
        cassette = llmcassette.use(path, record_mode=mode)
        cassette.start()
        for chunk in client.chat.completions.create(model="m", messages=user("hi"), stream=True):
            assert httpx.get(f"{server.url}/log/{chunk.id}").text == f"GET /log/{chunk.id} "
        cassette.stop()
    assert chunk.id.startswith("rec-")


@pytest.mark.recent_clients
def test_the_ids_of_a_thread_stay_real_and_count(server, path):
    create = anthropic.Anthropic(base_url=server.url, api_key="k").beta.messages.create

    def talk(call_id=None):
        first = create(model="m", max_tokens=1, messages=user("hi"), tools=[{"name": "f"}], thread={"type": "create"})
        result = {"type": "tool_result", "tool_use_id": call_id or first.content[0].id, "content": "rain"}
        create(model="m", max_tokens=1, messages=user([result]), thread={"previous_message_id": first.id})
        return first.id, first.content[0].id

    with llmcassette.use(path):
        live = talk()
    with llmcassette.use(path):
        assert talk() == live
    with pytest.raises(CassetteMiss, match="tool_use_id"), llmcassette.use(path):
        talk("toolu_another")


@pytest.mark.parametrize("arguments", [{}, {"stream": True}, {"stream": True, "tools": TOOLS}])
def test_a_new_prompt_with_the_old_answer_changes_its_own_line_alone(server, client, path, arguments):
    server.say = lambda _: "yes"
    versions = []
    for prompt in ("old", "new"):
        new_run()
        with llmcassette.use(path, record_mode="all"):
            [ask(client, each, **arguments) for each in ("before", prompt, "after")]
        versions.append(path.read_text().splitlines())
    assert [new.strip() for old, new in zip(*versions, strict=True) if old != new] == ['"content": "new"']


def test_an_inherited_id_is_not_given_out_again(server, path):
    server.say = lambda _: "yes"
    for mode, prompts in ("all", "a"), ("all", "b"), ("all", "ab"), ("all", "c"), ("new_episodes", "cab"):
        new_run()
        with llmcassette.use(path, record_mode=mode):
            [chat(server, messages=user(prompt)) for prompt in prompts]
        assert len({each["response"]["body"]["__data__"]["id"] for each in stored(path)}) == len(prompts)


def test_equal_requests_that_inherit_keep_their_order(server, client, path):
    for prompt, answers in ("old", "12"), ("new", "21"):
        new_run()
        server.say = lambda _, answers=iter(answers): next(answers)  # noqa: B008
        with llmcassette.use(path, record_mode="all"):
            ask(client, prompt), ask(client, prompt)
    assert texts(path) == ["2", "1"]


def test_a_new_etag_that_a_later_request_quotes_still_replays(server, path):
    server.routes["/x"] = lambda _: as_json({}, etag=f'"{fresh("")}"')
    for mode in ("once", "all", "none"):
        with llmcassette.use(path, record_mode=mode):
            etag = httpx.get(f"{server.url}/x").headers["etag"]
            assert httpx.put(f"{server.url}/y", headers={"if-match": etag}).is_success


@pytest.mark.parametrize(
    "options",
    [
        {"filter_sensitive_data": [("<EMAIL>", "bob@corp.test")]},
        {"before_record_response": lambda reply: reply | {"body": {"string": b'{"choices": []}'}}},
    ],
)
def test_a_new_filter_reaches_a_field_that_is_looked_past(server, path, options):
    server.routes["/v1/chat/completions"] = as_json({"choices": [], "request_id": "bob@corp.test"})
    for given in ({}, options):
        with llmcassette.use(path, record_mode="all", **given):
            chat(server)
    assert "bob@" not in path.read_text()


@pytest.mark.parametrize(
    ("target", "reply", "usage", "cached"),
    [
        ("/v1/messages", {"stop_reason": None}, "usage", "cache_read_input_tokens"),
        ("/v1/models/m:generateContent", {}, "usageMetadata", "cachedContentTokenCount"),
        ("/model/m/converse", {}, "usage", "cacheReadInputTokens"),
    ],
)
def test_a_warm_cache_is_no_new_answer(server, path, target, reply, usage, cached):
    versions = []
    for counts in ({}, {cached: 1000}):
        server.routes[target] = as_json(reply | {usage: counts})
        with llmcassette.use(path, record_mode="all"):
            httpx.post(server.url + target, json={})
        versions.append(path.read_bytes())
    assert versions[0] == versions[1]
