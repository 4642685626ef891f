"""The values of key variables stay off the disk, and their cassettes replay with other keys or none."""

import json
import os

import httpx
import pytest
from helpers import KEY, ask, command, stored

import llmcassette

NAME, MARKER = "SHOP_API_KEY", "llmcassette-redacted"
VALUE, OTHER = "q7Lr2XtnE4MI/K9dDeNG/bPxR3iCYu8Zt2LmV9cH", "0b9f6c1e-7a52-4c0e-9d35-2f1a8e6b4c77"


@pytest.fixture(autouse=True)
def variable(monkeypatch):
    monkeypatch.setenv(NAME, VALUE)


@pytest.mark.parametrize(
    ("in_variable", "quoted"),
    [
        (OTHER, OTHER),
        ("local", "local"),
        (f"llmcassette-placeholder-for-{NAME}",) * 2,
        *((None, quoted) for quoted in ("", "None", "dummy-key", VALUE, OTHER)),
    ],
)
def test_a_quoted_value_replays_with_another_key_or_none(client, path, monkeypatch, in_variable, quoted):
    def converse(key, region="eu"):
        answer = ask(client, f"{NAME}={key}\nREGION={region}\nOPENAI_API_KEY={KEY}", stream=True)
        return ask(client, f"You said: {answer}")

    with llmcassette.use(path):
        converse(VALUE)
    assert VALUE[:12] not in path.read_text()
    monkeypatch.setenv(NAME, in_variable) if in_variable else monkeypatch.delenv(NAME)
    with llmcassette.use(path, record_mode="none"):
        assert f"{NAME}={MARKER}\n" in converse(quoted)
    for key, region in (quoted, "us"), ("internationalization", "eu"), ("report-2024.pdf", "eu"):
        with pytest.raises(llmcassette.CassetteMiss) as miss, llmcassette.use(path, record_mode="none"):
            converse(key, region)
        assert VALUE[:12] not in str(miss.value)


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("PGPASSWORD", "k7#Vq2!xLp$9zR@4", True),
        ("AWS_BEARER_TOKEN_BEDROCK", "Zq8mT3vLx9Rb2NcY7wKd", True),
        ("search_key_2", "5e1c9a7b3d8f4062a1b9c7d3e5f80246", True),
        ("BUILD_COMMIT", "5e1c9a7b3d8f4062a1b9c7d3e5f80246", False),
        ("CACHE_KEY", "5e1c9a7b3d8f4062a1b9c7d3e5f80246", False),
        ("KMS_KEY_ID", OTHER, False),
        ("GOOGLE_CREDENTIALS", "/home/bob/shop-5e1c9a7b3d8f4062.json", False),
        ("SECRET_KEY", "change-this-in-production", False),
    ],
)
def test_it_takes_both_the_name_and_the_looks(client, path, monkeypatch, name, value, is_secret):
    monkeypatch.setenv(name, value)
    with llmcassette.use(path):
        ask(client, f"It is {value} now")
    assert (value not in path.read_text()) == is_secret


def test_a_value_counts_if_it_was_there_at_any_time_of_the_block(client, path, monkeypatch):
    with llmcassette.use(path):
        ask(client, f"{os.environ.pop(NAME)} and {OTHER}")
        monkeypatch.setenv("LATE_TOKEN", OTHER)
    assert stored(path)[0]["request"]["body"]["messages"][0]["content"] == f"{MARKER} and {MARKER}"


def test_a_recording_that_holds_values_in_full_replays_and_check_takes_them_out(server, path):
    def call():
        with llmcassette.use(path, record_mode="none"):
            assert httpx.post(server.url + "/x", json=body | {"log": f"{VALUE} {KEY}"}).json() == {"old": True}

    body = {"log": f"{VALUE} {MARKER}", "user": {"password": "BlueHarbour"}}
    request = {"method": "POST", "url": server.url + "/x", "body": body}
    path.write_text(json.dumps({"format": 2, "request": request, "response": {"body": {"__data__": {"old": True}}}}))
    call()
    assert "2 secrets (fixed)" in command("check", "--fix", path).stdout
    assert VALUE not in path.read_text() and "BlueHarbour" not in path.read_text()
    call()
