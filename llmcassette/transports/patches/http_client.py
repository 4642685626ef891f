"""`http.client`, and with it urllib and httplib2. Within a cassette, a request is buffered until it is whole."""

import http.client
import re
from collections.abc import Iterator
from typing import Any

from ...core.exchange import CallerInput, Head, Unwatched
from ...messages.recording import Break
from ...messages.render import header_text
from .. import open_cassettes
from ..http import replay_stream
from ..http.dispatch import Call, call_being_sent
from ..http.failures import builtin_error
from ..http.header_lines import by_name
from ..http.replay_stream import HttpReplay
from ..http.stream_capture import Capture
from ..http.stream_readers import SyncReader, draining_first
from ..patching import Function, Target
from . import stdlib_response

_CALL = "_llmcassette_call"


class _Call(Call):
    library = "http.client"

    def __init__(self, connection: Any, method: str, target: str) -> None:
        scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
        tunnel = connection._tunnel_host and (connection._tunnel_host, connection._tunnel_port)
        host, port = tunnel or (connection.host, connection.port)
        super().__init__(method, stdlib_response.full_url(scheme, host, port, target), {})
        self._connection = connection
        self._data = bytearray()
        self._parsed = 0  # how much of the data: the head, and then whole chunks
        self._chunks: list[bytes] = []
        self.is_buffering = True

    def write(self, data: Any) -> None:
        self._data += stdlib_response.request_content(data)
        if not self._parsed and (end := self._data.find(b"\r\n\r\n")) >= 0:
            self._parsed = end + 4
            unfolded = re.sub(r"\r\n[ \t]+", " ", header_text(bytes(self._data[:end])))
            lines = [line.partition(":") for line in unfolded.split("\r\n")[1:]]
            self.caller_input = CallerInput([name for name, _, _ in lines])
            self.headers = by_name((name, value.strip()) for name, _, value in lines)
            if not self.find_cassette() or self._is_whole():
                self.flush()
        elif self._parsed and self._is_whole():
            self.flush()

    def _is_whole(self) -> bool:
        if "transfer-encoding" not in self.headers:
            length = self.headers.get("content-length", "").partition(",")[0]
            return len(self._data) - self._parsed >= (int(length) if length.isdecimal() else 0)
        while start := self._data.find(b"\r\n", self._parsed) + 1:
            size = int(self._data[self._parsed : start].partition(b";")[0], 16)
            if not size or len(self._data) < start + size + 3:
                return not size and self._data.endswith(b"\r\n\r\n")
            self._chunks.append(bytes(self._data[start + 1 : start + 1 + size]))
            self._parsed = start + size + 3
        return False

    def flush(self) -> None:
        self.is_buffering = False
        content = b"".join(self._chunks) if "transfer-encoding" in self.headers else bytes(self._data[self._parsed :])
        if self.cassette:
            self.decide(content)
        if self.is_hidden:
            self.send_hidden()
            self._connection.close()
            self._connection._HTTPConnection__state = http.client._CS_REQ_SENT  # type: ignore[attr-defined]
            vars(self._connection)[_CALL] = self
        if not isinstance(self.answer, HttpReplay):
            with self.sending():
                self._connection.send(bytes(self._data))
        elif (error := self.answer.response.error) and error.kind == "refused":
            raise self.error(error)

    def send(self) -> Any:
        """Both steps at once, for a call whose caller gets a replay."""
        vars(self._connection)[_CALL] = None
        self._connection.send(bytes(self._data))
        self._connection._HTTPConnection__state = http.client._CS_REQ_SENT  # type: ignore[attr-defined]
        return self._connection.getresponse()

    def error(self, error: Break) -> BaseException:
        is_closed = error.kind == "reset" and error.type != "ConnectionResetError"
        return http.client.RemoteDisconnected("Remote end closed connection") if is_closed else builtin_error(error)

    def read_timeout(self) -> float | None:
        return stdlib_response.seconds_of(self._connection.timeout)

    def head(self, response: Any) -> Head:
        return Head(response.status, response.reason, response.getheaders())

    def captured(self, response: Any, capture: Capture) -> Any:
        reader = SyncReader(capture, self._connection, _pieces(response), response.close)
        return stdlib_response.captured(self.method, reader)


def _pieces(response: http.client.HTTPResponse) -> Iterator[bytes]:
    while piece := response.read1(stdlib_response.PIECE):
        yield piece
    if response.length:  # `read1` does not report a short body
        raise http.client.IncompleteRead(b"", response.length)


def _putrequest(below: Function) -> Function:
    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        vars(connection)[_CALL] = None if call_being_sent() else _Call(connection, method, url or "/")
        return below(connection, method, url, *args, **kwargs)

    return putrequest


def _send(below: Function) -> Function:
    def send(connection: Any, data: Any) -> Any:
        call = vars(connection).get(_CALL)
        if call and call.is_buffering:
            try:
                call.write(data)
            except BaseException:
                connection.close()
                raise
        elif not (call and isinstance(call.answer, HttpReplay)):
            below(connection, data)

    return send


def _getresponse(below: Function) -> Function:
    def getresponse(connection: Any, *args: Any, **kwargs: Any) -> Any:
        if (call := vars(connection).get(_CALL)) is None:
            return below(connection, *args, **kwargs)
        if call.is_buffering:
            call.flush()
        vars(connection)[_CALL] = None
        if isinstance(call.answer, HttpReplay):
            connection.close()  # which readies it for the next request
            replay_stream.wait_for_head(call.answer, call.error)
            return stdlib_response.replayed(call.method, call.answer)
        with call.sending():
            response = below(connection, *args, **kwargs)
        return call.received(response)

    return getresponse


def _connect(below: Function) -> Function:
    def connect(connection: Any) -> Any:
        """Put off if the request may be replayed: `send` connects when it does go live."""
        if call_being_sent() or (cassette := open_cassettes.current()) is None:
            return below(connection)
        call = _Call(connection, "GET", "/")
        is_left_alone = cassette.terms.leaves_alone(call.url)
        if is_left_alone or cassette.terms.records_all:
            call.answer = Unwatched(is_vetted=not is_left_alone)
            try:
                with call.sending():
                    below(connection)
            except OSError as error:
                if not is_left_alone:
                    name = type(error).__name__
                    cassette.session.warn(f"the {name} was not stored; pass record_errors=True to store it")
                raise
        return None

    return connect


_WRAPPERS = {"putrequest": _putrequest, "send": _send, "getresponse": _getresponse, "close": draining_first}
TARGETS = [
    *(Target("http.client", "HTTPConnection", name, wrap) for name, wrap in _WRAPPERS.items()),
    *(Target("http.client", f"{kind}Connection", "connect", _connect) for kind in ("HTTP", "HTTPS")),
    *(Target("httplib2", f"{kind}ConnectionWithTimeout", "connect", _connect) for kind in ("HTTP", "HTTPS")),
]
