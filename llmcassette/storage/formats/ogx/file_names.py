"""The file names under which OGX looks for recordings."""

import hashlib
import json
import re
from typing import Any
from urllib.parse import urlparse

from .... import json_paths

_SHARED_BY_TESTS = ("/api/tags", "/v1/models", "/v1/openai/v1/models")
_LISTINGS = ("/api/tags", "/v1/models", "/info")
_UUID = "[a-f0-9]{8}(?:-[a-f0-9]{4}){3}-[a-f0-9]{12}"
# What differs between two runs of a file search.
_MASKS = {
    re.compile(r"score:\s*[-+]?\d*\.?\d+(?:[eE][-+]?\d+)?"): "score: __NORMALIZED__",
    re.compile(r",?\s*attributes:\s*\{[^}]*\}"): "",
    re.compile(rf"document_id:\s*{_UUID}"): "document_id: __NORMALIZED__",
    re.compile(rf"<\|{_UUID}\|>"): "<|__NORMALIZED__|>",
}
_LONG_DECIMAL = re.compile(r"-?(?<!\d)\d++\.\d{4,}")


def name_of(document: dict[str, Any]) -> str:
    """`document` is in OGX's form: of an SDK's call, of a plain HTTP call, or of a tool call."""
    request, test_id = document["request"], document.get("test_id")
    if "url" not in request:
        return f"{_digest({name: request.get(name) for name in ('provider', 'tool_name', 'kwargs')})}.json"
    identity = {"method": request.get("method", "POST").upper(), "test_id": test_id}
    if "payload" in request:
        return f"{_digest(identity | {'url': request['url'], 'payload': _stable(request['payload'])})}.json"
    url, body = urlparse(request["url"]), _stable(request.get("body") or {})
    if "bedrock" in url.netloc and isinstance(body, dict):
        body.pop("stream_options", None)
    if url.path in _SHARED_BY_TESTS:
        del identity["test_id"]
    digest = _digest(identity | {"endpoint": url.path, "body": body})
    if request.get("endpoint") not in _LISTINGS:
        return f"{digest}.json"
    ids = json_paths.strings(document["response"].get("body"), "*.__data__.id", "__data__.models.*.model", "model_id")
    return f"models-{digest}-{_sha256('|'.join(sorted(set(ids))))[:8]}.json"


def _stable(body: Any) -> Any:
    body = _rounded(body)
    for extra in json_paths.objects(body, "extra_body") + json_paths.objects(body, "extra_query"):
        extra.pop("project_id", None)
    return body


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [*map(_rounded, value)]
    if isinstance(value, str):
        for pattern, mask in _MASKS.items():
            value = pattern.sub(mask, value)
        return _LONG_DECIMAL.sub(lambda match: f"{float(match[0]):.5f}", value)
    return round(value, 5) if isinstance(value, float) else value


def _digest(identity: dict[str, Any]) -> str:
    return _sha256(json.dumps(identity, sort_keys=True))


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()
