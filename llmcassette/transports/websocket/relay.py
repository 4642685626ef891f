"""Moves a WebSocket's frames between its client and the far end, which is a recording or a server.

Nothing here blocks, since a client may send a lot before it reads anything.
"""

import selectors
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from ... import json_text, limits, providers
from ...core.exchange import Live
from ...errors import CassetteMiss
from ...messages.codecs import frames
from ...messages.recording import Break, Payload
from ...messages.render import HeaderList, head_bytes
from ...messages.url import Address
from ..cassette_view import OpenCassette
from .client_state import ClientState
from .far_ends import LiveEnd, RecordedEnd
from .peer import Peer

_TICK = 0.02
_CLOSING_SECONDS = 2.0
_POLICY_VIOLATION = 1008  # clients take it for no clean close, and do not reconnect


class Server(NamedTuple):
    """One that has accepted the handshake."""

    end: LiveEnd
    socket: socket.socket
    unread: bytes


GoLive = Callable[[Live, Sequence[Payload]], Server]  # it gets the frames so far


class Relay:
    def __init__(
        self, cassette: OpenCassette, address: Address, sock: socket.socket, unread: bytes, state: ClientState
    ) -> None:
        self._cassette, self._session, self._address, self._state = cassette, cassette.session, address, state
        self._client = Peer(sock, unread, "send", tidy=address.endpoint is not None)
        self._server: Peer | None = None
        self._far_end: RecordedEnd | LiveEnd
        self._latest = time.monotonic()  # when a frame last moved
        self._is_stopping, self._is_kept = False, threading.Event()

    def run(self, headers: HeaderList, far_end: RecordedEnd | Server, go_live: GoLive) -> None:
        """`headers` are those of the answer to the handshake."""
        self._talk_to(far_end)
        self._client.unsent += head_bytes(101, "Switching Protocols", headers)
        self._cassette.on_detach.append(self._stop)
        try:
            try:
                self._converse(go_live)
            except Exception as error:  # such as a close code in the file that no frame can hold
                self._session.fail(f"the WebSocket at {self._address.path} has failed: {error!r}")
        except CassetteMiss as miss:
            self._refuse(miss)
        finally:
            self._keep(None)
            with suppress(ValueError):
                self._cassette.on_detach.remove(self._stop)
        self._wind_down()

    def _talk_to(self, far_end: RecordedEnd | Server) -> None:
        if isinstance(far_end, Server):
            self._server = Peer(far_end.socket, far_end.unread, "receive", tidy=self._address.endpoint is not None)
        self._far_end = far_end.end if isinstance(far_end, Server) else far_end

    def _stop(self, _error: BaseException | None) -> None:
        """For the end of the block. What the client has sent by now still counts."""
        self._is_stopping = True
        self._is_kept.wait(limits.DRAIN_SECONDS)

    def _keep(self, error: Break | None) -> None:
        if not self._is_kept.is_set():
            self._far_end.end(error)
            self._is_kept.set()

    def _converse(self, go_live: GoLive) -> None:
        client = self._client
        while not self._deliver():
            self._wait()
            is_stopping = self._is_stopping
            for frame in client.read():
                self._from_client(frame, go_live)
                if frame.event == "close":
                    self._deliver()
                    return
            if client.is_gone:
                return
            if self._server and isinstance(self._far_end, LiveEnd):
                for frame in self._server.read():
                    self._far_end.from_server(frame)
            if is_stopping and not client.is_active:
                self._keep(None)
            is_more_coming = client.unsent or self._far_end.seconds_to_next is not None
            if self._state.has_waited(self._far_end.patience, self._latest) and not is_more_coming:
                self._check_open()
                self._far_end.stalled()

    def _check_open(self) -> None:
        if self._is_kept.is_set():
            self._session.fail(f"the WebSocket at {self._address.path} has outlived its cassette.")

    def _from_client(self, frame: Payload, go_live: GoLive) -> None:
        if frame.event != "close":
            self._check_open()
        far_end = self._far_end
        if isinstance(far_end, LiveEnd):
            far_end.from_client(frame)
        elif live := far_end.from_client(frame):
            for rest in far_end.for_client(at_once=True):
                self._client.write(rest)
            self._talk_to(go_live(live, far_end.history))
        self._latest = time.monotonic()  # only now, since the time that we took is not the client's wait

    def _deliver(self) -> bool:
        """Whether the server's side has ended. The recording is kept before the client can learn of that."""
        far_end, is_closed = self._far_end, False
        if self._server and isinstance(far_end, LiveEnd):
            for frame in far_end.for_server():
                self._server.write(frame)
        for frame in far_end.for_client():
            self._client.write(frame)
            self._latest, is_closed = time.monotonic(), is_closed or frame.event == "close"
        if not is_closed and (far_end.has_broken or (self._server and self._server.is_gone)):
            self._keep(Break("disconnect", message="the connection broke"))
            self._client.end()
            return True
        return is_closed

    def _wait(self) -> None:
        peers = [each for each in (self._client, self._server) if each and not each.is_gone]
        for peer in peers:
            peer.flush()
        if any(peer.is_active for peer in peers):  # TLS may hold more than the socket shows
            return
        due = None if self._is_kept.is_set() else self._far_end.seconds_to_next
        with selectors.DefaultSelector() as selector:
            for peer in peers:
                selector.register(peer.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if peer.unsent else 0))
            selector.select(_TICK if due is None else min(due, _TICK))

    def _refuse(self, miss: CassetteMiss) -> None:
        for frame in self._far_end.for_client(at_once=True):
            self._client.write(frame)
        if told := self._state.missed(miss):
            error = providers.provider_of(self._address.endpoint).errors.body(400, f"llmcassette: {told}")
            self._client.write(Payload(json=json_text.raw({"type": "error", **error})))
        self._client.write(frames.closing("receive", _POLICY_VIOLATION, f"llmcassette: {miss}"))

    def _wind_down(self) -> None:
        """Closing a socket with unread data resets it, and its peer would lose the last frames."""
        if self._server:
            self._server.end()
        peers = [each for each in (self._client, self._server) if each]
        start = latest = time.monotonic()
        with suppress(OSError, ValueError):
            while peers := [each for each in peers if not each.is_gone]:
                now = time.monotonic()
                latest = now if self._client.unsent and not self._client.is_gone else latest
                if now - latest > _CLOSING_SECONDS or now - start > limits.IDLE_SECONDS:
                    break
                self._wait()
                for peer in peers:
                    list(peer.read())
