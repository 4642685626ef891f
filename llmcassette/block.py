"""A session while it gets calls: from the start of a block, test or fixture to its end."""

import atexit
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Self

from . import notebook_cells
from .core import modes
from .core.session import Session
from .real_files import real_files
from .sigterm import save_on_sigterm
from .stages import placeholder_keys
from .transports import open_cassettes
from .transports.http import stream_readers
from .transports.http.failures import is_cancellation
from .transports.install import install

_started_in_notebook: dict[str, "Block"] = {}


def _is_interruption(error: BaseException | None) -> bool:
    """`asyncio.run` turns Ctrl-C into a cancellation."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or is_cancellation(error))


class Block(AbstractContextManager["Block"], AbstractAsyncContextManager["Block"]):
    """Open once it is made. `ambient` is for code that may run in another context, as a fixture's test does."""

    def __init__(self, session: Session, *, ambient: bool = False) -> None:
        with real_files():
            install()
        self.session = session
        self.is_open = True
        if session.test_id:
            session.test.run.known.add(session.test_id)
            session.test.run.selected.add(session.test_id)
        self._undo: list[Callable[[], object]] = [placeholder_keys.place(session.key_variables())]
        open_cassettes.add(session, ambient=ambient)
        self._undo.append(lambda: open_cassettes.remove(session))
        if session.may_record:
            self._undo.append(save_on_sigterm())
        if modes.ipython_shell():
            notebook_cells.adapt(session)

    @classmethod
    def started(cls, new_session: Callable[[], Session]) -> Self:
        """One that no `with` will close, so it saves each call."""
        session, shell = new_session(), modes.ipython_shell()
        path = session.location.path
        if earlier := _started_in_notebook.get(path):  # its cell is run again, which leaves no name to stop it by
            earlier.close()
            session = new_session()
        block = cls(session, ambient=True)
        session.saves_each_call = True
        atexit.register(block.close, failed=True)
        block._undo.append(lambda: atexit.unregister(block.close))
        if shell:
            _started_in_notebook[path] = block
            block._undo += [notebook_cells.follow_cells(shell, session), lambda: _started_in_notebook.pop(path)]
        return block

    def detach(self, error: BaseException | None = None) -> None:
        """Ends interception, and leaves the saving to `close`."""
        while self._undo:
            self._undo.pop()()
        if readers := stream_readers.unfinished(self.session):
            for reader in readers if _is_interruption(error) else ():
                reader.capture.discard()
            stream_readers.drain(readers)
        while self.session.on_detach:
            self.session.on_detach.pop()(error)

    def close(self, error: BaseException | None = None, *, failed: bool = False) -> None:
        """`failed` is for a failure that has been reported elsewhere."""
        __tracebackhide__ = True
        if not self.is_open:
            return
        error = None if isinstance(error, GeneratorExit) else error
        try:
            self.detach(error)
        finally:
            self.is_open = False
            self.session.close(succeeded=error is None and not failed)
        if not failed:
            self.session.raise_swallowed(error)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        __tracebackhide__ = True
        self.close(error)

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        __tracebackhide__ = True
        try:
            if not _is_interruption(error):
                await stream_readers.drain_async(stream_readers.unfinished(self.session))
        except BaseException as interruption:
            self.close(interruption)
            raise
        self.close(error)
