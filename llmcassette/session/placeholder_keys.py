"""Placeholder API keys, so that a client can be built without one, and the guard that keeps them off the network."""

import os
import re
import threading
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..messages.url import Address

MARKER = "llmcassette-redacted"  # what a scrubbed secret becomes
_PREFIX = "llmcassette-placeholder-for-"
_PLACEHOLDER = re.compile(f"{_PREFIX}([A-Z_]+)")

_BY_PROVIDER = {
    "openai": ("OPENAI_API_KEY",),
    "azure": ("AZURE_OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GOOGLE_API_KEY",),
    "bedrock": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
}
# Hosts of compatible APIs, whose own clients and LiteLLM read these.
_BY_DOMAIN = {
    "cerebras.ai": "CEREBRAS_API_KEY",
    "cohere.com": "CO_API_KEY",
    "deepseek.com": "DEEPSEEK_API_KEY",
    "fireworks.ai": "FIREWORKS_API_KEY",
    "groq.com": "GROQ_API_KEY",
    "mistral.ai": "MISTRAL_API_KEY",
    "openai.azure.com": "AZURE_OPENAI_API_KEY",
    "openrouter.ai": "OPENROUTER_API_KEY",
    "together.xyz": "TOGETHER_API_KEY",
    "voyageai.com": "VOYAGE_API_KEY",
    "x.ai": "XAI_API_KEY",
}
_AWS_ALTERNATIVES = ("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK")
_ALTERNATIVES = {
    "AZURE_OPENAI_API_KEY": ("AZURE_OPENAI_AD_TOKEN",),
    "ANTHROPIC_API_KEY": ("ANTHROPIC_AUTH_TOKEN",),
    "GOOGLE_API_KEY": ("GEMINI_API_KEY",),
    "AWS_ACCESS_KEY_ID": _AWS_ALTERNATIVES,
    "AWS_SECRET_ACCESS_KEY": _AWS_ALTERNATIVES,
}

_lock = threading.RLock()
_held: dict[str, tuple[int, str | None]] = {}  # how many hold a variable, and what it was before


def variables_for(addresses: "Iterable[Address]", *, may_record: bool) -> set[str]:
    names: set[str] = set()
    for host, path, endpoint in {(address.host, address.path, address.endpoint) for address in addresses}:
        if endpoint and "/projects/" not in path:  # Vertex AI takes Google credentials, not a key
            names.update(_BY_PROVIDER.get("azure" if "/openai/deployments/" in path else endpoint.provider, ()))
        names.update(name for domain, name in _BY_DOMAIN.items() if f".{host}".endswith(f".{domain}"))
    if may_record and "AWS_ACCESS_KEY_ID" in names and _has_aws_profile():
        names.difference_update(_BY_PROVIDER["bedrock"])
    return names


def main_variables() -> list[str]:
    """For when no cassette says which providers are used."""
    providers = [provider for provider in _BY_PROVIDER if provider != "bedrock" or not _has_aws_profile()]
    return [name for provider in providers for name in _BY_PROVIDER[provider]]


def _has_aws_profile() -> bool:
    """Variables would hide these credentials from boto3."""
    sources = ("AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI")
    files = (
        os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"),
    )
    return any(map(os.environ.get, sources)) or any(os.path.exists(os.path.expanduser(file)) for file in files)


def hold(names: Iterable[str]) -> Callable[[], None]:
    """Puts a placeholder in each variable that is missing, until the function returned is called."""
    with _lock:
        missing = [name for name in names if not any(map(_is_real, (name, *_ALTERNATIVES.get(name, ()))))]
        for name in missing:
            holders, before = _held.get(name) or (0, os.environ.get(name))
            _held[name] = holders + 1, before
            os.environ[name] = _PREFIX + name

    def release() -> None:
        with _lock:
            while missing:
                name = missing.pop()
                holders, before = _held.pop(name)
                if holders > 1:
                    _held[name] = holders - 1, before
                elif os.environ.get(name) == _PREFIX + name:
                    del os.environ[name]
                    os.environ.update({} if before is None else {name: before})

    return release


def _is_real(name: str) -> bool:
    return os.environ.get(name, "") not in ("", _PREFIX + name)


def refusal(head: Iterable[object], content: bytes = b"") -> str | None:
    """Why a live call with this URL, these header values and this body may not be sent, if it may not."""
    text = " ".join(map(str, head))
    if match := _PLACEHOLDER.search(text) or _PLACEHOLDER.search(content.decode("latin-1")):
        return (
            f"this call would go live with a placeholder key, because {match[1]} is not set. Set it and build the "
            "client again, or pass placeholder_keys=False if the client finds its credentials elsewhere."
        )
    if MARKER in text:
        return (
            "this call would go live with a scrubbed token from a replayed response. "
            "Build the client again, or record again with record_mode='all'."
        )
    return None
