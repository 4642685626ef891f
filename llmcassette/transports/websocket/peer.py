"""One socket, and the WebSocket protocol that is spoken over it. Nothing here blocks."""

import socket
import ssl
from collections.abc import Iterator
from typing import Any

from websockets.frames import Close, Opcode
from websockets.protocol import Protocol, Side, State

from ... import json_paths, limits
from ...messages.codecs import frames
from ...messages.codecs.payload import encode_line
from ...messages.recording import Direction, Payload

_NO_CODE = 1005
_NOT_READY = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Peer:
    def __init__(self, sock: socket.socket, unread: bytes, direction: Direction, *, tidy: bool) -> None:
        """`direction` is that of the frames which it sends, as the client sees them."""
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
