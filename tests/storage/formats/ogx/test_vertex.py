"""Vertex AI through google-genai, with every client pointed at loopback."""

import copy
import json

import pytest
from fake import as_json
from helpers import shared, stored

import llmcassette

genai = pytest.importorskip("google.genai", reason="it needs a later httpx than our lowest")
pytestmark = pytest.mark.recent_clients


@pytest.fixture(autouse=True)
def no_credentials(monkeypatch, tmp_path):
    def asked(*_args, **_kwargs):
        pytest.fail("the metadata server was about to be asked")

    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "gcloud"))
    monkeypatch.setattr("google.auth._default._get_gce_credentials", asked)


def vertex(server, version=None, **options):
    options = {"project": "mine", "location": "europe-west4"} | options
    # Kept on the server, because a client closes itself once nothing refers to it.
    server.client = genai.Client(
        vertexai=True, http_options={"base_url": server.url, "api_version": version}, **options
    )
    return server.client


def dumped(result):
    added_by_the_sdk = {"sdk_http_response", "parsed", "automatic_function_calling_history"}
    return result.model_dump(mode="json", exclude_none=True, exclude=added_by_the_sdk)


def expected(body):
    results = body if isinstance(body, list) else [body]
    return [dumped(genai.types.GenerateContentResponse.model_validate(each)) for each in results]


@pytest.mark.filterwarnings("ignore:Inheritance class")  # the SDK's, from aiohttp
@pytest.mark.parametrize("folder", shared("recordings"))
async def test_ogxs_public_recordings_replay_with_no_credentials(server, folder):
    files = [file for file in folder.glob("*.json") if b'"vertexai:///' in file.read_bytes()]
    assert files
    for file in files:
        (recording,) = stored(file)
        arguments, response = recording["request"]["body"], recording["response"]
        with llmcassette.use(file), vertex(server) as client:
            if response["is_streaming"]:
                results = list(client.models.generate_content_stream(**arguments))
            else:
                results = [client.models.generate_content(**arguments)]
        async with llmcassette.use(folder), vertex(server, "v1", project="other").aio as client:
            if response["is_streaming"]:
                again = [each async for each in await client.models.generate_content_stream(**arguments)]
            else:
                again = [await client.models.generate_content(**arguments)]
        assert [*map(dumped, results)] == [*map(dumped, again)] == expected(response["body"])
    assert not server.seen


CALL = {"name": "find_city", "args": {"city_name": "Oslo", "near": None}}
PART = {"function_call": CALL, "thought_signature": "+/+/"}
ANSWER = {"candidates": [{"content": {"role": "model", "parts": [{"function_call": CALL}]}, "finish_reason": "STOP"}]}
SCHEMA = {
    "type": "object",
    "$defs": {"Place": {"type": "object", "properties": {"zip_code": {"type": "string", "const": "1"}}}},
    "properties": {
        "home_town": {"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}], "default": None},
        "args": {"type": "array", "items": {"$ref": "#/$defs/Place"}, "minItems": 1},
    },
    "required": ["home_town"],
    "additionalProperties": False,
}
ARGUMENTS = {
    "a string": {"contents": "hi"},
    "parts": {"contents": ["hi", {"inline_data": {"data": "+/+/", "mime_type": "image/png"}}], "config": None},
    "a tool's result": {
        "contents": [
            {"role": "model", "parts": [PART]},
            {"role": "user", "parts": [{"function_response": {"name": "find_city", "response": {"is_found": True}}}]},
        ],
        "config": {
            "tools": [{"function_declarations": [{"name": "find_city", "parameters_json_schema": SCHEMA}]}],
            "tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": ["find_city"]}},
        },
    },
    "sampling": {
        "contents": "hi",
        "config": {
            "system_instruction": "Be brief.",
            "temperature": 1.0,
            "max_output_tokens": 5,
            "thinking_config": {"thinking_budget": 0},
            "service_tier": "flex",
            "labels": {"cost_centre": "a"},
            "http_options": {"timeout": 100_000},
        },
    },
    "a schema": {"contents": "hi", "config": {"response_mime_type": "application/json", "response_schema": SCHEMA}},
}


def write(path, arguments, endpoint="/generate_content", **response):
    request = {"method": "POST", "url": f"vertexai://{endpoint}", "body": arguments, "endpoint": endpoint}
    path.write_text(json.dumps({"request": request, "response": {"body": ANSWER, "is_streaming": False} | response}))
    return path


@pytest.mark.parametrize("name", ARGUMENTS)
def test_ogxs_arguments_match_what_the_sdk_sends(server, path, name):
    arguments = {"model": "gemini-2.5-flash"} | copy.deepcopy(ARGUMENTS[name])
    with llmcassette.use(write(path, arguments)):
        assert [dumped(vertex(server).models.generate_content(**arguments))] == expected(ANSWER)


@pytest.mark.parametrize(
    ("change", "shown"), [({"contents": "ho"}, "ho"), ({"model": "b"}, "/b:"), ({"config": {"top_k": 2}}, "topK")]
)
def test_a_changed_argument_is_a_miss_that_names_it(server, path, change, shown):
    arguments = {"model": "a", "contents": "hi"}
    with pytest.raises(llmcassette.CassetteMiss, match=shown) as miss, llmcassette.use(write(path, arguments)):
        vertex(server).models.generate_content(**arguments | change)
    assert "europe-west4" not in str(miss.value)


@pytest.mark.parametrize("texts", [["a"], ["a", "b"]])
@pytest.mark.parametrize("model", ["text-embedding-005", "gemini-embedding-001"])
def test_embeddings_replay(server, path, model, texts):
    arguments = {"model": model, "contents": texts, "config": {"output_dimensionality": 1}}
    body = {"embeddings": [{"values": [0.5], "statistics": {"token_count": 1.0}} for _ in texts]}
    with llmcassette.use(write(path, arguments, "/embed_content", body=body)):
        assert dumped(vertex(server).models.embed_content(**arguments))["embeddings"] == body["embeddings"]


def test_an_error_is_raised_again(server, path):
    error = genai.errors.ClientError(400, {"error": {"code": 400, "message": "No.", "status": "INVALID_ARGUMENT"}})
    arguments, data = {"model": "a", "contents": "hi"}, {"category": "unknown", "message": str(error)}
    write(path, arguments, body=None, is_exception=True, exception_data=data)
    with llmcassette.use(path), pytest.raises(genai.errors.ClientError) as raised:
        vertex(server).models.generate_content(**arguments)
    assert str(raised.value) == str(error)


@pytest.fixture
def own(server, path):
    from google.oauth2.credentials import Credentials

    with llmcassette.use(path):
        client = vertex(server, credentials=Credentials("token-0123456789abcdef"))
        client.models.generate_content(model="a", contents="hi", config={"system_instruction": "Be brief."})
    return path


def hi(client):
    return client.models.generate_content(model="a", contents="hi", config={"system_instruction": "Be brief."}).text


@pytest.mark.parametrize("mode", ["once", "none", "new_episodes"])
def test_our_own_recording_replays_with_no_credentials(server, own, mode):
    from google.auth import default

    client = vertex(server)
    with llmcassette.use(own, record_mode=mode):
        assert (hi(client), default()[1]) == ("echo: hi", "mine")
    assert len(server.seen) == 1


def test_our_own_recording_is_of_one_project(server, own):
    with pytest.raises(llmcassette.CassetteMiss, match="other"), llmcassette.use(own):
        hi(vertex(server, project="other"))


def test_placeholder_credentials_never_go_live(server, own):
    cassette = llmcassette.use(own, record_mode="new_episodes")
    with pytest.raises(llmcassette.CassetteMiss, match="GOOGLE_APPLICATION_CREDENTIALS is not set"), cassette:
        vertex(server).models.generate_content(model="a", contents="new")
    assert len(server.seen) == 1


def test_a_login_is_used_to_record_and_not_needed_to_replay(server, own, tmp_path, monkeypatch):
    login = {"type": "authorized_user", "client_id": "a", "client_secret": "b" * 20, "refresh_token": "c" * 20}
    (file := tmp_path / "login.json").write_text(json.dumps(login))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
    monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{server.url}/token")
    server.routes["/token"] = lambda _: as_json({"access_token": "live-0123456789abcdef", "expires_in": 3600})
    with llmcassette.use(own, record_mode="new_episodes"):
        assert vertex(server).models.generate_content(model="a", contents="new").text == "echo: new"
    assert server.seen[-1].headers["authorization"] == "Bearer live-0123456789abcdef"
    with llmcassette.use(own) as cassette:
        client = vertex(server)
        assert hi(client) and client.models.generate_content(model="a", contents="new")
    assert cassette.all_played
    file.unlink()
    with llmcassette.use(own):
        assert hi(vertex(server)) == "echo: hi"
    assert len(server.seen) == 3


def test_verify_uses_a_login(server, own, tmp_path, monkeypatch):
    login = {"type": "authorized_user", "client_id": "a", "client_secret": "b" * 20, "refresh_token": "c" * 20}
    (file := tmp_path / "login.json").write_text(json.dumps(login))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(file))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "mine")
    monkeypatch.setattr("google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT", f"{server.url}/token")
    server.routes["/token"] = lambda _: as_json({"access_token": "live-0123456789abcdef", "expires_in": 3600})
    for mode in "all", "verify":
        server.seen.clear()
        with llmcassette.use(own, record_mode=mode):
            hi(vertex(server))
    assert server.seen[-1].headers["authorization"] == "Bearer live-0123456789abcdef"


def test_our_own_recording_goes_to_ogx_as_the_sdks_arguments(server, own, tmp_path):
    llmcassette.convert(own, tmp_path / "ogx", to="ogx")
    ((recording,),) = map(stored, (tmp_path / "ogx").iterdir())
    assert recording["request"]["url"] == "vertexai:///generate_content"
    assert recording["request"]["body"] == {
        "model": "publishers/google/models/a",
        "contents": [{"role": "user", "parts": [{"text": "hi"}]}],
        "config": {"system_instruction": "Be brief."},
    }
    assert genai.types.GenerateContentResponse.model_validate(recording["response"]["body"]).text == "echo: hi"
    with llmcassette.use(tmp_path / "ogx"):
        assert hi(vertex(server, project="other")) == "echo: hi"
