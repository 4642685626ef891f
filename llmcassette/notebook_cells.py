"""What changes for a session in IPython, where cells are run again and in any order."""

from collections.abc import Callable
from typing import Any

from .core.session import Session
from .errors import CassetteMiss
from .matching.request_key import DEFAULT

_earlier: dict[str, list[Session]] = {}  # of this kernel's cells, by path


def adapt(session: Session) -> None:
    """A kernel may die at any time, and in mode `all` no cell is to drop what the cells before it have recorded."""
    session.saves_each_call = session.mode != "all"
    earlier = _earlier.setdefault(session.location.path, [])
    if session.mode in ("all", "changed"):
        keys = {DEFAULT.key(each.request) for other in earlier for each in other.used()}
        session.recorder.may_drop = lambda recording: DEFAULT.key(recording.request) not in keys
    earlier.append(session)


def follow_cells(shell: Any, session: Session) -> Callable[[], None]:
    """Lets a cell that is run again replay its own calls. Returns what ends that."""
    owners: dict[int, object] = {}  # the cell that last used each recording, by the recording's id
    cell: object = None
    recordings = session.playable()
    playlist, taken = session.rewind(recordings), set[int]()

    def before(info: Any = None) -> None:
        nonlocal cell, recordings, playlist, taken
        known, used = {*map(id, recordings)}, [recordings[position] for position in playlist.played - taken]
        recordings = session.playable()
        owners.update((id(each), cell) for each in used + [each for each in recordings if id(each) not in known])
        cell_id = getattr(info, "cell_id", None)
        cell = cell_id or getattr(info, "raw_cell", None)
        others = {position for position, each in enumerate(recordings) if owners.get(id(each), cell) != cell}
        playlist = session.rewind(recordings)
        # Without cell ids, an edited cell looks like a new one, so any cell's calls may be its own.
        taken = others if cell_id else set()
        playlist.played, playlist.last_resort = set(taken), others

    def after(result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        if error is not None:
            session.drop_nothing()
        try:
            session.raise_swallowed(error)
        except (CassetteMiss, Exception) as swallowed:
            fail_cell(shell, result, swallowed)
        session.failures.clear()  # the cell has shown them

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
