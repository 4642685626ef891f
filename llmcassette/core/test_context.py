"""What a cassette is told about the test that opens it. It imports nothing heavy, since every pytest run loads it."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

from .modes import Mode


class TestName(NamedTuple):
    source: str  # a test's file
    names: list[str]  # of its classes and function
    parameters: str = ""  # with their brackets


@dataclass(frozen=True)
class Run:
    """A pytest run, or else the process. Its sets grow as tests become known."""

    root: str = "."  # what test ids are relative to
    mode: Mode | None = None  # --llm-record
    rewrites: bool = False  # pytest-recording's --record-mode=rewrite
    other_mode: Mode | None = None  # its --record-mode=none, which counts if no mode of ours is given
    has_summary: bool = False
    is_command: bool = False  # so that advice names its flags
    spend: Callable[[], str | None] | None = None  # takes a live call from the run's budget, or says why not
    started: float = field(default_factory=time.time)
    known: set[str] = field(default_factory=set)  # the ids of tests that exist
    selected: set[str] = field(default_factory=set)  # and of those that this run runs


class TestContext(NamedTuple):
    run: Run
    test_id: str | None = None
    options: Mapping[str, Any] = MappingProxyType({})  # the suite's
    has_failed: Callable[[], bool] = lambda: False  # without an exception, as when a subtest fails
    on_close: Callable[[Any], None] = lambda _: None  # gets the `Assembly`

    # Only while our plugin runs a test.
    function: Callable[..., object] | None = None
    name: TestName | None = None
    is_covered: bool = False  # the marker or the fixture has opened its cassette


def _without_plugin(process: Run = Run()) -> TestContext:
    running = os.environ.get("PYTEST_CURRENT_TEST", "") if "pytest" in sys.modules else ""
    return TestContext(process, running.rpartition(" (")[0] or None)


# The plugin keeps all that it knows to itself, and puts its own function here. Only the public face calls it.
current: Callable[[], TestContext] = _without_plugin
