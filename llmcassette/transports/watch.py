"""What becomes of a connection that no patch of ours has made: it is let through, named, or a miss."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from ..messages.url import Address, is_loopback
from ..options import Options
from ..providers import is_model_host


class Connection(NamedTuple):
    host: str
    port: int | None
    library: str
    is_model_call: bool = False  # known to be one, whatever its host

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def leads_to(self, address: Address) -> bool:
        same_host = self.host == address.host or (is_loopback(self.host) and is_loopback(address.host))
        return same_host and self.port in (None, address.port)


@dataclass
class Watch:
    options: Options
    fail: Callable[[str], NoReturn]
    allows_models: bool
    model_servers: Callable[[], Iterable[Address]] = tuple  # those that the cassette's own calls name
    logs: bool = True  # false where pytest's summary has the lines instead
    names_others: bool = True
    named: dict[str, bool] = field(default_factory=dict)  # each line, and whether it is about a model
    model_calls: int = 0

    def is_to_model(self, connection: Connection) -> bool:
        is_known = connection.is_model_call or is_model_host(connection.host)
        return is_known or any(map(connection.leads_to, self.model_servers()))

    def vet(self, connection: Connection) -> None:
        host, port, library, _ = connection
        if self.options.ignores(host, port):
            return
        exempt = f"add {connection.address!r} to ignore_hosts"
        if self.options.block_network:
            self.fail(
                f"{library} would connect to {connection.address}, but block_network allows only the calls that a "
                f"cassette answers or records. Make the call within a cassette and through a client that is "
                f"intercepted, or {exempt}."
            )
        is_model = self.is_to_model(connection)
        if is_model and not self.allows_models:
            self.fail(
                f"{library} would connect to the model server {connection.address} by a way that is not intercepted, "
                f"so the call cannot be replayed. Have it use httpx or the like, or let it go live: {exempt}."
            )
        if is_model or (self.names_others and not is_loopback(host)):
            self.model_calls += is_model
            line = f"{library} connected to {'the model server ' * is_model}{connection.address}"
            if self.logs and line not in self.named:
                logging.getLogger("llmcassette").warning("llmcassette: live and not recorded: %s", line)
            self.named[line] = is_model
