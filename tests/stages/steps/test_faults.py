"""The option `faults`, and `cassette.calls`."""

import asyncio
import json
import os
import urllib.request

import aiohttp
import openai
import pytest
import requests
from fake import as_json
from helpers import KEY, ask, python, record, texts, user

import llmcassette
from llmcassette import CassetteError, CassetteMiss, steps

STREAMED = {"model": "m", "messages": user("a b c"), "stream": True}


def until_broken(client):
    chunks = []
    with pytest.raises(Exception, match=r"peer closed|Connection error"):
        chunks.extend(client.chat.completions.create(**STREAMED))
    return [chunk.choices[0].delta.content for chunk in chunks]


@pytest.mark.parametrize("record_errors", [False, True])
def test_a_fault_is_never_stored_and_uses_up_no_recording(client, server, path, record_errors):
    for _ in ("record", "replay"):
        with llmcassette.use(path, faults={1: steps.error(429), 3: "odd"}, record_errors=record_errors) as cassette:
            assert [ask(client, text) for text in "abb"] == ["echo: a", "odd", "echo: b"]
        assert [each.response.status for each in cassette.calls] == [429, 200, 200, 200]
        assert (texts(path), len(server.seen)) == (["echo: a", "echo: b"], 2)


@pytest.mark.parametrize("retries", [True, False])
def test_a_disconnect_cuts_the_same_answer_live_and_replayed(client, server, path, retries):
    runs = []
    for _ in ("record", "replay"):
        with llmcassette.use(path, faults={1: steps.disconnect(after=2), 2: steps.disconnect(after=3)}):
            runs.append((until_broken(client), until_broken(client), retries and ask(client, "a b c", stream=True)))
    (stored,) = llmcassette.load(path)
    pieces = [chunk["choices"][0]["delta"].get("content") for chunk in stored.response.body]
    assert runs == [(pieces[:2], pieces[:3], retries and "echo: a b c")] * 2
    assert (stored.text, stored.response.error, len(server.seen)) == ("echo: a b c", None, 1)


def test_a_disconnect_that_has_no_answer_to_cut_is_a_miss(client, path):
    with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none", faults={1: steps.disconnect(1)}):
        ask(client, "a", stream=True)


def by_requests(url, seen):
    seen.extend(requests.post(url, json=STREAMED, stream=True).iter_lines())


def by_urllib(url, seen):
    answer = urllib.request.urlopen(url, json.dumps(STREAMED).encode())
    seen.extend(iter(answer.read1, b""))


def by_aiohttp(url, seen):
    async def run():
        async with aiohttp.ClientSession() as session, session.post(url, json=STREAMED) as answer:
            async for line in answer.content:
                seen.append(line)

    asyncio.run(run())


@pytest.mark.parametrize(
    ("post", "timeout"), [(by_requests, requests.ReadTimeout), (by_urllib, TimeoutError), (by_aiohttp, TimeoutError)]
)
@pytest.mark.parametrize("mode", ["once", "off"])
def test_other_clients_get_their_own_exceptions(post, timeout, mode, server, path):
    url, seen = f"{server.url}/v1/chat/completions", []
    with llmcassette.use(path, record_mode=mode, faults={1: steps.timeout(), 2: steps.disconnect(after=2)}):
        with pytest.raises(timeout):
            post(url, seen)
        with pytest.raises(Exception) as caught:
            post(url, seen)
    assert caught.typename in ("ChunkedEncodingError", "IncompleteRead", "ClientPayloadError")
    assert b"".join(seen).count(b"data:") == 2
    assert path.exists() is (mode == "once")


def test_a_child_process_gets_a_cut_stream(server, path):
    child = f"""
import urllib.request
answer = urllib.request.urlopen("{server.url}/v1/chat/completions", {json.dumps(STREAMED).encode()})
for piece in iter(answer.read1, b""): print(piece)"""
    with llmcassette.use(path, faults={1: steps.disconnect(after=2)}) as cassette:
        done = python("-c", child, env=os.environ | cassette.env)
    assert done.stdout.count("data:") == 2 and "IncompleteRead" in done.stderr
    assert texts(path) == ["echo: a b c"]


def test_only_model_calls_count_and_an_unreached_fault_fails(client, server, path):
    server.routes["/tool"] = as_json({})
    unreached = pytest.raises(CassetteError, match=r"fault for call 2 was never reached: the block made 1 model call$")
    with unreached, llmcassette.use(path, faults={2: steps.timeout()}):
        requests.post(f"{server.url}/tool", json={})
        ask(client, "a")
    assert len(llmcassette.load(path)) == 2


def test_calls_hold_what_was_sent_and_not_what_was_recorded(client, path):
    record(client, path, "old")
    with llmcassette.use(path, ignore=["messages"], filter_post_data_parameters=["user"]) as cassette:
        ask(client, "new", user="me", extra_headers={"X-Tenant": "t"})
    (call,) = cassette.calls
    assert (call.request.body["messages"], call.request.body["user"], call.text) == (user("new"), "me", "echo: old")
    assert call.request.headers["x-tenant"] == "t" and KEY not in str(call.request.headers)


def test_calls_hold_live_answers_that_are_not_stored(client, server, path):
    server.routes["/v1/chat/completions"] = as_json({"error": {"message": "busy"}}, 503)
    with pytest.warns(match="not stored"), llmcassette.use(path) as cassette, pytest.raises(openai.InternalServerError):
        ask(client.with_options(max_retries=0), "a")
    assert [each.response.body for each in cassette.calls] == [{"error": {"message": "busy"}}]
    assert llmcassette.use(path).calls == []


@pytest.mark.parametrize(("repeats", "live_calls"), [(False, [1, 2, 3]), (True, [1, 1, 1])])
def test_an_answer_that_stays_for_the_retry_is_repeated_only_on_request(server, client, path, repeats, live_calls):
    with llmcassette.use(path, allow_playback_repeats=repeats, faults={1: steps.disconnect(after=2)}):
        until_broken(client)
        for so_far in live_calls:
            assert ask(client, "a b c", stream=True) == "echo: a b c" and len(server.seen) == so_far


def test_a_fault_sends_no_call_that_block_network_forbids(server, client, path):
    options = {"record_mode": "off", "block_network": True, "faults": {1: steps.disconnect(after=2)}}
    with pytest.raises(CassetteMiss, match="block_network"), llmcassette.use(path, **options):
        client.chat.completions.create(**STREAMED)
    assert not server.seen
