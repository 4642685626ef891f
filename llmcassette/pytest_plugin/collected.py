"""Which tests exist, whether or not they are selected."""

import os
from collections import defaultdict
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ..core.test_context import Run
from .identity import groups_around, id_of


class CollectedTests:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.folders: set[str] = set()
        # What a module or class holds, by the module's path and the names of the classes.
        self.children: dict[tuple[str, ...], list[pytest.Item | pytest.Collector]] = {}
        self._by_file_name: dict[str, set[str]] | None = None

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """This sees all of a module's tests, before any is deselected."""
        outcome = yield
        if outcome.excinfo or not outcome.get_result().passed:
            return
        nodes = outcome.get_result().result
        self._run.known.update(id_of(node) for node in nodes if isinstance(node, pytest.Item))
        if isinstance(collector, pytest.Module | pytest.Class):
            self._run.collected.add(collector.nodeid)
            classes = [*groups_around(collector), collector.name] if isinstance(collector, pytest.Class) else []
            self.children.setdefault((str(collector.path), *classes), []).extend(nodes)
        self.folders.add(str(collector.path if collector.path.is_dir() else collector.path.parent))
        self._by_file_name = None

    def items(self) -> Iterator[pytest.Item]:
        return (node for nodes in self.children.values() for node in nodes if isinstance(node, pytest.Item))

    def tests_naming(self, path: str) -> set[str]:
        """Those whose marker or decorator gives a cassette of this name, in whichever folder."""
        if self._by_file_name is None:
            tests = defaultdict(set)
            for node in self.items():
                for given in given_paths(node):
                    if isinstance(given, str | os.PathLike):
                        tests[Path(given).stem].add(id_of(node))
            self._by_file_name = tests
        return self._by_file_name.get(Path(path).stem, set())


def given_paths(item: pytest.Item) -> Iterator[object]:
    from ..decoration import decoration_of

    for marker in item.iter_markers("llmcassette"):
        yield from (*marker.args, marker.kwargs.get("path"))
    if decoration := decoration_of(getattr(item, "function", None)):
        yield decoration.arguments.path
