"""Files in our schema that others wrote. Every client is pointed at loopback, with the file's own base path."""

import inspect
import json
import shutil
from urllib.parse import urlsplit

import anthropic
import httpx
import openai
import pytest
from helpers import ask, shared, stored

import llmcassette


def resource(client, endpoint):
    names = {"/v1/completions": client.completions, "/v1/chat/completions": client.chat.completions}
    return names.get(endpoint, client.embeddings)


def sent(model):
    return model.model_dump(mode="json", exclude_unset=True, warnings=False)


def expected_chunks(recording):
    body = recording["response"]["body"]
    return [chunk["__data__"] for chunk in (body if isinstance(body, list) else [body])]


@pytest.mark.parametrize("file", shared("samples/*"))
async def test_sample_replays_with_no_key_and_no_server(server, file):
    before, (recording,) = file.read_bytes(), stored(file)
    arguments = recording["request"]["body"]
    with llmcassette.use(file):
        answer = openai.OpenAI(base_url=f"{server.url}/v1").completions.create(**arguments)
        assert [*map(sent, answer if arguments["stream"] else [answer])] == expected_chunks(recording)
    async with llmcassette.use(file):
        answer = await openai.AsyncOpenAI(base_url=f"{server.url}/v1").completions.create(**arguments)
        chunks = [chunk async for chunk in answer] if arguments["stream"] else [answer]
        assert [*map(sent, chunks)] == expected_chunks(recording)
    assert file.read_bytes() == before and not server.seen


@pytest.mark.parametrize("file", shared("recordings/*.json"))
def test_ogx_recording_replays_through_its_client(server, file):
    (recording,) = stored(file)
    request, response = recording["request"], recording["response"]
    (loaded,) = llmcassette.load(file)
    assert loaded.replayable == request.get("url", "").startswith(("http", "vertexai:"))
    if not request.get("url", "").startswith("http"):
        return
    path, endpoint = urlsplit(request["url"]).path, request.get("endpoint")
    with llmcassette.use(file, record_mode="none") as cassette:
        if "payload" in request:
            answer = httpx.post(server.url + path, json=request["payload"])
            if response["is_streaming"]:
                assert answer.text.splitlines() == response["body"]
            else:
                assert (answer.status_code, answer.json()) == (response["status"], response["body"])
        elif endpoint == "/api/ps":
            ollama = pytest.importorskip("ollama", reason="it needs a later httpx than our lowest")
            expected = ollama.ProcessResponse(**response["body"]["__data__"])
            assert ollama.Client(server.url).ps() == expected
        else:
            check_openai(openai.OpenAI(base_url=server.url + path.removesuffix(endpoint)), recording)
    assert cassette.play_count == 1 and not server.seen


def check_openai(client, recording):
    endpoint, arguments, response = (
        recording["request"]["endpoint"],
        recording["request"]["body"],
        recording["response"],
    )
    if endpoint == "/v1/models":
        assert [*map(sent, client.models.list())] == expected_chunks(recording)
        return
    unknown = arguments.keys() - inspect.signature(resource(client, endpoint).create).parameters.keys()
    if unknown and openai.__version__.startswith("1."):
        pytest.skip(f"this openai has no {unknown}")
    if endpoint == "/v1/completions" and "prompt" not in arguments:  # the SDK would refuse these arguments
        answer = client.post(
            "/completions", body=arguments, cast_to=object, stream=True, stream_cls=openai.Stream[object]
        )
        assert list(answer) == expected_chunks(recording)
    elif exception := response.get("exception_data"):
        with pytest.raises(getattr(openai, exception["type"])) as error:
            resource(client, endpoint).create(**arguments)
        assert error.value.body == exception["body"]
        assert f"Error code: {error.value.status_code} - {error.value.response.json()}" == exception["message"]
    else:
        answer = resource(client, endpoint).create(**arguments)
        assert [*map(sent, answer if response["is_streaming"] else [answer])] == expected_chunks(recording)


@pytest.mark.parametrize("file", shared("recordings/93eb42f3bd*"))
def test_raw_sse_lines_replay_through_the_anthropic_sdk(server, file):
    with llmcassette.use(file):
        events = list(anthropic.Anthropic(base_url=server.url).messages.create(**stored(file)[0]["request"]["payload"]))
    assert (events[0].type, events[-1].type) == ("message_start", "message_stop")


@pytest.mark.parametrize("folder", shared("recordings"))
def test_a_save_leaves_every_other_file_of_a_folder_as_it_was(client, tmp_path, folder):
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    copy.chmod(0o755)
    with llmcassette.use(copy, record_mode="all"):
        ask(client, "new")
    assert len(llmcassette.load(copy)) == len(llmcassette.load(folder)) + 1
    assert all((copy / file.name).read_bytes() == file.read_bytes() for file in folder.iterdir())


def ogx(endpoint, body, answer, **more):
    request = {"method": "POST", "url": f"http://0.0.0.0:1/v1{endpoint}", "headers": {}, "endpoint": endpoint}
    return {"request": request | {"body": body}, "response": {"body": answer, "is_streaming": False}, **more}


def test_listings_in_a_folder_give_their_union(client, tmp_path):
    for name, ids in ("a", "xy"), ("b", "yz"):
        models = [{"__type__": "openai.types.model.Model", "__data__": {"id": each}} for each in ids]
        (tmp_path / f"{name}.json").write_text(json.dumps(ogx("/v1/models", {}, models)))
    with llmcassette.use(tmp_path) as cassette:
        assert [model.id for model in client.models.list()] == ["x", "y", "z"]
    assert cassette.all_played


def test_sdk_arguments_become_the_wire_request(client, path):
    arguments = {"model": "e", "input": "x", "extra_query": {"v": 2}, "extra_body": {"truncate": True}}
    answer = {"__type__": "os.system", "__data__": {"model": "file-REAL", "data": [{"embedding": [0.1]}]}}
    mapping = {"file-1": "file-REAL"}
    path.write_text(json.dumps(ogx("/v1/embeddings", arguments, answer, id_normalization_mapping=mapping)))
    with llmcassette.use(path):
        answer = client.embeddings.create(**arguments)
    assert (answer.model, answer.data[0].embedding) == ("file-1", [0.1])


def test_unknown_keys_and_unreplayable_recordings_survive_a_save(client, path, request):
    tool = {"request": {"tool_name": "search"}, "response": {"body": {"a": 1}, "is_streaming": False}, "note": "n"}
    old = [tool, ogx("/v1/completions", {"prompt": "p"}, {"__data__": {}, "mine": 1}, reviewed=True)]
    old[1]["test_id"] = request.node.nodeid
    path.write_text(json.dumps(old))
    with pytest.raises(llmcassette.CassetteMiss, match="1 of its recordings have no HTTP form"), llmcassette.use(path):
        ask(client, "new")
    with llmcassette.use(path, record_mode="new_episodes"):
        ask(client, "new")
        client.post("/completions", body={"prompt": "p"}, cast_to=object)
    assert stored(path)[:2] == old
    with llmcassette.use(path, record_mode="all"):
        ask(client, "new")
    assert tool in stored(path) and len(stored(path)) == 2


@pytest.mark.recent_clients
def test_other_base_urls_and_the_ollama_sdks_defaults(server, path):
    import ollama

    def at(base, endpoint, body, answer):
        recording = ogx(endpoint, body, answer)
        recording["request"]["url"] = f"https://llm.example{base}{endpoint}"
        return recording

    recordings = [
        at("/serving", "/v1/models", {}, [{"__data__": {"id": "x"}}]),
        at("", "/api/embeddings", {"model": "e", "input": ["a"]}, {"embeddings": [[0.5]]}),
        at("", "/api/generate", {"model": "m", "prompt": "a"}, {"response": "b"}),
    ]
    path.write_text(json.dumps(recordings))
    with llmcassette.use(path):
        assert [model.id for model in openai.OpenAI(base_url=f"{server.url}/serving").models.list()] == ["x"]
        assert ollama.Client(server.url).embed("e", ["a"]).embeddings == [[0.5]]
        assert ollama.Client(server.url).generate("m", "a").response == "b"


@pytest.mark.parametrize("base", ["https://llm.example/ml/v1", "__databricks__/ml/v1"])
def test_a_listing_with_extra_query_replays_for_that_query_alone(server, path, base):
    recording = ogx("/v1/models", {"extra_query": {"project_id": "p"}}, [{"__data__": {"id": "x"}}])
    recording["request"]["url"] = f"{base}/v1/models"
    path.write_text(json.dumps(recording))
    with pytest.raises(llmcassette.CassetteMiss, match="project_id"), llmcassette.use(path):
        client = openai.OpenAI(base_url=f"{server.url}/ml/v1")
        assert [model.id for model in client.models.list(extra_query={"project_id": "p"})] == ["x"]
        client.models.list(extra_query={"project_id": "other"})
