"""Conversion, compared through a reader that shares no code with the package."""

import base64
import gzip
import json
import re
import zlib

import brotli
import httpx
import jsonschema
import pytest
import vcr
import yaml
import zstandard
from helpers import KEY, ROOT, VCRPY, ask, command, needs_vcrpy_metadata, on_a_terminal, python, shared, stored, texts
from vcr.serializers import yamlserializer

import llmcassette

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "llmcassette/cassette.schema.json").read_bytes()))


def header(message, name):
    values = next((values for key, values in message["headers"].items() if key.lower() == name), [""])
    return values[0].decode() if isinstance(values[0], bytes) else values[0]


def content(message):
    if "parsed_body" in message:
        return json.dumps(message["parsed_body"]).encode()
    body = message["body"]["string"] if isinstance(message["body"], dict) else message["body"]
    body = body.encode() if isinstance(body, str) else body or b""
    return gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body


def json_or_itself(data):
    try:
        return json.loads(data)
    except ValueError:
        return data


def meaning(content_type, body):
    if "event-stream" in content_type:
        events, name, last_id, data = [], "", "", []
        for line in re.split("\r\n|\r|\n", body.decode())[:-1]:
            field, _, value = line.partition(":")
            value = value.removeprefix(" ")
            name, last_id = value if field == "event" else name, value if field == "id" else last_id
            data += [value] * (field == "data")
            if not line:
                events += [(name, last_id, json_or_itself("\n".join(data)))] * bool(data)
                name, data = "", []
        return events
    return json_or_itself(body) if content_type.startswith("application/json") else body


def same_but_for_secrets(got, expected):
    if isinstance(got, dict) and isinstance(expected, dict):
        return got.keys() == expected.keys() and all(same_but_for_secrets(got[key], expected[key]) for key in got)
    return got == expected or (got == "llmcassette-redacted" and expected.startswith("ek_"))


def replay(interactions):
    """The hosts are data, so the transport has no network: a request that is not replayed fails the test."""
    client = httpx.Client(transport=httpx.MockTransport(lambda request: pytest.fail(f"{request.url} went live")))
    for interaction in interactions:
        request, response = interaction["request"], interaction["response"]
        headers = {"content-type": header(request, "content-type")}
        answer = client.request(request["method"], request["uri"], content=content(request), headers=headers)
        kind = header(response, "content-type")
        assert answer.status_code == response["status"]["code"]
        # An MCP notification gets a bare 202, where some servers name a type for their empty body.
        assert answer.headers.get("content-type", "") == kind or (answer.status_code, content(response)) == (202, b"")
        assert same_but_for_secrets(meaning(kind, answer.content), meaning(kind, content(response)))
        assert answer.headers.get("x-request-id", "") == header(response, "x-request-id")
        assert "set-cookie" not in answer.headers and "openai-organization" not in answer.headers


@pytest.mark.parametrize("file", shared("vcrpy/*/*.yaml"))
def test_public_cassette_converts_there_and_back(file, path):
    interactions = yamlserializer.deserialize(file.read_bytes())["interactions"]
    if not all("request" in interaction for interaction in interactions):
        with pytest.raises(llmcassette.CassetteError, match="not HTTP"):
            llmcassette.convert(file, path)
        return
    llmcassette.convert(file, path)
    SCHEMA.validate(json.loads(path.read_bytes()))
    for interaction, recording in zip(interactions, stored(path), strict=True):
        is_stream = re.search("event-?stream|ndjson", header(interaction["response"], "content-type"))
        assert not is_stream or isinstance(recording["response"]["body"], list)
    with llmcassette.use(path, record_mode="none") as cassette:
        replay(interactions)
    assert cassette.all_played
    llmcassette.convert(path, path.with_suffix(".yaml"), to="vcrpy")
    if VCRPY >= (8, 2):  # 7 cannot read a binary request from httpx, and 8.1 does not see a MockTransport
        with vcr.use_cassette(path.with_suffix(".yaml"), record_mode="none"):
            replay(interactions)


@pytest.mark.parametrize("file", shared("samples/*") + shared("recordings/2*"))
def test_the_json_schema_accepts_files_from_ogx(file):
    SCHEMA.validate(json.loads(file.read_bytes()))


@pytest.mark.parametrize(
    "document",
    [
        {"request": {}},
        [{"request": {}, "response": {"body": 1}}],
        {"request": {}, "response": {"body": None, "status": "x"}},
    ],
)
def test_the_json_schema_refuses(document):
    assert not SCHEMA.is_valid(document)


URL = "http://127.0.0.1:9/x"
BODY = b'{"answer":"%b"}' % (b"yes " * 20)


def interaction(request=None, response=None):
    return {
        "request": {"method": "POST", "uri": URL, "body": '{"q": 1}', "headers": {}} | (request or {}),
        "response": response or reply(BODY.decode()),
    }


def reply(body, **headers):
    return {"status": {"code": 200, "message": "OK"}, "headers": headers, "body": {"string": body}}


def write(path, *interactions, **more):
    path.parent.mkdir(exist_ok=True, parents=True)
    path.write_text(yaml.dump({"interactions": list(interactions), "version": 1, **more}))
    return path


def encoded(name, body):
    return interaction(response=reply(body, **{"Content-Encoding": [name]}))


LAYOUTS = {
    "gzip": encoded("gzip", gzip.compress(BODY)),
    "deflate": encoded("deflate", zlib.compress(BODY)),
    "raw deflate": encoded("deflate", zlib.compress(BODY)[2:-4]),
    "brotli": encoded("br", brotli.compress(BODY)),
    "zstd": encoded("zstd", zstandard.compress(BODY)),
    "twice": encoded("gzip, br", brotli.compress(gzip.compress(BODY))),
    **{f"{name} over plain": encoded(name, BODY.decode()) for name in ("gzip", "deflate", "br", "zstd")},
    "old httpx": interaction(response={"content": BODY.decode(), "status_code": 200, "headers": {"A": "b"}}),
    "mapping": interaction({"body": {"q": 1}}),
    "lower-case post": interaction({"method": "post"}),
    "header values": interaction({"headers": {"A": "b", "C": [b"d"], "E": b"f", "G": 1}}),
    "header pairs": interaction(response=reply(BODY) | {"headers": [("A", ["b"])]}),
    "gzipped request": interaction({"body": gzip.compress(b'{"q": 1}'), "headers": {"Content-Encoding": ["gzip"]}}),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(tmp_path, path, layout):
    llmcassette.convert(source := write(tmp_path / "a.yaml", layout), path)
    assert stored(path)[0]["response"]["body"]["__data__"] == json.loads(BODY)
    for cassette in (source, path):
        with llmcassette.use(cassette):
            assert httpx.post(URL, json={"q": 1}).content == BODY


def test_a_mapping_may_have_been_a_form(tmp_path, path):
    llmcassette.convert(write(tmp_path / "a.yaml", interaction({"body": {"q": "1"}})), path)
    with llmcassette.use(path):
        assert httpx.post(URL, data={"q": "1"}).content == BODY


@pytest.mark.parametrize(
    "body",
    [
        "!!python/unicode 'q'",
        "!!python/object/new:_io.BytesIO {state: !!python/tuple [!!binary cQ==, 0, null]}",
        "!!python/object/apply:builtins.iter {args: [[!!binary cQ==]], state: 0}",
    ],
)
def test_harmless_python_tags(tmp_path, body):
    source = write(tmp_path / "a.yaml", interaction({"body": "BODY"}))
    source.write_text(source.read_text().replace("BODY", body))
    assert llmcassette.load(source)[0].request.body == "q"


def test_nothing_in_a_file_is_executed(tmp_path):
    source = tmp_path / "a.yaml"
    source.write_text(f"interactions: !!python/object/apply:os.mkdir ['{tmp_path}/made']")
    with pytest.raises(llmcassette.CassetteError, match=r"a\.yaml: line 1: unsupported YAML"):
        llmcassette.load(source)
    assert not (tmp_path / "made").exists()


@needs_vcrpy_metadata
def test_metadata_goes_there_and_back(tmp_path, path):
    llmcassette.convert(write(tmp_path / "a.yaml", interaction(), metadata={"seed": 7}), path)
    llmcassette.convert(path, tmp_path / "b.yaml", to="vcrpy")
    with vcr.use_cassette(tmp_path / "b.yaml") as cassette:
        assert cassette.get_metadata("seed", None) == 7


@pytest.fixture
def recorded_by_vcrpy(client, tmp_path):
    with vcr.use_cassette(tmp_path / "old/a/b.yaml"):
        answer = client.chat.completions.with_raw_response.create(
            model="m", messages=[{"role": "user", "content": "one"}]
        )
        ask(client, "two", stream=True)
    return answer


def test_a_tree_is_mirrored_and_a_failure_stops_nothing(server, client, tmp_path, recorded_by_vcrpy):
    old, new = tmp_path / "old", tmp_path / "new"
    (old / "c.yaml.gz").write_bytes(gzip.compress((old / "a/b.yaml").read_bytes()))
    (old / "d.JSON").write_text(json.dumps({"version": 1, "interactions": [interaction()]}))
    write(old / "test_bare", interaction())
    write(old / "b-socket.yaml", {"kind": "message", "direction": "sent"})
    (old / "README.md").write_text("notes")
    sources = {file: file.read_bytes() for file in old.rglob("*") if file.is_file()}

    assert "Would convert 4" in command("convert", old, new, "--dry-run").stdout and not new.exists()
    done = command("convert", old, new)
    assert done.returncode == 1
    assert re.fullmatch(r"llmcassette: \S*b-socket.yaml: interaction 1: .*WebSocket.*\n", done.stderr)
    skipped, total = done.stdout.splitlines()
    assert skipped.endswith("README.md: it has neither the name nor the start of a cassette")
    assert total == "Converted 4 cassettes (6 recordings); 18 secrets removed; 1 skipped; 1 failed."
    assert sorted(str(file.relative_to(new)) for file in new.rglob("*.json")) == [
        "a/b.json",
        "c.json",
        "d.json",
        "test_bare.json",
    ]
    assert KEY not in (new / "c.json").read_text()
    with llmcassette.use(new / "a/b.yaml"):  # the name that the test had
        answer = client.chat.completions.with_raw_response.create(
            model="m", messages=[{"role": "user", "content": "one"}]
        )
        assert ask(client, "two", stream=True) == "echo: two"
    assert answer.parse() == recorded_by_vcrpy.parse()
    assert answer.headers["x-request-id"] == recorded_by_vcrpy.headers["x-request-id"]

    (new / "c.json").write_text("mine")
    assert "exists already" in command("convert", old, new).stderr and (new / "c.json").read_text() == "mine"
    command("convert", old, new, "--force")
    assert texts(new / "c.json") == ["echo: one", "echo: two"]
    assert "is a source" in command("convert", old / "d.JSON", old / "d.JSON", "--force").stderr
    assert {file: file.read_bytes() for file in sources} == sources and len(server.seen) == 2


def test_converting_in_place_never_overwrites_another_source(tmp_path):
    write(tmp_path / "a.yaml", interaction())
    (tmp_path / "a.json").write_text(text := json.dumps({"interactions": []}))
    with pytest.raises(llmcassette.CassetteError, match="is a source"):
        llmcassette.convert(tmp_path, tmp_path, force=True)
    assert (tmp_path / "a.json").read_text() == text


def test_split_and_normalize_and_back(client, tmp_path, recorded_by_vcrpy):
    assert command("convert", tmp_path / "old", tmp_path / "new", "--split", "--normalize").returncode == 0
    first, second = (stored(file)[0] for file in sorted((tmp_path / "new/a/b").iterdir()))
    assert first["response"]["body"]["__data__"]["id"].startswith("rec-")
    assert list(second["response"]["headers"]) == ["x-request-id"] and second["request"]["headers"] == {}
    llmcassette.convert(tmp_path / "new", tmp_path / "back", to="vcrpy")
    with vcr.use_cassette(tmp_path / "back/a/b.yaml", record_mode="none", match_on=["uri", "body"]):
        assert (ask(client, "two", stream=True), ask(client, "one")) == ("echo: two", "echo: one")


@pytest.mark.parametrize("mode", ["once", "new_episodes"])
def test_a_vcrpy_cassette_replays_read_only(server, client, tmp_path, recorded_by_vcrpy, mode):
    source = tmp_path / "old/a/b.yaml"
    before = source.read_bytes()
    with pytest.raises(llmcassette.CassetteMiss, match="read-only"), llmcassette.use(source, record_mode=mode):
        assert ask(client, "two", stream=True) == "echo: two"
        ask(client, "three")
    with pytest.raises(llmcassette.CassetteError, match="convert"), llmcassette.use(source, record_mode="all"):
        pass
    assert source.read_bytes() == before and len(server.seen) == 2


def test_a_stream_that_is_not_text_is_kept_byte_for_byte(tmp_path, path):
    body = b"data: \xff\xfe\n\n"
    llmcassette.convert(
        write(tmp_path / "a.yaml", interaction(response=reply(body, **{"content-type": "text/event-stream"}))), path
    )
    with llmcassette.use(path):
        assert httpx.post(URL, json={"q": 1}).content == body
    assert base64.b64encode(body[6:8]).decode() in path.read_text()


def test_progress_shows_on_a_terminal(tmp_path):
    write(tmp_path / "old/a.yaml", interaction())
    assert b"[1/1] a.yaml" in on_a_terminal("stderr", "convert", tmp_path / "old", tmp_path / "new")


def test_secrets_in_unusual_headers_and_metadata_are_removed(tmp_path, path):
    secrets = [f"{n}f8e7d6c5b4a39281706f5e4" for n in range(5)]
    headers = {"x-odd": f"Bearer {secrets[0]}", "x-jwt": secrets[1], "x-config": json.dumps({"api_key": secrets[2]})}
    response = reply("", link=f'<http://a/b?api_key={secrets[3]}>; rel="next"')
    llmcassette.convert(
        write(tmp_path / "a.yaml", interaction({"headers": headers}, response), metadata={"api_key": secrets[4]}), path
    )
    assert not any(secret in path.read_text() for secret in secrets)
    assert stored(path)[0]["response"]["headers"]["link"].endswith('redacted>; rel="next"')


def test_split_never_replaces_a_folder_of_other_cassettes(tmp_path, path):
    llmcassette.convert(source := write(tmp_path / "a.yaml", interaction()), path)
    with pytest.raises(llmcassette.CassetteError, match="holds other cassettes"):
        llmcassette.convert(source, tmp_path, split=True, force=True)
    assert path.exists()


def test_a_multipart_body_is_known_without_its_content_type(tmp_path):
    body = '--b\r\nContent-Disposition: form-data; name="q"\r\n\r\n1\r\n--b--\r\n'
    with llmcassette.use(write(tmp_path / "a.yaml", interaction({"body": body}))):
        assert httpx.post(URL, files={"q": (None, "1")}).content == BODY


def test_memory_does_not_grow_with_the_tree(tmp_path):
    """Measured in a process of its own, since tracemalloc counts what every thread allocates."""
    for count in (2, 30):
        for n in range(count):
            text = json.dumps({"interactions": [interaction(response=reply(f"{n}" + "x" * 500_000))]})
            (tmp_path / f"{count}").mkdir(exist_ok=True)
            (tmp_path / f"{count}/{n}.json").write_text(text)
    script = """
import tracemalloc, llmcassette
llmcassette.convert("2", "warm-up", split=True)
for count in ("2", "30"):
    tracemalloc.start()
    llmcassette.convert(count, f"out{count}", split=True)
    print(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()"""
    small, large = map(int, python("-c", script, cwd=tmp_path, check=True).stdout.split())
    assert large < 1.5 * small
