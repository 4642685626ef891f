"""The layouts of other recorders and serializers, reshaped into vcrpy's."""

import base64
import re
from typing import Any

from ... import json_paths, json_text
from ...errors import CassetteError

_CASSETTER_TYPES = ("none", "text", "binary", "json")


def vcrpy_document(document: object) -> dict[str, Any] | None:
    """None for what is no cassette."""
    if not isinstance(document, dict):
        return None
    if "interactions" in document:
        for position, interaction in enumerate(json_paths.values(document, "interactions.*"), 1):
            try:
                _unwrap_cassetter_bodies(interaction)
            except (ValueError, RecursionError) as error:
                raise CassetteError(f"interaction {position}: a body is not what its type says: {error}") from None
        return document
    if isinstance(document.get("requests"), list) and "responses" in document:
        return _from_langchain(document)
    return _from_datadog(document) if _is_datadog(document) else None


def _from_langchain(document: dict[str, Any]) -> dict[str, Any]:
    requests, responses = document["requests"], document["responses"]
    if not isinstance(responses, list) or len(requests) != len(responses):
        raise CassetteError(f"`responses` is not a list with one response for each of the {len(requests)} `requests`")
    pairs = zip(requests, responses, strict=True)
    return document | {"interactions": [{"request": request, "response": response} for request, response in pairs]}


def _is_datadog(document: dict[str, Any]) -> bool:
    request, response = document.get("request"), document.get("response")
    if not isinstance(request, dict) or not isinstance(response, dict) or "is_streaming" in response:
        return False
    return "url" in request and isinstance(response.get("status"), dict)


def _from_datadog(document: dict[str, Any]) -> dict[str, Any]:
    request, response = document["request"], document["response"]
    for message in (request, response):
        if isinstance(body := message.get("body"), str) and re.fullmatch(r"base64:[A-Za-z0-9+/]*+=*+", body):
            try:
                message["body"] = base64.b64decode(body.removeprefix("base64:"))
            except ValueError as error:
                raise CassetteError(f"a body is not valid base64: {error}") from None
    return {"interactions": [{"request": request | {"uri": request["url"]}, "response": response}]}


def _unwrap_cassetter_bodies(interaction: Any) -> None:
    # vcrpy's status is a mapping, and its request body may be a mapping that happens to have `type` and `content`.
    if not isinstance(json_paths.first(interaction, "response.status"), int | str):
        return
    for message in json_paths.objects(interaction, "request") + json_paths.objects(interaction, "response"):
        body = message.get("body")
        if is_toml := "body_type" in message:
            kind, content = message["body_type"], message.get("body_content")
        elif isinstance(body, dict) and "type" in body and body.keys() <= {"type", "content"}:
            kind, content = body["type"], body.get("content")
        else:
            continue
        if kind not in _CASSETTER_TYPES:
            raise ValueError(f"{kind!r} is not one of {', '.join(_CASSETTER_TYPES)}")
        if kind == "json":
            message["parsed_body"] = json_text.loads(str(content).encode()) if is_toml else content
        else:
            message["body"] = bytes.fromhex(str(content)) if kind == "binary" else content
