"""The copy of what is said about one live request."""

import math
import threading
from collections.abc import Callable

from msgspec.structs import replace

from ...core.exchange import Head, Received
from ...messages import mcp
from ...messages.mcp import Message
from ...messages.recording import Break
from ..clock import clock
from . import stored_form


class Transcript:
    def __init__(self, store: Callable[[Received | None], object] = lambda _: None) -> None:
        """`store` is called again if the server adds something after the outcome, and with None after the last time."""
        self.head: Head = stored_form.PLAIN
        self.messages: list[Message] = []
        self.open_questions: set[object] = set()  # by the server's own ids
        self._numbers: dict[object, int] = {}  # of all its questions
        self._store, self._delays = store, list[float]()
        self._last_time = clock()
        self._is_ahead_of_store = False
        self._storing = threading.Lock()  # nobody waits for it

    def add_from_server(self, message: Message) -> None:
        if mcp.is_request(message):
            number = self._numbers[message["id"]] = len(self._numbers) + 1
            self.open_questions.add(message["id"])
            self._add({"id": number} | stored_form.without_ids(message))
        elif message.get("method") == "notifications/cancelled":  # of one of its questions, or else of a subscription
            params = mcp.params_of(message)
            params = params | {"requestId": self._numbers.get(params.get("requestId"), 0)}
            self._add({"method": message["method"], "params": params})
        elif isinstance(result := message.get("result"), dict) and stored_form.SUBSCRIPTION in mcp.meta_of(result):
            self._add({"result": result | {"_meta": result["_meta"] | {stored_form.SUBSCRIPTION: 0}}})
        else:
            self._add(stored_form.without_ids(message))

    def add_reply(self, reply: Message) -> None:
        self.open_questions.discard(reply["id"])
        self._add({"id": self._numbers[reply["id"]]} | stored_form.without_envelope(reply))

    def _add(self, message: Message) -> None:
        now = clock()
        self.messages.append(message)
        self._delays.append(now - self._last_time)
        self._last_time = now

    def received(self, error: Break | None = None) -> Received:
        return stored_form.received_of(self.head, [*self.messages], error, self._delays)

    def store(self) -> None:
        """As far as it has come. If another thread is at it, that one stores it once more."""
        self._is_ahead_of_store = True
        while self._is_ahead_of_store and self._storing.acquire(blocking=False):
            try:
                self._is_ahead_of_store = False
                self._store(replace(self.received(), may_grow=True))
            finally:
                self._storing.release()

    def close(self, received: Received | None = None) -> None:
        """With what is to be stored, if `store` has not been called."""
        store, self._store = self._store, lambda _: None
        store(received)

    def cancelled(self) -> Received:
        """A replay needs to know how long this client is prepared to wait."""
        return self.received(Break("cancelled", message=f"after {math.ceil(clock() - self._last_time)} s"))

    def broken(self, failure: Break) -> Received:
        if self.messages:
            return self.received(Break("timeout" if failure.is_timeout else "disconnect", failure.type))
        return Received.nothing(failure)
