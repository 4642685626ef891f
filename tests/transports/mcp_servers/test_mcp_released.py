"""Cassettes of release 0.1, which hold MCP as plain HTTP. Those in released/ were recorded with it, through mcp 1.

Over SSE, that release kept the stream of answers only if the server had ended it, as it has in sse.json.
"""

import json
from pathlib import Path

import pytest
from helpers import stored
from mcp_clients import Shop, answering, calling

import llmcassette
from llmcassette import CassetteMiss


@pytest.fixture(params=["mcp", "json", "sse"])
def shop(request, tmp_path):
    made = Shop(request.param, tmp_path)
    yield made
    made.stop()


@pytest.fixture(params=[1, 2], autouse=True)
def old_cassette(request, shop, path):
    recordings = stored(Path(__file__).with_name("released") / f"{shop.wire}.json")
    path.write_text(
        json.dumps([each | {"format": request.param, "test_id": request.node.nodeid} for each in recordings])
    )


def assert_replays(shop, path, **options):
    steps, answers = ["echo b", "echo a"], ["echo: b", "echo: a"]
    if shop.wire != "json":
        steps, answers = [*steps, "ask why"], [*answers, "WHY, accept"]
    assert shop.run(path, calling(*steps), answering(str.upper), **options) == answers
    assert shop.asked() == []


def test_it_replays_in_any_order_and_a_miss_shows_the_difference(shop, path):
    written = path.read_bytes()
    assert_replays(shop, path, ignore=["id"])
    assert shop.cassette.all_played and path.read_bytes() == written
    with pytest.raises(CassetteMiss, match=r"\{\+c\+\}"):
        shop.run(path, calling("echo c"))


def test_changed_brings_it_to_the_new_form_without_the_server(shop, path):
    assert_replays(shop, path, record_mode="changed")
    assert {(each.format, each.request.address.scheme) for each in llmcassette.load(path)} == {(3, "mcp")}
    assert_replays(shop, path)
    assert shop.cassette.all_played
