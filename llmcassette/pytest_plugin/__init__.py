"""The pytest plugin. Every suite loads it, so it imports the rest of the package only when a test needs it."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pytest

from ..session import test_context
from . import import_keys, settings
from .budget import Budget
from .misses import Misses
from .network import Network
from .running import CONFIG_FIXTURE, RUNNING, Running
from .tracker import Tracker

if TYPE_CHECKING:
    from ..cassette import Cassette

pytest_plugins = [f"{__name__}.vcr_flag"]

_BLOCK = pytest.StashKey[Any]()
_COVERED = pytest.StashKey[list[Any]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.declare(parser)


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    import_keys.place_if_needed(early_config, early_config.known_args_namespace)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "llmcassette(path=None, **options): record and replay a test and its fixtures")
    rewrites = config.getoption("--record-mode", None) == "rewrite"
    mode, other_mode = settings.flag_mode(config.option), settings.other_mode(config, config.option)
    run = test_context.Run(str(config.rootpath), mode, rewrites, other_mode, has_summary=True)
    if config.option.llm_max_calls is not None:
        config.pluginmanager.register(budget := Budget(config, config.option.llm_max_calls))
        run = replace(run, spend=budget.spend)
    options = settings.ini_options(config) | ({"block_network": True} if config.option.llm_block_network else {})
    running = config.stash[RUNNING] = Running(run, options)
    previous, test_context.current = test_context.current, running.context
    config.add_cleanup(lambda: setattr(test_context, "current", previous))
    if (network := Network(config, running)).is_watching:  # else its hooks would only slow each test
        config.pluginmanager.register(network)
    config.pluginmanager.register(misses := Misses(config))
    config.pluginmanager.register(Tracker(config, running, network, misses))


def pytest_collectstart(collector: pytest.Collector) -> None:
    if isinstance(collector, pytest.Module):
        import_keys.place_if_needed(collector.config, collector.config.option, collector.path)


def pytest_collection_finish(session: pytest.Session) -> None:
    import_keys.release(session.config)
    session.config.stash[RUNNING].run.selected.update(item.nodeid for item in session.items)
    session.stash[_COVERED] = [item for item in session.items if _is_covered(item)]


def _is_covered(item: pytest.Item) -> bool:
    return isinstance(item, pytest.Function) and bool(
        item.get_closest_marker("llmcassette") or "llm_cassette" in item.fixturenames
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Our fixtures go first, whatever the scope of the others, so that they cover them."""
    if not isinstance(item, pytest.Function):
        return
    ours = [CONFIG_FIXTURE] if _may_override_config(item.session) else []
    if _is_covered(item):
        ours.append("llm_cassette")
    elif hasattr(item.function, "_llmcassette") and item.fixturenames:
        ours.append("_llmcassette_keys")
    # A new list, since the cases of a parametrized test share theirs.
    if ours:
        item.fixturenames = ours + [name for name in item.fixturenames if name not in ours]


def _may_override_config(session: pytest.Session) -> bool:
    """Our own gives no options, and asking for it would cost every test of every suite."""
    definitions = getattr(getattr(session, "_fixturemanager", None), "_arg2fixturedefs", {})
    return len(definitions.get(CONFIG_FIXTURE, ())) != 1


@pytest.fixture(scope="session")
def llmcassette_config() -> dict[str, Any]:
    """Override this to give options to every cassette."""
    return {}


@pytest.fixture
def llm_cassette(request: pytest.FixtureRequest) -> "Iterator[Cassette]":
    """The test's cassette, open for the test and its fixtures."""
    from ..cassette import Cassette
    from ..transports.block import Block
    from .covering import template_of

    running, template = request.config.stash[RUNNING], template_of(request.node)
    block = request.node.stash[_BLOCK] = Block(template.session(running.context()), ambient=True)
    running.is_covered = True
    yield Cassette(template, block)
    running.is_covered = False
    block.detach()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, Any, None]:
    """Only now is it known whether the test and all its fixtures ended well."""
    outcome = yield
    if block := item.stash.get(_BLOCK, None):
        del item.stash[_BLOCK]
        try:
            block.close(outcome.exception, failed=not item.config.stash[RUNNING].has_passed(item.nodeid))
        except BaseException as error:
            outcome.force_exception(error)


@pytest.fixture
def _llmcassette_keys(request: pytest.FixtureRequest) -> Iterator[None]:
    """The decorator does not cover fixtures, but a client that one of them builds needs no key either."""
    from .covering import keys_of

    release = keys_of(request.node)
    yield
    release()


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, Any, None]:
    if fixturedef.scope == "function":
        yield
        return
    running = request.config.stash[RUNNING]
    # An unmarked test may be the first to need a fixture that a marked one needs too.
    needing = (item for item in request.session.stash.get(_COVERED, ()) if fixturedef.argname in item.fixturenames)
    item = running.item if running.is_covered else next((i for i in needing if request.node in i.listchain()), None)
    with running.for_no_test():
        if item and fixturedef.argname != CONFIG_FIXTURE:
            from .covering import shared_fixture

            yield from shared_fixture(item, fixturedef, request)
        else:
            yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """A swallowed miss fails the test itself, not its teardown."""
    outcome = yield
    if block := item.stash.get(_BLOCK, None):
        try:
            block.session.raise_swallowed(outcome.exception)
        except BaseException as error:
            outcome.force_exception(error)
