"""Replies that speak of the key or of the moment, not of the request: the next run may not meet them."""

import re
import time
from collections.abc import Iterator, Sequence
from email.utils import mktime_tz, parsedate_tz

from .. import json_paths, lazy_re, providers
from ..json_text import Json
from .codecs.payload import encode_line
from .recording import Headers, Payload, Request, Response, llm_endpoint_of

_OF_LLMS = lazy_re.compile("|".join(providers.FAILURES.passing), re.IGNORECASE)
_OF_CLOUDS = lazy_re.compile(rf"\b(?:{'|'.join(providers.FAILURES.passing_in_cloud)})\b", re.IGNORECASE)
_ERROR_HEADERS = {name for provider in providers.ALL for name in provider.errors.headers}
_PASSING_CLOSE_CODES = (1011, 1012, 1013, 1014)  # internal error, restart, try again later, bad gateway


def is_transient(status: int) -> bool:
    return status in (401, 408, 429) or status >= 500


def passing_failure(request: Request, response: Response) -> str | None:
    """The words in which a reply names a bad key or an overload, if its status does not."""
    endpoint, failed = llm_endpoint_of(request, response) or request.llm_endpoint, response.status >= 400
    payloads = response.payloads[-3:]  # an error ends a stream
    said = [value for name in _ERROR_HEADERS for value in response.headers.get(name, ())]
    said += [value for payload in payloads for value in (payload.headers or {}).values()]
    errors = [payload for payload in payloads if failed or b"error" in bytes(payload.json)]
    if failed:
        said += [code for payload in errors for code in _cloud_codes(encode_line(payload))]
    if match := _OF_CLOUDS.search(" ".join(said)):
        return match[0]
    if endpoint and (words := _in_servers_close(payloads)):
        return words
    if endpoint and response.status == 402:
        return "payment required"
    if endpoint and (failed or endpoint.generates):
        for word in (word for payload in errors for word in _error_words(payload.data, failed, payload.event)):
            if re.fullmatch(r"[45]\d\d", word) and is_transient(int(word)):
                return word
            if match := _OF_LLMS.search(word):
                return match[0]
    return None


def _in_servers_close(payloads: Sequence[Payload]) -> str | None:
    """A WebSocket is refused after its handshake, so a close frame's code and reason stand for a status."""
    for close in (each.data for each in payloads if each.event == "close" and each.direction == "receive"):
        if match := _OF_LLMS.search(str(json_paths.first(close, "reason") or "")):
            return match[0]
        if (code := json_paths.first(close, "code")) in _PASSING_CLOSE_CODES:
            return str(code)
    return None


def _cloud_codes(body: bytes) -> list[str]:
    return re.findall(r'(?:<Code>|"(?:__type|reason|[Cc]ode)"\s*:\s*")([\w.#]+)', body[:65536].decode("latin-1"))


def _error_words(data: Json, failed: bool, event: str | None) -> Iterator[str]:
    """Only of the error itself, since an answer may talk about keys too."""
    for document in data if isinstance(data, list) else [data]:
        errors = [each for path in providers.FAILURES.places for each in json_paths.values(document, path)]
        if failed or "error" in (event, json_paths.first(document, "type")):
            errors.append(document)
        for error in errors:
            fields = (
                json_paths.first(error, name) for name in ("type", "code", "status", "message", "Message", "detail")
            )
            yield from (str(field) for field in (error, *fields) if isinstance(field, str | int))


def retry_wait(headers: Headers) -> float:
    """The seconds that a reply asks a client to wait."""
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        for value in headers.get(name, ()):
            try:
                return float(value) * unit
            except (ValueError, OverflowError):
                if (date := parsedate_tz(value)) and date[0] <= 9999:
                    return mktime_tz(date) - time.time()
    return 0


def ends_retries(request: Request, response: Response) -> bool:
    """Whether the wait is so long that the SDK raises instead."""
    return retry_wait(response.headers) > providers.provider_of(request.address.endpoint).errors.longest_retry_wait
