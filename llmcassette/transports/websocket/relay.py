"""The server's end of a client's WebSocket: it moves frames between the sockets and a conversation.

Nothing here blocks, since a client may send a lot before it reads anything.
"""

import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from websockets.frames import Close, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key

from ... import json_paths, json_text, limits, providers
from ...core.exchange import Head
from ...core.session import Session
from ...errors import CassetteMiss
from ...messages.codecs import frames
from ...messages.codecs.payload import encode_line
from ...messages.recording import Break, Direction, Payload
from ...messages.render import head_bytes
from ...messages.url import address_of
from .client_state import ClientState
from .replaying import Diverged, Playback, Take

_TICK = 0.02
_CLOSING_SECONDS = 2.0
_POLICY_VIOLATION, _NO_CODE = 1008, 1005  # clients take the first for no clean close, and do not reconnect
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
Connect = Callable[[list[Payload]], tuple[Take, Any, bytes]]  # from the frames so far, to the server's socket
_relays: WeakKeyDictionary[Session, set["Relay"]] = WeakKeyDictionary()
_lock = threading.Lock()


def _stop(relays: set["Relay"], _error: BaseException | None) -> None:
    for relay in list(relays):
        relay.stop()


class _End:
    """One socket, and the protocol that is spoken over it."""

    def __init__(self, sock: Any, unread: bytes, direction: Direction, tidy: bool) -> None:
        self.socket, self._unread, self._direction, self._tidy = sock, unread, direction, tidy
        side = Side.SERVER if direction == "send" else Side.CLIENT
        self.protocol = Protocol(side, state=State.OPEN, max_size=limits.SERVED_REQUEST_BYTES)
        self.unsent = bytearray()
        self.is_gone = self.is_active = self._wants_end = False
        self._pieces: list[Any] = []
        sock.setblocking(False)

    def read(self) -> Iterator[Payload]:
        try:
            data, self._unread = self._unread or self.socket.recv(limits.MIB), b""
        except _NOT_READY:
            self.is_active = False
            return
        except OSError:
            data = b""
        self.is_active, self.is_gone = bool(data), not data
        if data:
            self.protocol.receive_data(data)
        event: Any
        for event in self.protocol.events_received():
            if event.opcode is Opcode.CLOSE:
                close = Close.parse(event.data)
                yield frames.closing(self._direction, int(close.code), close.reason)
            elif event.opcode not in (Opcode.PING, Opcode.PONG):
                self._pieces.append(event)
                if event.fin:
                    pieces, self._pieces = self._pieces, []
                    data, is_binary = b"".join(each.data for each in pieces), pieces[0].opcode is Opcode.BINARY
                    yield frames.frame(self._direction, data, is_binary=is_binary, tidy=self._tidy)
        self.is_gone |= self.protocol.parser_exc is not None

    def write(self, frame: Payload) -> None:
        if self.protocol.state is not State.OPEN:
            return
        if frame.event != "close":
            (self.protocol.send_binary if frames.is_binary(frame) else self.protocol.send_text)(encode_line(frame))
        elif (code := json_paths.first(frame.data, "code")) in (None, _NO_CODE):
            self.protocol.send_close()
        else:
            reason = str(json_paths.first(frame.data, "reason") or "")
            self.protocol.send_close(code, reason.encode(errors="replace")[:123].decode(errors="ignore"))

    def end(self) -> None:
        """Once all is sent."""
        self._wants_end = True

    def flush(self) -> None:
        for data in self.protocol.data_to_send():
            self.unsent += data
            self._wants_end |= not data
        try:
            while self.unsent:
                del self.unsent[: self.socket.send(self.unsent[:65536])]
            if self._wants_end:
                socket.socket.shutdown(self.socket, socket.SHUT_WR)
        except _NOT_READY:
            pass
        except OSError:
            self.unsent.clear()


class Relay:
    def __init__(self, session: Session, url: str, sock: Any, unread: bytes, state: ClientState) -> None:
        self._session, self._address, self._state = session, address_of(url), state
        self._client = _End(sock, unread, "send", self._address.endpoint is not None)
        self._server: _End | None = None
        self._talk: Playback | Take
        self._latest = time.monotonic()  # when a frame last moved
        self._is_stopping, self._is_kept = False, threading.Event()

    def run(self, playback: Playback | None, connect: Connect, head: Head | None, key: str) -> None:
        """Without a playback, `head` is the server's answer to the handshake."""
        self._connect = connect
        if playback:
            self._talk = playback
            headers = [("Upgrade", "websocket"), ("Connection", "Upgrade"), ("Sec-WebSocket-Accept", accept_key(key))]
            headers += [("Sec-WebSocket-Protocol", playback.subprotocol)] if playback.subprotocol else []
        else:
            self._go_live([])
        self._client.unsent += head_bytes(101, "Switching Protocols", head.headers if head else headers)
        with _lock:
            if self._session not in _relays:
                self._session.on_detach.append(partial(_stop, _relays.setdefault(self._session, set())))
            _relays[self._session].add(self)
        try:
            try:
                self._converse()
            except Exception as error:  # such as a close code in the file that no frame can hold
                self._session.fail(f"the WebSocket at {self._address.path} has failed: {error!r}")
        except CassetteMiss as miss:
            self._refuse(miss)
        finally:
            self._keep(None)
            _relays[self._session].discard(self)
        self._wind_down()

    def _go_live(self, history: list[Payload]) -> None:
        self._talk, sock, unread = self._connect(history)
        self._server = _End(sock, unread, "receive", self._address.endpoint is not None)

    def stop(self) -> None:
        """For the end of the block. What the client has sent by now still counts."""
        self._is_stopping = True
        if not self._session.is_inherited:
            self._is_kept.wait(limits.DRAIN_SECONDS)

    def _keep(self, error: Break | None) -> None:
        if not self._is_kept.is_set():
            self._talk.end(error)
            self._is_kept.set()

    def _converse(self) -> None:
        client = self._client
        while not self._deliver():
            self._wait()
            is_stopping = self._is_stopping
            for frame in client.read():
                self._from_client(frame)
                if frame.event == "close":
                    self._deliver()
                    return
            if client.is_gone:
                return
            if self._server and isinstance(self._talk, Take):
                for frame in self._server.read():
                    self._talk.from_server(frame)
            if is_stopping and not client.is_active:
                self._keep(None)
            if self._state.has_waited(self._talk.patience, self._latest) and not client.unsent:
                self._check_open()
                self._talk.stalled()

    def _check_open(self) -> None:
        if self._is_kept.is_set():
            self._session.fail(f"the WebSocket at {self._address.path} has outlived its cassette.")

    def _from_client(self, frame: Payload) -> None:
        if frame.event != "close":
            self._check_open()
        try:
            self._talk.from_client(frame)
        except Diverged:
            assert isinstance(self._talk, Playback)
            self._deliver()
            self._go_live(self._talk.history)
        self._latest = time.monotonic()  # only now, since the time that we took is not the client's wait

    def _deliver(self) -> bool:
        """Whether the server's side has ended. The recording is kept before the client can learn of that."""
        talk, is_closed = self._talk, False
        while talk.to_server and self._server:
            self._server.write(talk.to_server.popleft())
        while talk.to_client:
            self._client.write(frame := talk.to_client.popleft())
            self._latest, is_closed = time.monotonic(), is_closed or frame.event == "close"
        if not is_closed and (talk.has_broken or (self._server and self._server.is_gone)):
            self._keep(Break("disconnect", message="the connection broke"))
            self._client.end()
            return True
        return is_closed

    def _wait(self) -> None:
        ends = [each for each in (self._client, self._server) if each and not each.is_gone]
        for end in ends:
            end.flush()
        if any(end.is_active for end in ends):  # TLS may hold more than the socket shows
            return
        with selectors.DefaultSelector() as selector:
            for end in ends:
                selector.register(end.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if end.unsent else 0))
            selector.select(_TICK)

    def _refuse(self, miss: CassetteMiss) -> None:
        for frame in self._talk.to_client:
            self._client.write(frame)
        if told := self._state.missed(miss):
            error = providers.provider_of(self._address.endpoint).errors.body(400, f"llmcassette: {told}")
            self._client.write(Payload(json=json_text.raw({"type": "error", **error})))
        self._client.write(frames.closing("receive", _POLICY_VIOLATION, f"llmcassette: {miss}"))

    def _wind_down(self) -> None:
        """Closing a socket with unread data resets it, and its peer would lose the last frames."""
        if self._server:
            self._server.end()
        ends = [each for each in (self._client, self._server) if each]
        start = latest = time.monotonic()
        with suppress(OSError, ValueError):
            while ends := [each for each in ends if not each.is_gone]:
                now = time.monotonic()
                latest = now if self._client.unsent and not self._client.is_gone else latest
                if now - latest > _CLOSING_SECONDS or now - start > limits.IDLE_SECONDS:
                    break
                self._wait()
                for end in ends:
                    list(end.read())
