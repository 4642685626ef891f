"""Where the pytest plugin puts what watches the connections that belong to no cassette. It imports nothing."""

from collections.abc import Callable
from typing import Any

# Gives a `session.connections.Watch`, or None if nobody cares.
watch: Callable[[], Any] = lambda: None  # noqa: E731
covers_workers = False  # whether other Python processes report to it as well
