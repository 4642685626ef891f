"""What a cassette is told about the test that opens it. It imports nothing heavy, since every pytest run loads it."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from .modes import Mode

if TYPE_CHECKING:
    from .orphans import Orphans
    from .proof import Proof

Proofs = dict[tuple[str | None, str], "Proof"]  # by a test's id and a cassette's path


class TestName(NamedTuple):
    source: str  # a test's file
    names: list[str]  # of its classes and function
    parameters: str = ""  # with their brackets


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A pytest run, or else the process. Its sets grow as tests become known."""

    root: str = "."  # what test ids are relative to
    here: str = "."  # where its command was typed
    mode: Mode | None = None  # --llm-record
    rewrites: bool = False  # pytest-recording's --record-mode=rewrite
    other_mode: Mode | None = None  # its --record-mode=none, which counts if no mode of ours is given
    has_summary: bool = False
    is_command: bool = False  # so that advice names its flags
    spend: Callable[[], str | None] | None = None  # takes a live call from the run's budget, or says why not
    started: float = field(default_factory=time.time)
    known: set[str] = field(default_factory=set)  # the ids of tests that exist
    selected: set[str] = field(default_factory=set)  # and of those that this run runs
    collected: set[str] = field(default_factory=set)  # the ids of the modules and classes whose tests are all known
    proofs: Proofs = field(default_factory=dict)


PROGRAM = Run()


class TestContext(NamedTuple):
    run: Run
    test_id: str | None = None
    options: Mapping[str, Any] = MappingProxyType({})  # the suite's
    has_failed: Callable[[], bool] = lambda: False  # without an exception, as when a subtest fails
    on_close: Callable[[Any], None] = lambda _: None  # gets the `Assembly`
    proofs: Proofs | None = None  # of this attempt at the test, in place of the run's
    may_span_tests: bool = False  # tests are running, and a block that opens now is not known to be one test's
    block: object = None  # the `Block` that is open for `function` and its fixtures
    function: Callable[..., object] | None = None

    # Only while our plugin runs a test.
    name: TestName | None = None
    tests_naming: Callable[[str], Set[str]] = lambda _: set()  # the tests that are known to use a cassette
    orphans: Callable[[str | None], "Orphans"] | None = None  # from the `cassette_library_dir`
    fixture_value: Callable[[str], object] | None = None  # from its name


def _without_plugin() -> TestContext:
    running = os.environ.get("PYTEST_CURRENT_TEST", "") if "pytest" in sys.modules else ""
    test_id, _, phase = running.rpartition(" (")
    is_under_unittest = bool(getattr(sys.modules.get("unittest.signals"), "_results", None))  # of its runners
    return TestContext(PROGRAM, test_id or None, may_span_tests=phase == "setup)" or is_under_unittest)


# The plugin keeps all that it knows to itself, and puts its own function here. Only the public face calls it.
current: Callable[[], TestContext] = _without_plugin
