"""Placeholder keys while test modules are imported, for clients that are built at import time."""

import argparse
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

from ..core import modes
from ..errors import CassetteError
from . import settings

_RELEASE = pytest.StashKey[Callable[[], None]]()
_OWN_LIVE_MODE = re.compile(rb"""record_mode\s*=\s*(?!["'](?:none|replay)["'])\S""")  # which beats all but the flag


def place_if_needed(config: pytest.Config, arguments: argparse.Namespace, module: Path | None = None) -> None:
    """In mode `none`. Where only `CI` implies it, a suite must be seen to use us before its environment is touched."""
    options = settings.ini_options(config)
    with suppress(CassetteError):  # the first cassette reports a bad variable
        asked = settings.given_mode(config, arguments, options)
        if (asked or modes.default_mode()) != "none" or not options.get("placeholder_keys", True):
            return
        source = _source(module) if module else b""
        sources = [source] if module else map(_source, _nearby(config, arguments))
        if asked or _RELEASE in config.stash or any(map(_mentions_us, sources)):
            from ..stages import placeholder_keys

            if _RELEASE in config.stash:
                config.stash[_RELEASE]()
            may_go_live = settings.flag_mode(arguments) != "none" and bool(_OWN_LIVE_MODE.search(source))
            names = _unclaimed(placeholder_keys.main_variables(may_go_live=may_go_live, on_import=True), config, source)
            config.stash[_RELEASE] = placeholder_keys.place(names)
            config.add_cleanup(config.stash[_RELEASE])


def _mentions_us(source: bytes) -> bool:
    return b"llmcassette" in source or b"llm_cassette" in source


def _unclaimed(variables: list[str], config: pytest.Config, source: bytes) -> list[str]:
    """A module that skips for want of a key must see that it is missing, and python-dotenv fills only gaps."""
    claims = source if b"skip" in source else b""
    if (dotenv := _source(config.rootpath / ".env")) and find_spec("dotenv"):
        claims = dotenv + claims
    return [name for name in variables if name.encode() not in claims]


def release(config: pytest.Config) -> None:
    if _RELEASE in config.stash:
        config.stash[_RELEASE]()
        from ..transports.install import install

        install()  # so that such a client cannot go live, even outside a cassette


def _nearby(config: pytest.Config, arguments: argparse.Namespace) -> Iterable[Path]:
    """The test files beside the conftest files that pytest loads first."""
    given = [config.invocation_params.dir / name.partition("::")[0] for name in arguments.file_or_dir]
    for path in given or [config.rootpath / name for name in config.getini("testpaths") or [".", "tests", "test"]]:
        with suppress(OSError):
            yield from [*path.glob("*test*.py"), *path.glob("test*/*.py")] if path.is_dir() else [path]


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
