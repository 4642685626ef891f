"""urllib3, and with it requests and boto3, above the point where a connection is made."""

import sys
from collections.abc import Iterator
from typing import Any

from ...session.handler import Replay, Session
from .. import open_cassettes, stream_capture
from ..patching import Function, Target
from . import stdlib_response

_POSITIONAL = (
    "retries",
    "redirect",
    "assert_same_host",
    "timeout",
    "pool_timeout",
    "release_conn",
    "chunked",
    "body_pos",
)
_PIECE = 64 * 1024


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _pieces(response: Any) -> Iterator[bytes]:
    if hasattr(response, "read1") and not getattr(response, "chunked", True):
        return iter(lambda: response.read1(_PIECE, decode_content=False), b"")
    return (piece for piece in response.stream(_PIECE, decode_content=False))


def _response(inner: Any, method: str, target: str, options: dict[str, Any], retries: Any = None) -> Any:
    urllib3 = sys.modules["urllib3"]
    return urllib3.HTTPResponse(
        body=inner,
        headers=urllib3._collections.HTTPHeaderDict(inner.msg.items()),
        status=inner.status,
        version=inner.version,
        reason=inner.reason,
        original_response=inner,
        request_method=method,
        request_url=target,
        retries=retries,
        **{
            name: options[name]
            for name in ("preload_content", "decode_content", "enforce_content_length")
            if name in options
        },
    )


def _outcome(session: Session, method: str, url: str, headers: Any, content: bytes, retries: Any) -> Any:
    """urllib3's retries happen below us, so only their result is recorded. vcrpy's cassettes hold each try."""
    while True:
        outcome = session.handle(method, url, headers, content)
        if not (isinstance(outcome, Replay) and outcome.has_next and getattr(retries, "total", None)):
            return outcome
        if not retries.is_retry(method, outcome.response.status, "retry-after" in outcome.response.headers):
            return outcome
        retries = retries.new(total=retries.total - 1)


def _urlopen(below: Function) -> Function:
    def urlopen(
        pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *args: Any, **options: Any
    ) -> Any:
        given = pool.headers if headers is None else headers
        if (session := open_cassettes.current()) is None:
            open_cassettes.check_outside(lambda: (url, *given.values()))
            with open_cassettes.sending():
                return below(pool, method, url, body, headers, *args, **options)
        options |= zip((*_POSITIONAL, "preload_content", "decode_content"), args, strict=False)
        content = stdlib_response.request_content(body)
        lowered = {_text(name).lower(): _text(value) for name, value in given.items()}
        outcome = _outcome(
            session,
            method,
            stdlib_response.full_url(pool.scheme, pool.host, pool.port, url),
            lowered,
            content,
            options.get("retries"),
        )
        if isinstance(outcome, Replay):
            return _response(stdlib_response.replayed(method, session, outcome), method, url, options)
        raw = {"preload_content": False, "decode_content": False, "release_conn": False, "enforce_content_length": True}
        with open_cassettes.sending(session, outcome):
            sent = options | {"body_pos": None} | (raw if outcome else {})
            real = below(pool, method, url, None if body is None else content, headers, **sent)
        if outcome is None or open_cassettes.is_upgrade(session, outcome, real.status):
            return real

        def release() -> None:
            if not real.isclosed():
                real.close()
            real.release_conn()

        pairs = list(getattr(real.headers, "iteritems", real.headers.items)())
        pieces = stream_capture.Tee(
            stream_capture.Live(session, outcome, pool, real.status, real.reason, pairs), _pieces(real), release
        )
        return _response(stdlib_response.teed(method, pieces), method, url, options, getattr(real, "retries", None))

    return urlopen


TARGETS = [Target("urllib3.connectionpool", "HTTPConnectionPool", "urlopen", _urlopen)]
