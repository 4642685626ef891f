"""`use`, and the cassette that it returns."""

import atexit
import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import TracebackType
from typing import Any, TypeVar, overload

from .errors import CassetteError
from .messages.model_output import Usage
from .messages.recording import Recording
from .session import modes, placeholder_keys, test_context
from .session.handler import Session
from .session.options import checked, options_from
from .storage.location import Location, StrPath, locate
from .transports import install, open_cassettes, stream_capture

Decorated = TypeVar("Decorated", bound=Callable[..., Any])
# For a test that pytest is not running, and so cannot name.
unittest_id: ContextVar[str | None] = ContextVar("llmcassette_test_id", default=None)


@overload
def use(path: Decorated, /) -> Decorated: ...
@overload
def use(path: StrPath | None = None, **options: Any) -> "Cassette": ...
def use(path: Any = None, **options: Any) -> Any:
    """Records and replays the HTTP calls made in a function, class or `with` block.

    Without a path, a decorated function uses `cassettes/<module>/<function>.json` beside its file.
    docs/usage.md lists the options.
    """
    if callable(path) and not isinstance(path, os.PathLike):
        return Cassette(None, options)(path)
    return Cassette(path, options)


class Cassette:
    """A decorator and a context manager. Its figures are those of its latest use."""

    def __init__(self, path: StrPath | None, options: Mapping[str, Any]) -> None:
        self._path = path
        try:
            self._options = checked(options)
        except CassetteError as error:
            raise CassetteError(f"{path}: {error}" if path else str(error)) from None
        self._default: Callable[[str | None], Location] | None = None
        self._session: Session | None = None
        self._undo: list[Callable[[], object]] | None = None
        self._subtest_failed: Callable[[], bool] = lambda: test_context.current.failing

    @property
    def recordings(self) -> list[Recording]:
        return self._latest.recordings()

    @property
    def play_count(self) -> int:
        """How many calls were answered from the cassette."""
        return len(self._latest.replayed)

    @property
    def all_played(self) -> bool:
        """Whether each recording that was there to be replayed has been."""
        return not self._latest.unplayed()

    @property
    def usage(self) -> Usage:
        """The tokens of all recordings."""
        return sum((recording.usage for recording in self.recordings), Usage())

    @property
    def _latest(self) -> Session:
        """Before its first use, a cassette shows what its file holds."""
        return self._session or self._new_session("none")

    def _new_session(self, mode: modes.Mode | None = None) -> Session:
        suite = checked(test_context.current.suite_options())
        suite_mode = suite.pop("record_mode", None)
        options = options_from(suite | self._options)
        if self._path is not None:
            location = locate(self._path, options.cassette_library_dir)
        elif self._default:
            location = self._default(options.cassette_library_dir)
        else:
            raise CassetteError("use() needs a path, unless it decorates a function or class")
        mode = mode or options.record_mode or test_context.current.mode or modes.mode_from_environment() or suite_mode
        session = Session(location, options, mode or modes.default_mode(), test_context.test_id() or unittest_id.get())
        session.has_default_path = self._path is None
        return session

    def _named(self, default: Callable[[str | None], Location]) -> "Cassette":
        """A fresh one with the same arguments, and with a place to use if it has no path."""
        cassette = Cassette(self._path, {})
        cassette._options, cassette._default = self._options, default
        return cassette

    def _open(self, *, held: bool = False) -> Session:
        if self._undo is not None:
            raise CassetteError(f"{self._latest.location.path}: this cassette is open already")
        session = self._new_session()
        install.install()
        if session.test_id:
            test_context.current.test_ids.add(session.test_id)
            test_context.current.selected.add(session.test_id)
        self._session, self._undo = session, [placeholder_keys.hold(session.key_variables())]
        open_cassettes.add(session, held=held)
        self._undo.append(lambda: open_cassettes.remove(session))
        if modes.ipython_shell():
            from .notebook import adapt

            adapt(session)
        return session

    def _detach(self, error: BaseException | None = None) -> None:
        """Ends interception, and leaves the saving to `_close`."""
        if self._undo is not None and self._session:
            while self._undo:
                self._undo.pop()()
            pending = stream_capture.pending(session=self._session)
            for each in pending if isinstance(error, KeyboardInterrupt) else ():
                each.discard()
            stream_capture.drain(pending)

    def _close(self, error: BaseException | None = None, *, failed: bool = False) -> None:
        """`failed` is for a failure that has been reported elsewhere."""
        __tracebackhide__ = True
        if self._undo is None or (session := self._session) is None:
            return
        error = None if isinstance(error, GeneratorExit) else error
        try:
            self._detach(error)
        finally:
            self._undo = None
            session.close(succeeded=error is None and not failed and not self._subtest_failed())
        if not failed:
            session.raise_swallowed(error)

    def start(self) -> "Cassette":
        """Opens the cassette until `stop()`. Each call is saved as it finishes."""
        shell = modes.ipython_shell()
        if shell:
            from . import notebook

            notebook.stop_earlier(self)
        self._open(held=True).saves_each_call = True
        assert self._undo
        atexit.register(self._close, failed=True)
        self._undo.append(lambda: atexit.unregister(self._close))
        if shell:
            self._undo.append(notebook.follow_cells(shell, self))
        return self

    def stop(self) -> None:
        self._close()

    def __enter__(self) -> "Cassette":
        self._open()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        self._close(error)

    async def __aenter__(self) -> "Cassette":
        return self.__enter__()

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        try:
            await stream_capture.drain_async(stream_capture.pending(session=self._session))
        except BaseException as interruption:
            self._close(interruption)
            raise
        self._close(error)

    def __call__(self, decorated: Decorated) -> Decorated:
        from .decorator import decorate

        return decorate(self, decorated)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        if self._session is None:
            return f"<Cassette {self._path}>"
        return (
            f"<Cassette {self._session.location.path}: {len(self.recordings)} recordings, {self.play_count} replayed>"
        )

    def _repr_html_(self) -> str:
        from .display.html import page

        return page(os.path.basename(self._latest.location.path), self.recordings)
