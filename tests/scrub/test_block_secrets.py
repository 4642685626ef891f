"""A credential that any call of a block used, and the tokens that servers issue."""

import httpx
import pytest
from fake import as_json
from helpers import ask, stored, texts

import llmcassette

OPAQUE = "9f8e7d6c5b4a39281706f5e4"
OTHER = OPAQUE[::-1]


def search(url, key):
    return httpx.get(f"{url}/search", headers={"x-subscription-token": key})


def test_the_credential_of_a_replayed_call_is_kept_out_of_a_new_recording(server, client, path):
    with llmcassette.use(path):
        search(server.url, OTHER)
    with llmcassette.use(path, record_mode="new_episodes"):
        search(server.url, OPAQUE)
        ask(client, f"it failed with {OPAQUE}")
    assert len(server.seen) == 2 and OPAQUE not in path.read_text()


@pytest.mark.parametrize("sent", [{"headers": {"x-api-key": OPAQUE}}, {"json": {"api_key": OPAQUE}}])
def test_so_is_that_of_an_ignored_host(server, client, path, sent):
    for _ in range(2):
        with llmcassette.use(path, ignore_hosts=["localhost"]):
            ask(client, f"before {OPAQUE}")
            httpx.post(server.url.replace("127.0.0.1", "localhost"), **sent)
            ask(client, f"after {OPAQUE}")
    assert len(stored(path)) == 2 and OPAQUE not in path.read_text()


def test_a_later_credential_leaves_a_file_that_was_saved_already(server, client, path):
    cassette = llmcassette.use(path).start()
    ask(client, f"use {OPAQUE}", stream=True)
    search(server.url, OPAQUE)
    cassette.stop()
    assert OPAQUE not in path.read_text() and texts(path)[0] == "echo: use llmcassette-redacted"
    with llmcassette.use(path, record_mode="none"):
        ask(client, f"use {OTHER}", stream=True)
        search(server.url, OTHER)


def test_content_in_the_place_of_a_later_credential_fails_the_block(server, client, path):
    with llmcassette.use(path):
        ask(client, f"use {OPAQUE}")
        search(server.url, OPAQUE)
    with pytest.raises(llmcassette.CassetteMiss, match="something else"), llmcassette.use(path):
        ask(client, "use internationalization")
        search(server.url, OPAQUE)


@pytest.mark.parametrize(
    ("ending", "reply"),
    [
        ("/v1/conversations/7/token", {"access_token": OPAQUE}),
        ("/x", [{"a": {"b": {"c": {"refreshToken": OPAQUE}}}}]),
        ("/v1/realtime/sessions", {"client_secret": {"value": OPAQUE}}),
        ("/v1/assistants/1", {"tools": [{"type": "mcp", "headers": {"X-Own-Name": OPAQUE}}]}),
    ],
)
def test_an_issued_token_goes_at_any_path_and_depth(server, path, ending, reply):
    server.routes[ending] = as_json(reply)
    with llmcassette.use(path):
        httpx.post(server.url + ending)
    assert OPAQUE not in path.read_text()


@pytest.mark.parametrize(
    ("ending", "sent", "reply", "is_exchange"),
    [
        ("/v1/payment_intents", {"amount": 5}, {"id": "pi_1", "client_secret": OPAQUE}, False),
        ("/v1/checkout/sessions", {}, {"id": "cs_1", "client_secret": OPAQUE}, False),
        ("/auth/signup", {"password": "x"}, {"access_token": OPAQUE}, False),
        ("/user/tokens", {"name": "ci"}, {"id": 7, "token": OPAQUE}, False),
        ("/graphql", {"query": "mutation { createUser { accessToken } }"}, {"data": {"accessToken": OPAQUE}}, False),
        ("/graphql", {"query": "mutation { login { accessToken } }"}, {"data": {"accessToken": OPAQUE}}, True),
        ("/oauth", {"grant_type": "client_credentials"}, {"access_token": OPAQUE}, True),
        ("/api/login", {"password": "x"}, {"id": 7, "token": OPAQUE}, True),
        ("/v1/accounts/a:generateAccessToken", {}, {"accessToken": OPAQUE}, True),
    ],
)
def test_only_a_token_exchange_is_sent_again(server, path, ending, sent, reply, is_exchange):
    server.routes[ending] = as_json(reply)
    for _ in range(2):
        with llmcassette.use(path, record_mode="new_episodes"):
            httpx.post(server.url + ending, json=sent)
    assert len(server.seen) == 1 + is_exchange and len(stored(path)) == 1 and OPAQUE not in path.read_text()


def test_the_token_of_a_repeated_exchange_is_a_secret_too(server, path):
    server.routes["/token"] = [as_json({"access_token": token}) for token in (OPAQUE, OTHER)]
    for ending in ("/a", "/b"):
        with llmcassette.use(path, record_mode="new_episodes"):
            token = httpx.post(f"{server.url}/token").json()["access_token"]
            httpx.post(server.url + ending, json={"as": [token]})
    assert len(stored(path)) == 3 and OTHER not in path.read_text()


def test_a_credential_that_an_auth_flow_has_replaced_is_still_known(server, path):
    first = "h7Qx92LmPz41TkVb83"

    def with_two_tokens(request):
        for token in (first, "k2Wd55NnRy07UjXc19"):
            request.headers["authorization"] = f"Bearer {token}"
            yield request

    auth = type("TwoTokens", (httpx.Auth,), {"auth_flow": staticmethod(with_two_tokens)})()
    with llmcassette.use(path, ignore_hosts=["localhost"]):
        httpx.get(server.url.replace("127.0.0.1", "localhost"), auth=auth)
        httpx.post(f"{server.url}/echo", content=f"it was {first}")
    assert texts(path) == ["POST /echo it was llmcassette-redacted"]
