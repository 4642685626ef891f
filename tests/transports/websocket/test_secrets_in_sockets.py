"""Secrets in a handshake's subprotocols and in frames."""

import gzip
import json
import threading

import pytest
from websockets.sync.client import connect
from websockets.sync.server import serve

import llmcassette

TOKEN, OTHER = "Zq8vLm2Xc7Rt5Yb9Nw3Kd6HpAe4Gs1Uj", "5e1c9a7b3d8f4062a1b9c7d3e5f80246"


@pytest.fixture(scope="module")
def url():
    def answer(connection):
        for _ in connection:
            connection.send("ok")

    with serve(
        answer, "127.0.0.1", 0, select_subprotocol=lambda _, offered: offered[-1] if offered else None
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"ws://127.0.0.1:{server.socket.getsockname()[1]}/speak"


def converse(path, url, *frames, offer=None):
    with llmcassette.use(path, record_websockets=True), connect(url, subprotocols=offer) as connection:
        for frame in frames:
            connection.send(frame)
            assert connection.recv() == "ok"
        return connection.subprotocol


@pytest.mark.parametrize("offer", ["chat bearer.{}", "token {}", "chat openai-insecure-api-key.{}"])
def test_a_replay_selects_the_subprotocol_with_this_runs_token(url, path, offer):
    for token in TOKEN, OTHER, "dummy":
        offered = offer.format(token).split()
        assert (
            converse(path, url, f"my token is {token}" if token != "dummy" else f"my token is {TOKEN}", offer=offered)
            == offered[-1]
        )
        assert TOKEN not in path.read_text()
    assert converse(path, url, f"my token is {TOKEN}") is None


def test_a_subprotocol_that_is_no_token_stays(url, path):
    converse(path, url, "hi", offer=["v4.channel.k8s.io"])
    assert "v4.channel.k8s.io" in path.read_text()


def test_frames_lose_named_fields_variables_and_archives_and_replay_without_keys(url, path, monkeypatch):
    def frames(key, variable, time, text="hi"):
        first = json.dumps({"text": text, "config": {"xi_api_key": key}})
        return first, f"export SHOP_TOKEN={variable};", gzip.compress(b"a file", mtime=time)

    monkeypatch.setenv("SHOP_TOKEN", OTHER)
    converse(path, url, *frames(TOKEN, OTHER, 1))
    assert [each for each in (TOKEN, OTHER, "H4sI") if each in path.read_text()] == []
    monkeypatch.delenv("SHOP_TOKEN")
    converse(path, url, *frames(None, "", 2))
    converse(path, url, *frames(OTHER, TOKEN, 2))
    with pytest.raises(llmcassette.CassetteMiss):
        converse(path, url, *frames(None, "", 2, text="bye"))
