"""urllib3, and with it requests and boto3, above the point where a connection is made."""

import sys
from typing import Any

from ...messages.recording import Break
from ...session.answers import Given, Head, LiveCall, Replay
from ..dispatch import Call
from ..failures import builtin_error
from ..patching import Function, Target
from ..stream_capture import Capture
from ..stream_readers import SyncReader
from . import stdlib_response
from .stdlib_response import PIECE

_DECODING = ("preload_content", "decode_content", "enforce_content_length")
_POSITIONAL = ("retries", "redirect", "assert_same_host", "timeout", "pool_timeout", "release_conn", "chunked")
_RAW = {"preload_content": False, "decode_content": False, "release_conn": False, "enforce_content_length": True}


def _text(value: Any) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


class _Call(Call):
    library = "urllib3"

    def __init__(self, below: Function, pool: Any, method: str, target: str, options: dict[str, Any]) -> None:
        given = pool.headers if options.get("headers") is None else options["headers"]
        headers = {_text(name).lower(): _text(value) for name, value in given.items()}
        super().__init__(method, stdlib_response.full_url(pool.scheme, pool.host, pool.port, target), headers)
        self.given = Given([*map(_text, given)])
        self._below, self._pool, self._target, self._options = below, pool, target, options

    def read(self) -> bytes:
        content = stdlib_response.request_content(body := self._options.get("body"))
        self._options |= {"body": None if body is None else content, "body_pos": None}
        return content

    def decide(self, content: bytes) -> Replay | None:
        """urllib3's retries happen below us, so only their result is recorded. vcrpy's cassettes hold each try."""
        retries: Any = self._options.get("retries")
        while (replay := super().decide(content)) and replay.has_next and getattr(retries, "total", None):
            if not retries.is_retry(self.method, replay.response.status, "retry-after" in replay.response.headers):
                break
            retries = retries.new(total=retries.total - 1)
        return replay

    def send(self) -> Any:
        options = self._options | (_RAW if isinstance(self.answer, LiveCall) else {})
        return self._below(self._pool, self.method, self._target, **options)

    def read_timeout(self) -> float | None:
        timeout = self._pool._get_timeout(self._options.get("timeout", self._pool.timeout))
        timeout.start_connect()  # what is left of a total counts from here
        return stdlib_response.seconds_of(timeout.read_timeout)

    def head(self, response: Any) -> Head:
        pairs = getattr(response.headers, "iteritems", response.headers.items)()
        return Head(response.status, response.reason, list(pairs))

    def captured(self, response: Any, capture: Capture) -> Any:
        def release() -> None:
            if not response.isclosed():
                response.close()
            response.release_conn()

        if hasattr(response, "read1") and not getattr(response, "chunked", True):
            pieces = iter(lambda: response.read1(PIECE, decode_content=False), b"")
        else:
            pieces = response.stream(PIECE, decode_content=False)
        inner = stdlib_response.captured(self.method, SyncReader(capture, self._pool, pieces, release))
        return self._response(inner, getattr(response, "retries", None))

    def error(self, error: Break) -> BaseException:
        """As it would come out of the caller's retries, without their waits."""
        urllib3, cause = sys.modules["urllib3"], builtin_error(error)
        if error.kind == "refused":
            raised: Exception = urllib3.exceptions.NewConnectionError(self._pool, str(cause))
        elif "Connect" in error.type and error.is_timeout:
            raised = urllib3.exceptions.ConnectTimeoutError(self._pool, str(cause))
        elif error.is_timeout:
            raised = urllib3.exceptions.ReadTimeoutError(self._pool, self._target, "Read timed out.")
        else:
            raised = urllib3.exceptions.ProtocolError("Connection aborted.", cause)
        retries = urllib3.Retry.from_int(self._options.get("retries"), default=self._pool.retries)
        try:
            for _ in range(1000):
                retries = retries.increment(self.method, self._target, error=raised, _pool=self._pool)
        except Exception as last:
            raised = last
        return raised

    def replayed(self, replay: Replay) -> Any:
        return self._response(stdlib_response.replayed(self.method, replay))

    def _response(self, inner: Any, retries: Any = None) -> Any:
        urllib3 = sys.modules["urllib3"]
        given = {name: self._options[name] for name in _DECODING if name in self._options}
        given |= {"request_method": self.method, "request_url": self._target, "original_response": inner}
        headers = urllib3._collections.HTTPHeaderDict(inner.msg.items())
        return urllib3.HTTPResponse(
            inner, headers, inner.status, inner.version, reason=inner.reason, retries=retries, **given
        )


def _urlopen(below: Function) -> Function:
    def urlopen(pool: Any, method: str, url: str, *args: Any, **options: Any) -> Any:
        options |= zip(("body", "headers", *_POSITIONAL, "body_pos", *_DECODING), args, strict=False)
        return _Call(below, pool, method, url, options).run()

    return urlopen


TARGETS = [Target("urllib3.connectionpool", "HTTPConnectionPool", "urlopen", _urlopen)]
