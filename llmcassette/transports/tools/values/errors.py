"""Common errors whose state is not in plain attributes, and which only their own library can put together."""

from importlib import import_module
from io import BytesIO
from typing import Any

from .http_messages import KEPT_HEADERS
from .objects import State

_VALIDATION, _HTTP = NAMES = ("pydantic_core.ValidationError", "urllib.HTTPError")


def taken_apart(error: Any) -> tuple[str, State] | None:
    """Its name in a file and its parts, or None if it is something else."""
    name = f"{str(type(error).__module__).partition('.')[0]}.{type(error).__name__}"
    if name == _VALIDATION:
        return name, {"title": error.title, "errors": error.errors(include_url=False)}
    if name != _HTTP:
        return None
    content = error.fp.read() if error.fp and not error.fp.closed else b""
    type(error).__init__(error, error.filename, error.code, error.msg, error.hdrs, BytesIO(content))  # to be read again
    headers = {key.lower(): value for key, value in (error.hdrs or {}).items() if key.lower() in KEPT_HEADERS}
    return name, {"url": error.filename, "status": error.code, "reason": error.msg, "headers": headers, "body": content}


def built(name: str, state: State) -> object:
    """`name` is one of `NAMES`."""
    if name == _VALIDATION:
        problems = [*map(_problem, state["errors"])]
        return import_module("pydantic_core").ValidationError.from_exception_data(state["title"], problems)
    headers = import_module("http.client").HTTPMessage()
    for key, value in state["headers"].items():
        headers[key] = value
    error_class = import_module("urllib.error").HTTPError
    return error_class(state["url"], state["status"], state["reason"], headers, BytesIO(state["body"]))


def _problem(stored: State) -> State:
    core = import_module("pydantic_core")
    try:
        core.PydanticKnownError(stored["type"], stored.get("ctx"))
    except (KeyError, TypeError):
        return stored | {"type": core.PydanticCustomError(stored["type"], stored["msg"], stored.get("ctx"))}
    return stored
