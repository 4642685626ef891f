"""Cassettes live on the real disk, also while pyfakefs stands in for it. This imports nothing of ours."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

_AS_IT_IS = nullcontext()


def real_files() -> AbstractContextManager[Any]:
    if (pyfakefs := sys.modules.get("pyfakefs.fake_filesystem_unittest")) is None:
        return _AS_IT_IS
    patcher = pyfakefs.Patcher.PATCHER
    return pyfakefs.Pause(patcher) if getattr(patcher, "_patching", False) else _AS_IT_IS
