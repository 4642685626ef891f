"""A WebSocket's handshake at one of our servers. Once it has succeeded, a relay takes the connection over."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import h11

from ...core.exchange import Live, Received
from ...messages.recording import Payload
from ...messages.render import HeaderList
from ...messages.url import address_of
from ...scrub import subprotocols
from ..http.replay_stream import HttpReplay
from ..http.server import ClientConnection, Refusal, ServedCall
from .client_state import ClientState
from .far_ends import LiveEnd, RecordedEnd
from .interception import is_taken

if TYPE_CHECKING:
    from .relay import Server


def call_for(
    connection: ClientConnection, request: h11.Request, url: str, state: ClientState | None = None
) -> ServedCall:
    """One whose frames the cassette takes, if this is a handshake for such a WebSocket."""
    headers, socket_url = connection.headers, re.sub("^http", "ws", url)
    is_upgrade = headers.get("upgrade", "").lower() == "websocket"
    if is_upgrade and is_taken(connection.server.cassette.terms, socket_url, headers.get("user-agent", "")):
        return _Handshake(connection, request, socket_url, state or ClientState(connection.missed))
    return ServedCall(connection, request, url)


class _Handshake(ServedCall):
    """If the server refuses it, it is a call like any other."""

    def __init__(self, connection: ClientConnection, request: h11.Request, url: str, state: ClientState) -> None:
        super().__init__(connection, request, url)
        # Frames are read in passing, so they must not be compressed.
        self._pairs = [(name, value) for name, value in self._pairs if name.lower() != b"sec-websocket-extensions"]
        self._cassette, self._state = connection.server.cassette, state
        self._response: Any = None  # the server's

    def serve(self, content: bytes) -> None:
        if not find_spec("websockets"):
            self._cassette.session.fail('a WebSocket needs the `proxy` extra: pip install "path/to/llmcassette[proxy]"')
        if not self.headers.get("sec-websocket-key"):
            raise Refusal(400, "the handshake lacks its Sec-WebSocket-Key")
        try:
            super().serve(content)
        finally:
            if self._response is not None:
                self._response.close()

    def replayed(self, replay: HttpReplay) -> None:
        if replay.answer.opening is None:
            return super().replayed(replay)
        from websockets.utils import accept_key

        accept = accept_key(self.headers["sec-websocket-key"])
        headers = [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept)]
        recorded = "".join(replay.response.headers.get(subprotocols.HEADER, ())[:1])
        if selected := subprotocols.selected(recorded, self.headers.get(subprotocols.HEADER, "")):
            headers.append(("Sec-WebSocket-Protocol", selected))
        self._relay(headers, RecordedEnd(self._cassette.session, replay.answer))

    def received(self, response: Any) -> Any:
        if response.status_code != 101 or not isinstance(self.answer, Live):
            return super().received(response)
        self._response = response
        self._relay(self.head(response).headers, self._server(self.answer, history=()))

    def _relay(self, headers: HeaderList, far_end: "RecordedEnd | Server") -> None:
        from .relay import Relay

        connection = self._connection
        connection.has_replied = True
        relay = Relay(self._cassette, address_of(self.url), connection.socket, connection.unread, self._state)
        relay.run(headers, far_end, self._go_live)
        raise ConnectionAbortedError

    def _go_live(self, live: Live, history: Sequence[Payload]) -> "Server":
        """For a conversation that has left its recording."""
        self.answer = live
        with self.sending():
            self._response = self.send()
            if (status := self._response.status_code) != 101:
                self._cassette.session.fail(f"the server has refused the WebSocket at {self.url} with a {status}.")
        return self._server(live, history)

    def _server(self, live: Live, history: Sequence[Payload]) -> "Server":
        from .relay import Server

        handshake = Received(self.head(self._response), b"", waits=self.waits())
        stream = self._response.extensions["network_stream"]
        end = LiveEnd(self._cassette.session, live, address_of(self.url), handshake, history)
        return Server(end, stream.get_extra_info("socket"), getattr(stream, "_leading_data", b""))
