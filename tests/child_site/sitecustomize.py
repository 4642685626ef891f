"""On the path of each Python process that a test starts."""

import gc

import patience  # noqa: F401

gc.set_threshold(200_000)  # or it would spend much of its short life collecting garbage
