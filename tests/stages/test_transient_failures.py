"""A bad key or an overload is not stored, however it is said, and a stored one has the SDK act as it did."""

import struct
import time
import zlib
from contextlib import suppress
from email.utils import formatdate

import httpx
import openai
import pytest
from fake import Reply, as_json, as_sse, event
from helpers import ask, user

import llmcassette

CHAT = "/v1/chat/completions"
DELTA = event({"choices": [{"delta": {"content": "a"}}]})


def aws_exception(name):
    fields = {b":exception-type": name, b":message-type": b"exception"}
    headers = b"".join(b"%c%b\7\0%c%b" % (len(key), key, len(value), value) for key, value in fields.items())
    message = struct.pack(">II", 18 + len(headers), len(headers))
    message += zlib.crc32(message).to_bytes(4) + headers + b"{}"
    return Reply([message + zlib.crc32(message).to_bytes(4)], content_type="application/vnd.amazon.eventstream")


PASSING = [
    ("/v1/models/m:generateContent", as_json({"error": {"details": [{"reason": "API_KEY_INVALID"}]}}, 400)),
    ("/v1/models/m:streamGenerateContent", as_sse([event({"error": {"code": 503, "status": "UNAVAILABLE"}})])),
    ("/model/m/converse", as_json({}, 403, **{"x-amzn-errortype": "ExpiredTokenException:http://internal"})),
    ("/model/m/converse-stream", aws_exception(b"throttlingException")),
    ("/bucket/key", Reply(b"<Error><Code>InvalidAccessKeyId</Code></Error>", 403, "application/xml")),
    ("/", as_json({"__type": "com.amazon.coral.service#UnrecognizedClientException"}, 400)),
    ("/v1/messages", as_sse([event({"type": "error", "error": {"type": "overloaded_error"}}, "error")])),
    ("/v1/responses", as_sse([event({"type": "response.failed", "response": {"error": {"code": "server_error"}}})])),
    ("/v1/responses", as_sse([event({"type": "error", "code": "rate_limit_exceeded"}, "error")])),
    (CHAT, as_json({"error": "Incorrect API key provided: xa***."}, 400)),
    (CHAT, as_json({"error": {"code": 429}})),
    (CHAT, as_json({"error": {"message": "Top up."}}, 402)),
    ("/v1/messages", as_json({"error": {"message": "Your credit balance is too low to access the API."}}, 400)),
    ("/model/m/converse", as_json({"Message": "Authentication failed: make sure your API Key is valid."}, 403)),
    (CHAT, as_sse([DELTA, event({"choices": [{"error": {"code": 502}}]}), event("[DONE]")])),
]
LASTING = [
    (CHAT, as_json({"error": {"code": "context_length_exceeded", "message": "over 500 tokens"}}, 400)),
    (CHAT, as_json({"choices": [{"message": {"content": "error: invalid API key, ThrottlingException"}}]})),
    (CHAT, as_sse([DELTA, event({"error": {"code": "content_filter"}})])),
    ("/model/m/converse", as_json({"message": "no access"}, 403, **{"x-amzn-errortype": "AccessDeniedException"})),
    ("/shop", as_json({"error": "unauthorized"}, 403)),
    ("/shop", as_json({"error": {"code": "card_declined"}}, 402)),
]


def post(server, target):
    return httpx.post(server.url + target, json={"model": "m", "messages": user("hi"), "input": "", "contents": []})


@pytest.mark.parametrize(("target", "reply"), PASSING)
def test_it_is_stored_only_on_request(server, path, target, reply):
    server.routes[target] = reply
    with pytest.warns(UserWarning, match="not stored; pass record_errors"), llmcassette.use(path):
        post(server, target)
    assert not path.exists()
    with llmcassette.use(path, record_errors=True):
        post(server, target)
    assert len(llmcassette.load(path)) == 1


@pytest.mark.parametrize(("target", "reply"), LASTING)
def test_what_the_request_itself_caused_is_stored(server, path, target, reply):
    server.routes[target] = reply
    with llmcassette.use(path):
        post(server, target)
    assert len(llmcassette.load(path)) == 1


@pytest.mark.parametrize("as_date", [False, True])
@pytest.mark.recent_clients
def test_a_wait_that_the_sdk_refused_is_refused_in_replay(server, client, path, as_date):
    wait = formatdate(time.time() + 3600, usegmt=True) if as_date else "3600"
    limited = [as_json({"error": {}}, 429, **{"retry-after": wait})]
    server.routes[CHAT] = lambda seen: limited.pop() if limited else server.chat(seen.json, "")
    for mode in ("once", "none"):
        with llmcassette.use(path, record_mode=mode, record_errors=True):
            with pytest.raises(openai.RateLimitError) as raised:
                ask(client, "a")
            assert ask(client, "a") == "echo: a"
    assert int(raised.value.response.headers["retry-after"]) > 120


def first_that_works(clients):
    for position, client in enumerate(clients):
        with suppress(openai.APIError):
            return position, ask(client, "a")


@pytest.mark.parametrize("retries", [0, 1])
@pytest.mark.parametrize("fallback", ["the same", "another key", "another port"])
def test_a_call_that_failed_does_not_take_the_answer_of_the_next(server, client, path, closed_port, fallback, retries):
    busy = [as_json({"error": {}}, 503, **{"retry-after-ms": "1"})] * (0 if fallback == "another port" else retries + 1)
    server.routes[CHAT] = lambda seen: busy.pop() if busy else server.chat(seen.json, "")
    other = {"the same": {}, "another key": {"api_key": "revoked"}, "another port": {"base_url": f"{closed_port}/v1"}}
    clients = [client.with_options(max_retries=retries, **other[fallback]), client]
    with pytest.warns(UserWarning, match="not stored"), llmcassette.use(path):
        assert first_that_works(clients) == (1, "echo: a")
    with llmcassette.use(path) as cassette:
        assert first_that_works(clients) == (1, "echo: a")
    assert cassette.all_played


@pytest.mark.recent_clients  # which say that an attempt is a retry
def test_an_attempt_that_the_sdk_made_good_is_not_stored(server, client, path):
    busy = [as_json({"error": {}}, 429, **{"retry-after-ms": "1"})] * 2
    server.routes[CHAT] = lambda seen: busy.pop() if busy else server.chat(seen.json, "")
    with pytest.warns(UserWarning, match="not stored"), llmcassette.use(path):
        ask(client, "a"), ask(client, "a")
    assert [each.response.status for each in llmcassette.load(path)] == [200, 200]


def test_a_folder_does_not_repeat_an_answer_in_place_of_a_failure(server, client, tmp_path):
    replies = [as_json({"error": {}}, 503), None]
    server.routes[CHAT] = lambda seen: replies.pop() or server.chat(seen.json, "")
    once = [client.with_options(max_retries=0)]
    with pytest.warns(UserWarning, match="not stored"), llmcassette.use(f"{tmp_path}/folder/"):
        assert [first_that_works(once), first_that_works(once)] == [(0, "echo: a"), None]
    with llmcassette.use(f"{tmp_path}/folder/", record_mode="none"):
        assert [first_that_works(once), first_that_works(once)] == [(0, "echo: a"), None]
