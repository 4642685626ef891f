"""Tornado's HTTP clients. They read a whole response before they hand it over."""

import copy
import io
import sys
from importlib import import_module
from typing import Any

from ...core.exchange import Answer, CallerInput, Head, Live
from ...errors import CassetteMiss
from ...messages.recording import Break
from ..http import replay_stream
from ..http.dispatch import Call, call_being_sent
from ..http.failures import builtin_error
from ..http.header_lines import by_name
from ..http.replay_stream import HttpReplay
from ..http.stream_capture import Capture
from ..patching import Function, Target

_FINAL_URL = "x-final-url"  # Tornado follows redirects beneath us, so we store where they led


class _Call(Call):
    library = "tornado"

    def __init__(self, below: Function, client: Any, request: Any) -> None:
        lines = getattr(request.headers, "get_all", request.headers.items)()
        headers = by_name(lines)
        super().__init__(request.method, request.url, headers)
        self.caller_input = CallerInput([*request.headers])
        self._below, self._client, self._request = below, client, request
        self._streamed = io.BytesIO()
        self._tornado = sys.modules["tornado"]

    async def read(self) -> bytes:
        if producer := self._request.body_producer:
            body = io.BytesIO()
            await producer(lambda piece: self._tornado.gen.maybe_future(body.write(piece)))
            self._request.body, self._request.body_producer = body.getvalue(), None
        return self._request.body or b""

    def take(self, answer: Answer) -> None:
        """All of the wait comes first, as a replay hands the body over at once, and the timeout is for all of it."""
        super().take(answer)
        if isinstance(self.answer, HttpReplay) and self.answer.silences:
            self.answer.silences = [[sum(map(sum, self.answer.silences))]]
            self.answer.read_timeout = self._request.request_timeout or None

    async def send(self) -> Any:
        request, future = self._request, self._tornado.concurrent.Future()
        if isinstance(self.answer, Live) and (streaming := request.streaming_callback):
            is_shown = not self.answer.is_hidden

            def on_piece(piece: bytes) -> Any:
                self._streamed.write(piece)
                return streaming(piece) if is_shown else None

            request = copy.copy(request.request)  # it comes within a proxy that adds the client's defaults
            request.streaming_callback = on_piece
            request = type(self._request)(request, self._request.defaults)
        self._below(self._client, request, future.set_result)
        response = await future
        if response.code == 599:  # Tornado's word for no reply
            raise response.error
        return response

    def head(self, response: Any) -> Head:
        redirected = [(_FINAL_URL, response.effective_url)] if response.effective_url != self.url else []
        return Head(response.code, response.reason, [*response.headers.get_all(), *redirected])

    def captured(self, response: Any, capture: Capture) -> Any:
        capture.add(self._streamed.getvalue() or response.body)
        capture.store()
        return response

    def replayed(self, replay: HttpReplay) -> Any:
        request, (status, reason, pairs) = self._request, replay.head
        headers, buffer = self._tornado.httputil.HTTPHeaders(), io.BytesIO()
        for name, value in pairs:
            headers.add(name, value)
        final_url = headers.pop(_FINAL_URL, None)
        for line in [f"HTTP/1.1 {status} {reason}", *map(": ".join, pairs), ""] if request.header_callback else ():
            request.header_callback(f"{line}\r\n")
        for piece in replay_stream.pieces(replay, self.error):
            (request.streaming_callback or buffer.write)(piece)
        buffer.seek(0)
        return self._tornado.httpclient.HTTPResponse(request, status, headers, buffer, final_url, reason=reason)

    def error(self, error: Break) -> Any:
        simple = import_module("tornado.simple_httpclient")
        if error.type == "CurlError":
            return import_module("tornado.curl_httpclient").CurlError(7 if error.kind == "refused" else 28, error.kind)
        if error.kind == "refused" or error.type == "ConnectionResetError":
            return builtin_error(error)
        return (simple.HTTPTimeoutError if error.is_timeout else simple.HTTPStreamClosedError)(
            error.message or error.kind
        )

    async def fetch(self, callback: Function) -> None:
        try:
            response = await self.run_async()
        except (Exception, CassetteMiss) as error:
            response = self._tornado.httpclient.HTTPResponse(self._request, 599, error=error)
        callback(response)


def _fetch_impl(below: Function) -> Function:
    def fetch_impl(client: Any, request: Any, callback: Any) -> Any:
        if call_being_sent():  # as when it follows a redirect
            return below(client, request, callback)
        return client.io_loop.add_callback(_Call(below, client, request).fetch, callback)

    return fetch_impl


TARGETS = [
    Target("tornado.simple_httpclient", "SimpleAsyncHTTPClient", "fetch_impl", _fetch_impl),
    Target("tornado.curl_httpclient", "CurlAsyncHTTPClient", "fetch_impl", _fetch_impl),
]
