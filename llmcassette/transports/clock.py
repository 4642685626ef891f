"""The time, for limits that must hold whatever a test does to it."""

import time


def clock() -> float:
    """Seconds by a clock that freezegun and its like leave running."""
    return time.clock_gettime(time.CLOCK_MONOTONIC) if hasattr(time, "CLOCK_MONOTONIC") else time.monotonic()
