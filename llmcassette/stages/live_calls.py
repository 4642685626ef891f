"""The option `live`, and the calls within a recorded tool: what passes the cassette by."""

from collections.abc import Set

from ..core.exchange import Answer, Exchange, Unwatched
from ..core.interfaces import Following, Layer
from ..messages.call_kinds import kind_of
from ..messages.recording import Request
from ..messages.tool_urls import ToolName
from ..providers.base import CallKind
from .call_log import as_sent

_KINDS = {"models", "tools", "mcp", "other"}  # never the name of a tool or a server


class LiveCalls(Layer):
    def __init__(self, names: Set[str] = frozenset(), blocks_network: bool = False) -> None:
        self.names, self.blocks_network = names, blocks_network

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        if exchange.sent.is_nested:
            return Unwatched(is_vetted=True)
        if self.names and self.has(as_sent(exchange)):
            return Unwatched(is_vetted=not self.blocks_network)
        return following(exchange)

    def has(self, request: Request) -> bool:
        match request.address.protocol:
            case "tool":
                return self.has_tool(ToolName.at(request.address))
            case "mcp":
                return self.has_server(request.address.host)
        # A live model needs its provider's live files and logins too.
        return ("other" if kind_of(request) is CallKind.OTHER else "models") in self.names

    def has_tool(self, tool: ToolName) -> bool:
        """`shop.Mailer.send` also answers to `Mailer.send` and `send`."""
        return "tools" in self.names or any(f".{tool.dotted}".endswith(f".{each}") for each in self.names - _KINDS)

    def has_server(self, name: str) -> bool:
        return "mcp" in self.names or name.lower() in {each.lower() for each in self.names - _KINDS}
