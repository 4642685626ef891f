import base64
import json
import os

import anthropic
import httpx
import openai
import pytest
import requests
from fake import Reply, as_json, as_sse, event
from helpers import KEY, ask, round_trip, stored, texts, user

import llmcassette

OPAQUE = "9f8e7d6c5b4a39281706f5e4"
SHAPES = [
    KEY,
    "sk-" + "ant-api03-" + "Ab1_" * 20,
    "AIza" + "Sy" + "A1b2c" * 6 + "xyz",
    "AKIA" + "IOSFODNN7EXAMPLE",
    "gsk_" + "a1B2" * 13,
    "hf_" + "aB" * 17,
    "ya29." + "a0Af-H6_" * 6,
]


@pytest.mark.parametrize("secret", SHAPES)
@pytest.mark.parametrize("stream", [False, True])
def test_a_key_in_a_prompt_and_its_answer_is_replaced(server, client, path, secret, stream):
    for _ in range(2):
        with llmcassette.use(path):
            ask(client, f"my key:\n{secret} ok", stream=stream)
    assert texts(path) == ["echo: my key:\nllmcassette-redacted ok"] and len(server.seen) == 1
    assert secret[-12:] not in path.read_text()


def test_a_key_split_over_interleaved_tool_arguments_and_logprobs(server, client, path):
    arguments = json.dumps({"k": f"line\n{KEY}"})
    chunks = []
    for start in range(0, len(arguments), 5):
        for index, piece in enumerate((arguments[start : start + 5], "..")):
            call = {"index": index, "function": {"name": None if start else "f", "arguments": piece}}
            logprobs = {"content": [{"token": piece, "bytes": list(piece.encode())}]}
            chunks.append(event({"choices": [{"index": 0, "delta": {"tool_calls": [call]}, "logprobs": logprobs}]}))
    server.routes["/v1/chat/completions"] = as_sse(chunks)
    with llmcassette.use(path):
        ask(client, "hi", stream=True)
    assert stored(path)[0]["response"]["preview"].startswith('f({"k": "line\\nllmcassette-redacted"})')
    assert "bytes" not in path.read_text()


@pytest.mark.parametrize(
    "call",
    [
        lambda url, key: httpx.get(f"{url}/x?api_key={key}&q=1"),
        lambda url, key: httpx.get(f"{url}/x?key={key}"),
        lambda url, key: httpx.get(f"{url}/x?X-Amz-Signature={key}"),
        lambda url, key: httpx.post(url.replace("//", f"//me:{key}@") + "/x", content=key),
        lambda url, key: httpx.post(f"{url}/x", data={"client_secret": key, "a": "b"}),
        lambda url, key: httpx.post(f"{url}/x", json={"api_key": key, "query": "q"}),
        lambda url, key: httpx.post(f"{url}/x", data={"password": key}, files={"f": b"\xff" + key.encode()}),
        lambda url, key: requests.post(f"{url}/x/{key}", json={key: [key]}, headers={"X-Api-Key": key}),
        lambda url, key: requests.post(f"{url}/x", data=b"\xff" + key.encode(), cookies={"session": key}),
    ],
)
def test_credentials_are_replaced_and_another_still_matches(server, path, call):
    with llmcassette.use(path):
        call(server.url, OPAQUE)
    (recording,) = llmcassette.load(path)
    parts = recording.request.body if recording.request.encoding == "multipart" else []
    hidden = [base64.b64decode(part["base64"]) for part in parts if "base64" in part]
    assert OPAQUE not in path.read_text() + repr([recording.response.body, hidden])
    with llmcassette.use(path):
        assert call(server.url, OPAQUE[::-1]).status_code == 200
    assert len(server.seen) == 1


def test_nothing_else_changes(server, path):
    schema = {"properties": {"password": {"type": "string"}, "id": {"const": "abc"}, "api_key": {"default": "none"}}}
    body = {"model": "m", "max_tokens": 5, "tools": [{"parameters": schema}], "token": "a-long-ordinary-value"}
    body["messages"] = user("ollama, sk-learn-is-a-library-for-learning, a task-0123456789abcdefABCDEF0123")
    answer = {"choices": [{"logprobs": {"content": [{"token": "secret"}]}, "message": {"id": "mine", "created": 5}}]}
    server.routes["/v1/chat/completions"] = as_json(answer)
    with llmcassette.use(path):
        httpx.post(f"{server.url}/v1/chat/completions", json=body, headers={"authorization": "Bearer ollama"})
    (recording,) = llmcassette.load(path)
    assert (recording.request.body, recording.response.body) == (body, answer)


def test_short_keys_of_a_store_are_not_one_request(server, path):
    assert len(set(round_trip(server, path, lambda: [httpx.get(f"{server.url}/?key={k}").text for k in "ab"]))) == 2
    with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path):
        httpx.get(f"{server.url}/?key=c")


def test_a_miss_shows_no_secret(client, path):
    with llmcassette.use(path):
        ask(client, "a")
    with pytest.raises(llmcassette.CassetteMiss) as miss, llmcassette.use(path):
        ask(client, f"a {KEY}")
    assert KEY not in str(miss.value)


@pytest.fixture
def log_in(server):
    tokens = (f"issued-token-number-{n}" for n in range(9))
    server.routes["/token"] = lambda _: as_json({"access_token": next(tokens), "expires_in": 3600})

    def call():
        grant = {"grant_type": "jwt-bearer", "assertion": os.urandom(20).hex()}
        return {"authorization": "Bearer " + requests.post(f"{server.url}/token", data=grant).json()["access_token"]}

    return call


def test_a_new_live_call_after_a_recorded_token_exchange_uses_a_fresh_token(server, path, log_in):
    with llmcassette.use(path):
        requests.get(f"{server.url}/a", headers=log_in())
    with llmcassette.use(path, record_mode="new_episodes"):
        headers = log_in()
        requests.get(f"{server.url}/a", headers=headers)
        requests.get(f"{server.url}/b", headers=headers)
    assert server.seen[-1].headers["authorization"] == "Bearer issued-token-number-1"
    assert [seen.path for seen in server.seen] == ["/token", "/a", "/token", "/b"]
    assert "issued-token" not in path.read_text() and len(stored(path)) == 3


def test_a_scrubbed_token_never_goes_live(server, path, log_in):
    for _ in range(2):
        with llmcassette.use(path):
            headers = log_in()
    with pytest.raises(llmcassette.CassetteMiss, match="scrubbed token"), llmcassette.use(path.with_name("next")):
        requests.get(f"{server.url}/a", headers=headers)
    with pytest.raises(llmcassette.CassetteMiss, match="scrubbed token"):
        requests.get(f"{server.url}/a", headers=headers)
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    "reply",
    [
        Reply(f"access_token={OPAQUE}&scope=a".encode(), content_type="application/x-www-form-urlencoded"),
        Reply(
            f"<Credentials><SecretAccessKey>{OPAQUE}</SecretAccessKey></Credentials>".encode(), content_type="text/xml"
        ),
        Reply(f'{{ "data" : {{"accessToken":"{OPAQUE}"}}}}'.encode()),
        Reply(status=302, headers={"location": f"http://localhost/f?sig={OPAQUE}"}),
        Reply(status=302, headers={"location": f"/back#access_token={OPAQUE}"}),
        as_json({"hint": f"connect as bob:{OPAQUE}@db.test"}),
        as_json({"url": f"https://localhost/f?a=1&X-Goog-Signature={OPAQUE}"}),
        as_json({"url": f"https://localhost/f?subscription-key={OPAQUE}"}),
        as_json({"hint": f"AccountName=a;AccountKey={OPAQUE}=="}),
        as_json({"hint": f"SharedAccessKeyName=a;SharedAccessKey={OPAQUE}="}),
    ],
)
def test_other_ways_in_which_a_server_hands_out_a_credential(server, path, reply):
    server.routes["/x"] = reply
    with llmcassette.use(path):
        httpx.get(f"{server.url}/x")
    assert OPAQUE not in path.read_text() and "llmcassette-redacted" in path.read_text()


@pytest.mark.parametrize(
    "call",
    [
        lambda url, name: httpx.get(f"{url}/?key=customers/{name}"),
        lambda url, name: httpx.get(f"{url}/?key=customer-{name}-1"),
        lambda url, name: httpx.post(url, content=f"{name}-analytics", headers={"x-project-id": f"{name}-analytics"}),
    ],
)
def test_names_under_secret_sounding_keys_still_tell_requests_apart(server, path, call):
    with llmcassette.use(path):
        call(server.url, "alice")
    with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path):
        call(server.url, "bruno")


def test_an_issued_token_is_replaced_wherever_it_is_sent_later(server, path):
    server.routes["/graphql"] = as_json({"data": {"login": {"accessToken": OPAQUE}}})
    for _ in range(2):
        with llmcassette.use(path):
            token = httpx.post(f"{server.url}/graphql").json()["data"]["login"]["accessToken"]
            httpx.post(f"{server.url}/x", json={"session": {"t": token}})
    assert OPAQUE not in path.read_text() and len(server.seen) == 2


def test_a_token_that_is_content_is_no_token_exchange(server, path):
    server.routes["/tokens/buy"] = as_json({"token": "ETHEREUM"})
    for _ in range(2):
        with llmcassette.use(path, record_mode="new_episodes"):
            assert httpx.post(f"{server.url}/tokens/buy").json() == {"token": "ETHEREUM"}
    assert len(server.seen) == 1


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("as_json_text", [False, True], ids=["plain", "within JSON"])
@pytest.mark.parametrize("kind", ["", "RSA ", "OPENSSH "])
def test_a_pem_private_key_is_replaced_whole(server, client, path, kind, as_json_text, stream):
    lines = [base64.b64encode(bytes(range(start, start + 48))).decode() for start in (0, 50, 200)]
    pem = "\n".join([f"-----BEGIN {kind}PRIVATE KEY-----", *lines, f"-----END {kind}PRIVATE KEY-----"])
    prompt = (lambda key: json.dumps({"pem": key})) if as_json_text else "before\n{}\nafter".format
    for _ in range(2):
        with llmcassette.use(path):
            ask(client, prompt(pem), stream=stream)
    assert texts(path) == ["echo: " + prompt("llmcassette-redacted")] and len(server.seen) == 1
    assert stored(path)[0]["request"]["body"]["messages"] == user(prompt("llmcassette-redacted"))


def openai_mcp(url, **credentials):
    tool = {"type": "mcp", "name": "docs", "server_label": "docs", "server_url": "https://mcp.example"} | credentials
    body = {"model": "m", "input": "hi", "tools": [tool]}
    openai.OpenAI(base_url=f"{url}/v1", api_key=KEY).post("/responses", body=body, cast_to=object)


def anthropic_mcp(url, secret):
    servers = [{"type": "url", "name": "docs", "url": "https://mcp.example", "authorization_token": secret}]
    anthropic.Anthropic(base_url=url, api_key=KEY).beta.messages.create(
        model="m", max_tokens=9, messages=user("hi"), mcp_servers=servers
    )


def azure_data_source(url, secret):
    parameters = {"index_name": "docs", "authentication": {"type": "api_key", "key": secret}}
    client = openai.AzureOpenAI(azure_endpoint=url, api_version="2024-10-21", api_key=KEY)
    ask(client, "hi", extra_body={"data_sources": [{"type": "azure_search", "parameters": parameters}]})


NESTED_CREDENTIALS = {
    "OpenAI MCP token": lambda url, secret: openai_mcp(url, authorization=secret),
    "OpenAI MCP header": lambda url, secret: openai_mcp(url, headers={"X-Api-Key": secret, "X-Region": "north"}),
    "Anthropic MCP token": anthropic_mcp,
    "Azure data source": azure_data_source,
}


@pytest.mark.parametrize("call", NESTED_CREDENTIALS.values(), ids=NESTED_CREDENTIALS)
def test_a_credential_for_a_third_party_is_replaced_and_nothing_beside_it(server, path, call):
    for secret in (OPAQUE, OPAQUE[::-1]):
        with llmcassette.use(path):
            call(server.url, secret)
    (seen,) = server.seen
    assert OPAQUE.encode() in seen.content and OPAQUE not in path.read_text()
    expected = json.loads(seen.content.replace(OPAQUE.encode(), b"llmcassette-redacted"))
    assert stored(path)[0]["request"]["body"] == expected


BEARER = {"Authorization": f"Bearer {OPAQUE}"}
MCP = {"type": "mcp", "server_url": "https://mcp.example", "authorization": OPAQUE}


@pytest.mark.parametrize(
    "body",
    [
        {"requests": [{"params": {"mcp_servers": [{"name": "n", "authorization_token": OPAQUE}]}}]},
        {"auth": {"type": "static_bearer", "token": OPAQUE}},
        {"tools": [{"mcpServers": [{"streamableHttpTransport": {"headers": BEARER}}]}]},
        {"tools": [{"retrieval": {"externalApi": {"authConfig": {"apiKeyConfig": {"apiKeyString": OPAQUE}}}}}]},
        {"tools": [{"type": "shell", "domain_secrets": [{"domain": "a.test", "name": "N", "value": OPAQUE}]}]},
        {"tools": [{"type": "mcp", "headers": [{"name": "X-Api-Key", "value": OPAQUE}]}]},
        {"mcpServers": {"github": {"command": "run", "env": {"GITHUB_TOKEN": OPAQUE}}}},
        {"data_sources": [{"parameters": {"authentication": {"connection_string": f"Server=a;Pwd={OPAQUE}"}}}]},
        {"input": [{"role": "developer", "type": "additional_tools", "tools": [MCP]}]},
        {"session": {"tools": [MCP]}},
        {"mcp_servers": [{"name": "n", "token": OPAQUE}]},
        {"data_sources": [{"parameters": {"key": OPAQUE}}]},
        {"input": [{"type": "mcp", "authorization": OPAQUE}]},
        {"input": [{"type": "mcp_server", "authorization": OPAQUE}]},
        {"input": [{"server_url": "https://mcp.example", "authorization": OPAQUE}]},
    ],
)
@pytest.mark.parametrize("as_file", [False, True], ids=["body", "batch file"])
def test_a_credential_for_a_tool_goes_at_any_depth_of_any_request(server, path, body, as_file):
    for text in (json.dumps(body), json.dumps(body).replace(OPAQUE, OPAQUE[::-1])):
        sent = {"files": {"file": ("a.jsonl", f"{text}\n{text}\n")}} if as_file else {"content": text}
        with llmcassette.use(path):
            httpx.post(f"{server.url}/anything", **sent)
    assert len(server.seen) == 1 and OPAQUE not in path.read_text()


@pytest.mark.parametrize(
    "key",
    [
        "AQ." + "Ab8RN6" + "Zq7Lm2Xw9Rt" * 4,
        "Zq7Lm2Xw9Rt4B" * 4 + "JQQJ" + "99BAACYeBjFXJ3w3AAABACOGZq7L",
        "bedrock-api-" + "key-" + "YmVkcm9jay5h" * 90,
        "xoxb-" + "1234567890-1234567890-Zq7Lm2Xw9Rt4Bv6Ny1Kd8Hs3",
    ],
    ids=["Gemini", "Azure", "Bedrock", "Slack"],
)
def test_a_key_that_is_a_whole_prompt_is_replaced(client, path, key):
    with llmcassette.use(path):
        ask(client, key)
    assert stored(path)[0]["request"]["body"]["messages"] == user("llmcassette-redacted")


def test_a_key_split_over_a_stream_that_is_one_json_array(server, path):
    candidates = [{"content": {"parts": [{"text": KEY[at : at + 9]}]}} for at in range(0, len(KEY), 9)]
    chunks = [{"candidates": [each | {"logprobsResult": each}]} for each in candidates]
    server.routes[ending := "/v1beta/models/m:streamGenerateContent"] = as_json(chunks)
    with llmcassette.use(path):
        httpx.post(server.url + ending, json={"contents": []})
    assert texts(path) == ["llmcassette-redacted"] and KEY[9:18] not in path.read_text()


def test_a_signed_link_in_one_chunk_spares_the_link_in_the_next(server, path):
    links = [f"https://a.test/?sig={OPAQUE}", "https://b.test/?key=a", "https://c.test/9f8e7d6c5b4a"]
    server.routes["/x"] = as_sse([event({"url": link}) for link in links])
    with llmcassette.use(path):
        httpx.get(f"{server.url}/x")
    (recording,) = llmcassette.load(path)
    assert [each["url"] for each in recording.response.body] == ["https://a.test/?sig=llmcassette-redacted", *links[1:]]


@pytest.mark.parametrize(
    "link",
    [
        "https://mcp.example/mcp/?tavilyApiKey={}",
        "https://mcp.example/api/mcp/s/{}/mcp",
        "https://mcp.example/{}/v2/sse",
        "postgres://app:ab/{}@db/main",
    ],
)
def test_a_key_in_a_servers_link_is_removed(server, path, link):
    secret = "Zq81mKx04TbwYh27LcVnP5rD93sG"
    tools = [{"type": "mcp", "name": "a", "server_url": link.format(secret)}]
    round_trip(
        server,
        path,
        lambda: httpx.post(f"{server.url}/v1/responses", json={"model": "m", "input": "a", "tools": tools}).status_code,
    )
    assert secret not in path.read_text()


@pytest.mark.parametrize("query", ["hasApiKey=true", "token=0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48"])
def test_what_only_has_a_secrets_name_stays(server, path, query):
    round_trip(server, path, lambda: httpx.get(f"{server.url}/x?{query}").text)
    assert stored(path)[0]["request"]["url"].endswith(query)


@pytest.mark.parametrize(
    "sent",
    [
        lambda secret: {"json": {"api_keys": [secret]}},
        lambda secret: {"data": {"payload": json.dumps({"user": {"password": secret}})}},
        lambda secret: {
            "content": f'<login><user>ann</user><wsse:Password Type="text">{secret}</wsse:Password></login>'
        },
    ],
)
def test_a_secret_is_found_in_a_list_a_forms_json_and_xml(server, path, sent):
    server.routes["/x"] = as_json({})
    for secret in ("Zq8mT3vLx9Rb2NcY7wKd", "Hf6sPa1GuE4Jq8Tz3Lx9"):
        with llmcassette.use(path):
            httpx.post(f"{server.url}/x", **sent(secret))
        assert secret not in path.read_text()
    assert len(server.seen) == 1
