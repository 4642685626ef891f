import ipaddress
import os
import socket
from pathlib import Path

import openai
import pytest
from fake import Fake
from helpers import KEY

# LiteLLM fetches its price table on import, and LangChain sends traces if the environment says so.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LANGSMITH_TRACING="false", AWS_EC2_METADATA_DISABLED="true")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    prefixes = ("OPENAI_", "AZURE_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_ACCESS", "AWS_SECRET", "AWS_PROFILE")
    for name in list(os.environ):
        if (
            name in ("CI", "LLMCASSETTE_RECORD_MODE", "NO_COLOR")
            or name.startswith(prefixes)
            or "_PROXY" in name.upper()
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull + "/none")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull + "/none")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Refuses any other host before it is looked up, and fails the test that asked for it."""
    refused = []
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def check(host):
        host = host.decode() if isinstance(host, bytes) else host
        try:
            allowed = host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
        except ValueError:
            allowed = False
        if not allowed:
            refused.append(host)
            raise OSError(f"tests may not reach {host}")

    def checked_connect(self, address):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            check(address[0])
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **kw: check(host) or resolve(host, *args, **kw))
    monkeypatch.setattr(socket.socket, "connect", checked_connect)
    yield
    assert not refused


@pytest.fixture
def server():
    fake = Fake()
    yield fake
    fake.stop()


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as made:
        yield made


@pytest.fixture
def path(tmp_path) -> Path:
    return tmp_path / "cassette.json"
