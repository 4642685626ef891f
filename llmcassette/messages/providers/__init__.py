"""What is known about each LLM API. A new provider is one file, listed here."""

import re
from functools import lru_cache

from . import anthropic, bedrock, gemini, ollama, openai
from .base import Endpoint

_ENDPOINTS = [
    (re.compile(f"(?:{endpoint.path})/?$"), endpoint)
    for provider in (anthropic, bedrock, gemini, ollama, openai)
    for endpoint in provider.ENDPOINTS
]


@lru_cache(maxsize=1024)
def endpoint_for(path: str) -> Endpoint | None:
    """None for traffic that is not to an LLM API."""
    return next((endpoint for pattern, endpoint in _ENDPOINTS if pattern.search(path)), None)
