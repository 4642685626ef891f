"""The request and response in an error of httpx or requests, which `raise_for_status()` makes common in tools.

Only what an error handler reads is kept, and no header that could hold a credential.
"""

from contextlib import suppress
from importlib import import_module
from io import BytesIO
from typing import Any

from .objects import State

_REQUESTS = ("httpx.Request", "httpx2.Request", "requests.PreparedRequest")
NAMES = (*_REQUESTS, "httpx.Response", "httpx2.Response", "requests.Response")
KEPT_HEADERS = ("content-type", "retry-after", "location")


def taken_apart(value: Any) -> tuple[str, State] | None:
    """Its name in a file and its parts, or None if it is something else."""
    name = f"{str(type(value).__module__).partition('.')[0]}.{type(value).__name__}"
    if name not in NAMES:
        return None
    if name in _REQUESTS:
        return name, {"method": value.method, "url": str(value.url)}
    headers = {each: value.headers[each] for each in KEPT_HEADERS if each in value.headers}
    state = {"status": value.status_code, "headers": headers, "content": b"", "request": None}
    for part in ("content", "request"):
        with suppress(RuntimeError):  # the body is unread, or there is no request
            state[part] = getattr(value, part)
    return name, state


def built(name: str, state: State) -> object:
    """`name` is one of `NAMES`."""
    package = import_module(name.partition(".")[0])
    if name == "requests.PreparedRequest":
        return package.Request(state["method"], state["url"]).prepare()
    if name in _REQUESTS:
        return package.Request(state["method"], state["url"])
    if name != "requests.Response":
        return package.Response(
            state["status"], headers=state["headers"], content=state["content"], request=state["request"]
        )
    response = package.Response()
    response.status_code, response.request, response.raw = state["status"], state["request"], BytesIO(state["content"])
    response.url = state["request"] and state["request"].url
    response.headers.update(state["headers"])
    return response
