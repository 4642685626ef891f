"""`--llm-vcr` and `--llm-vcr-strict`. Without them, no other hook runs and nothing more is imported."""

import argparse

import pytest

_NAME = "llmcassette-vcr"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("llmcassette")
    for name, text in (
        ("vcr", "run a vcrpy suite unchanged, and name the tests whose answers were recorded for another body"),
        ("vcr_strict", "the same as --llm-vcr, and fail those tests"),
    ):
        group.addoption(f"--llm-{name.replace('_', '-')}", action="store_true", help=text)
        parser.addini(f"llmcassette_{name}", text, type="bool", default=False)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest file may apply `use_cassette` while it is imported."""
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    _start(config, config.option)


def _start(config: pytest.Config, arguments: argparse.Namespace) -> None:
    try:
        is_strict = config.getini("llmcassette_vcr_strict") or arguments.llm_vcr_strict
        is_on = config.getini("llmcassette_vcr") or arguments.llm_vcr or is_strict
    except (ValueError, TypeError) as error:
        raise pytest.UsageError(f"llmcassette_vcr and llmcassette_vcr_strict are true or false: {error}") from None
    if is_on and not config.pluginmanager.has_plugin(_NAME):
        from .report import ChangedBodies
        from .takeover import Takeover

        report = ChangedBodies(config, is_strict=is_strict)
        config.pluginmanager.register(report, _NAME)
        config.add_cleanup(Takeover(report.note).undo)
