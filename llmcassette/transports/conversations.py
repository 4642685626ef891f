"""WebSockets and MCP are replayed by layers of their own, each of which is loaded by the first request for it."""

from collections.abc import Callable

from ..core.cassette_source import CassetteSource
from ..core.exchange import Answer, Exchange
from ..core.interfaces import Following, Layer
from ..core.modes import Mode
from ..core.problems import Problems
from ..messages import mcp
from ..messages.recording import Request
from ..real_files import real_files
from ..stages.live_calls import LiveCalls


class ReplayConversations(Layer):
    def __init__(
        self,
        source: CassetteSource,
        problems: Problems,
        shown: Callable[[Request], Request],
        remedy: str,
        live: LiveCalls,
        mode: Mode,
    ) -> None:
        """`shown` takes out of a request what a message may not hold. `remedy` says how to record what is missing."""
        self._source, self._problems, self._shown, self._remedy = source, problems, shown, remedy
        self._live, self._mode = live, mode
        self._websockets: Layer | None = None
        self._mcp: Layer | None = None
        source.used.update(mcp.servers_without_calls(source.playlist.recordings, source.playlist.rules.test_id))

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        __tracebackhide__ = True
        sent = exchange.sent
        if sent.url.startswith(("ws:", "wss:")):
            return (self._websockets or self._load_websockets()).answer(exchange, following)
        if sent.url.startswith("mcp://") or sent.caller_input.takes_mcp:
            return (self._mcp or self._load_mcp()).answer(exchange, following)
        return following(exchange)

    def _load_websockets(self) -> Layer:
        with real_files():
            from .websocket.replaying import ReplayWebSockets
        with self._source.lock:
            self._websockets = self._websockets or ReplayWebSockets(
                self._source, self._problems, self._shown, self._remedy
            )
            return self._websockets

    def _load_mcp(self) -> Layer:
        with real_files():
            from .mcp.replaying import ReplayMcp
        with self._source.lock:
            self._mcp = self._mcp or ReplayMcp(
                self._source, self._problems, self._shown, self._remedy, self._live, self._mode
            )
            return self._mcp
