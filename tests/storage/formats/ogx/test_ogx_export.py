"""`convert(to="ogx")`, judged by a reader that finds files as OGX does."""

import hashlib
import json

import anthropic
import httpx
import openai
import pytest
from fake import as_json
from helpers import KEY, ask, command, record, shared, stored, user, validate_labels

import llmcassette

TEST = "tests/test_a.py::test_a"


def sha256(value):
    return hashlib.sha256((value if isinstance(value, str) else json.dumps(value, sort_keys=True)).encode()).hexdigest()


def digest(endpoint, arguments):
    return sha256({"method": "POST", "endpoint": f"/v1{endpoint}", "body": arguments, "test_id": TEST})


@pytest.fixture
def export(path, tmp_path):
    def run():
        path.write_text(json.dumps([each | {"test_id": TEST} for each in stored(path)]))
        return llmcassette.convert(path, tmp_path / "ogx", to="ogx")

    return run


@pytest.mark.recent_clients
def test_each_call_is_found_by_its_arguments_and_replays_again(server, client, path, tmp_path, export):
    chat = {"model": "m", "messages": user("hi"), "extra_body": {"guided_choice": ["a"]}, "extra_query": {"v": "2"}}
    stream = {"model": "m", "messages": user("hi"), "stream": True}
    embed, respond = {"model": "e", "input": ["a"]}, {"model": "m", "input": "hi"}

    def calls():
        return [
            client.chat.completions.create(**chat).choices,
            [chunk.choices for chunk in client.chat.completions.create(**stream)],
            client.embeddings.create(**embed).data,
            client.responses.create(**respond).output_text,
            list(client.models.list(extra_query={"project_id": "p"})),
        ]

    with llmcassette.use(path):
        live = calls()
    assert export().skipped == []
    sent = [("chat/completions", chat), ("chat/completions", stream), ("embeddings", embed), ("responses", respond)]
    names = [f"{digest(f'/v1/{tail}', arguments)}.json" for tail, arguments in sent]
    names.append(f"models-{digest('/v1/models', {'extra_query': {}})}-{sha256('m')[:8]}.json")
    assert sorted(file.name for file in (tmp_path / "ogx").iterdir()) == sorted(names)
    labels = [label for name in names for label in validate_labels(tmp_path / "ogx" / name)]
    assert labels == ["ChatCompletion", "ChatCompletionChunk", "CreateEmbeddingResponse", "Response", "Model"]
    with llmcassette.use(tmp_path / "ogx", record_mode="none"):
        assert calls() == live


def test_the_name_rounds_floats_and_masks_scores(client, path, tmp_path, export):
    with llmcassette.use(path):
        ask(client, "pi -3.14159265, score: 0.5", temperature=0.1234567)
    export()
    arguments = {"model": "m", "messages": user("pi -3.14159, score: __NORMALIZED__"), "temperature": 0.12346}
    assert (tmp_path / f"ogx/{digest('/v1/chat/completions', arguments)}.json").exists()


def test_an_error_becomes_the_sdks_exception(server, client, path, tmp_path, export):
    server.routes["/v1/chat/completions"] = lambda _: as_json({"error": {"message": "No.", "param": None}}, 404)
    with llmcassette.use(path), pytest.raises(openai.NotFoundError) as live:
        ask(client, "hi")
    export()
    ((recording,),) = map(stored, (tmp_path / "ogx").iterdir())
    assert recording["response"]["is_exception"] and recording["response"]["exception_data"] == {
        "category": "provider_sdk",
        "provider": "openai",
        "type": "NotFoundError",
        "message": f"Error code: 404 - {live.value.response.json()}",
        "status_code": 404,
        "body": live.value.body,
    }


def test_the_messages_api_is_held_as_http(server, path, tmp_path, export):
    payload = {"model": "m", "max_tokens": 9, "messages": user("hi"), "stream": True}
    client = anthropic.Anthropic(base_url=server.url, api_key=KEY)
    with llmcassette.use(path, normalize=False):
        live = list(client.messages.create(**payload))
    export()
    name = sha256({"test_id": TEST, "url": f"{server.url}/v1/messages", "method": "POST", "payload": payload})
    assert stored(tmp_path / f"ogx/{name}.json")[0]["response"]["body"][0] == "event: message_start"
    with llmcassette.use(tmp_path / "ogx", record_mode="none"):
        assert list(client.messages.create(**payload)) == live


def test_what_ogx_cannot_hold_is_named_and_the_rest_is_written(server, client, path, tmp_path):
    server.routes["/v1/completions"] = lambda _: as_json({"choices": "none"})
    with llmcassette.use(path, normalize=False):
        ask(client, "hi"), ask(client, "hi")
        httpx.get(f"{server.url}/weather")
        client.completions.create(model="m", prompt="p")
    done = command("convert", path, tmp_path / "ogx", "--to", "ogx")
    repeated, other, invalid, summary = done.stdout.splitlines()
    assert "recording 2, POST /v1/chat/completions: OGX cannot hold it: OGX holds one answer" in repeated
    assert other.endswith("recording 3, GET /weather: OGX cannot hold it: OGX does not record this API")
    assert "not valid as the SDK's Completion: choices" in invalid
    assert "(1 recording)" in summary and len(list((tmp_path / "ogx").iterdir())) == 1


def test_a_compatible_servers_reply_gets_the_members_that_the_class_requires(server, client, path, tmp_path, export):
    choice = {"message": {"role": "assistant", "content": "a"}, "finish_reason": "stop"}
    server.routes["/v1/chat/completions"] = lambda _: as_json({"choices": [choice]})
    record(client, path, "hi")
    export()
    assert [*map(validate_labels, (tmp_path / "ogx").iterdir())] == [{"ChatCompletion"}]


def test_another_answer_is_overwritten_only_by_force(client, path, tmp_path):
    folder = tmp_path / "ogx"
    record(client, path, "hi")
    assert llmcassette.convert(path, folder, to="ogx", dry_run=True).recordings == 1 and not folder.exists()
    for _ in range(2):
        llmcassette.convert(path, folder, to="ogx")
    (file,) = folder.iterdir()
    file.write_text("mine")
    with pytest.raises(llmcassette.CassetteError, match="exists already"):
        llmcassette.convert(path, folder, to="ogx")
    llmcassette.convert(path, folder, to="ogx", force=True)
    assert llmcassette.load(file)[0].text == "echo: hi"


@pytest.mark.parametrize("folder", shared("recordings"))
@pytest.mark.filterwarnings("ignore:.*can never replay")
@pytest.mark.parametrize("normalize", [False, True])
def test_ogxs_own_files_get_their_names_back(tmp_path, folder, normalize):
    llmcassette.convert(folder, tmp_path / "ours", normalize=normalize)
    report = llmcassette.convert(tmp_path / "ours", tmp_path / "ogx", to="ogx")
    same = [file for file in (tmp_path / "ogx").iterdir() if (folder / file.name).exists()]
    # The others were named by earlier rules, or are of a file processor, which OGX no longer replays.
    assert len(same) >= (100 if normalize else 121) and report.recordings + len(report.skipped) == 129
    assert normalize or all(stored(file) == stored(folder / file.name) for file in same)


@pytest.mark.parametrize("folder", shared("vcrpy/openllmetry"))
def test_every_body_from_public_cassettes_validates(tmp_path, folder):
    report = llmcassette.convert(folder, tmp_path, to="ogx")
    typed = [file for file in tmp_path.iterdir() if b'"__type__": "openai.types.c' in file.read_bytes()]
    assert report.recordings and typed
    assert all(validate_labels(file) for file in typed if b"completion.Completion" not in file.read_bytes())


@pytest.mark.parametrize("to", ["ogx", "llmcassette"])
@pytest.mark.recent_clients
def test_a_secret_among_ogxs_arguments_is_not_copied(path, tmp_path, to):
    arguments = {"model": "m", "contents": "hi", "config": {"http_options": {"headers": {"Authorization": "a1b2"}}}}
    request = {"url": "vertexai:///generate_content", "body": arguments, "endpoint": "/generate_content"}
    path.write_text(json.dumps({"request": request, "response": {"body": {"model_version": "m"}}}))
    assert llmcassette.convert(path, f"{tmp_path}/new/", to=to).secrets == 1
    assert not any("a1b2" in file.read_text() for file in (tmp_path / "new").iterdir())
