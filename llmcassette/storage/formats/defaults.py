"""What a stream's absent keys mean. Stored cassettes rely on these rules, so they must never change."""

from ...messages.recording import Framing

_NDJSON = ("/api/chat", "/api/generate", "/api/pull", "/api/push", "/api/create")


def default_framing(path: str) -> Framing:
    return "ndjson" if path.endswith(_NDJSON) else "sse"


def default_done(path: str, framing: Framing | None) -> bool:
    return framing == "sse" and path.endswith("/completions")
