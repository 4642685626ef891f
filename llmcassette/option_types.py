"""The options of `use` as a caller may give them, for type checkers and editors. `options.py` checks them."""

import re
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

from .options import Judge
from .stages.steps.responses import Step
from .storage.location import StrPath

Item = TypeVar("Item")
Several: TypeAlias = Item | Iterable[Item] | None
Function: TypeAlias = Callable[..., object]
Filters: TypeAlias = Several[str | tuple[str, object]]


class GivenOptions(TypedDict, total=False):
    """None stands for an option's default."""

    record_mode: str | Enum | None
    """When calls go live: "once", "none", "new_episodes", "changed", "all", "verify" or "off"."""
    cassette_library_dir: StrPath | None
    """The folder that paths start from."""

    ignore: Several[str | re.Pattern[str]]
    """What not to compare: dotted paths, names of headers, "host", "stream", and compiled patterns such as `DATE`."""
    bind: Several[object]
    """Values that change with each run, in answers too: compiled patterns, `{name: value}`, or names of fixtures."""
    match_on: Several[str | Function]
    """vcrpy's matcher names, or functions of two requests."""
    allow_playback_repeats: bool | None
    """Repeat the last answer once a request's recordings are used up."""

    tools: Several[object]
    """Functions and methods to record, as if they were marked with `@llmcassette.tool`."""

    normalize: bool | None
    """Replace the ids and times in answers with stable ones. True by default."""
    record_errors: bool | None
    """Also store temporary failures, such as a 429 or a timeout."""
    record_websockets: bool | None
    """Record every WebSocket, not only those to models."""
    keep_headers: Several[str]
    """More response headers to store."""
    drop_unused_requests: bool | None
    """Delete the recordings that a passing run did not need."""

    chunk_delay: float | None
    """Seconds between replayed chunks."""
    timing: float | None
    """True stores each delay and replays at that pace. A number scales the delays."""
    faults: Mapping[int, Step] | None
    """What the nth model call gets in place of its answer, as in `{1: steps.error(429)}`."""
    stable_prefix: bool | None
    """Fail if a conversation defeats the provider's prompt cache."""
    judge: Judge | None
    """In mode "verify", it gets the old and the new recording of a reworded answer. A false result fails."""

    placeholder_keys: bool | None
    """Fill in missing key variables, so that a replay needs no key. True by default."""
    live: Several[str]
    """What is neither recorded nor replayed: "models", "tools", "mcp", "other", or a tool's or server's name."""
    ignore_hosts: Several[str | re.Pattern[str]]
    """Hosts, or `host:port`, whose calls go live."""
    ignore_localhost: bool | None
    """Let all calls to loopback go live."""
    block_network: bool | None
    """Make any connection that is not recorded a miss."""
    max_calls: int | None
    """The most live calls. The next is a miss."""

    filter_headers: Filters
    """Request headers to take out or replace, as in vcrpy."""
    filter_query_parameters: Filters
    """Query parameters to take out or replace, as in vcrpy."""
    filter_post_data_parameters: Filters
    """Fields of a request's body to take out or replace, as in vcrpy."""
    filter_sensitive_data: Iterable[tuple[str, object]] | Mapping[str, object] | None
    """Pairs of a placeholder and a value. The file holds the placeholder, and a replay puts the value back."""
    before_record_request: Several[Function]
    """vcrpy's hook for requests."""
    before_record_response: Several[Function]
    """vcrpy's hook for responses."""

    # vcrpy's options, with the values that ask for what we do anyway.
    decode_compressed_response: Literal[True] | None
    record_on_exception: Literal[True] | None
    serializer: Literal["json", "llmcassette"] | None
    inject_cassette: Literal[False] | None
    filter_nested_post_data_parameters: Literal[False] | None
    custom_patches: Iterable[Any] | None
    skip_patchers: Iterable[Any] | None
