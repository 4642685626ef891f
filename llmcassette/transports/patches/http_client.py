"""`http.client`, and with it urllib and httplib2. A request is held back until it is whole."""

import http.client
import io
from collections.abc import Iterator
from typing import Any

from ...session.handler import Replay, Session
from ...session.live_calls import LiveCall
from .. import open_cassettes, stream_capture
from ..patching import Function, Target
from . import stdlib_response

_HELD = "_llmcassette_request"
_PIECE = 64 * 1024


class _Held:
    def __init__(self, session: Session, method: str, url: str) -> None:
        self.session, self.method, self.url = session, method, url
        self.data = bytearray()
        self.headers: dict[str, str] = {}
        self.body_start = 0
        self.decided = False
        self.outcome: Replay | LiveCall | None = None

    def is_whole(self) -> bool:
        if not self.body_start and (end := self.data.find(b"\r\n\r\n")) >= 0:
            self.body_start = end + 4
            lines = self.data[:end].decode("latin-1").split("\r\n")[1:]
            self.headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        if "transfer-encoding" in self.headers:
            return self.data.endswith(b"\r\n0\r\n\r\n")
        length = self.headers.get("content-length", "")
        return 0 < self.body_start <= len(self.data) - (int(length) if length.isdecimal() else 0)

    def content(self) -> bytes:
        body = bytes(self.data[self.body_start :])
        if "transfer-encoding" not in self.headers:
            return body
        chunks, reader = [], io.BytesIO(body)
        while size := int(reader.readline().partition(b";")[0].strip() or b"0", 16):
            chunks.append(reader.read(size + 2)[:-2])
        return b"".join(chunks)

    def decide(self, connection: Any) -> None:
        self.decided = True
        try:
            self.outcome = self.session.handle(self.method, self.url, self.headers, self.content())
            if not isinstance(self.outcome, Replay):
                with open_cassettes.sending(self.session, self.outcome):
                    connection.send(bytes(self.data))
        except BaseException:
            connection.close()
            raise


def _url(connection: Any, target: str) -> str:
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    if connection._tunnel_host:
        return stdlib_response.full_url(scheme, connection._tunnel_host, connection._tunnel_port, target)
    return stdlib_response.full_url(scheme, connection.host, connection.port, target)


def _putrequest(below: Function) -> Function:
    def putrequest(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        session = open_cassettes.current()
        vars(connection)[_HELD] = session and _Held(session, method, _url(connection, url or "/"))
        return below(connection, method, url, *args, **kwargs)

    return putrequest


def _send(below: Function) -> Function:
    def send(connection: Any, data: Any) -> Any:
        held = vars(connection).get(_HELD)
        if held is None or (held.decided and not isinstance(held.outcome, Replay)):
            return below(connection, data)
        held.data += stdlib_response.request_content(data)
        if not held.decided and held.is_whole():
            held.decide(connection)
        return None

    return send


def _pieces(response: http.client.HTTPResponse) -> Iterator[bytes]:
    while piece := response.read1(_PIECE):
        yield piece
    if response.length:  # `read1` does not report a short body
        raise http.client.IncompleteRead(b"", response.length)


def _getresponse(below: Function) -> Function:
    def getresponse(connection: Any, *args: Any, **kwargs: Any) -> Any:
        held = vars(connection).get(_HELD)
        if held is None:
            return below(connection, *args, **kwargs)
        if not held.decided:
            held.decide(connection)
        vars(connection)[_HELD] = None
        if isinstance(held.outcome, Replay):
            connection.close()  # which readies it for the next request
            return stdlib_response.replayed(held.method, held.session, held.outcome)
        with open_cassettes.sending(held.session, held.outcome):
            real = below(connection, *args, **kwargs)
        if held.outcome is None or open_cassettes.is_upgrade(held.session, held.outcome, real.status):
            return real
        live = stream_capture.Live(held.session, held.outcome, connection, real.status, real.reason, real.getheaders())
        return stdlib_response.teed(held.method, stream_capture.Tee(live, _pieces(real), real.close))

    return getresponse


def _connect(below: Function) -> Function:
    def connect(connection: Any) -> Any:
        """Put off: `send` connects when a request does go live."""
        return below(connection) if open_cassettes.current() is None else None

    return connect


TARGETS = [
    Target("http.client", "HTTPConnection", "putrequest", _putrequest),
    Target("http.client", "HTTPConnection", "send", _send),
    Target("http.client", "HTTPConnection", "getresponse", _getresponse),
    Target("http.client", "HTTPConnection", "close", stream_capture.draining_first),
    Target("http.client", "HTTPConnection", "connect", _connect),
    Target("http.client", "HTTPSConnection", "connect", _connect),
    Target("httplib2", "HTTPConnectionWithTimeout", "connect", _connect),
    Target("httplib2", "HTTPSConnectionWithTimeout", "connect", _connect),
]
