"""Files as people save them, and files that are no cassettes."""

import base64
import gzip
import json
import os
import random
import sys
import zlib

import brotli
import httpx
import pytest
import vcr
import yaml
import zstandard
from fake import Reply
from helpers import ask, python, round_trip, texts

import llmcassette

PROMPT = "héllo\n世界 🌍"


@pytest.fixture
def text(client, path):
    with llmcassette.use(path):
        ask(client, PROMPT, stream=True), ask(client, "plain")
    return path.read_text(encoding="utf-8")


SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 BE without a BOM": lambda text: text.encode("utf-16-be"),
    "minified": lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
    "sorted, with tabs": lambda text: json.dumps(json.loads(text), indent="\t", sort_keys=True).encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("in_folder", [False, True])
def test_a_resaved_file_replays_and_can_be_added_to(server, client, tmp_path, text, save, in_folder):
    (folder := tmp_path / "données").mkdir()
    (file := folder / "Ü.JSON").write_bytes(save(text))
    for stray, content in {
        "README.md": b"# notes",
        ".DS_Store": b"\0\0\0\1",
        "a.json~": b"{",
        "notes.txt": b"{",
        "settings.json": save('{"name": "package"}'),
    }.items():
        (folder / stray).write_bytes(content)
    with llmcassette.use(folder if in_folder else file, record_mode="new_episodes"):
        assert (ask(client, PROMPT, stream=True), ask(client, "plain")) == (f"echo: {PROMPT}", "echo: plain")
        ask(client, "new")
    assert texts(folder if in_folder else file) == [f"echo: {PROMPT}", "echo: plain", "echo: new"]
    assert len(server.seen) == 3


@pytest.mark.parametrize("name", ["BOM", "CRLF", "UTF-16"])
def test_a_resaved_vcrpy_cassette(client, tmp_path, name):
    with vcr.use_cassette(file := tmp_path / "a.YAML"):
        ask(client, PROMPT, stream=True)
    file.write_bytes(SAVED_AS[name](file.read_text()))
    assert texts(file) == [f"echo: {PROMPT}"]


def test_an_ascii_locale(server, path):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    script = f"""
import httpx, llmcassette
for _ in range(2):
    with llmcassette.use({str(path)!r}): httpx.post("{server.url}/", content={PROMPT!a})"""
    assert python("-c", script, env=environment).stderr == ""
    assert texts(path) == [f"POST / {PROMPT}"] and len(server.seen) == 1
    assert "\\u4e16" in python("-m", "llmcassette", "show", path, env=environment).stdout


def edited(change):
    def edit(text):
        change(document := json.loads(text))
        return json.dumps(document)

    return edit


DAMAGE = {
    r"line \d+, column \d+: the JSON is truncated": lambda text: text[: len(text) // 2],
    "line 5: it holds a merge conflict marker": lambda text: text.replace(
        '    "request"', '<<<<<<< HEAD\n"request"', 1
    ),
    "line 1, column 1: invalid JSON": lambda text: f"// a note\n{text}",
    "Git LFS pointer": lambda _: "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "line 2, column 3: invalid JSON": lambda text: text.replace("{", "oops", 1),
    "recording 2: `response` is missing": edited(lambda document: document[1].pop("response")),
    "recording 2: response: .*`body`": edited(lambda document: document[1]["response"].pop("body")),
    "recording 1: request: expected an object": edited(lambda document: document[0].update(request=[])),
    "recording 1: request.url: Expected `str`": edited(lambda document: document[0]["request"].update(url=1)),
    "request.body: not a valid": edited(lambda document: document[0]["request"].update(body=7)),
    "response.status: Expected `int`": edited(lambda document: document[0]["response"].update(status="200")),
    "response.body: expected an array": edited(lambda document: document[1]["response"].update(is_streaming=True)),
    r"response.body\[1\]: expected an object": edited(lambda document: document[0]["response"]["body"].insert(1, 5)),
    r"body\[0\]: `__data__` is missing": edited(lambda document: document[0]["response"]["body"][0].pop("__data__")),
    "recording 3: it is not a recording": edited(lambda document: document.append(None)),
    "not a recording": lambda _: '{"name": "package"}',
    "not a cassette": lambda _: "just words",
    "invalid JSON: Exceeds the limit": lambda text: text.replace('"m"', "9" * 5000, 1),
}


@pytest.mark.parametrize(
    ("message", "mode"),
    [(message, mode) for message in DAMAGE for mode in ("once", "new_episodes" if "conflict" in message else "all")],
)
def test_a_damaged_file_is_named_and_left_alone(server, client, path, text, message, mode):
    path.write_text(damaged := DAMAGE[message](text), encoding="utf-8")
    with (
        pytest.raises(llmcassette.CassetteError, match=f"cassette.json: .*{message}"),
        llmcassette.use(path, record_mode=mode),
    ):
        ask(client, "new")
    assert path.read_text(encoding="utf-8") == damaged and len(server.seen) == 2


def test_a_file_cut_at_any_byte_is_called_truncated(path, text):
    data = text.encode().rstrip()
    for size in range(1, len(data), 7):
        path.write_bytes(data[:size])
        with pytest.raises(llmcassette.CassetteError, match="truncated"):
            llmcassette.load(path)


def test_a_file_in_a_code_page_is_named(path, text):
    path.write_bytes(text.encode("cp1252", "replace"))
    with pytest.raises(llmcassette.CassetteError, match=r"line \d+: byte \d+ is not valid UTF-8.*another encoding"):
        llmcassette.load(path)


def test_a_damaged_file_in_a_folder_is_named(tmp_path, path, text):
    path.write_text(text[:50])
    with pytest.raises(llmcassette.CassetteError, match=r"cassette\.json: .*truncated"):
        llmcassette.load(tmp_path)


@pytest.mark.parametrize("content", [b"", b" \r\n", b"\xef\xbb\xbf"])
def test_an_empty_file_is_no_cassette(client, path, content):
    path.write_bytes(content)
    with llmcassette.use(path):
        ask(client, "a")
    assert texts(path) == ["echo: a"]


def compressed_reply(encoding, body):
    response = {"status": {"code": 200}, "headers": {"content-encoding": [encoding]}, "body": {"string": body}}
    return yaml.dump(
        {"interactions": [{"request": {"method": "GET", "uri": "http://a/"}, "response": response}]}
    ).encode()


def zeros_through(compressor, write, finish):
    return b"".join(getattr(compressor, write)(bytes(2**24)) for _ in range(20)) + getattr(compressor, finish)()


ALIASES = b"a0: &a0 [x]\n" + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40))
TOO_MUCH = {
    "JSON nesting": ("200 levels", lambda: b"[" * 10_000_000),
    "body nesting": ("200 levels", lambda: b'{"request": {"body": %b1%b}}' % (b'{"]": ' * 300, b"}" * 300)),
    "YAML nesting": ("200 levels", lambda: b"interactions: " + b"[" * 1_000_000),
    "YAML aliases": ("1,000,000 nodes", lambda: ALIASES + b"interactions: *a40"),
    "gzip file": ("256 MiB", lambda: gzip.compress(bytes(2**24), 1) * 200),
    "deflate": (
        "256 MiB",
        lambda: compressed_reply("deflate", zeros_through(zlib.compressobj(1), "compress", "flush")),
    ),
    "brotli": (
        "256 MiB",
        lambda: compressed_reply("br", zeros_through(brotli.Compressor(quality=2), "process", "finish")),
    ),
    "zstd": ("256 MiB", lambda: compressed_reply("zstd", zstandard.compress(bytes(2**24)) * 200)),
    "file size": ("512 MiB", lambda: b"["),
}


@pytest.mark.parametrize(("limit", "content"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_past_a_limit_it_refuses_within_a_memory_cap(path, monkeypatch, limit, content):
    monkeypatch.setenv("MIMALLOC_ARENA_RESERVE", "0")  # or free-threaded Python reserves 1 GiB as it starts
    path.write_bytes(content())
    if limit == "512 MiB":
        os.truncate(path, 2**32)
    mib = 900 if "t" in sys.abiflags else 450  # the free-threaded allocator copies a buffer to grow it
    cap = f"import resource; resource.setrlimit(resource.RLIMIT_AS, ({mib} * 2**20,) * 2)"
    done = python("-c", f"{cap}; import llmcassette; llmcassette.load({str(path)!r})")
    assert done.stderr.splitlines()[-1].startswith("llmcassette.CassetteError") and f"limit of {limit}" in done.stderr


@pytest.mark.parametrize(
    "filler", [None, "sk-", "AKIA-", "a ", "\n", "-----BEGIN RSA PRIVATE KEY-----", "http://a/?b=&"]
)
def test_a_huge_prompt_is_scrubbed_and_its_miss_explained(server, path, filler):
    """Anything quadratic would take hours. The limit is on processor time, which a busy machine does not use up."""
    if filler:
        prompt = filler * (1_000_000 // len(filler))
    else:
        prompt = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(15_000_000)).decode()
    server.say = lambda _: "seen"
    script = f"""
import json, resource, sys, urllib.request, llmcassette
resource.setrlimit(resource.RLIMIT_CPU, (90, 90))
prompt = sys.stdin.read()
def send(text):
    body = json.dumps(dict(model="m", prompt=text)).encode()
    with llmcassette.use({str(path)!r}):
        request = urllib.request.Request("{server.url}/v1/completions", body, {{"content-type": "application/json"}})
        urllib.request.urlopen(request).read()
send(prompt)
try:
    send({"?" if filler else "_"!r}.join([prompt[:50], prompt[51:-50], prompt[-49:]]))  # an image stays base64
except llmcassette.CassetteMiss as miss:
    print(miss)"""
    miss = python("-c", script, input=prompt, check=True).stdout
    assert "prompt" in miss.replace(str(path), "") and len(miss) < 2000
    is_whole = llmcassette.load(path)[0].request.body["prompt"] == prompt  # too long for pytest to diff
    assert is_whole


@pytest.mark.parametrize("sent", [b'{"a":NaN}', b'{"a":"\\ud83d"}', b'{"a":1e999}'])
def test_a_body_replays_byte_for_byte_whatever_the_request_held(server, path, sent):
    price = b'{"price":1.10,"exact":0.12345678901234567890123,"e":"\\u00e9"}'
    server.routes["/price"] = Reply(price, content_type="application/json")
    assert round_trip(server, path, lambda: httpx.post(f"{server.url}/price", content=sent).content) == price
