"""A secret planted at any place, in any common encoding, reaches neither a file nor a message."""

import base64
import html
import json
import random
import re
import string
import warnings
from urllib.parse import quote, quote_plus, unquote

import httpx
import pytest
from fake import as_json

import llmcassette
from llmcassette.cli import main


def roles(texts, other="assistant"):
    return [((other, "user")[(len(texts) - at) % 2], text) for at, text in enumerate(texts)]


def plain(texts):
    return [{"role": role, "content": text} for role, text in roles(texts)]


def chat(texts, result, stream):
    call = {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    tool = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_1", "content": result}]
    return "/v1/chat/completions", {"model": "m", "messages": [*tool, *plain(texts)], "stream": stream}


def responses(texts, result, stream):
    tool = {"type": "function_call_output", "call_id": "call_1", "output": result}
    return "/v1/responses", {"model": "m", "input": [tool, *plain(texts)], "stream": stream}


def anthropic(texts, result, stream):
    tool = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": result}]}
    return "/v1/messages", {"model": "m", "max_tokens": 9, "messages": [tool, *plain(texts)], "stream": stream}


def gemini(texts, result, stream):
    tool = {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"result": result}}}]}
    contents = [tool, *({"role": role, "parts": [{"text": text}]} for role, text in roles(texts, "model"))]
    return f"/v1beta/models/m:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}", {
        "contents": contents
    }


def bedrock(texts, result, stream):
    tool = {"role": "user", "content": [{"toolResult": {"toolUseId": "t1", "content": [{"text": result}]}}]}
    messages = [tool, *({"role": role, "content": [{"text": text}]} for role, text in roles(texts))]
    return f"/model/m/converse{'-stream' * stream}", {"messages": messages}


def bedrock_invoke(texts, result, _stream):
    return "/model/m/invoke-with-response-stream", anthropic(texts, result, False)[1]


def ollama(texts, result, stream):
    return "/api/chat", {
        "model": "m",
        "messages": [{"role": "tool", "content": result}, *plain(texts)],
        "stream": stream,
    }


def cohere(texts, result, _stream):
    return "/v2/chat", chat(texts, result, False)[1]


def in_base64(text, before="", encode=base64.b64encode):
    return encode(f"{before}{text} and more".encode()).decode()


ENCODINGS = [
    str,
    lambda text: f"\x1b[1;32m{text}\x1b[0m",
    lambda text: json.dumps({"log": f"\x1b[31m{text}"}),
    lambda text: json.dumps(json.dumps({"value": f"a\n{text}"})),
    lambda text: json.dumps([text]).replace("/", "\\/").replace("&", "\\u0026"),
    lambda text: repr(f"\x00{text}".encode()),
    lambda text: f'<a title="{html.escape(text)}">',
    lambda text: "https://example.test/?next=" + quote(f"\n{text}", safe=""),
    lambda text: "q=" + quote_plus(f"a {text}"),
    in_base64,
    lambda text: "data:text/plain;base64," + in_base64(text, "x "),
    lambda text: in_base64(text, "ab: ", base64.urlsafe_b64encode).rstrip("="),
    lambda text: in_base64(text, "A line of an attachment that is long enough. ", base64.encodebytes),
]
# Each is a text around the random part, and what makes it a secret.
KINDS = [
    ("sk-proj-{}", "looks"),
    ("AQ.Ab8RN6{}abcdefghijkl", "looks"),
    ("https://files.test/a.pdf?v=1&X-Amz-Signature={}", "looks"),
    ("postgres://bob:{}@db.test/main", "looks"),
    ("amqp://bob:#{}@db.test", "looks"),
    ("{}/+x=", "own header"),
    ("{}/+x=", "earlier call"),
    ("{}", "later call"),
    ("{}/+x=", "later call"),
    ("{}/+x=", "tool"),
    ("{}", "variable"),
    ("{}/+x=", "variable"),
    ("{}#!", "nested field"),
    ('Zoë & "{}"@corp.test/a', "filter"),
]


def readings(text):
    """The text, and all that its escapes and its base64 may stand for."""
    yield (text := unquote(re.sub(r"\\+n", "", text)))
    for run in re.findall(r"[\w+/]{16,}", text.replace("-", "+").replace("_", "/"), re.ASCII):
        for start in range(4):
            yield base64.b64decode(run[start:][: (len(run) - start) // 4 * 4]).decode("latin-1")


def shows(core, *texts):
    parts = (core[:12], core[10:22], core[-12:])
    return any(part in reading for text in texts for reading in readings(text) for part in parts)


@pytest.mark.parametrize("provider", [chat, responses, anthropic, gemini, bedrock, bedrock_invoke, ollama, cohere])
def test_a_planted_secret_reaches_neither_a_file_nor_a_message(server, tmp_path, monkeypatch, provider):
    chance = random.Random(provider.__name__)
    server.routes["/v2/chat"] = lambda seen: as_json(
        {"id": "1", "message": {"role": "assistant", "content": [{"text": seen.json["messages"][-1]["content"]}]}}
    )
    with httpx.Client(base_url=server.url) as http:
        for number in range(3 * len(KINDS)):
            plant(server, http, monkeypatch, tmp_path / f"{number}.json", provider, chance, *KINDS[number % len(KINDS)])
    assert main(["check", str(tmp_path)]) == 0


def plant(server, http, monkeypatch, path, provider, chance, around, kind):
    core = "".join(chance.choices(string.ascii_letters + string.digits, k=32))
    secret, stream = around.format(core), chance.random() < 0.5
    texts = [
        " ".join(chance.choices(["so", "naïve", "a.pdf", "<eos>", "\n"], k=3)) for _ in range(chance.randint(2, 5))
    ]
    at = chance.choice([0, -1, chance.randrange(len(texts))])  # a tool's result, the prompt that is echoed, or any
    texts[at] += f" {chance.choice(ENCODINGS)(secret)} then"
    options = {"filter_sensitive_data": [("<WHO>", secret)]} if kind == "filter" else {}
    if kind == "variable":
        monkeypatch.setenv("PLANTED_TOKEN", secret)

    def converse(extra=""):
        if kind == "earlier call":
            http.get("/search", headers={"x-api-key": secret})
        url, body = provider([*texts[1:-1], texts[-1] + extra], texts[0], stream)
        if kind == "tool":
            body["mcp_servers"] = [{"url": "https://mcp.test", "headers": {"Authorization": f"Bearer {secret}"}}]
        if kind == "nested field":
            body["gateway"] = {"login": {"db_password": secret}}
        answer = http.post(
            url, json=body, headers={"authorization": f"Bearer {secret}"} if kind == "own header" else {}
        )
        if kind == "later call":
            http.get("/search", headers={"x-api-key": secret})
        return answer.status_code

    with warnings.catch_warnings(record=True) as caught, llmcassette.use(path, **options):
        warnings.simplefilter("always")
        assert converse() == 200
        if ":" not in secret:
            server.routes[busy := f"/busy/{quote(secret, safe='')}"] = as_json({}, 503)
            http.get(busy)
            assert caught
    said = [each.text for each in llmcassette.load(path)]
    assert not shows(core, path.read_text(encoding="utf-8"), *said, *(str(each.message) for each in caught)), texts
    with llmcassette.use(path, record_mode="none", **options):
        assert converse() == 200
    if kind == "variable" and secret in "".join(texts):  # it may come from a file, with the variable unset
        monkeypatch.delenv("PLANTED_TOKEN")
        with llmcassette.use(path, record_mode="none"):
            assert converse() == 200
    with pytest.raises(llmcassette.CassetteMiss) as miss, llmcassette.use(path, record_mode="none", **options):
        converse(" changed")
    assert not shows(core, str(miss.value)), texts
