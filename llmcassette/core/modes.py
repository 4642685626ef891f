"""Record modes, and which one applies."""

import os
import sys
from typing import Literal, get_args

from ..errors import unknown

Mode = Literal["once", "none", "new_episodes", "changed", "all", "verify", "off"]
VARIABLE = "LLMCASSETTE_RECORD_MODE"
_MODES: dict[str, Mode] = {mode: mode for mode in get_args(Mode)}
_MODES |= {"replay": "none", "record-if-missing": "new_episodes", "record": "all", "live": "off"}


def parse_mode(value: object, what: str = "record_mode") -> Mode:
    name = str(getattr(value, "value", value))  # vcrpy's RecordMode is an enum
    if name.strip().lower() not in _MODES:
        raise unknown(what, name, list(_MODES))
    return _MODES[name.strip().lower()]


def mode_from_environment() -> Mode | None:
    value = os.environ.get(VARIABLE)
    return parse_mode(value, VARIABLE) if value else None


def default_mode() -> Mode:
    if os.environ.get("CI", "").strip().lower() not in ("", "0", "false", "no", "off"):
        return "none"
    return "new_episodes" if ipython_shell() else "once"


def ipython_shell() -> object | None:
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython() if get_ipython else None
