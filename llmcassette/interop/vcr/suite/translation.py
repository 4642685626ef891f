"""A request as vcrpy's stubs would have shown it to a suite's hooks, and a response as they would have played it."""

import copy
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from vcr.cassette import Cassette
from vcr.request import Request

from ....core.exchange import Exchange, Head, Received, Replay, Sent
from ....errors import CassetteError
from ....messages import capture
from ....messages.codecs.compression import decompress
from ....messages.codecs.payload import encode_text
from ....messages.recording import Break, Recording, Response
from ....messages.render import REASONS, HeaderList, header_text
from ....stages.hooks.vcrpy_objects import VcrRequest, VcrResponse, to_vcr
from ....storage.formats import vcrpy_format
from ..releases import release
from .header_matchers import may_read_headers

# Some clients add these beneath vcrpy's stubs, but above our patches.
_ADDED_LATE = ("host", "accept", "accept-encoding", "user-agent", "content-length")


class _Request(Request):  # type: ignore[misc]
    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """vcrpy copies a request three times for each lookup, and the general way walks every header."""
        twin = copy.copy(self)
        twin.headers, twin.body = dict(self.headers), copy.deepcopy(self.body, memo)
        return twin


def request_of(sent: Sent, cassette: Cassette) -> VcrRequest:
    """Each stub has its own habits, which a recorded request to the same path gives away."""
    is_httpx, headers = _is_httpx(sent), _in_callers_case(sent)
    request = _Request(sent.method, sent.url, sent.content or (b"" if is_httpx else None), headers)
    late_type = (
        ["content-type"]
        if _is_aiohttp(sent) and "content-type" not in map(str.lower, sent.caller_input.header_names)
        else []
    )
    if (
        sent.caller_input.is_structured
        and sent.content
        and isinstance(value := _unencoded(sent.content, {}), dict | list)
    ):
        request.body = value
        request.headers = {name: each for name, each in headers.items() if name.lower() not in late_type}
    wanted = sent.method.upper(), request.path
    alike = [at for at, (each, _) in enumerate(cassette.data) if (each.method.upper(), each.path) == wanted]
    if not alike:
        return request
    recorded = cassette.data[next((at for at in alike if not cassette.play_counts[at]), alike[0])][0]
    request.method = recorded.method  # aiohttp's may be in lower case,
    if recorded.uri.startswith("/"):  # and its URL without the session's base
        request.uri = urlsplit(sent.url)._replace(scheme="", netloc="").geturl()
    unseen = [*_ADDED_LATE, *late_type] if not is_httpx and any(map(may_read_headers, cassette._match_on)) else []
    if isinstance(recorded.body, dict | list) and (value := _unencoded(sent.content, recorded.body)) is not None:
        request.body = value
        unseen.append("content-type")
    elif not sent.content and not recorded.body:
        request.body = recorded.body
    for name in unseen:
        if name not in recorded.headers:
            request.headers.pop(name, None)
    return request


def _is_httpx(sent: Sent) -> bool:
    return sent.caller_input.library == "httpx"


def _in_callers_case(sent: Sent) -> dict[str, str]:
    spelled = {name.lower(): name for name in sent.caller_input.header_names}
    return {spelled.get(name, name): value for name, value in sent.headers.items()}


def _is_aiohttp(sent: Sent) -> bool:
    return sent.caller_input.library == "aiohttp"


def _unencoded(content: bytes, recorded: Any) -> Any:
    """What aiohttp was given as `json` or `data`."""
    with suppress(ValueError):
        return json.loads(content)
    with suppress(ValueError, TypeError):
        if content == urlencode(recorded, doseq=True).encode():
            return recorded.copy()  # whose values need not be text
        return dict(parse_qsl(content.decode(), keep_blank_values=True, strict_parsing=True))
    return None


def response_of(sent: Sent, received: Received) -> VcrResponse:
    """As vcrpy would give it to a hook: plain data, with names in the server's case, or in lower case from httpx."""
    head, is_partial = received.head, received.error is not None
    plain, content = capture.plain_body(capture.grouped(head.headers), received.content, partial=is_partial)
    is_lower = _is_httpx(sent) and release() >= (8, 2)
    spelled = {} if is_lower else {name.lower(): str(name) for name, _ in reversed(head.headers)}
    headers = {spelled.get(name, name): [*values] for name, values in plain.items()}
    return {"status": {"code": head.status, "message": head.reason}, "headers": headers, "body": {"string": content}}


def given_stored(hook: Callable[[VcrRequest, VcrResponse], None], recording: Recording) -> None:
    """Our files hold header names in lower case. A hook that fails on those gets the case that it may expect."""
    spellings: list[list[str]] = []
    tried = 0
    while True:
        response = vcrpy_format.response_to(recording.response)
        spellings = spellings or [[*response["headers"]], [*map(str.title, response["headers"])]]
        names, tried = spellings[tried], tried + 1
        response["headers"] = dict(zip(names, response["headers"].values(), strict=True))
        try:
            return hook(to_vcr(recording.request), response)
        except Exception as error:
            asked = str(error.args[0]) if isinstance(error, KeyError) and error.args else ""  # such as "ETag"
            if (respelled := [asked if each.lower() == asked.lower() else each for each in names]) not in spellings:
                spellings.append(respelled)
            if tried == len(spellings):
                raise


def status_of(response: VcrResponse) -> int:
    """`status_code` and `content` are what older releases of vcrpy wrote for httpx."""
    return int(response["status_code"] if "status_code" in response else response["status"]["code"])


def content_of(response: VcrResponse) -> bytes:
    body = response["content"] if "content" in response else (response.get("body") or {}).get("string")
    return encode_text(body) if isinstance(body, str) else bytes(body or b"")


def replay_of(exchange: Exchange, response: VcrResponse, error: Break | None, *, has_next: bool) -> Replay:
    """Byte for byte and in one piece, as the suite has always got it."""
    status = status_of(response)
    reason = response.get("status", {}).get("message") or REASONS.get(status, "")
    headers = [
        (header_text(name), header_text(value))
        for name, values in (response.get("headers") or {}).items()
        for value in (values if isinstance(values, list | tuple) else [values])
    ]
    headers, content = _framed(exchange.sent, headers, content_of(response), is_whole=error is None)
    summary = Response(status, headers=capture.grouped(headers), error=error)
    return Replay(exchange.number, summary, has_next, verbatim=Received(Head(status, reason, headers), content))


def _framed(sent: Sent, headers: HeaderList, content: bytes, *, is_whole: bool) -> tuple[HeaderList, bytes]:
    """Recorders and suites' hooks change a body and leave its headers. Real clients go by those headers."""
    named = capture.grouped(headers)
    untrue = {"transfer-encoding"}
    if content and (encoding := ",".join(named.get("content-encoding", ()))):
        plain = content
        with suppress(CassetteError):
            plain = decompress(content, encoding)
        if plain == content or _is_aiohttp(sent):  # aiohttp decompresses beneath our patch
            content = plain
            untrue.add("content-encoding")
    length = str(len(content))
    if not is_whole or (sent.method.upper() != "HEAD" and named.get("content-length", [length]) != [length]):
        untrue.add("content-length")
    kept = [(name, value) for name, value in headers if name.lower() not in untrue]
    return [*kept, ("content-length", length)] if is_whole and "content-length" in untrue else kept, content
