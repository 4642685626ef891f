"""Which tests exist, whether or not they are selected."""

from collections.abc import Generator
from typing import Any

import pytest

from ..core.test_context import Run


class CollectedTests:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.folders: set[str] = set()
        # The names and ids of what a module or class holds, by the module's path and the names of the classes.
        self.children: dict[tuple[str, ...], dict[str, str]] = {}

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """This sees all of a module's tests, before any is deselected."""
        outcome = yield
        if outcome.excinfo or not outcome.get_result().passed:
            return
        nodes = outcome.get_result().result
        self._run.known.update(node.nodeid for node in nodes if isinstance(node, pytest.Item))
        if isinstance(collector, pytest.Module | pytest.Class):
            classes = (node.name for node in collector.listchain() if isinstance(node, pytest.Class))
            self.children[(str(collector.path), *classes)] = {node.name: node.nodeid for node in nodes}
        self.folders.add(str(collector.path if collector.path.is_dir() else collector.path.parent))
