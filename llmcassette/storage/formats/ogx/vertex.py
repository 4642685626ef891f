"""OGX's `vertexai:///` recordings hold google-genai's arguments and results, and name no project or location.

They are read as requests to `ANYWHERE`, in one spelling. `comparable` gives a live request the same form.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from .... import json_paths, json_text, lazy_re
from ....core.exchange import Exchange
from ....core.interfaces import Transform
from ....messages.groups import one_per_url
from ....messages.recording import Recording, Request

SCHEME = "vertexai://"
ANYWHERE = "https://aiplatform.googleapis.com/v1beta1/projects/-/locations/-/"
METHODS = {"/generate_content": "generateContent", "/generate_content_stream": "streamGenerateContent?alt=sse"}
_CALL = lazy_re.compile(
    r"(?:/projects/[^/]+/locations/[^/]+/|/(?=publishers/))"
    r"(?P<model>(?:publishers|models|endpoints)/[^:]+):(?P<method>\w*Contents?|predict)$"
)
# The members of `config` that are sent beside `generationConfig`, and those that only the SDK acts on.
_BESIDE = ["systemInstruction", "tools", "toolConfig", "safetySettings", "labels", "cachedContent", "serviceTier"]
_BESIDE += ["modelArmorConfig", "continuationToken"]
_SDK_ONLY = ("httpOptions", "automaticFunctionCalling", "shouldReturnHttpResponse")
_SDK_ONLY_RESULTS = ("sdkHttpResponse", "parsed", "automaticFunctionCallingHistory")
# The keys within these are the user's.
_VERBATIM = lazy_re.compile(r"args|response|labels|default|example|part_?metadata|\w*json_?schema", re.IGNORECASE)
_NAMED_SCHEMAS = ("properties", "defs", "$defs")


def camel_case(value: Any) -> Any:
    return _renamed(value, lambda name: re.sub(r"_([a-z0-9])", lambda match: match[1].upper(), name))


def snake_case(value: Any) -> Any:
    return _renamed(value, lambda name: re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", name))


def _renamed(value: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_renamed(item, rename) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for name, item in value.items():
        if name in _NAMED_SCHEMAS and isinstance(item, dict):
            result[name] = {key: _renamed(schema, rename) for key, schema in item.items()}
        elif item is not None:
            result[rename(name)] = item if _VERBATIM.fullmatch(name) else _renamed(item, rename)
    return result


def call_of(request: Request) -> re.Match[str] | None:
    """The `model` and `method` of a call to Vertex AI."""
    return _CALL.search(request.endpoint) if request.encoding == "json" and request.json else None


def comparable(request: Request) -> Request | None:
    """None if it is no call to Vertex AI, or has this form already."""
    if request.url.startswith(ANYWHERE) or not (call := call_of(request)) or not isinstance(request.body, dict):
        return None
    url = f"{ANYWHERE}{call['model']}:{call['method']}" + "".join(request.url.partition("?")[1:])
    return replace(request, url=url, json=json_text.raw(_in_one_spelling(request.body)))


class VertexAnywhere(Transform):
    @staticmethod
    def is_needed_by(recordings: Sequence[Recording]) -> bool:
        return any(each.request.url.startswith(ANYWHERE) for each in one_per_url(recordings))

    def forms(self, request: Request, exchange: Exchange) -> Iterator[Request]:
        yield request
        if anywhere := comparable(request):
            yield anywhere


def _in_one_spelling(body: dict[str, Any]) -> dict[str, Any]:
    """The API takes names in either case and base64 in either alphabet, and the SDK's versions mix them."""
    body = camel_case(body)
    for path in ("contents.*.parts.*.inlineData.data", "contents.*.parts.*.thoughtSignature"):
        for parent, key in json_paths.places(body, path):
            parent[key] = str(parent[key]).replace("+", "-").replace("/", "_")
    for parent, key in json_paths.places(body, "generationConfig.responseSchema"):
        parent[key] = _as_sent(parent[key], json_paths.first(parent[key], "$defs"))
    return {name: value for name, value in body.items() if value not in ({}, [])}


def _as_sent(schema: Any, definitions: Any) -> Any:
    """A JSON Schema as the SDK rewrites it into Vertex's dialect."""
    if not isinstance(schema, dict):
        return schema
    schema = {name: value for name, value in schema.items() if name != "$defs"}
    if isinstance(options := schema.get("anyOf"), list) and {"type": "null"} in options:
        options = [option for option in options if option != {"type": "null"}]
        del schema["anyOf"]
        is_single = len(options) == 1 and isinstance(options[0], dict)
        schema |= {"nullable": True} | (options[0] if is_single else {"anyOf": options})
    if "$ref" in schema:
        others = dict(definitions) if isinstance(definitions, dict) else {}
        target = others.pop(str(schema.pop("$ref")).rpartition("/")[2], {})  # a cycle ends in an empty schema
        return schema | _as_sent(target, others) if isinstance(target, dict) else schema
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = kind.upper()
    if isinstance(properties := schema.get("properties"), dict):
        schema["properties"] = {name: _as_sent(each, definitions) for name, each in properties.items()}
        if len(properties) > 1:
            schema.setdefault("propertyOrdering", list(properties))
    if isinstance(options := schema.get("anyOf"), list):
        schema["anyOf"] = [_as_sent(option, definitions) for option in options]
    inner = ("items", "additionalProperties")
    return schema | {name: _as_sent(schema[name], definitions) for name in inner if name in schema}


def on_the_wire(request: dict[str, Any], response: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of a stored request and response. Those of a method that is not known stay as they are, and do not replay."""
    endpoint, arguments = request["url"].removeprefix(SCHEME), camel_case(request.get("body"))
    if not isinstance(arguments, dict) or not isinstance(config := arguments.get("config", {}), dict):
        return request, response
    model, answer = _resource(str(arguments.get("model"))), camel_case(response.get("body"))
    for result in json_paths.objects(answer if isinstance(answer, list) else [answer], "*"):
        for name in _SDK_ONLY_RESULTS:
            result.pop(name, None)
    config = {name: value for name, value in config.items() if name not in _SDK_ONLY}
    if endpoint in METHODS:
        method, body = METHODS[endpoint], _generation(arguments.get("contents"), config)
    elif endpoint == "/embed_content":
        method, body, answer = _embedding(model, arguments.get("contents"), config, answer)
    else:
        return request, response
    wire = {"url": f"{ANYWHERE}{model}:{method}", "body": _in_one_spelling(body), "wire": True}
    return request | wire, response | {"body": answer}


def _resource(model: str) -> str:
    model = re.sub(r"^projects/[^/]+/locations/[^/]+/", "", model)
    if model.startswith(("publishers/", "models/", "endpoints/")):
        return model
    publisher, _, name = model.rpartition("/")
    return f"publishers/{publisher or 'google'}/models/{name}"


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _contents(given: Any) -> list[Any]:
    """Strings and parts that follow one another make one turn."""
    contents: list[Any] = []
    open_role = None
    for item in _listed(given):
        if isinstance(item, dict) and "parts" in item:
            contents.append(item)
            open_role = None
            continue
        role = "model" if isinstance(item, dict) and "functionCall" in item else "user"
        if role != open_role:
            contents.append({"role": role, "parts": []})
        contents[-1]["parts"].append(item if isinstance(item, dict) else {"text": item})
        open_role = role
    return contents


def _generation(contents: Any, config: dict[str, Any]) -> dict[str, Any]:
    body = {"contents": _contents(contents)} | {name: config.pop(name) for name in _BESIDE if name in config}
    if instruction := body.get("systemInstruction"):
        body["systemInstruction"] = _contents(instruction)[0]
    return body | {"generationConfig": config}


def _embedding(model: str, texts: Any, config: dict[str, Any], answer: Any) -> tuple[str, dict[str, Any], Any]:
    """The SDK picks one of three methods, by the model and the number of inputs."""
    vectors = json_paths.objects(answer, "embeddings.*")
    # This member keeps its underscore on the wire.
    for statistics in json_paths.objects(vectors, "*.statistics"):
        statistics["token_count"] = statistics.pop("tokenCount", None)
    if not re.search("(?:gemini|maas)[^/]*$", model):
        each = {name: config.pop(name) for name in ("taskType", "title", "mimeType") if name in config}
        instances = [{"content": text} | each for text in json_paths.strings(_contents(texts), "*.parts.*.text")]
        predictions = {"predictions": [{"embeddings": vector} for vector in vectors]}
        return "predict", {"instances": instances, "parameters": config}, answer | predictions if vectors else answer
    options = {"embedContentConfig": config} if config else {}
    if len(vectors) > 1:
        requests = [{"content": content} | options for text in _listed(texts) for content in _contents(text)]
        return "batchEmbedContents", {"requests": requests}, answer
    whole = {"embedding": next(iter(vectors), None)}
    whole["usageMetadata"] = {"promptTokenCount": json_paths.first(vectors, "0.statistics.token_count")}
    return "embedContent", {"content": next(iter(_contents(texts)), None)} | options, whole if vectors else answer


def arguments_of(model: str, body: dict[str, Any]) -> dict[str, Any]:
    """Those with which OGX would have sent this body to `generateContent`."""
    config = snake_case(body)
    contents = config.pop("contents", [])
    config |= config.pop("generation_config", {})
    parts = json_paths.objects(config, "system_instruction.parts.*")
    if len(parts) == 1 and list(parts[0]) == ["text"]:
        config["system_instruction"] = parts[0]["text"]
    return {"model": model, "contents": contents, "config": config}
