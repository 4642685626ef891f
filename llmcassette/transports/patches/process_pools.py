"""`multiprocessing` pools, whose workers die of anything but an `Exception`, and leave their caller waiting."""

from functools import partial
from typing import Any

from ...errors import CassetteError, CassetteMiss
from .. import open_cassettes
from ..patching import Function, Target


def _reporting(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except CassetteMiss as miss:
        raise CassetteError(str(miss)) from miss


def _submit(below: Function) -> Function:
    def submit(pool: Any, func: Function, *args: Any, **kwargs: Any) -> Any:
        return below(pool, partial(_reporting, func) if open_cassettes.is_any_open() else func, *args, **kwargs)

    return submit


_SUBMITTERS = ("apply_async", "_map_async", "imap", "imap_unordered")
TARGETS = [Target("multiprocessing.pool", "Pool", name, _submit) for name in _SUBMITTERS]
