"""Fields that are named like secrets, or that an SDK calls sensitive."""

import json
import random
import string

import httpx
import pytest
from fake import as_json
from helpers import ask, round_trip

import llmcassette

OPAQUE, MARKER = "Zq8mT3vLx9Rb2NcY7wKd4HfJ", "llmcassette-redacted"
SECRET_NAMES = ["xi_api_key", "botToken", "signing-secret", "db_password", "password", "deepgram_key", "token"]
CONTENT_NAMES = ["max_tokens", "next_page_token", "idempotency_key", "cache_key", "sort_key", "key", "NextToken"]
CONTENT_NAMES += ["prompt_cache_key", "continuationToken", "fallback_credit_token", "object_key", "api_key_id"]


def random_word(chance):
    return "".join(chance.choices(string.ascii_letters + string.digits, k=32))


def nested(chance, value):
    for name in chance.choices(["user", "variables", "data", None], k=chance.randrange(4)):
        value = {name: value, "n": 1} if name else [value]
    return value


@pytest.mark.parametrize("name", SECRET_NAMES + CONTENT_NAMES)
def test_at_any_depth_a_secret_is_gone_and_free_to_change_while_content_counts(server, tmp_path, name):
    chance, is_secret = random.Random(name), name in SECRET_NAMES

    def send(value):
        return http.post("/x", json=nested(random.Random(shape), {name: value, "text": "hi"}))

    with httpx.Client(base_url=server.url) as http:
        for shape in range(4):
            path, sent, issued = tmp_path / f"{shape}.json", random_word(chance), random_word(chance)
            server.routes["/x"] = as_json(nested(chance, {name: issued}))
            with llmcassette.use(path):
                send(sent)
            assert [value not in path.read_text() for value in (sent, issued)] == [is_secret] * 2
            for other in random_word(chance), "", None, "test-key":
                if is_secret:
                    with llmcassette.use(path, record_mode="none"):
                        assert MARKER in send(other).text
                else:
                    with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path, record_mode="none"):
                        send(other)


@pytest.mark.parametrize("place", ["params", "data", "files"])
def test_queries_and_forms_have_such_fields_too(server, path, place):
    def send(password, token):
        fields = {"user[password]": password, "bot_token": token}
        fields = {name: (None, value) for name, value in fields.items()} if place == "files" else fields
        httpx.post(server.url + "/x", **{place: fields})

    server.routes["/x"] = as_json({})
    with llmcassette.use(path):
        send("hunter2", OPAQUE)
    assert "hunter2" not in path.read_text() and OPAQUE not in path.read_text()
    with llmcassette.use(path, record_mode="none"):
        send("other", "")


def test_what_a_reply_says_about_a_password_stays(server, path):
    server.routes["/x"] = as_json({"errors": {"password": ["is too short"]}, "labels": {"password": "Password"}})
    round_trip(server, path, lambda: httpx.post(server.url + "/x", json={"has_password": "true"}).json())
    assert MARKER not in path.read_text()


def test_a_password_that_passes_from_the_prompt_through_the_model_to_a_login_replays(server, client, path):
    for mode in "once", "none":
        with llmcassette.use(path, record_mode=mode):
            password = ask(client, "Sign in with BlueHarbour2031").split()[-1]
            httpx.post(server.url + "/x", json={"user": {"password": password}})
    assert "BlueHarbour" not in path.read_text()


@pytest.mark.parametrize(
    ("url_path", "sent", "reply", "replayed"),
    [
        ("/v1beta/credentials", {"type": "environment_variable", "value": "plain"}, {}, {}),
        ("/v1/organizations/telemetry_destinations", {"headers": {"x-team": "plain"}}, {}, {}),
        ("/v1/organizations/claude_tag/bundles/b/credentials", {"auth": {"username": "plain"}}, {}, {}),
        ("/v1alpha/auth_tokens", {}, {"name": "auth_tokens/plain"}, {"name": f"auth_tokens/{MARKER}"}),
        ("/v1/organization/admin_api_keys", {}, {"value": "plain"}, {"value": MARKER}),
        ("/v1/environments/e/work/poll", {}, {"secret": "plain"}, {"secret": MARKER}),
        ("/identities/GetWorkloadAccessToken", {}, {"workloadAccessToken": "plain"}, {"workloadAccessToken": MARKER}),
        (
            "/",
            {},
            {"SecretString": json.dumps({"host": "db.test", "password": "plain"})},
            {"SecretString": f'{{"host":"db.test","password":"{MARKER}"}}'},
        ),
    ],
)
def test_what_an_sdk_calls_sensitive_goes_whatever_its_looks(server, path, url_path, sent, reply, replayed):
    server.routes[url_path] = as_json(reply)
    for mode, expected in ("once", reply), ("none", replayed):
        with llmcassette.use(path, record_mode=mode):
            assert httpx.post(server.url + url_path, json=sent).json() == expected
    assert "plain" not in path.read_text()
