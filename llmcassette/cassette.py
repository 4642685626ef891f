"""`use` and `script`, and the cassette that they return."""

import os
from collections.abc import Callable
from types import TracebackType
from typing import Any, TypeVar, Unpack, overload

from msgspec.structs import replace

from .arguments import Arguments
from .assembly import Assembly
from .block import Block
from .decoration import current_test
from .decorator import decorate
from .errors import CassetteError
from .messages.model_output import Usage
from .messages.recording import Recording
from .option_types import GivenOptions
from .real_files import real_files
from .stages.steps.responses import Step, checked_step
from .storage.location import StrPath
from .transports import open_cassettes

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


@overload
def use(path: Decorated, /) -> Decorated: ...
@overload
def use(path: StrPath | None = None, **options: Unpack[GivenOptions]) -> "Cassette": ...
def use(path: Any = None, **options: Any) -> Any:
    """Records and replays the calls to models, tools and other servers that a function, class or `with` block makes.

        @llmcassette.use
        def test_poem(): ...

        with llmcassette.use("poem.json", ignore=[llmcassette.DATE]) as cassette: ...

    Without a path, a decorated function uses `cassettes/<module>/<function>.json` beside its file. By default the
    first run records, and later runs replay. A request that has no recording then raises `CassetteMiss`.
    docs/reference/api.md lists the options.
    """
    if callable(path) and not isinstance(path, os.PathLike):
        return Cassette(Arguments.of(None, options))(path)
    return Cassette(Arguments.of(path, options))


def script(*steps: Step, **options: Unpack[GivenOptions]) -> "Cassette":
    """Like `use`, but each model call gets the next step. It has no file, needs no key and never goes live.

        with llmcassette.script(steps.tool_call("weather", {"city": "Paris"}), steps.error(429), "Sunny."): ...

    A call past the last step is a `CassetteMiss`, and a step that is left over is a `CassetteError`.
    """
    return Cassette(replace(Arguments.of(None, options), steps=tuple(map(checked_step, steps))))


class Cassette:
    """What `use` and `script` return: a decorator and a context manager. Its figures are those of its latest use."""

    def __init__(self, arguments: Arguments, block: Block | None = None) -> None:
        self._arguments = arguments
        self._block = block  # of `with` or `start()`
        self._assembly = block.assembly if block else None

    @property
    def recordings(self) -> list[Recording]:
        """What the cassette holds, this run's new recordings included."""
        return self._latest.source.recordings()

    @property
    def calls(self) -> list[Recording]:
        """This run's calls in order, each with the request as it was sent and the response as it came."""
        return self._assembly.call_log.calls() if self._assembly else []

    @property
    def play_count(self) -> int:
        """How many calls were answered from the cassette."""
        return len(self._latest.source.replayed)

    @property
    def all_played(self) -> bool:
        """Whether each recording that was there to be replayed has been."""
        return self._latest.source.all_played

    @property
    def usage(self) -> Usage:
        """The tokens of all recordings."""
        return sum((recording.usage for recording in self.recordings), Usage())

    @property
    def env(self) -> dict[str, str]:
        """The variables that send a child process's calls through this cassette, to add to its environment."""
        with real_files():
            from .transports.processes.proxy import proxy_of

            for cassette in open_cassettes.all_open():
                if self._assembly and cassette.session is self._assembly.session:
                    return proxy_of(cassette).env()
        raise CassetteError("cassette.env can be used only while the cassette is open")

    @property
    def _latest(self) -> Assembly:
        """Before its first use, a cassette shows what its file holds."""
        return self._assembly or self._arguments.assembled(current_test(), "none")

    def _assemble(self) -> Assembly:
        if self._block and self._block.is_open:
            raise CassetteError(f"{self._block.assembly.setup.location.path}: this cassette is open already")
        self._assembly = self._arguments.assembled(current_test())
        return self._assembly

    def start(self) -> "Cassette":
        """Opens the cassette until `stop()`. Each call is saved as it finishes."""
        self._block = Block.started(self._assemble)
        return self

    def stop(self) -> None:
        """Closes a cassette that `start()` has opened."""
        self.__exit__(None, None, None)

    def __enter__(self) -> "Cassette":
        self._block = Block(self._assemble())
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        if self._block:
            self._block.close(error)

    async def __aenter__(self) -> "Cassette":
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        if self._block:
            await self._block.__aexit__(kind, error, traceback)

    def __call__(self, decorated: Decorated) -> Decorated:
        return decorate(self._arguments, self._set_latest, decorated)  # type: ignore[no-any-return]

    def _set_latest(self, assembly: Assembly) -> None:
        self._assembly = assembly

    def __repr__(self) -> str:
        if self._assembly is None:
            return f"<Cassette {self._arguments.path if self._arguments.steps is None else 'script'}>"
        path = self._assembly.setup.location.path
        return f"<Cassette {path}: {len(self.recordings)} recordings, {self.play_count} replayed>"

    def _repr_html_(self) -> str:
        from .display.html import page

        return page(os.path.basename(self._latest.setup.location.path), self.recordings)
