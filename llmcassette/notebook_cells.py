"""What changes for a session in IPython, where cells are run again and in any order."""

from collections.abc import Callable
from typing import Any

from .assembly import Assembly
from .core.cassette_source import CassetteSource
from .core.proof import Doubt
from .errors import CassetteMiss


class _CellReplays:
    """Lets a cell that is run again replay its own calls."""

    def __init__(self, source: CassetteSource) -> None:
        self._source = source
        self._owners: dict[int, object] = {}  # the cell that last used each recording, by the recording's `id`
        self._cell: object = None
        self._recordings = source.playable()
        self._withheld: set[int] = set()  # the positions that are marked as played only because they are other cells'
        source.rewind(self._recordings)

    def begin(self, cell_id: str | None, text: str | None) -> None:
        known = {*map(id, self._recordings)}
        played = [at for at in self._source.playlist.played - self._withheld if at < len(self._recordings)]
        used = [self._recordings[at] for at in played]
        self._recordings = self._source.playable()
        for recording in (*used, *(each for each in self._recordings if id(each) not in known)):
            self._owners[id(recording)] = self._cell
        cell = cell_id or text
        self._cell = cell
        others = {at for at, each in enumerate(self._recordings) if self._owners.get(id(each), cell) != cell}
        # Without cell ids, an edited cell looks like a new one, so any cell's calls may be its own.
        self._withheld = others if cell_id else set()
        playlist = self._source.rewind(self._recordings)
        playlist.played, playlist.last_resort = set(self._withheld), others


def follow_cells(shell: Any, assembly: Assembly) -> Callable[[], None]:
    """For a cassette that stays open over several cells. Returns what ends that."""
    source, problems = assembly.cassette_source, assembly.problems
    replays = _CellReplays(source) if source else None

    def before(info: object = None) -> None:
        if replays:
            replays.begin(getattr(info, "cell_id", None), getattr(info, "raw_cell", None))

    def after(result: object) -> None:
        error = getattr(result, "error_in_exec", None)
        if error is not None:  # we cannot know which recordings the rest of the cell needed
            assembly.setup.proof.doubt(Doubt.FAILED)
        try:
            problems.raise_swallowed(error)
        except (CassetteMiss, Exception) as swallowed:
            fail_cell(shell, result, swallowed)
        problems.failures.clear()  # the cell has shown them

    def stop() -> None:
        shell.events.unregister("pre_run_cell", before)
        shell.events.unregister("post_run_cell", after)

    shell.events.register("pre_run_cell", before)
    shell.events.register("post_run_cell", after)
    return stop


def fail_cell(shell: Any, result: Any, error: BaseException) -> None:
    shell.showtraceback((type(error), error, error.__traceback__), tb_offset=0)
    if result is not None:
        result.error_in_exec = error
