"""Where the pytest plugin puts what watches the connections that belong to no cassette. It imports nothing."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .watch import Vetting

watch: "Callable[[], Vetting | None]" = lambda: None  # noqa: E731  # None if nobody cares
covers_workers = False  # whether other Python processes report to it as well
