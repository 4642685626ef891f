"""Follows a page of the manual as its reader would, in an empty folder. Sybil finds the page's code blocks.

| A block of | Is |
|---|---|
| any language, that starts with `# name.ext` | written to that file |
| `python`, with a test in it | recorded by pytest, and then replayed with no key and no network |
| other `python` | run as a program |
| `text` | all that the program before it has printed |
| `console` | run, command by command. The lines under a command are a part of its output. |
| `json` | a part of a cassette that the page has made, or of the real one that the README shows |
| `ipython` | a cell of the page's notebook |

In what a page shows, `...` stands for any text. Blocks of `bash` and `yaml` are not run.
"""

import doctest
import os
import re
import shlex
import subprocess
from pathlib import Path

import forked
from helpers import OPENAI, PATIENCE, ROOT
from sybil import Document
from sybil.parsers.markdown import CodeBlockParser

SHOWN_URL = "127.0.0.1:8765"
FOR_PYTEST = ("pytest", "urllib.request", "llmcassette.cassette", *OPENAI)
FOR_PROGRAMS = ("llmcassette.cli", "llmcassette.cassette", *OPENAI)
NOTEBOOK = """
from IPython import InteractiveShell

for cell in {cells!r}:
    InteractiveShell.instance().run_cell(cell).raise_error()
"""


def assert_shown(shown, actual):
    is_match = doctest.OutputChecker().check_output(shown, actual, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert is_match, f"The page shows:\n{shown}\nBut there is:\n{actual}"


class Reader:
    def __init__(self, folder: Path, address: str):
        self._folder, self._address = folder, address
        self._environment = os.environ | {"OPENAI_BASE_URL": f"http://{address}/v1", "OPENAI_API_KEY": "none"}
        self._printed = ""
        self._tests_not_run = set()
        self._cells = []

    def follow(self, page):
        readers = {"python": self._python, "ini": self._file, "text": self._text, "console": self._console}
        readers |= {"json": self._json, "ipython": lambda block: self._cells.append(str(block.parsed))}
        for block in Document.parse(str(page), *(CodeBlockParser(*each) for each in readers.items())):
            block.evaluate()
        self._record_and_replay()
        if self._cells:
            (self._folder / "notebook.py").write_text(NOTEBOOK.format(cells=self._cells))
            self._succeed("python", "notebook.py")

    def _record_and_replay(self):
        if tests := sorted(self._tests_not_run):
            self._succeed("pytest", *tests)
            key = self._environment.pop("OPENAI_API_KEY")
            self._succeed("pytest", "--llm-record=none", "--llm-block-network", "--llm-strict", *tests)
            self._environment["OPENAI_API_KEY"] = key
            self._tests_not_run.clear()

    def _python(self, block):
        name = self._name_in(block)
        is_test = re.search(r"(?m)^ *def test_", block.parsed)
        file = name or f"{'test' if is_test else 'program'}_line_{block.line}.py"
        (self._folder / file).write_text(block.parsed)
        if is_test:
            self._tests_not_run.add(file)
        elif not name:
            self._printed = self._succeed("python", file)

    def _file(self, block):
        (self._folder / self._name_in(block)).write_text(block.parsed)

    def _name_in(self, block):
        return (named := re.match(r"# (\w+\.\w+)\n", block.parsed)) and named[1]

    def _text(self, block):
        assert_shown(block.parsed, self._printed)

    def _json(self, block):
        self._record_and_replay()
        pieces = re.sub(r"\s", "", block.parsed).split("...")
        files = [*self._folder.rglob("*.json"), ROOT / "cassettes/test_capitals/test_capital[france-paris].json"]
        texts = [file.read_text().replace(self._address, SHOWN_URL) for file in files]
        is_found = any(re.search(".*".join(map(re.escape, pieces)), re.sub(r"\s", "", text)) for text in texts)
        assert is_found, "\n".join([f"No cassette holds:\n{block.parsed}", *texts])

    def _console(self, block):
        for entry in re.split(r"(?m)^\$ ", block.parsed)[1:]:
            line, _, shown = entry.partition("\n")
            words = shlex.split(line, comments=True)
            status, output = self._run(*words)
            assert_shown(f"...{shown.strip()}...", output)
            should_fail = words[:2] == ["llmcassette", "diff"] or bool(re.search(r"[1-9] failed", shown))
            assert status == should_fail, f"{line} exits with {status}:\n{output}"
            if words[0] == "pytest":
                self._tests_not_run.clear()

    def _succeed(self, *words):
        status, output = self._run(*words)
        assert status == 0, f"{shlex.join(words)} exits with {status}:\n{output}"
        return output

    def _run(self, program, *arguments):
        place = {"cwd": self._folder, "env": self._environment, "timeout": PATIENCE}
        if program == "python":
            done = forked.run(arguments[0].removesuffix(".py"), *arguments[1:], preload=FOR_PROGRAMS, **place)
        elif program in ("pytest", "llmcassette"):
            done = forked.run(program, *arguments, preload=FOR_PYTEST if program == "pytest" else FOR_PROGRAMS, **place)
        else:
            done = subprocess.run([program, *arguments], capture_output=True, text=True, **place)
        is_quiet = program == "python" and done.returncode == 0  # its warnings vary with the versions installed
        output = done.stdout if is_quiet else done.stdout + done.stderr
        output = output.replace(self._address, SHOWN_URL).replace(f"{self._folder}/", "")
        return done.returncode, output
