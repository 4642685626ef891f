"""On the path of each Python process that a test starts, which would spend much of its life collecting garbage."""

import gc

gc.set_threshold(200_000)
