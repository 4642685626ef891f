"""What only resembles a secret stays, and tells requests apart. Cassettes of format 1 replay all the same."""

import base64
import json
import random
import string

import httpx
import pytest
from fake import as_json
from helpers import KEY, ask, round_trip, stored, user

import llmcassette

MARKER = "llmcassette-redacted"
OPAQUE = "9f8e7d6c5b4a39281706f5e4"


def test_words_that_start_like_a_key_or_a_link_to_a_secret_stay(server, client, path):
    words = [
        "sk-learn-HistGradientBoostingClassifier",
        "sk-telecom-report-20240315.pdf",
        "sk-hynix-HBM3E-12Hi-roadmap-2025Q1",
        "https://news.test/sk-hynix-posts-record-profit-1234567",
        "sk-admin-dashboard-redesign-notes",
        "xai-grok-4-fast-reasoning-benchmarks",
        "jina_embeddings_v3_retrieval_passage",
        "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",
        "postgres://user:password@localhost/db ssh://git@host.test/a http://localhost:8000/@me",
        "https://api.test/?api_key=YOUR_API_KEY&key=report-2024.pdf&token=${TOKEN}",
        "Basic internationalization, Bearer YOUR_ACCESS_TOKEN_HERE",
    ]
    round_trip(server, path, lambda: [ask(client, word, stream=stream) for word in words for stream in (False, True)])
    assert MARKER not in path.read_text()


IN_STANDARD = [f"/{OPAQUE}/sse/", f"/{OPAQUE}/mcp+", f"+AIza{OPAQUE}1234567/", "/AKIA0123456789ABCDEF+", "/ABSK"]
IN_URL_SAFE = [f"-hf_{OPAQUE}", f"_r8_{OPAQUE}", f"-org-A{OPAQUE[1:]}_"]


@pytest.mark.parametrize(
    "around",
    [
        str,
        "data:image/png;base64,{}".format,
        "![](data:image/png;base64,{})".format,
        lambda digits: json.dumps({"raw": digits.replace("\n", "\r\n")}),
        lambda digits: json.dumps({"raw": digits}).replace("/", "\\/"),
    ],
)
@pytest.mark.parametrize(
    ("encode", "by_chance"),
    [(encode, each) for encode in (base64.b64encode, base64.encodebytes) for each in IN_STANDARD]
    + [(base64.urlsafe_b64encode, each) for each in IN_URL_SAFE],
)
def test_base64_that_spells_a_key_by_chance_stays_whole(server, path, around, encode, by_chance):
    noise = random.Random(0).randbytes(57 * 20)
    spelling = base64.urlsafe_b64decode(by_chance.ljust(60, "A"))
    images = [around(encode(noise[:at] + spelling + noise[at:]).decode()) for at in (117, 573, 1029)]
    assert all(by_chance in image.replace("\\/", "/") for image in images)
    server.routes["/x"] = as_json(images)
    assert round_trip(server, path, lambda: httpx.post(f"{server.url}/x", json=images).json()) == images
    assert llmcassette.load(path)[0].request.body == images


@pytest.mark.parametrize(
    "text",
    [
        "AWS_BEARER_TOKEN_BEDROCK=bedrock-api-key-{secret}{blob}",
        "https://host.test/bedrock-api-key-{secret}{blob}",
        "ABSK{secret}{blob}",
        "{blob} sk-{secret} {blob}",
        "{blob}/sk-{secret}",
        "https://host.test/AIza{secret}1234567/{blob}",
        "https://host.test/{blob}/AIza{secret}1234567",
        "https://host.test/{secret}/mcp/{blob}",
        "{blob}\nhttps://host.test/{secret}/mcp\n{blob}",
        "data:sk-{secret},{blob}",
    ],
)
def test_a_key_beside_base64_is_replaced(server, path, text):
    blob = base64.b64encode(random.Random(0).randbytes(900)).decode()
    with llmcassette.use(path):
        httpx.post(f"{server.url}/x", json=[text.format(secret=OPAQUE, blob=blob)])
    assert OPAQUE not in path.read_text()


def test_random_keys_of_each_prefix_are_never_taken_for_words(client, path):
    chance, letters = random.Random(1), string.ascii_letters
    forms = [("sk-", letters + string.digits, 48), ("sk-", "0123456789abcdef", 32), ("hf_", letters, 34)]
    forms += [("sk-", letters + string.digits + "-_", 22), ("csk-", string.ascii_lowercase + string.digits, 48)]
    keys = [prefix + "".join(chance.choices(among, k=size)) for prefix, among, size in forms for _ in range(100)]
    with llmcassette.use(path):
        ask(client, " ".join(keys))
    assert set(stored(path)[0]["request"]["body"]["messages"][0]["content"].split()) == {MARKER}


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("key", "report-2024.pdf", "report-2025.pdf"),
        ("key", f"uploads/{OPAQUE}.png", f"uploads/{OPAQUE[::-1]}.png"),
        ("key", "user:12345678", "user:87654321"),
        ("key", "ProductCatalog", "KeyboardLayouts"),
        ("key", "0b9f6c1e-7a52-4c0e-9d35-2f1a8e6b4c77", "1c9f6c1e-7a52-4c0e-9d35-2f1a8e6b4c77"),
        ("key", "<b>", "<i>"),
        ("token", "<eos>", "<bos>"),
        ("token", "<EOS_TOKEN>", "<BOS_TOKEN>"),
        ("token", "internationalization", "telecommunications"),
    ],
)
@pytest.mark.parametrize("place", ["params", "data", "json"])
def test_content_under_a_name_that_secrets_have_counts(server, path, place, name, first, second):
    round_trip(server, path, lambda: httpx.post(f"{server.url}/x", **{place: {name: first}}).text)
    with pytest.raises(llmcassette.CassetteMiss), llmcassette.use(path):
        httpx.post(f"{server.url}/x", **{place: {name: second}})


def test_a_harmless_cookie_is_not_looked_for_elsewhere(server, path):
    cookies = {"cookie": f"timezone=America/Los_Angeles; city=San-Francisco-Bay; s={OPAQUE}; sessionid=plain-old-words"}
    with llmcassette.use(path):
        httpx.post(
            server.url, headers=cookies, json=["America/Los_Angeles San-Francisco-Bay", OPAQUE, "plain-old-words"]
        )
    assert stored(path)[0]["request"]["body"] == ["America/Los_Angeles San-Francisco-Bay", MARKER, MARKER]


def test_schemas_filters_and_what_a_model_passes_to_a_tool_stay(server, path):
    login = {"password": "Tr0ub4dor-and-3-more", "access_token": "abc123-of-the-story"}
    schema = {"type": "object", "properties": {"headers": {"default": login}, "api_key": {"const": "a1b2c3d4e5f6"}}}
    tools = [{"name": "f", "input_schema": schema}, {"type": "file_search", "filters": {"key": OPAQUE, "value": "x"}}]
    content = [{"type": "tool_use", "id": "t", "name": "f", "input": login}]
    body = {"model": "m", "tools": tools, "messages": [{"role": "assistant", "content": content}]}
    for ending in ("/v1/messages", "/gateway"):
        server.routes[ending] = as_json({"role": "assistant", "content": content})
        round_trip(server, path, lambda url=server.url + ending: httpx.post(url, json=body).json(), normalize=False)
        assert MARKER not in path.read_text()
        path.unlink()


def write(path, url, body, **keys):
    request = {"method": "POST", "url": url, "headers": {}, "body": body}
    path.write_text(json.dumps({**keys, "request": request, "response": {"body": {"__data__": {"old": True}}}}))


OLD_AND_LIVE = [
    (f"/x?key={MARKER}", {"a": 1}, "/x?key=report-2024.pdf", {"a": 1}),
    ("/x?key=%3CMINE%3E", {"a": 1}, f"/x?key={OPAQUE}", {"a": 1}),
    ("/x", user(f"{MARKER} {MARKER}"), "/x", user(f"sk-learn-RandomForestClassifier {KEY}")),
    ("/x", user(f"in {MARKER}"), "/x", user("in America/Los_Angeles")),
]


@pytest.mark.parametrize(("old_url", "old_body", "url", "body"), OLD_AND_LIVE)
def test_only_in_format_1_does_a_mark_stand_for_content(server, path, old_url, old_body, url, body):
    def call():
        with llmcassette.use(path, record_mode="none"):
            return httpx.post(server.url + url, json=body, headers={"cookie": "tz=America/Los_Angeles"}).json()

    write(path, server.url + old_url, old_body)
    assert call() == {"old": True}
    write(path, server.url + old_url, old_body, format=2)
    with pytest.raises(llmcassette.CassetteMiss):
        call()
