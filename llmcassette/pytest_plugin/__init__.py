"""The pytest plugin. Every suite loads it, so it imports the rest of the package only when a test needs it."""

from collections.abc import Generator, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pytest

from ..core import test_context
from . import import_keys, marked_test_end, settings
from .budget import RunBudget
from .collected import CollectedTests
from .current_test import CONFIG_FIXTURE, CURRENT_TEST, CurrentTest
from .dormant import DORMANT, DormantPlugins
from .identity import decoration_on, fixtures_of, id_of, is_covered
from .miss_reports import MissReports
from .outcomes import Outcomes
from .stray_connections import StrayConnections
from .summary import Summary

if TYPE_CHECKING:
    from _pytest.fixtures import FixtureDef

    from ..cassette import Cassette

pytest_plugins = ["llmcassette.interop.vcr.flag"]

_COVERING = ("llm_cassette", "_llmcassette_bound")  # our fixtures, in their order
_COVERED = pytest.StashKey[list[pytest.Item]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    settings.declare(parser)


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, None]:
    import_keys.place_if_needed(early_config, early_config.known_args_namespace)
    yield


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "llmcassette(path=None, **options): record and replay a test and its fixtures")
    run = _run(config)
    options = settings.ini_options(config)
    if config.option.llm_block_network:
        options["block_network"] = True
    outcomes, collected = Outcomes(), CollectedTests(run)
    dormant = config.stash[DORMANT] = DormantPlugins(config)
    current = config.stash[CURRENT_TEST] = CurrentTest(config, run, options, outcomes, collected, dormant)
    previous, test_context.current = test_context.current, current.context
    config.add_cleanup(lambda: setattr(test_context, "current", previous))
    strays = StrayConnections(config, current)
    for plugin in (current, outcomes, collected, Summary(config, current, collected, strays)):
        config.pluginmanager.register(plugin)
    dormant.add(marked_test_end)
    if strays.is_watching:
        dormant.add(strays)
    dormant.add(MissReports(config))
    if strays.was_asked_for:
        dormant.wake()


def _run(config: pytest.Config) -> test_context.Run:
    budget = None
    if config.option.llm_max_calls is not None:
        budget = RunBudget(config, config.option.llm_max_calls)
        config.pluginmanager.register(budget)
    return test_context.Run(
        root=str(config.rootpath),
        here=str(config.invocation_params.dir),
        mode=settings.flag_mode(config.option),
        rewrites=config.getoption("--record-mode", None) == "rewrite",
        other_mode=settings.other_mode(config, config.option),
        has_summary=True,
        spend=budget.spend if budget else None,
    )


def pytest_collectstart(collector: pytest.Collector) -> None:
    if isinstance(collector, pytest.Module):
        import_keys.place_if_needed(collector.config, collector.config.option, collector.path)


def pytest_collection_finish(session: pytest.Session) -> None:
    import_keys.release(session.config)
    session.config.stash[CURRENT_TEST].run.selected.update(map(id_of, session.items))
    session.stash[_COVERED] = [item for item in session.items if is_covered(item)]
    if session.stash[_COVERED]:
        session.config.stash[DORMANT].wake()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Our fixtures go first, whatever the scope of the others, so that they cover them."""
    item.config.stash[CURRENT_TEST].begin_attempt(item)
    if not hasattr(item, "fixturenames"):  # another plugin's kind of test
        if is_covered(item):
            from .marked_arguments import arguments_of, open_block

            open_block(item, arguments_of(item)).assembly.bind_fixtures()
        return
    ours = [CONFIG_FIXTURE] if _may_override_config(item.parent) else []
    if is_covered(item):
        ours += _COVERING
    elif item.fixturenames and decoration_on(item):
        ours.append("_llmcassette_keys")
    # A new list, since the cases of a parametrized test share theirs.
    if ours:
        item.config.stash[DORMANT].wake()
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
    from ..cassette import Cassette
    from .marked_arguments import arguments_of, open_block

    arguments = arguments_of(request.node)
    block = open_block(request.node, arguments)
    yield Cassette(arguments, block)
    block.detach()


@pytest.fixture
def _llmcassette_bound(request: pytest.FixtureRequest) -> None:
    """The fixtures that `bind` names are set up within the cassette, as all others are."""
    if block := request.config.stash[CURRENT_TEST].block:
        block.assembly.bind_fixtures()


@pytest.fixture
def _llmcassette_keys(request: pytest.FixtureRequest) -> Iterator[None]:
    """A script does not cover fixtures, but a client that one of them builds needs no key either."""
    from .marked_arguments import place_keys

    release = place_keys(request.node)
    yield
    release()


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(
    fixturedef: "FixtureDef[object]", request: pytest.FixtureRequest
) -> Generator[None, Any, None]:
    current = request.config.stash[CURRENT_TEST]
    if fixturedef.scope == "function":
        outcome = yield
        if not outcome.excinfo and not current.block and _was_just_marked(request.node):
            try:
                for name in _COVERING:
                    request.getfixturevalue(name)
            except BaseException as error:
                outcome.force_exception(error)
        return
    item = current.item if current.block else _covered_test_needing(fixturedef.argname, request)
    with current.for_no_test():
        if item and fixturedef.argname != CONFIG_FIXTURE:
            from .shared_fixtures import in_own_cassettes

            yield from in_own_cassettes(item, fixturedef, request)
        else:
            yield


def _was_just_marked(item: pytest.Item) -> bool:
    """A fixture may give its test our marker, after the test's fixtures were chosen."""
    return "llm_cassette" not in fixtures_of(item) and is_covered(item)


def _covered_test_needing(fixture: str, request: pytest.FixtureRequest) -> pytest.Item | None:
    """An unmarked test may be the first to need a fixture that a marked one needs too."""
    for item in request.session.stash.get(_COVERED, ()):
        if fixture in fixtures_of(item) and request.node in item.listchain():
            return item
    return None
