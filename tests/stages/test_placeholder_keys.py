"""Which key variables get a placeholder, and that no placeholder is ever sent."""

import asyncio
import json
import os
import urllib.request

import aiohttp
import anthropic
import boto3
import httpx
import httpx2
import pytest
import requests
from fake import as_json
from helpers import recent, user

import llmcassette

AWS_KEYS = {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse"


@pytest.fixture(autouse=True)
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "CLOUDSDK_CONFIG", "BOTO_CONFIG", "IDENTITY_ENDPOINT":
        monkeypatch.delenv(name, raising=False)


def variables_set_for(path, url, **options):
    """Those that change within a cassette that holds a call to `url`. The transport has no network."""
    if url:
        path.write_text(json.dumps({"request": {"method": "POST", "url": url, "body": {}}, "response": {"body": {}}}))
    offline = httpx.Client(transport=httpx.MockTransport(lambda _: pytest.fail("it went live")))
    before = dict(os.environ)
    with llmcassette.use(path, **options):
        names = {name for name, value in os.environ.items() if value != before.get(name)}
        if url:
            offline.post(url, json={})
    assert os.environ == before
    return names


@pytest.mark.parametrize(
    ("host", "variable"),
    [
        ("api.cerebras.ai", "CEREBRAS_API_KEY"),
        ("api.cohere.com", "CO_API_KEY"),
        ("api.deepseek.com", "DEEPSEEK_API_KEY"),
        ("api.fireworks.ai", "FIREWORKS_API_KEY"),
        ("api.groq.com", "GROQ_API_KEY"),
        ("api.mistral.ai", "MISTRAL_API_KEY"),
        ("mine.openai.azure.com", "AZURE_OPENAI_API_KEY"),
        ("openrouter.ai", "OPENROUTER_API_KEY"),
        ("api.together.xyz", "TOGETHER_API_KEY"),
        ("api.voyageai.com", "VOYAGE_API_KEY"),
        ("api.x.ai", "XAI_API_KEY"),
        ("api.notgroq.com", None),
        ("api.groq.com.example", None),
    ],
)
def test_a_compatible_host_gets_its_own_variable_too(path, host, variable):
    assert variables_set_for(path, f"https://{host}/v1/chat/completions") == {"OPENAI_API_KEY", variable} - {None}


@pytest.mark.parametrize(
    ("url", "variable"),
    [
        ("https://api.anthropic.com/v1/files", "ANTHROPIC_API_KEY"),
        ("http://127.0.0.1:9/v1/files/f", "ANTHROPIC_API_KEY"),
        ("https://mine.services.ai.azure.com/anthropic/v1/messages", "ANTHROPIC_FOUNDRY_API_KEY"),
        ("https://mine.cognitiveservices.azure.com/openai/responses", "AZURE_OPENAI_API_KEY"),
        ("https://generativelanguage.googleapis.com/v1/batches", "GOOGLE_API_KEY"),
        ("http://127.0.0.1:9/v1/interactions", "GOOGLE_API_KEY"),
        ("https://bedrock-agent-runtime.us-east-1.amazonaws.com/rerank", "AWS_ACCESS_KEY_ID"),
        ("https://api.openai.com/v1/videos", "OPENAI_API_KEY"),
        ("https://ollama.com/api/web_search", "OLLAMA_API_KEY"),
    ],
)
def test_each_client_that_may_have_made_the_call_gets_its_variable(path, url, variable):
    assert variable in variables_set_for(path, url)


def test_a_real_key_is_left_alone(path, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "mine")
    assert variables_set_for(path, "https://api.groq.com/openai/v1/chat/completions") == {"OPENAI_API_KEY"}


def test_without_an_aws_profile_there_are_placeholders_while_recording(path):
    assert variables_set_for(path, BEDROCK, record_mode="new_episodes") == AWS_KEYS


@pytest.mark.parametrize(
    "source",
    [
        "AWS_PROFILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
        "AWS_DEFAULT_PROFILE",
        "BOTO_CONFIG",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "~/.aws/credentials",
        "~/.aws/config",
    ],
)
def test_placeholders_hide_an_aws_profile_only_if_nothing_can_go_live(path, tmp_path, monkeypatch, source):
    monkeypatch.delenv("AWS_SHARED_CREDENTIALS_FILE")
    monkeypatch.delenv("AWS_CONFIG_FILE")
    (tmp_path / ".aws").mkdir()
    if source.startswith("~"):
        (tmp_path / source[2:]).touch()
    else:
        monkeypatch.setenv(source, str(path))
    assert variables_set_for(path, BEDROCK, record_mode="new_episodes") == set()
    assert variables_set_for(path, BEDROCK, record_mode="none") == AWS_KEYS
    without_a_cassette = variables_set_for(tmp_path / "missing.json", None, record_mode="none")
    assert "OPENAI_API_KEY" in without_a_cassette and not AWS_KEYS & without_a_cassette


def test_boto3_signs_a_new_call_with_the_profile(server, path, tmp_path, monkeypatch):
    (file := tmp_path / "credentials").write_text("[default]\naws_access_key_id=PROFILE\naws_secret_access_key=b\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    for prompts in ("a", "ab"):
        with llmcassette.use(path, record_mode="new_episodes"):
            client = boto3.Session().client("bedrock-runtime", region_name="us-east-1", endpoint_url=server.url)
            for prompt in prompts:
                client.converse(modelId="m", messages=user([{"text": prompt}]))
    assert ["Credential=PROFILE/" in seen.headers["authorization"] for seen in server.seen] == [True, True]


ANTHROPIC = "https://api.anthropic.com/v1/messages", "ANTHROPIC_API_KEY"
GOOGLE = "https://aiplatform.googleapis.com/v1/publishers/google/models/m:generateContent", "GOOGLE_API_KEY"
AZURE = "https://mine.openai.azure.com/openai/responses"


@pytest.mark.parametrize(
    ("url", "variable", "sign"),
    [
        (*ANTHROPIC, "ANTHROPIC_PROFILE"),
        (*ANTHROPIC, "ANTHROPIC_FEDERATION_RULE_ID"),
        (*ANTHROPIC, ".config/anthropic/active_config"),
        (*ANTHROPIC, ".config/anthropic/configs/default.json"),
        (*GOOGLE, "GOOGLE_APPLICATION_CREDENTIALS"),
        (*GOOGLE, ".config/gcloud/application_default_credentials.json"),
        (AZURE, "OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        (AZURE, "AZURE_OPENAI_API_KEY", "AZURE_CLIENT_ID"),
        (AZURE, "AZURE_OPENAI_API_KEY", ".azure/azureProfile.json"),
        (BEDROCK, "AWS_ACCESS_KEY_ID", "AWS_PROFILE"),
        (
            "https://aws-external-anthropic.r.api.aws/v1/messages",
            "ANTHROPIC_AWS_API_KEY",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
        ),
    ],
)
def test_no_placeholder_hides_a_login_in_a_mode_that_may_go_live(path, tmp_path, monkeypatch, url, variable, sign):
    path.write_text(json.dumps({"request": {"method": "POST", "url": url, "body": {}}, "response": {"body": {}}}))
    offline = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={})))

    def modes_with_a_placeholder():
        for mode in "once", "none", "new_episodes", "changed", "verify":
            with llmcassette.use(path, record_mode=mode):
                offline.post(url, json={})
                if variable in os.environ:
                    yield mode

    assert len([*modes_with_a_placeholder()]) == 5
    if sign.isupper():
        monkeypatch.setenv(sign, "mine")
    else:
        (tmp_path / sign).parent.mkdir(parents=True)
        (tmp_path / sign).touch()
    assert [*modes_with_a_placeholder()] == ["once", "none"]


@pytest.mark.recent_clients
@pytest.mark.parametrize("recorded_with_a_key", [False, True])
def test_verify_logs_in_by_workload_identity_and_a_replay_needs_no_login(
    server, path, monkeypatch, recorded_with_a_key
):
    def ask(**key):
        anthropic.Anthropic(base_url=server.url, **key).messages.create(model="m", max_tokens=5, messages=user("Hi"))

    for name in "FEDERATION_RULE_ID", "ORGANIZATION_ID", "IDENTITY_TOKEN":
        monkeypatch.setenv(f"ANTHROPIC_{name}", "made-up")
    token = {"access_token": "live-0123456789abcdef", "token_type": "Bearer", "expires_in": 3600}
    server.routes["/v1/oauth/token"] = as_json(token)
    with llmcassette.use(path):
        ask(api_key="k") if recorded_with_a_key else ask()
    stored, server.seen[:] = path.read_bytes(), []
    with llmcassette.use(path, record_mode="verify"):
        ask()
    assert [seen.path for seen in server.seen] == ["/v1/oauth/token", "/v1/messages"]
    assert server.seen[-1].headers["authorization"] == "Bearer live-0123456789abcdef"
    assert path.read_bytes() == stored
    with llmcassette.use(path, record_mode="none") as cassette:
        ask()
    assert (len(server.seen), cassette.calls[0].text) == (2, "echo: Hi")


@pytest.mark.parametrize(("mode", "is_placed"), [("none", True), ("verify", False)])
def test_a_module_that_names_a_live_mode_is_imported_with_its_login(suite, monkeypatch, mode, is_placed):
    monkeypatch.setenv("ANTHROPIC_PROFILE", "mine")
    suite.write(
        test_it=f"""
        import os
        IS_PLACED = "ANTHROPIC_API_KEY" in os.environ
        cassette = llmcassette.use(record_mode={mode!r})
        def test_it(): assert IS_PLACED is {is_placed}
        """
    )
    monkeypatch.setenv("LLMCASSETTE_RECORD_MODE", "none")
    suite.run(passed=1)


async def by_async_httpx(library, url, headers):
    async with library.AsyncClient(headers=headers) as client:
        await client.get(url)


async def by_aiohttp(url, of_session=None, of_request=None):
    async with aiohttp.ClientSession(headers=of_session) as session, session.get(url, headers=of_request):
        pass


SENDERS = {
    "httpx": lambda url, headers: httpx.get(url, headers=headers),
    "async httpx": lambda url, headers: asyncio.run(by_async_httpx(httpx, url, headers)),
    "async httpx2": lambda url, headers: asyncio.run(by_async_httpx(httpx2, url, headers)),
    "aiohttp session": lambda url, headers: asyncio.run(by_aiohttp(url, of_session=headers)),
    "aiohttp request": lambda url, headers: asyncio.run(by_aiohttp(url, of_request=headers)),
    "urllib": lambda url, headers: urllib.request.urlopen(urllib.request.Request(url, headers=headers)),
    "requests": lambda url, headers: requests.get(url, headers=headers),
}


@pytest.mark.parametrize(
    "send", [(recent if name == "async httpx2" else pytest.param)(send, id=name) for name, send in SENDERS.items()]
)
def test_a_placeholder_is_not_sent_after_the_block(server, path, send):
    with llmcassette.use(path, record_mode="none"):
        key = os.environ["OPENAI_API_KEY"]
    for query, headers in ("", {"authorization": f"Bearer {key}"}), (f"?key={key}", {}):
        with pytest.raises(llmcassette.CassetteMiss, match="OPENAI_API_KEY is not set"):
            send(f"{server.url}/x{query}", headers)
    assert not server.seen
    send(f"{server.url}/x", {"authorization": "Bearer mine"})
    assert len(server.seen) == 1
