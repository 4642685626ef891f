"""What the pytest plugin knows about the run, for cassettes to read. It imports nothing heavy."""

import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .modes import Mode

if TYPE_CHECKING:
    from .handler import Session


@dataclass
class Run:
    mode: Mode | None = None  # --llm-record
    rewrites: bool = False  # pytest-recording's --record-mode=rewrite
    root: str = "."  # what test ids are relative to
    started: float = field(default_factory=time.time)
    test_ids: set[str] = field(default_factory=set)  # all that are known to exist
    selected: set[str | None] = field(default_factory=set)  # those that this run runs

    # Of the test that is running.
    test_id: str | None = None
    item: Any = None
    failing: bool = False  # a subtest has failed
    suite_options: Callable[[], Mapping[str, Any]] = dict
    covering: "Session | None" = None  # opened by the marker or the fixture
    closed: "list[Session] | None" = None  # for the summary


current = Run()


def test_id() -> str | None:
    if current.closed is None and "pytest" in sys.modules:  # with our plugin switched off
        return os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0] or None
    return current.test_id
