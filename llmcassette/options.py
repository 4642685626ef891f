"""The options of `use`, each declared once: its default, its check, and its form in an ini file.

Every pytest run imports this, so it imports the rest of the package only when an option needs it.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import FunctionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from .core.modes import Mode, parse_mode
from .errors import CassetteError, unknown

if TYPE_CHECKING:
    from .messages.recording import Recording
    from .stages.steps.responses import Checked

Value = TypeVar("Value")
Check = Callable[[str, Any], object]  # from an option's name and what was given, to its value; it raises CassetteError
IniForm = Literal["bool", "linelist", "mode", "count", "number", "path"]
Hook = Callable[[Any], object]  # it gets vcrpy's request or response
Filter = str | tuple[str, object]
Judge = Callable[["Recording", "Recording"], object]


def _option(default: Value, check: Check, ini: IniForm | None = None) -> Value:
    return field(default=default, metadata={"check": check, "ini": ini})


def _one(
    expected: str, is_valid: Callable[[Any], object], convert: Callable[[Any], object] = lambda value: value
) -> Check:
    def check(name: str, value: object) -> object:
        if not is_valid(value):
            raise CassetteError(f"the option {name} must be {expected}, not {value!r}")
        return convert(value)

    return check


def _list_of(expected: str, is_valid: Callable[[Any], object], convert: Callable[[Any], object] | None = None) -> Check:
    """One item may stand for a list of it, and a mapping for its pairs."""

    def check(name: str, value: object) -> tuple[object, ...]:
        given = value.items() if isinstance(value, Mapping) else value
        items = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
        for item in items:
            if not is_valid(item):
                raise CassetteError(
                    f"the option {name} must be a list of {expected}, but holds a {type(item).__name__}"
                )
        items = tuple(tuple(item) if isinstance(item, list) else item for item in items)
        return tuple(map(convert, items)) if convert else items

    return check


def _is_pair(item: object) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _is_name_or_pattern(item: object) -> bool:
    return isinstance(item.pattern if isinstance(item, re.Pattern) else item, str) and item != ""


def _is_amount(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf


def _known_matcher(item: object) -> object:
    from .matching.request_key import ASPECTS

    if isinstance(item, str) and item not in ASPECTS:
        raise unknown("matcher", item, list(ASPECTS))
    return item


def _spelled_right(name: str) -> str:
    """A misspelt kind would be taken for a tool's name, and nothing would go live."""
    if name in ("model", "tool", "others"):
        raise unknown("kind of live call", name, ["models", "tools", "mcp", "other"])
    return name


def _bind(_name: str, value: object) -> object:
    from .stages.bind.option import checked_bind

    return checked_bind(value)


def _faults(_name: str, value: object) -> object:
    from .stages.steps.faults import checked_faults

    return checked_faults(value)


def _tools(_name: str, value: object) -> object:
    from .stages.listed_tools import checked_tools

    return checked_tools(value)


_FLAG = _one("True or False", lambda value: value in (True, False), bool)
_SECONDS = _one("a number of seconds, 0 or more", _is_amount)
_SCALE = _one("True, False or a number, 0 or more", _is_amount, lambda value: None if value is False else float(value))
_COUNT = _one("a whole number, 0 or more", lambda value: type(value) is int and value >= 0)
_PATH = _one("a path", lambda value: isinstance(value, str | os.PathLike), os.fsdecode)
_JUDGE = _one("a function of two recordings", callable)
_FIELDS = _list_of("dotted paths or compiled patterns", _is_name_or_pattern)
_HOSTS = _list_of("host names or compiled patterns", _is_name_or_pattern)
_LIVE = _list_of("kinds of call, or names of tools or servers", lambda item: isinstance(item, str), _spelled_right)
_HEADERS = _list_of("header names", lambda item: isinstance(item, str), str.lower)
_MATCHERS = _list_of("matcher names or functions", lambda item: isinstance(item, str) or callable(item), _known_matcher)
_FILTERS = _list_of("names or (name, replacement) pairs", lambda item: isinstance(item, str) or _is_pair(item))
_PAIRS = _list_of("(placeholder, value) pairs", _is_pair)
_HOOKS = _list_of("functions", callable)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Options:
    """docs/reference/api.md says what each means, and `GivenOptions` what a caller may pass."""

    record_mode: Mode | None = _option(None, lambda _, value: parse_mode(value), "mode")
    cassette_library_dir: str | None = _option(None, _PATH, "path")

    ignore: tuple[str | re.Pattern[str], ...] = _option((), _FIELDS, "linelist")
    bind: tuple[re.Pattern[str] | str | tuple[str, str], ...] = _option((), _bind, "linelist")
    match_on: tuple[str | Callable[[Any, Any], object], ...] = _option(("llmcassette",), _MATCHERS, "linelist")
    allow_playback_repeats: bool | None = _option(None, _FLAG, "bool")  # None: in a folder that may not record

    tools: tuple[FunctionType, ...] = _option((), _tools)

    normalize: bool = _option(True, _FLAG, "bool")
    record_errors: bool = _option(False, _FLAG, "bool")
    record_websockets: bool = _option(False, _FLAG, "bool")
    keep_headers: tuple[str, ...] = _option((), _HEADERS, "linelist")
    drop_unused_requests: bool = _option(False, _FLAG, "bool")

    chunk_delay: float = _option(0.0, _SECONDS, "number")
    timing: float | None = _option(None, _SCALE, "number")  # the scale of the recorded delays; None: there are none
    faults: "tuple[tuple[int, Checked], ...]" = _option((), _faults)
    stable_prefix: bool = _option(False, _FLAG, "bool")
    judge: Judge | None = _option(None, _JUDGE)

    placeholder_keys: bool = _option(True, _FLAG, "bool")
    live: tuple[str, ...] = _option((), _LIVE, "linelist")
    ignore_hosts: tuple[str | re.Pattern[str], ...] = _option((), _HOSTS, "linelist")
    ignore_localhost: bool = _option(False, _FLAG, "bool")
    block_network: bool = _option(False, _FLAG, "bool")
    max_calls: int | None = _option(None, _COUNT, "count")

    filter_headers: tuple[Filter, ...] = _option((), _FILTERS, "linelist")
    filter_query_parameters: tuple[Filter, ...] = _option((), _FILTERS, "linelist")
    filter_post_data_parameters: tuple[Filter, ...] = _option((), _FILTERS, "linelist")
    filter_sensitive_data: tuple[tuple[object, object], ...] = _option((), _PAIRS)
    before_record_request: tuple[Hook, ...] = _option((), _HOOKS)
    before_record_response: tuple[Hook, ...] = _option((), _HOOKS)

    @property
    def filters_bodies_or_urls(self) -> bool:
        return bool(self.filter_query_parameters or self.filter_post_data_parameters or self.before_record_request)

    @property
    def filters_requests(self) -> bool:
        return self.filters_bodies_or_urls or bool(self.filter_headers) or "headers" in self.match_on


_CHECKS: dict[str, Check] = {each.name: each.metadata["check"] for each in fields(Options)}
INI_FORMS: dict[str, IniForm] = {each.name: each.metadata["ini"] for each in fields(Options) if each.metadata["ini"]}
# vcrpy's options that we lack, with the values that ask for what we do anyway.
_VCRPY_ONLY: dict[str, tuple[tuple[object, ...], str]] = {
    "decode_compressed_response": ((True,), "responses are always stored decompressed"),
    "record_on_exception": ((True,), "a block that fails keeps its new recordings"),
    "serializer": (("json", "llmcassette"), "YAML cassettes are read, but new ones are JSON"),
    "inject_cassette": ((False,), "the llm_cassette fixture gives a test its cassette"),
    "filter_nested_post_data_parameters": ((False,), "use before_record_request for nested fields"),
    **dict.fromkeys(("custom_patches", "skip_patchers"), (((), []), "every supported client is intercepted")),
}


def checked(given: Mapping[str, object]) -> dict[str, Any]:
    """Keyword arguments for `Options`. None stands for the default."""
    for name, value in given.items():
        if name in _VCRPY_ONLY:
            accepted, reason = _VCRPY_ONLY[name]
            if value is not None and value not in accepted:
                raise CassetteError(f"the option {name} can only be {accepted[0]!r}: {reason}")
        elif name not in _CHECKS:
            raise unknown("option", str(name), list(_CHECKS))
    return {name: _CHECKS[name](name, value) for name, value in given.items() if value is not None and name in _CHECKS}


def items_in(line: str) -> list[str | re.Pattern[str]]:
    """A list's items as an ini file or a flag gives them: words, or `re:` and a regular expression."""
    from .matching.ignore_patterns import BY_NAME

    if line.startswith("re:"):
        return [re.compile(line[3:])]
    return [BY_NAME.get(word, word) for word in re.split(r"[,\s]+", line) if word]
