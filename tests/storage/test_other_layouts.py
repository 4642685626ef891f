"""Files as LangChain, NeMo Guardrails, cassetter and Datadog's test agent write them."""

import base64
import gzip
import json

import httpx
import openai
import pytest
import yaml
from fake import aws_event
from helpers import KEY, ask, command, user

import llmcassette

BASE = "http://127.0.0.1:9/v1"
URL = f"{BASE}/chat/completions"
ASKED = {"model": "m", "messages": user("12:30"), "stream": True, "top_p": 1e-7}
CHUNK = {"choices": [{"index": 0, "delta": {"content": "no"}}]}
EVENTS = f"data: {json.dumps(CHUNK)}\n\ndata: [DONE]\n\n"
EVENTSTREAM = "application/vnd.amazon.eventstream"
OK = {"code": 200, "message": "OK"}
MASKED = dict.fromkeys(("Content-Type", "Content-Encoding", "Content-Length"), "**REDACTED**")


def langchain(body, url=URL, asked=ASKED):
    request = {"method": "POST", "uri": url, "body": asked and json.dumps(asked).encode(), "headers": MASKED}
    response = {"status": OK, "headers": MASKED, "body": {"string": body}}
    return gzip.compress(yaml.safe_dump({"requests": [request], "responses": [response]}).encode())


def datadog(body, url=URL, kind="text/event-stream"):
    request = {"method": "POST", "url": url, "headers": {"Authorization": f"Bearer {KEY}"}, "body": json.dumps(ASKED)}
    response = {"status": OK, "headers": {"Content-Encoding": "gzip", "Content-Type": kind}, "body": body}
    return json.dumps({"request": request, "response": response}, indent=2).encode()


def tagged(tag):
    return f"""interactions:
- request:
    body: '{json.dumps(ASKED)}'
    headers:
      ? !!python/object/{tag}
      - Content-Type
      : - application/json
    method: POST
    uri: {URL}
  response:
    body: {{string: {json.dumps(EVENTS)}}}
    headers: {{}}
    status: {{code: 200, message: OK}}
""".encode()


NESTED = {
    "request": {"method": "POST", "uri": URL, "body": {"parsed_body": ASKED}},
    "response": {
        "status": OK,
        "headers": {"Content-Type": ["text/event-stream"]},
        "body": {"parsed_body": [CHUNK, "[DONE]"]},
    },
}
CASSETTER_YAML = f"""version: 1
interactions:
- request:
    method: POST
    uri: {URL}
    headers: {{}}
    body:
      type: json
      content:
        model: m
        messages:
        - role: user
          content: 12:30
        stream: true
        top_p: 1e-7
  response:
    status: 200
    headers: {{}}
    body:
      type: binary
      content: {EVENTS.encode().hex()}
  recorded_at: 2026-02-20T10:30:01+00:00
"""
CASSETTER_TOML = f"""version = 1

[[interactions]]

[interactions.request]
method = "POST"
uri = "{URL}"
body_type = "json"
body_content = '{json.dumps(ASKED)}'

[interactions.response]
status = 200
body_type = "text"
body_content = {json.dumps(EVENTS)}
"""
FILES = {
    "langchain.yaml.gz": langchain(EVENTS.encode()),
    "langchain-gzip.yaml.gz": langchain(gzip.compress(EVENTS.encode())),
    "istr.yaml": tagged("apply:multidict._multidict.istr"),
    "istr-new.yaml": tagged("new:multidict._multidict_py.istr"),
    "nested.yaml": yaml.safe_dump({"interactions": [NESTED]}).encode(),
    "cassetter-1.yaml": CASSETTER_YAML.encode(),
    "cassetter-2.toml": CASSETTER_TOML.encode(),
    "cassetter-3.toml": CASSETTER_TOML.removeprefix("version = 1\n").encode(),
    "datadog.json": datadog(EVENTS),
}


def answer_from(cassette):
    with llmcassette.use(cassette, record_mode="none"):
        return ask(openai.OpenAI(base_url=BASE), "12:30", stream=True, top_p=1e-7)


@pytest.mark.parametrize("name", FILES)
def test_a_layout_replays_as_it_is_and_converted(tmp_path, name):
    (source := tmp_path / name).write_bytes(FILES[name])
    assert answer_from(source) == "no"
    ((_, converted),) = llmcassette.convert(source, f"{tmp_path}/new/").converted
    assert answer_from(converted) == answer_from(tmp_path / "new" / name) == "no"
    assert llmcassette.load(converted)[0].text == "no" and source.read_bytes() == FILES[name]


def test_a_tree_of_all_layouts_converts_and_other_toml_is_skipped(tmp_path):
    (old := tmp_path / "old").mkdir()
    for name, content in (FILES | {"pyproject.toml": b"[project]\nname = 'x'\n"}).items():
        (old / name).write_bytes(content)
    report = llmcassette.convert(old, tmp_path / "new")
    assert (len(report.converted), len(report.skipped), report.warnings) == (len(FILES), 1, [])
    assert KEY not in (tmp_path / "new/datadog.json").read_text()
    assert command("check", old).stdout.splitlines() == [
        f"{old}/datadog.json: interaction 1: 1 secret",
        f"skipped {old / 'pyproject.toml'}: it is not a cassette: neither JSON recordings nor vcrpy's `interactions`",
        "Checked 9 files: 1 problem; 1 not read.",
    ]


def test_a_folder_of_datadogs_files_is_a_read_only_cassette(server, client, tmp_path):
    (tmp_path / "a.json").write_bytes(FILES["datadog.json"])
    assert answer_from(tmp_path) == "no"
    cassette = llmcassette.use(tmp_path, record_mode="new_episodes")
    with pytest.raises(llmcassette.CassetteMiss, match="read-only"), cassette:
        ask(client, "other")
    assert not server.seen


@pytest.mark.parametrize(
    "layout", [langchain, lambda body, url: datadog(f"base64:{base64.b64encode(body).decode()}", url, EVENTSTREAM)]
)
def test_bedrocks_event_stream_stays_one(path, layout):
    url, body = "http://127.0.0.1:9/model/m/converse-stream", aws_event("messageStop", {"stopReason": "end_turn"})
    path.write_bytes(layout(body, url))
    with llmcassette.use(path):
        reply = httpx.post(url, json=ASKED)
    assert reply.headers["content-type"] == EVENTSTREAM and b"end_turn" in reply.content


def test_a_vcrpy_body_that_looks_like_cassetters_is_left_alone(path):
    body = {"type": "text", "content": "a"}
    request = {"method": "POST", "uri": URL, "body": body}
    path.write_text(json.dumps({"interactions": [NESTED | {"request": request}]}))
    assert llmcassette.load(path)[0].request.body == body


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"requests: [{}]\nresponses: []", "one response for each of the 1 `requests`"),
        (CASSETTER_YAML.replace("type: binary", "type: other").encode(), "interaction 1: .*'other' is not one of"),
        (CASSETTER_TOML.replace('"text"', '"binary"').encode(), "interaction 1: a body is not what its type says"),
        (CASSETTER_TOML[:-9].encode(), "invalid TOML"),
        (datadog("base64:a"), "not valid base64"),
        (tagged("apply:os.istr"), "unsupported YAML"),
    ],
    ids=range(6),
)
def test_a_damaged_file_is_refused_with_its_cause(path, content, cause):
    path.write_bytes(content)
    with pytest.raises(llmcassette.CassetteError, match=cause):
        llmcassette.load(path)


@pytest.mark.parametrize(
    ("change", "cause"), [({"url": "**REDACTED**"}, "the URL is masked"), ({"asked": None}, "the request's body is")]
)
def test_a_recording_that_could_never_replay_gets_a_warning(tmp_path, path, change, cause):
    (source := tmp_path / "a.yaml.gz").write_bytes(langchain(EVENTS, **change))
    warning = f"recording 1 can never replay: {cause}"
    with pytest.warns(UserWarning, match=warning):
        llmcassette.convert(source, path)
    converted, checked = command("convert", source, path, "--force"), command("check", path)
    assert warning in converted.stderr and warning in checked.stdout
    assert converted.returncode == checked.returncode == 0
