"""IPython: the `%llmcassette` and `%%llmcassette` magics, and cassettes that stay open across cells."""

import ast
import shlex
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .cassette import Cassette
from .errors import CassetteError, CassetteMiss
from .matching import ignore_patterns
from .matching.request_key import DEFAULT
from .session.handler import Session

_USAGE = (
    "usage: %llmcassette start PATH [option=value ...], %llmcassette stop, or %%llmcassette PATH [option=value ...]"
)
_CELL = "%%llmcassette"

_started: dict[str, Cassette] = {}
_rerecorded: dict[str, list[Session]] = {}  # in mode `all`, by earlier cells


def adapt(session: Session) -> None:
    """A kernel may die at any time, and in mode `all` no cell is to drop what the cells before it have recorded."""
    session.saves_each_call = session.mode != "all"
    if session.mode == "all":
        earlier = _rerecorded.setdefault(session.location.path, [])
        keys = {DEFAULT.key(each.request) for other in earlier for each in other.playable()}
        session.ledger.spares = lambda recording: DEFAULT.key(recording.request) in keys
        earlier.append(session)


def stop_earlier(cassette: Cassette) -> None:
    """Running a cell with `start()` again must not leave the first cassette open with no name to stop it by."""
    if (earlier := _started.get(cassette._latest.location.path)) and earlier is not cassette:
        earlier.stop()


def follow_cells(shell: Any, cassette: Cassette) -> Callable[[], None]:
    """Lets a cell that is run again replay its own calls. Returns what ends that."""
    session = cassette._latest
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
        session.ledger.keeps_the_rest |= error is not None
        try:
            session.raise_swallowed(error)
        except (CassetteMiss, Exception) as swallowed:
            _fail_cell(shell, result, swallowed)
        session.failures.clear()  # the cell has shown them

    def stop() -> None:
        _started.pop(session.location.path, None)
        shell.events.unregister("pre_run_cell", before)
        shell.events.unregister("post_run_cell", after)

    _started[session.location.path] = cassette
    shell.events.register("pre_run_cell", before)
    shell.events.register("post_run_cell", after)
    return stop


def _fail_cell(shell: Any, result: Any, error: BaseException) -> None:
    shell.showtraceback((type(error), error, error.__traceback__), tb_offset=0)
    if result is not None:
        result.error_in_exec = error


def install(shell: Any) -> None:
    magics = vars(shell).setdefault("_llmcassette_magics", _Magics(shell))  # it outlives `%reload_ext`
    shell.register_magic_function(magics.llmcassette, "line_cell", "llmcassette")
    if _as_line_magic not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_as_line_magic)


def _as_line_magic(lines: list[str]) -> list[str]:
    """The cell then runs as any other: with top-level await, its last value shown, and its own line numbers."""
    if lines and lines[0].split()[:1] == [_CELL] and not "".join(lines[1:]).lstrip().startswith("%%"):
        line = f"--cell {lines[0].strip().removeprefix(_CELL)}"
        return [f"get_ipython().run_line_magic('llmcassette', {line!r})\n", *lines[1:]]
    return lines


class _Magics:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._held: Cassette | None = None

    def llmcassette(self, line: str, cell: str | None = None) -> Cassette | None:
        """Records and replays LLM calls.

        %llmcassette start PATH [option=value ...]   from here on
        %llmcassette stop                            until here; shows the transcript
        %llmcassette                                 shows the transcript so far
        %%llmcassette PATH [option=value ...]        in this cell
        """
        try:
            words = shlex.split(line.replace("\\", "\\\\"))
        except ValueError as error:
            raise CassetteError(f"{error}; {_USAGE}") from None
        if cell is not None:  # through `run_cell_magic`
            with _cassette(words):
                self._shell.run_cell(cell).raise_error()
        elif words[:1] == ["--cell"]:
            self._for_this_cell(_cassette(words[1:]))
        elif words in ([], ["stop"]):
            if self._held is None:
                raise CassetteError(f"no cassette is open; {_USAGE}")
            return self._stop() if words else self._held
        elif words[0] != "start" and words[0].isalpha():  # more likely a command than a path
            raise CassetteError(_USAGE)
        else:
            cassette = _cassette(words[1:] if words[0] == "start" else words)
            self._stop()
            self._held = cassette.start()
        return None

    def _stop(self) -> Cassette | None:
        held, self._held = self._held, None
        if held:
            held.stop()
        return held

    def _for_this_cell(self, cassette: Cassette) -> None:
        def after(result: Any) -> None:
            self._shell.events.unregister("post_run_cell", after)
            try:
                cassette._close(getattr(result, "error_in_exec", None))
            except (CassetteMiss, Exception) as error:
                _fail_cell(self._shell, result, error)

        cassette._open(held=True)
        self._shell.events.register("post_run_cell", after)


def _cassette(words: list[str]) -> Cassette:
    if not words or not all("=" in word for word in words[1:]):
        raise CassetteError(_USAGE)
    pairs = (word.partition("=") for word in words[1:])
    return Cassette(words[0], {name.lstrip("-").replace("-", "_"): _value(text) for name, _, text in pairs})


def _value(text: str) -> Any:
    """A Python literal, a word, or words with commas between them."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    values = [ignore_patterns.BY_NAME.get(word.strip(), word.strip()) for word in text.strip("[]").split(",")]
    return values if len(values) > 1 else values[0]
