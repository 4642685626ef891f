"""Server-sent events, read as they arrive."""

from msgspec import Struct


class Event(Struct, frozen=True):
    name: str
    data: bytes


class EventReader:
    def __init__(self) -> None:
        self.last_id: str | None = None
        self.retry_seconds = 1.0
        self._line = bytearray()
        self._name, self._data = "message", list[bytes]()
        self._ended_in_return = False

    def feed(self, piece: bytes) -> list[Event]:
        """The events that this piece completes, except those without data."""
        lines = (piece.removeprefix(b"\n") if self._ended_in_return else piece).splitlines(keepends=True)
        self._ended_in_return = piece.endswith(b"\r")
        events = []
        for line in lines:
            self._line += line.rstrip(b"\r\n")
            if line.endswith((b"\r", b"\n")):
                whole, self._line = bytes(self._line), bytearray()
                if event := self._take(whole):
                    events.append(event)
        return events

    def _take(self, line: bytes) -> Event | None:
        if not line:
            event = Event(self._name, b"\n".join(self._data))
            self._name, self._data = "message", []
            return event if event.data else None
        field, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._name = value.decode(errors="replace") or "message"
        elif field == b"id":
            self.last_id = value.decode(errors="replace")
        elif field == b"retry" and value.isdigit():
            self.retry_seconds = int(value[:9]) / 1000
        return None


def encoded(data: bytes, name: str = "message") -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data.replace(b"\n", b"\ndata: "))
