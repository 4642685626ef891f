"""IPython: the `%llmcassette` and `%%llmcassette` magics."""

import ast
import shlex
from contextlib import suppress
from typing import Any

from .arguments import Arguments
from .block import Block
from .cassette import Cassette
from .core import test_context
from .errors import CassetteError, CassetteMiss
from .matching import ignore_patterns
from .notebook_cells import fail_cell

_USAGE = (
    "usage: %llmcassette start PATH [option=value ...], %llmcassette stop, or %%llmcassette PATH [option=value ...]"
)
_CELL = "%%llmcassette"


def install(shell: Any) -> None:
    magics = vars(shell).setdefault("_llmcassette_magics", _Magics(shell))  # it outlives `%reload_ext`
    shell.register_magic_function(magics.llmcassette, "line_cell", "llmcassette")
    if _as_line_magic not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.append(_as_line_magic)


def _as_line_magic(lines: list[str]) -> list[str]:
    """The cell then runs as any other: with top-level await, its last value shown, and its own line numbers."""
    if not lines or lines[0].split()[:1] != [_CELL]:
        return lines
    magic, *code = lines
    if "".join(code).lstrip().startswith("%%"):  # another cell magic, which must stay first in its cell
        return lines
    line = f"--cell {magic.strip().removeprefix(_CELL)}"
    return [f"get_ipython().run_line_magic('llmcassette', {line!r})\n", *code]


class _Magics:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._started: Cassette | None = None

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
            with Cassette(_arguments(words)):
                self._shell.run_cell(cell).raise_error()
        elif words[:1] == ["--cell"]:
            self._open_for_this_cell(_arguments(words[1:]))
        elif words in ([], ["stop"]) and self._started is None:
            raise CassetteError(f"no cassette is open; {_USAGE}")
        elif not words:
            return self._started
        elif words == ["stop"]:
            return self._stop()
        elif words[0] != "start" and words[0].isalpha():  # more likely a command than a path
            raise CassetteError(_USAGE)
        else:
            cassette = Cassette(_arguments(words[1:] if words[0] == "start" else words))
            self._stop()
            self._started = cassette.start()
        return None

    def _stop(self) -> Cassette | None:
        started, self._started = self._started, None
        if started:
            started.stop()
        return started

    def _open_for_this_cell(self, arguments: Arguments) -> None:
        def after(result: Any) -> None:
            self._shell.events.unregister("post_run_cell", after)
            try:
                block.close(getattr(result, "error_in_exec", None))
            except (CassetteMiss, Exception) as error:
                fail_cell(self._shell, result, error)

        block = Block(arguments.assembled(test_context.current()), ambient=True)
        self._shell.events.register("post_run_cell", after)


def _arguments(words: list[str]) -> Arguments:
    if not words or not all("=" in word for word in words[1:]):
        raise CassetteError(_USAGE)
    pairs = (word.partition("=") for word in words[1:])
    return Arguments.of(words[0], {name.lstrip("-").replace("-", "_"): _value(text) for name, _, text in pairs})


def _value(text: str) -> Any:
    """A Python literal, a word, or words with commas between them."""
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    values = [ignore_patterns.BY_NAME.get(word.strip(), word.strip()) for word in text.strip("[]").split(",")]
    return values if len(values) > 1 else values[0]
