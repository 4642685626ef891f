"""Our serializer, matcher and persister in a plain `vcr.VCR`."""

import json

import httpx
import openai
import pytest
import vcr
from fake import COOKIE
from helpers import KEY, VCRPY, ask, needs_vcrpy_metadata, needs_vcrpy_placeholders, shared, stored, texts
from vcr.errors import CannotOverwriteExistingCassetteException
from vcr.persisters.filesystem import FilesystemPersister

import llmcassette


@pytest.fixture
def my_vcr():
    made = vcr.VCR()
    llmcassette.register(made)
    return made


def test_it_writes_what_use_writes(server, client, my_vcr, tmp_path):
    for cassette in (my_vcr.use_cassette(str(tmp_path / "a.json")), llmcassette.use(tmp_path / "b.json")):
        with cassette:
            ask(client, "one", stream=True), ask(client, KEY)
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    with my_vcr.use_cassette(str(tmp_path / "a.json")) as cassette:
        assert (ask(client, KEY), ask(client, "one", stream=True)) == ("echo: llmcassette-redacted", "echo: one")
    assert cassette.all_played and len(server.seen) == 4


def test_a_changed_prompt_does_not_match(server, client, my_vcr, path):
    with my_vcr.use_cassette(path):
        ask(client, "red roses")
    with my_vcr.use_cassette(path), pytest.raises(Exception) as error:
        ask(client.with_options(max_retries=0), "blue roses")
    cause = error.value if isinstance(error.value, CannotOverwriteExistingCassetteException) else error.value.__cause__
    assert "[-red-]{+blue+}" in str(cause) and len(server.seen) == 1


def test_new_episodes_leaves_old_recordings_as_they_were(client, my_vcr, path):
    with my_vcr.use_cassette(path):
        ask(client, "a")
    path.write_text(json.dumps(stored(path)[0] | {"reviewed": True}))
    (first,) = stored(path)
    with my_vcr.use_cassette(path, record_mode="new_episodes"):
        ask(client, "b")
    assert stored(path)[0] == first and texts(path) == ["echo: a", "echo: b"]


def test_the_serializer_works_with_vcrpys_own_persister(server, client, my_vcr, path):
    for _ in range(2):
        with my_vcr.use_cassette(path, persister=FilesystemPersister):
            assert ask(client, "a", stream=True) == "echo: a"
    assert len(server.seen) == 1 and stored(path)[0]["response"]["preview"] == "echo: a"
    assert KEY not in path.read_text() and COOKIE not in path.read_text()


def test_other_serializers_still_work(client, my_vcr, tmp_path):
    with my_vcr.use_cassette(tmp_path / "a.yaml", serializer="yaml"):
        ask(client, "a")
    assert (tmp_path / "a.yaml").read_text().startswith("interactions:")


def test_a_damaged_file_is_an_error_and_stays(my_vcr, path):
    path.write_bytes(b'{"request": \xff')
    with pytest.raises(llmcassette.CassetteError, match="UTF-8"), my_vcr.use_cassette(path):
        pass
    assert path.read_bytes() == b'{"request": \xff'


@pytest.mark.parametrize("file", shared("samples/*"))
def test_samples_replay(server, my_vcr, file):
    arguments = stored(file)[0]["request"]["body"]
    with my_vcr.use_cassette(str(file), record_mode="none"):
        answer = openai.OpenAI(base_url=f"{server.url}/v1", api_key="k").completions.create(**arguments)
        assert "".join(each.choices[0].text for each in (answer if arguments["stream"] else [answer])) == texts(file)[0]


@needs_vcrpy_metadata
def test_metadata_is_stored_and_given_back(client, my_vcr, path):
    with my_vcr.use_cassette(path) as cassette:
        cassette.get_metadata("seed", 7)
        ask(client, "a")
    (first,) = stored(path)
    with my_vcr.use_cassette(path, record_mode="new_episodes") as cassette:
        assert cassette.get_metadata("seed", 8) == 7
        ask(client, "b")
    assert stored(path)[0] == first


def test_a_cassette_with_metadata_replays_and_keeps_it_under_any_vcrpy(server, my_vcr, path):
    request = {"method": "GET", "url": f"{server.url}/old"}
    path.write_text(json.dumps({"request": request, "response": {"body": "stored"}, "metadata": {"seed": 7}}))
    with my_vcr.use_cassette(path, record_mode="new_episodes"):
        assert [httpx.get(f"{server.url}/{name}").text for name in ("old", "new")] == ["stored", "GET /new "]
    assert [each.get("metadata") for each in stored(path)] == [{"seed": 7}, None]


@needs_vcrpy_placeholders
@pytest.mark.filterwarnings("error:llmcassette")
@pytest.mark.parametrize("part", ["host", "port", "base", "bracketed host"])
def test_a_placeholder_in_the_url_replays_and_converts_both_ways(server, client, my_vcr, tmp_path, part):
    if part == "bracketed host" and VCRPY < (10,):
        pytest.skip("this vcrpy refuses such a URL")
    value = {"port": server.url.rpartition(":")[2], "base": server.url}.get(part, "127.0.0.1")
    placeholder = "[PART]" if part == "bracketed host" else "<PART>"

    def call(opener, name, mode):
        with opener(str(tmp_path / name), record_mode=mode, filter_sensitive_data=[(placeholder, value)]):
            assert (ask(client, "a"), httpx.get(f"{server.url}/x").text) == ("echo: a", "GET /x ")

    call(my_vcr.use_cassette, "ours.json", "once")
    call(vcr.use_cassette, "theirs.yaml", "once")
    llmcassette.convert(tmp_path / "theirs.yaml", tmp_path / "converted.json")
    llmcassette.convert(tmp_path / "ours.json", tmp_path / "back.yaml", to="vcrpy")
    for name in ("ours.json", "theirs.yaml", "converted.json"):
        call(my_vcr.use_cassette, name, "none")
        call(llmcassette.use, name, "none")
    call(vcr.use_cassette, "back.yaml", "none")
    assert len(server.seen) == 4 and server.url not in (tmp_path / "ours.json").read_text()


def test_a_vcrpy_without_a_private_name_is_refused(server, my_vcr, path, monkeypatch):
    with llmcassette.use(path):
        httpx.get(f"{server.url}/x")
    monkeypatch.delattr(vcr.request.Request, "_to_dict")
    for cassette in (
        my_vcr.use_cassette(path, record_mode="new_episodes"),
        llmcassette.use(path, filter_headers=["a"]),
    ):
        with pytest.raises(llmcassette.CassetteError, match=r"Request\._to_dict"), cassette:
            httpx.get(f"{server.url}/x")
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "key",
    ["q7Xw/2Lp9+Zr4Tn8Vb1Mc6==", "3f2b8c1e-9d4a-4e7b-a1c6-5f0e8d2b7a94", "Correct-Horse-Battery9"],
    ids=["base64", "UUID", "words"],
)
def test_a_request_that_quotes_a_later_calls_credential_replays(server, my_vcr, path, key):
    def run(quoted):
        with my_vcr.use_cassette(str(path)):
            httpx.post(f"{server.url}/note", json={"text": f"it is {quoted} now"})
            httpx.get(f"{server.url}/me", headers={"authorization": f"Bearer {key}"})

    run(key), run(key)
    assert len(server.seen) == 2 and key not in path.read_text()
    with pytest.raises(CannotOverwriteExistingCassetteException):
        run("incomprehensible")
