"""Whether the test that a cassette is named after no longer exists."""

import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import pytest

from ..core.orphans import FIXTURE_PHASES
from ..core.test_context import TestName
from ..default_paths import defined_in, is_function, may_define
from .collected import CollectedTests
from .identity import id_of, plain_name
from .written_cases import are_written_out


class Absence(NamedTuple):
    is_seen: bool  # this run has looked where the test was, and not only read its module
    function: str = ""  # the id of the test, if only this case of it is gone
    is_computed: bool = False  # its cases are, so another machine may have this one


class GoneTests:
    def __init__(self, config: pytest.Config, collected: CollectedTests) -> None:
        asked_for = [config.invocation_params.dir / argument for argument in config.args]
        self._searched = [Path(os.path.abspath(path)) for path in asked_for if "::" not in path.name and path.is_dir()]
        self._collected = {*collected.children}
        # By a module's path and the names within it: the nodes of a class or function, by their names with the case.
        self._cases: defaultdict[tuple[str, ...], dict[str, pytest.Item | pytest.Collector]] = defaultdict(dict)
        for place, nodes in collected.children.items():
            for node in nodes:
                self._cases[*place, node.name.partition("[")[0]][plain_name(node)] = node
        self._of_a_case: dict[tuple[str, ...], Absence] = {}  # by its function

    def absence(self, test: TestName) -> Absence | None:
        """None if it may exist."""
        source, names, parameters = test
        if not is_function(source, names):
            return None
        if not os.path.exists(source):
            module = Path(source)
            return Absence(is_seen=module.parent.is_dir() and any(map(module.is_relative_to, self._searched)))
        if names[-1] in FIXTURE_PHASES:  # a fixture may be defined anywhere, so only its class can tell
            classes = names[:-2] if names[-1].islower() else names[:-1]
            return Absence(is_seen=False) if classes and not may_define(source, classes) else None
        for depth in range(1, len(names) + 1):
            if (source, *names[: depth - 1]) not in self._collected:
                return None if may_define(source, names) else Absence(is_seen=False)
            if (source, *names[:depth]) not in self._cases:
                defined = defined_in(source)  # `import *` has not brought it here, but may on another machine
                return None if ".".join(names[:depth]) in defined else Absence(is_seen="*" not in defined)
        return None if names[-1] + parameters in self._cases[source, *names] else self._absence_of_case(source, names)

    def _absence_of_case(self, source: str, names: list[str]) -> Absence:
        if (source, *names) not in self._of_a_case:
            cases = [*self._cases[source, *names].values()]
            self._of_a_case[source, *names] = Absence(
                is_seen=True,
                function=id_of(cases[0]).partition("[")[0],
                is_computed=not are_written_out(source, names, cases),
            )
        return self._of_a_case[source, *names]
