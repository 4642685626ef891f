"""`use` as a block, and `start`."""

import threading
from contextlib import suppress

import pytest
from helpers import ROOT, ask, python, texts

import llmcassette
from llmcassette import CassetteError, CassetteMiss


def test_a_swallowed_miss_is_raised_on_exit(client, path):
    def swallow():
        with suppress(BaseException):
            ask(client, "a")

    with pytest.raises(CassetteMiss), llmcassette.use(path, record_mode="none"):
        thread = threading.Thread(target=swallow)
        thread.start()
        thread.join()


def test_a_block_needs_a_path():
    with pytest.raises(CassetteError, match="needs a path"), llmcassette.use():
        pass


def test_start_saves_each_call_before_stop(client, path):
    cassette = llmcassette.use(path).start()
    try:
        ask(client, "a")
        assert texts(path) == ["echo: a"]
    finally:
        cassette.stop()
    assert "unfinished" not in path.read_text()


def test_import_and_plain_use_load_neither_vcr_nor_an_sdk(path):
    script = f"""
import sys, llmcassette
assert "msgspec" not in sys.modules
with llmcassette.use({str(path)!r}): pass
print(sorted({{"vcr", "openai", "httpx", "yaml", "aiohttp"}} & set(sys.modules)))"""
    assert python("-c", script).stdout == "[]\n"


def test_a_replay_loads_no_feature_that_it_does_not_use():
    script = f"""
import json, sys, httpx, llmcassette
(call,) = json.load(open({str(ROOT / "tests/formats/3.expected")!r}))["single.json"]
with llmcassette.use({str(ROOT / "tests/formats/3/single.json")!r}, record_mode="none"):
    httpx.post("http://127.0.0.1:9" + call["target"], **call["send"])
print(*sys.modules)"""
    loaded = {name.removeprefix("llmcassette.") for name in python("-c", script).stdout.split()}
    unused = ("display", "stages.hooks", "stages.verify", "transports.mcp.link", "transports.websocket.replaying")
    assert "assembly" in loaded and loaded.isdisjoint([*unused, "scrub.archive_digest"])
