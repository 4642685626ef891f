"""A replayed login leaves the user's own on disk as it is."""

import json

import anthropic
import httpx
import pytest
from botocore.utils import JSONFileCache
from fake import as_json
from helpers import user

import llmcassette

TOKENS = {"access_token": "at4Qx9Lm2Vb7Zr5Kp8Wd", "refresh_token": "rt6Hn3Yc8Js1Fg4Ue7Ta", "expires_in": 3600}


def write(file, value):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(value))
    file.chmod(0o600)


@pytest.mark.recent_clients
def test_an_anthropic_profile_saves_only_a_real_refresh(server, path, tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CONFIG_DIR", str(tmp_path))
    server.routes["/v1/oauth/token"] = as_json(TOKENS)
    login = tmp_path / "credentials" / "dev.json"
    profile = {"base_url": server.url, "authentication": {"type": "user_oauth", "client_id": "app"}}
    write(tmp_path / "configs" / "dev.json", profile)
    for mode, saved in ("once", TOKENS["refresh_token"]), ("none", "rt1Mk5Pw9Ds2Xv6Bq3Nz"):
        expired = {"access_token": "old", "refresh_token": "rt1Mk5Pw9Ds2Xv6Bq3Nz", "expires_at": 1}
        write(login, {"type": "oauth_token", **expired})
        with llmcassette.use(path, record_mode=mode):
            answer = anthropic.Anthropic(profile="dev").messages.create(model="m", max_tokens=5, messages=user("Hi"))
        assert (answer.content[0].text, json.loads(login.read_text())["refresh_token"]) == ("echo: Hi", saved)


def test_botocores_cache_keeps_its_real_token(server, path, tmp_path):
    server.routes["/token"] = as_json(TOKENS)
    cache = JSONFileCache(str(tmp_path / "cache"))
    for mode in "once", "none":
        with llmcassette.use(path, record_mode=mode):
            cache["login"] = {"Credentials": httpx.post(f"{server.url}/token").json()}
        assert cache["login"] == {"Credentials": TOKENS}


def saved_by_litellm(file, login):
    from litellm.llms.chatgpt.authenticator import Authenticator

    Authenticator(str(file))._write_auth_file(login)


def saved_by_the_hub(file, login):
    pytest.importorskip("huggingface_hub.utils._auth")._write_secret(file, json.dumps(login))


def saved_by_dspy(file, login):
    from dspy._vendor.lm15.auth import write_private_json_atomic

    write_private_json_atomic(file, login)


@pytest.mark.heavy
@pytest.mark.parametrize("save", [saved_by_litellm, saved_by_the_hub, saved_by_dspy])
def test_other_libraries_keep_their_real_tokens(server, path, tmp_path, save):
    server.routes["/token"] = as_json(TOKENS)
    for mode in "once", "none":
        with llmcassette.use(path, record_mode=mode):
            save(tmp_path / "login", httpx.post(f"{server.url}/token").json())
        assert json.loads((tmp_path / "login").read_text()) == TOKENS
