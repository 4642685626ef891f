"""What becomes of a connection that no patch of ours has made: it is let through, named, or a miss."""

import logging
from collections.abc import Callable, Iterable
from typing import NoReturn, Protocol

from msgspec import Struct, field

from ..messages.call_kinds import kind_of
from ..messages.recording import Request
from ..messages.url import Address, is_loopback
from ..providers import is_model_host
from ..stages.ignored_hosts import IgnoredHosts


class Destination(Struct, frozen=True):
    host: str
    port: int | None
    library: str  # that is connecting
    is_model_call: bool = False  # known to be one, whatever its host

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def leads_to(self, address: Address) -> bool:
        same_host = self.host == address.host or (is_loopback(self.host) and is_loopback(address.host))
        return same_host and self.port in (None, address.port)


class Vetting(Protocol):
    """All that a transport sees of a watch, which may be in another process."""

    def vet(self, destination: Destination) -> None:
        """Raises a miss if this connection may not be made."""


class Watch(Struct, kw_only=True):
    fail: Callable[[str], NoReturn]
    ignored: IgnoredHosts
    blocks_network: bool
    allows_models: bool
    allows_remote_models: bool = True  # false where only a model on this machine may be called
    requests: Callable[[], Iterable[Request]] = tuple  # the cassette's own, which show where its model servers are
    logs: bool = True  # false where pytest's summary has the lines instead
    names_others: bool = True
    is_over: bool = False  # its block has ended, so it minds only model calls
    named: set[str] = field(default_factory=set)
    model_calls: int = 0

    def vet(self, destination: Destination) -> None:
        library, address = destination.library, destination.address
        if self.ignored.has(destination.host, destination.port):
            return
        if self.is_over:
            if not self.allows_models and self._is_to_model(destination):
                self.fail(
                    f"a task has outlived its cassette, and would now call the model server {address} live, "
                    f"through {library}. Wait for the task, or cancel it, before the block ends."
                )
            return
        exempt = f"add {address!r} to ignore_hosts"
        if self.blocks_network:
            self.fail(
                f"{library} would connect to {address}, but block_network allows only the calls that a "
                f"cassette answers or records. Make the call within a cassette and through a client that is "
                f"intercepted, or {exempt}."
            )
        if self._is_to_model(destination):
            if not self.allows_models:
                self.fail(
                    f"{library} would connect to the model server {address} by a way that is not intercepted, "
                    f"so the call cannot be replayed. Have it use httpx or the like, or let it go live: {exempt}."
                )
            if not self.allows_remote_models and not is_loopback(destination.host):
                self.fail(
                    f"{library} would call the model server {address} with no cassette, but --llm-record=none calls "
                    f"no model. Give the test a cassette, deselect it, or {exempt}."
                )
            self.model_calls += 1
            self._name(f"{library} connected to the model server {address}")
        elif self.names_others and not is_loopback(destination.host):
            self._name(f"{library} connected to {address}")

    def _is_to_model(self, destination: Destination) -> bool:
        if destination.is_model_call or is_model_host(destination.host):
            return True
        by_url = {request.url: request for request in self.requests()}
        there = (request for request in by_url.values() if destination.leads_to(request.address))
        return any(request.llm_endpoint or kind_of(request).asks_model for request in there)

    def _name(self, line: str) -> None:
        if self.logs and line not in self.named:
            logging.getLogger("llmcassette").warning("llmcassette: live and not recorded: %s", line)
        self.named.add(line)
