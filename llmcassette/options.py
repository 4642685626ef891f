"""The options of `use`, declared and checked once."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from typing import Any

from .core.modes import Mode, parse_mode
from .errors import CassetteError, unknown
from .matching.ignore_patterns import BY_NAME
from .matching.request_key import ASPECTS, Matcher
from .messages.url import address_of, is_loopback
from .stages.bind.option import checked_bind
from .stages.steps.responses import Checked, checked_step


@dataclass(frozen=True)
class Options:
    record_mode: Mode | None = None
    ignore: tuple[str | re.Pattern[str], ...] = ()
    bind: tuple[re.Pattern[str] | tuple[str, str], ...] = ()
    normalize: bool = True
    record_errors: bool = False
    record_websockets: bool = False
    keep_headers: tuple[str, ...] = ()
    chunk_delay: float = 0.0
    timing: float | None = None  # the scale of the recorded delays; None: they are neither stored nor replayed
    placeholder_keys: bool = True
    cassette_library_dir: str | None = None
    match_on: tuple[str | Callable[[Any, Any], object], ...] = ("llmcassette",)
    allow_playback_repeats: bool | None = None  # None: only in a folder
    drop_unused_requests: bool = False
    ignore_hosts: tuple[str | re.Pattern[str], ...] = ()
    ignore_localhost: bool = False
    block_network: bool = False
    max_calls: int | None = None
    judge: Callable[[Any, Any], object] | None = None
    faults: tuple[tuple[int, Checked], ...] = ()
    filter_headers: tuple[Any, ...] = ()
    filter_query_parameters: tuple[Any, ...] = ()
    filter_post_data_parameters: tuple[Any, ...] = ()
    filter_sensitive_data: tuple[tuple[Any, Any], ...] = ()
    before_record_request: tuple[Callable[[Any], Any], ...] = ()
    before_record_response: tuple[Callable[[Any], Any], ...] = ()

    @cached_property
    def matcher(self) -> Matcher:
        aspects = (aspect for name in self.match_on if isinstance(name, str) for aspect in ASPECTS[name])
        paths = tuple(item for item in self.ignore if isinstance(item, str))
        patterns = tuple(item for item in self.ignore if not isinstance(item, str))
        patterns = tuple(dict.fromkeys(self.bound_patterns + patterns))
        return Matcher(tuple(dict.fromkeys(aspects)), paths, patterns, reads_numbers=bool(self.bound_patterns))

    @cached_property
    def bound_patterns(self) -> tuple[re.Pattern[str], ...]:
        return tuple(dict.fromkeys(item for item in self.bind if not isinstance(item, tuple)))

    @cached_property
    def bound_names(self) -> dict[str, str]:
        return dict(item for item in self.bind if isinstance(item, tuple))

    def ignores(self, host: str, port: int | None) -> bool:
        """A look-up has no port, so an entry with any port lets it through."""
        if self.ignore_localhost and is_loopback(host):
            return True
        prefix = f"[{host}]:" if ":" in host else f"{host}:"
        for entry in self.ignore_hosts:
            if not isinstance(entry, str):
                if entry.fullmatch(host) or entry.fullmatch(f"{prefix}{port}"):
                    return True
            elif entry.lower() in (host, f"{prefix}{port}") or (port is None and entry.lower().startswith(prefix)):
                return True
        return False

    @property
    def ignores_some(self) -> bool:
        return bool(self.ignore_hosts or self.ignore_localhost or self.before_record_request)

    def ignores_url(self, url: str) -> bool:
        return bool(self.ignore_hosts or self.ignore_localhost) and self.ignores(*address_of(url)[1:3])

    @property
    def filters_requests(self) -> bool:
        return bool(self.filter_query_parameters or self.filter_post_data_parameters or self.before_record_request)

    @cached_property
    def uses_vcrpy_filters(self) -> bool:
        hooks = (getattr(self, name) for name in VCRPY_FILTERS)
        return any(hooks) or any(map(callable, self.match_on)) or "headers" in self.match_on


_NAMES = [field.name for field in fields(Options)]
VCRPY_FILTERS = [name for name in _NAMES if name.startswith(("filter_", "before_record_"))]
_FLAGS = [field.name for field in fields(Options) if field.type in (bool, bool | None)]
# vcrpy's options that we lack, with the values that ask for what we do anyway.
_VCRPY_ONLY: dict[str, tuple[tuple[Any, ...], str]] = {
    "decode_compressed_response": ((True,), "responses are always stored decompressed"),
    "record_on_exception": ((True,), "a block that fails keeps its new recordings"),
    "serializer": (("json", "llmcassette"), "YAML cassettes are read, but new ones are JSON"),
    "inject_cassette": ((False,), "the llm_cassette fixture gives a test its cassette"),
    "filter_nested_post_data_parameters": ((False,), "use before_record_request for nested fields"),
    **dict.fromkeys(("custom_patches", "skip_patchers"), (((), []), "every supported client is intercepted")),
}


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _is_name_or_pattern(item: Any) -> bool:
    return isinstance(item.pattern if isinstance(item, re.Pattern) else item, str) and item != ""


_FILTER = (lambda item: isinstance(item, str) or _is_pair(item), "names or (name, replacement) pairs")
_LISTS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "ignore": (_is_name_or_pattern, "dotted paths or compiled patterns"),
    "keep_headers": (lambda item: isinstance(item, str), "header names"),
    "match_on": (lambda item: isinstance(item, str) or callable(item), "matcher names or functions"),
    "ignore_hosts": (_is_name_or_pattern, "host names or compiled patterns"),
    "filter_headers": _FILTER,
    "filter_query_parameters": _FILTER,
    "filter_post_data_parameters": _FILTER,
    "filter_sensitive_data": (_is_pair, "(placeholder, value) pairs"),
    "before_record_request": (callable, "functions"),
    "before_record_response": (callable, "functions"),
}


def options_from(given: Mapping[str, Any]) -> Options:
    """`given` comes from `checked`. Most tests use the same options, and so share one matcher and its caches."""
    try:
        return _shared_options(*given.items())
    except TypeError:  # a value that cannot be hashed
        return Options(**given)


@lru_cache(maxsize=32)
def _shared_options(*items: tuple[str, Any]) -> Options:
    return Options(**dict(items))


def checked(given: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments for `Options`. None stands for the default."""
    for name, value in given.items():
        if name in _VCRPY_ONLY:
            accepted, reason = _VCRPY_ONLY[name]
            if value is not None and value not in accepted:
                raise CassetteError(f"the option {name} can only be {accepted[0]!r}: {reason}")
        elif name not in _NAMES:
            raise unknown("option", str(name), _NAMES)
    return {name: _value(name, value) for name, value in given.items() if value is not None and name in _NAMES}


def _value(name: str, value: Any) -> Any:
    if name == "record_mode":
        return parse_mode(value)
    if name == "bind":
        return checked_bind(value)
    if name == "timing" and isinstance(value, int | float) and 0 <= value < math.inf:
        return None if value is False else float(value)
    if name in _LISTS:
        return _items(name, value)
    if name == "faults":
        return _faults(value)
    if name in _FLAGS and value in (True, False):
        return bool(value)
    if name == "chunk_delay" and isinstance(value, int | float) and 0 <= value < math.inf:
        return value
    if (name == "max_calls" and type(value) is int and value >= 0) or (name == "judge" and callable(value)):
        return value
    if name == "cassette_library_dir" and isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    expected = {"chunk_delay": "a number of seconds, 0 or more", "cassette_library_dir": "a path"}
    expected |= {"max_calls": "a whole number, 0 or more", "judge": "a function of two recordings"}
    expected |= {"timing": "True, False or a number, 0 or more"}
    raise CassetteError(f"the option {name} must be {expected.get(name, 'True or False')}, not {value!r}")


def _faults(value: Any) -> tuple[tuple[int, Checked], ...]:
    pairs = tuple(value.items()) if isinstance(value, Mapping) else value
    if not isinstance(pairs, tuple) or not all(
        _is_pair(each) and type(each[0]) is int and each[0] > 0 for each in pairs
    ):
        raise CassetteError(f"the option faults must be a dict from calls' numbers, from 1, to steps, not {value!r}")
    return tuple((number, checked_step(step)) for number, step in pairs)


def _items(name: str, value: Any) -> tuple[Any, ...]:
    if isinstance(value, Mapping):
        value = value.items()
    items = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    is_valid, expected = _LISTS[name]
    for item in items:
        if not is_valid(item):
            raise CassetteError(f"the option {name} must be a list of {expected}, but holds a {type(item).__name__}")
        if name == "match_on" and isinstance(item, str) and item not in ASPECTS:
            raise unknown("matcher", item, list(ASPECTS))
    if name == "keep_headers":
        return tuple(item.lower() for item in items)
    return tuple(tuple(item) if isinstance(item, list) else item for item in items)


def items_in(line: str) -> list[Any]:
    """A list's items as an ini file or a flag gives them: words, or `re:` and a regular expression."""
    if line.startswith("re:"):
        return [re.compile(line[3:])]
    return [BY_NAME.get(word, word) for word in re.split(r"[,\s]+", line) if word]
