"""Checks the value of the option `bind`."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...errors import CassetteError
from ...matching.ignore_patterns import BY_NAME

_EXPECTED = "the option bind takes compiled patterns, names of fixtures, and mappings from a name to this run's value"


def checked_bind(given: Any) -> tuple[re.Pattern[str] | str | tuple[str, str], ...]:
    """The patterns, the names of fixtures, and a pair for each named value."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    patterns: list[re.Pattern[str]] = []
    fixtures: list[str] = []
    named: dict[str, str] = {}
    for item in given if is_list else [given]:
        if isinstance(item, re.Pattern) and isinstance(item.pattern, str):
            patterns.append(item)
        elif isinstance(item, str) and item.isidentifier() and item not in BY_NAME:
            fixtures.append(item)
        elif isinstance(item, Mapping) or (isinstance(item, tuple) and len(item) == 2):
            named |= {
                name: _text(name, value) for name, value in (dict([item]) if isinstance(item, tuple) else item).items()
            }
        else:
            advice = ": pass re.compile(...), or {name: value}" if isinstance(item, str) else ""
            raise CassetteError(f"{_EXPECTED}, not a {type(item).__name__}{advice}")
    names: dict[str, str] = {}
    for name, value in named.items():
        if names.setdefault(value, name) != name:
            raise CassetteError(f"in the option bind, {names[value]!r} and {name!r} have the same value: keep one")
    return *patterns, *fixtures, *named.items()


def named_values(bind: Iterable[object], fixtures: Mapping[str, object]) -> dict[str, str]:
    """`bind` comes from `checked_bind`."""
    pairs = [item for item in bind if isinstance(item, tuple)]
    if not fixtures:
        return dict(pairs)
    return dict(item for item in checked_bind([fixtures, *pairs]) if isinstance(item, tuple))


def values_of_fixtures(names: Sequence[str], value_of: Callable[[str], object] | None) -> dict[str, object]:
    if value_of is None:
        raise CassetteError(
            f"the option bind names the fixture {names[0]!r}, but this cassette is not within a test function that "
            f"pytest runs with our plugin. Pass the value: bind={{{names[0]!r}: ...}}"
        )
    return {name: value_of(name) for name in names}


def _text(name: Any, value: Any) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
        raise CassetteError(f"in the option bind, a name consists of letters, digits, _, . and -, unlike {name!r}")
    is_plain = (
        value is not None and not callable(value) and not isinstance(value, bytes | bool | re.Pattern | list | dict)
    )
    text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value) if is_plain else ""
    if not text.strip():
        raise CassetteError(f"in the option bind, {name!r} needs this run's value as a text or a path, not {value!r}")
    return text
