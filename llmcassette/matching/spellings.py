"""One spelling for the requests that an API defines as the same."""

from .. import json_paths, json_text
from ..json_text import Json
from ..providers.base import Spellings


def respelled(text: bytes, spellings: Spellings) -> bytes:
    """From the canonical JSON of a request's body to that of its plainest spelling."""
    body = json_text.loads(text)
    if not isinstance(body, dict):
        return text
    if spellings.prompt and isinstance(prompt := body.get(spellings.prompt), str):
        body[spellings.prompt] = [{"role": "user", "content": prompt}]
    for message in (each for path in spellings.messages for each in json_paths.objects(body, path)):
        for name in [name for name, value in message.items() if value is None]:
            del message[name]
    for path, default in spellings.defaults.items():
        silent = {*map(json_text.canonical, default if isinstance(default, tuple) else [default])}
        for parent, key in json_paths.places(body, path):
            if json_text.canonical(parent[key]) in silent:
                del parent[key]
    for parent, key in (place for path in spellings.texts for place in json_paths.places(body, path)):
        parent[key] = _as_string(parent[key], spellings.text_types)
    return json_text.canonical(body)


def _as_string(content: Json, text_types: tuple[str, ...]) -> Json:
    match content:
        case [{"type": kind, "text": str(text), **others}] if kind in text_types and not others:
            return text
    return content
