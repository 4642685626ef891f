"""An open cassette as the transports see it. In a worker process, its session and watch are stand-ins."""

from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct, field

from ..core.session import Answering
from ..messages.recording import Recording
from ..stages.ignored_hosts import IgnoredHosts
from ..stages.listed_tools import ListedTools
from ..stages.live_calls import LiveCalls
from .unfinished_work import UnfinishedWork
from .watch import Vetting


class Terms(Struct, frozen=True):
    """What a transport must know before it has a request to ask the session about. It can be pickled."""

    path: str
    ignored: IgnoredHosts  # the hosts that the session is sure to leave alone
    live: LiveCalls
    takes_tools: bool  # and MCP. A script and a vcrpy cassette do not, so there these just run.
    tools: ListedTools
    ignored_fields: tuple[str, ...]
    is_off: bool  # it replays and records nothing
    may_go_live: bool
    records_all: bool  # no request will be replayed, and no failure to connect recorded
    websockets: Literal["none", "models", "all"]  # those that the session takes
    uses_placeholders: bool  # for credentials that are missing
    needs_login: bool  # a real one is of use, if there is any
    key_variables: tuple[str, ...]  # those that get a placeholder
    is_command: bool  # `run` or `serve`, which print misses themselves

    def leaves_alone(self, url: str) -> bool:
        return self.is_off or self.ignored.has_url(url)


class OpenCassette(Struct, eq=False, weakref=True):
    session: Answering
    watch: Vetting
    terms: Terms
    loaded: Sequence[Recording] | None = None  # None in a worker
    # What transports have started for it, and must end with its block. Each gets the exception that ends that, if any.
    on_detach: list[Callable[[BaseException | None], object]] = field(default_factory=list)
    remove_placeholders: Callable[[], None] = lambda: None
    work: UnfinishedWork = field(default_factory=UnfinishedWork)
    has_unseen_calls: bool = False  # a child process may have made some
