"""A session while it gets calls: from the start of a `with` block, a test or a fixture to its end."""

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import Self

from . import notebook_cells
from .assembly import Assembly
from .core.modes import ipython_shell
from .core.proof import Doubt
from .real_files import real_files
from .sigterm import save_on_sigterm
from .transports import attachment
from .transports.http import stream_readers
from .transports.install import install

_started_in_notebook: dict[str, "Block"] = {}  # by path


class Block(AbstractContextManager["Block"], AbstractAsyncContextManager["Block"]):
    """Open once it is made. `ambient` is for code that may run in another context, as a fixture's test does."""

    def __init__(self, assembly: Assembly, *, ambient: bool = False) -> None:
        with real_files():
            install()
        self.assembly, self.is_open = assembly, True
        self.cassette = assembly.for_transports()
        self._undo: list[Callable[[], object]] = []
        if assembly.setup.test_id:
            assembly.setup.test.run.known.add(assembly.setup.test_id)
            assembly.setup.test.run.selected.add(assembly.setup.test_id)
        assembly.setup.proof.open_blocks.add(assembly.session)
        if assembly.cassette_source and assembly.setup.replays_earlier_blocks:
            assembly.setup.proof.share_answers(assembly.cassette_source)
        attachment.attach(self.cassette, ambient=ambient)
        if assembly.may_record:
            self._undo.append(save_on_sigterm())
        if ipython_shell():
            assembly.session.saves_each_call = assembly.setup.mode != "all"  # a kernel may die at any time

    @classmethod
    def started(cls, assemble: Callable[[], Assembly]) -> Self:
        """One that no `with` will close, so it saves each call."""
        assembly, shell = assemble(), ipython_shell()
        path = assembly.setup.location.path
        if earlier := _started_in_notebook.get(path):  # its cell is run again, which leaves no name to stop it by
            earlier.close()
            assembly = assemble()
        block = cls(assembly, ambient=True)
        assembly.session.saves_each_call = True
        atexit.register(block.close, failed=True)
        block._undo.append(lambda: atexit.unregister(block.close))
        if shell:
            _started_in_notebook[path] = block
            block._undo += [notebook_cells.follow_cells(shell, assembly), lambda: _started_in_notebook.pop(path)]
        return block

    def detach(self, error: BaseException | None = None) -> None:
        """Ends interception, and leaves the saving to `close`."""
        try:
            attachment.detach(self.cassette, error)
        finally:
            self.assembly.setup.proof.doubts.update(self._doubts())
            self.assembly.watch.is_over = True
            while self._undo:
                self._undo.pop()()

    def _doubts(self) -> Iterator[Doubt]:
        if self.cassette.work.exists():
            yield Doubt.UNFINISHED_WORK
        if self.cassette.has_unseen_calls or self.assembly.watch.model_calls:
            yield Doubt.UNSEEN_CALLS
        if (multiprocessing := sys.modules.get("multiprocessing")) and multiprocessing.parent_process():
            yield Doubt.ONLY_A_PART

    async def drain(self, error: BaseException | None) -> None:
        """Reads the async streams that were left open, while their event loop still runs."""
        if not attachment.is_interruption(error):
            await stream_readers.drain_async(stream_readers.unfinished(self.assembly.session))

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
            self.assembly.close(succeeded=error is None and not failed)
        if not failed:
            self.assembly.problems.raise_swallowed(error)

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        __tracebackhide__ = True
        self.close(error)

    async def __aexit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        __tracebackhide__ = True
        try:
            await self.drain(error)
        except BaseException as interruption:
            self.close(interruption)
            raise
        self.close(error)


class SharedBlock(AbstractContextManager[None], AbstractAsyncContextManager[None]):
    """A test function's time within the block that also covers its fixtures, and that the test's runner closes."""

    def __init__(self, block: Block) -> None:
        self._block, self.cassette = block, block.cassette

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        __tracebackhide__ = True
        self._block.assembly.problems.raise_swallowed(error)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        await self._block.drain(error)
        self.__exit__(kind, error, traceback)
