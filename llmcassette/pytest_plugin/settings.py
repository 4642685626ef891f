"""The plugin's flags and ini options."""

import argparse
import os
import re
from collections.abc import Mapping
from typing import Any

import pytest

from ..core import modes
from ..errors import CassetteError
from ..options import INI_FORMS, items_in


def declare(parser: pytest.Parser) -> None:
    group = parser.getgroup("llmcassette")
    group.addoption(
        "--llm-record", metavar="MODE", help="the record mode: once, none, new_episodes, changed, all, verify or off"
    )
    group.addoption("--llm-strict", action="store_true", help="fail if a passing test left recordings unplayed")
    group.addoption("--llm-prune", action="store_true", help="delete cassettes and recordings that no test uses")
    group.addoption("--llm-block-network", action="store_true", help="fail on any connection that is not recorded")
    group.addoption("--llm-max-calls", type=int, metavar="N", help="the most live calls that the whole run may make")
    for name, form in INI_FORMS.items():
        kind: Any = form if form in ("bool", "linelist") else "string"
        parser.addini(f"llmcassette_{name}", f"the {name} option of every cassette", type=kind, default=None)


def flag_mode(arguments: argparse.Namespace) -> modes.Mode | None:
    try:
        return modes.parse_mode(arguments.llm_record, "--llm-record mode") if arguments.llm_record else None
    except CassetteError as error:
        raise pytest.UsageError(str(error)) from None


def ini_options(config: pytest.Config) -> dict[str, Any]:
    options = {}
    for name in INI_FORMS:
        try:
            if (value := config.getini(f"llmcassette_{name}")) not in (None, "", []):
                options[name] = _value(config, name, value)
        except (CassetteError, ValueError, TypeError, re.error) as error:
            raise pytest.UsageError(f"llmcassette_{name}: {error}") from None
    return options


def _value(config: pytest.Config, name: str, value: Any) -> object:
    match INI_FORMS[name]:
        case "mode":
            return modes.parse_mode(value)
        case "count":
            return int(value)
        case "number":
            return value.lower() == "true" if value.lower() in ("true", "false") else float(value)
        case "path":
            return str(config.rootpath / value)
        case "linelist":
            return [item for line in value for item in items_in(line)]
    return value


def other_mode(config: pytest.Config, arguments: argparse.Namespace) -> modes.Mode | None:
    """pytest-recording's `--record-mode=none`, if it was given. In some of its releases, that is the default too."""
    given = [*config.invocation_params.args, *config.getini("addopts"), os.environ.get("PYTEST_ADDOPTS", "")]
    is_given = any("--record-mode" in str(each) for each in given)
    return "none" if is_given and getattr(arguments, "record_mode", None) == "none" else None


def given_mode(config: pytest.Config, arguments: argparse.Namespace, options: Mapping[str, Any]) -> modes.Mode | None:
    """The mode of a cassette without one of its own, unless that is the default."""
    mode = flag_mode(arguments) or modes.mode_from_environment() or options.get("record_mode")
    return mode or other_mode(config, arguments)
