"""Fields that are named like secrets, or that an SDK calls sensitive."""

import base64
import json
import random
import string

import httpx
import pytest
from fake import as_json
from helpers import ask, command, round_trip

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


def test_a_binary_secret_replays_as_the_mark_in_bytes(server, path):
    boto3 = pytest.importorskip("boto3")
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    store = boto3.client("secretsmanager", endpoint_url=server.url, **keys)
    in_base64 = base64.b64encode(OPAQUE.encode()).decode()
    server.routes["/"] = as_json({"Name": "db", "SecretBinary": in_base64})
    for mode, expected in ("once", OPAQUE), ("none", MARKER):
        with llmcassette.use(path, record_mode=mode):
            store.put_secret_value(SecretId="db", SecretBinary=OPAQUE.encode(), ClientRequestToken="t" * 32)
            assert store.get_secret_value(SecretId="db")["SecretBinary"] == expected.encode()
    assert in_base64 not in path.read_text() and command("check", path).returncode == 0


@pytest.mark.parametrize("wrap", [dict, lambda operation: [operation]], ids=["alone", "in a batch"])
def test_a_password_within_a_graphql_document_goes(server, path, wrap):
    def log_in(name, password):
        query = f'mutation In {{ login(name: "{name}", password:"{password}", sortKey: "{OPAQUE}") {{ id }} }}'
        httpx.post(f"{server.url}/graphql", json=wrap({"query": query}))

    server.routes["/graphql"] = as_json({"data": {"login": {"id": 1}}})
    for mode, password in ("once", r"hunter\"2"), ("none", "another"):
        with llmcassette.use(path, record_mode=mode):
            log_in("ann", password)
    assert "hunter" not in path.read_text() and OPAQUE in path.read_text()
    with pytest.raises(llmcassette.CassetteMiss, match="bob"), llmcassette.use(path):
        log_in("bob", "another")
