"""The pytest plugin. Every suite loads it, so it imports the rest of the package only when a test needs it."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pytest

from ..core import test_context
from . import closing, import_keys, settings
from .budget import Budget
from .misses import Misses
from .network import Network
from .progress import Progress
from .running import CONFIG_FIXTURE, RUNNING, Running
from .tracker import Tracker

if TYPE_CHECKING:
    from ..cassette import Cassette

pytest_plugins = ["llmcassette.interop.vcr.flag"]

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
    running = config.stash[RUNNING] = Running(run, options, config)
    previous, test_context.current = test_context.current, running.context
    config.add_cleanup(lambda: setattr(test_context, "current", previous))
    network, misses = Network(config, running), Misses(config)
    progress = Progress(running, network)
    config.pluginmanager.register(Tracker(config, running, progress, misses))
    running.dormant += [closing, *[network] * network.is_watching, misses, progress]
    if network.was_asked_for:
        running.wake()


def pytest_collectstart(collector: pytest.Collector) -> None:
    if isinstance(collector, pytest.Module):
        import_keys.place_if_needed(collector.config, collector.config.option, collector.path)


def pytest_collection_finish(session: pytest.Session) -> None:
    import_keys.release(session.config)
    session.config.stash[RUNNING].run.selected.update(item.nodeid for item in session.items)
    session.stash[_COVERED] = [item for item in session.items if _is_covered(item)]
    if session.stash[_COVERED]:
        session.config.stash[RUNNING].wake()


def _is_covered(item: pytest.Item) -> bool:
    if not isinstance(item, pytest.Function):
        return False
    node: Any = item
    while node and not node.own_markers:  # most tests have none, and pytest is slow to find that out
        node = node.parent
    return "llm_cassette" in item.fixturenames or bool(node and node.get_closest_marker("llmcassette"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Our fixtures go first, whatever the scope of the others, so that they cover them."""
    if not isinstance(item, pytest.Function):
        return
    ours = [CONFIG_FIXTURE] if _may_override_config(item.parent) else []
    if _is_covered(item):
        ours.append("llm_cassette")
    elif item.fixturenames and hasattr(item.function, "_llmcassette"):
        ours.append("_llmcassette_keys")
    # A new list, since the cases of a parametrized test share theirs.
    if ours:
        item.config.stash[RUNNING].wake()
        item.fixturenames = ours + [name for name in item.fixturenames if name not in ours]


@lru_cache(maxsize=1)  # tests come module by module
def _may_override_config(parent: Any) -> bool:
    """Our own gives no options, and asking for it would cost every test of every suite."""
    try:
        place = parent if pytest.version_tuple >= (8, 1) else parent.nodeid
        return len(parent.session._fixturemanager.getfixturedefs(CONFIG_FIXTURE, place)) != 1
    except (AttributeError, TypeError):  # pytest has changed what is private
        return True


@pytest.fixture(scope="session")
def llmcassette_config() -> dict[str, Any]:
    """Override this to give options to every cassette."""
    return {}


@pytest.fixture
def llm_cassette(request: pytest.FixtureRequest) -> "Iterator[Cassette]":
    """The test's cassette, open for the test and its fixtures."""
    from ..block import Block
    from ..cassette import Cassette
    from .covering import arguments_of

    running, arguments = request.config.stash[RUNNING], arguments_of(request.node)
    block = request.node.stash[closing.BLOCK] = Block(arguments.assembled(running.context()), ambient=True)
    running.is_covered = True
    yield Cassette(arguments, block)
    running.is_covered = False
    block.detach()


@pytest.fixture
def _llmcassette_keys(request: pytest.FixtureRequest) -> Iterator[None]:
    """The decorator does not cover fixtures, but a client that one of them builds needs no key either."""
    from .covering import keys_of

    release = keys_of(request.node)
    yield
    release()


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, Any, None]:
    running = request.config.stash[RUNNING]
    if fixturedef.scope == "function":
        outcome = yield
        # The fixture may have given the test our marker.
        is_uncovered = not running.is_covered and "llm_cassette" not in getattr(request.node, "fixturenames", ())
        if is_uncovered and not outcome.excinfo and _is_covered(request.node):
            try:
                request.getfixturevalue("llm_cassette")
            except BaseException as error:
                outcome.force_exception(error)
        return
    # An unmarked test may be the first to need a fixture that a marked one needs too.
    needing = (item for item in request.session.stash.get(_COVERED, ()) if fixturedef.argname in item.fixturenames)
    item = running.item if running.is_covered else next((i for i in needing if request.node in i.listchain()), None)
    with running.for_no_test():
        if item and fixturedef.argname != CONFIG_FIXTURE:
            from .covering import shared_fixture

            yield from shared_fixture(item, fixturedef, request)
        else:
            yield
