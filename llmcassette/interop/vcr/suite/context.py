"""What `use_cassette` returns under `--llm-vcr`: it opens one of our blocks in place of vcrpy's patches."""

import inspect
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import islice
from typing import Any
from unittest import mock

import vcr.patch
from msgspec.structs import replace
from vcr.cassette import Cassette, CassetteContextDecorator
from vcr.record_mode import RecordMode
from vcr.stubs import VCRConnection

from ....assembly import Assembly
from ....block import Block
from ....core import modes, test_context
from ....core.proof import Doubt
from ....core.store import Snapshot
from ....core.test_context import TestContext
from ....errors import CassetteError
from ....options import Options, checked
from ....session_setup import Setup
from ....stages.ignored_hosts import IgnoredHosts
from ....storage.location import Location
from ....transports import open_cassettes
from ....transports.http.dispatch import Call
from . import private_names
from .cassette import SuiteCassette
from .source import OnChangedBody, SuiteSource

# Our patches let these transports run their application, which a suite that replays its answers may be unable to do.
_APPLICATIONS = ("WSGITransport", "ASGITransport", "_TestClientTransport")
_OWNERS = (*_APPLICATIONS, "Client", "AsyncClient")


def context_class(on_changed_body: OnChangedBody, to_rewrite: set[str]) -> type:
    """A class, since vcrpy makes another of its kind for each call of a decorated function."""
    private_names.check()
    owners: dict[str, str] = {}  # for each file of ours, the suite's path that it stands for

    class Context(CassetteContextDecorator):  # type: ignore[misc]
        _open: ExitStack | None = None

        def __enter__(self) -> Any:
            assert self._open is None, "Cassette already open."
            options = dict(self._args_getter())
            own = {name: options.pop(name) for name in self._non_cassette_arguments if name in options}
            if "path" not in options:
                raise TypeError("use_cassette() needs a path, unless it decorates a function")
            if transformer := own.get("path_transformer"):
                options["path"] = transformer(options["path"])
            path = os.path.abspath(options["path"])
            cassette = _cassette_class(self.cls).load(**options, starts_anew=path in to_rewrite)
            to_rewrite.discard(path)
            ours = cassette.location.path
            if (owner := owners.setdefault(ours, path)) != path and os.path.exists(ours) and ours not in (owner, path):
                raise CassetteError(f"{path} and {owner} would both be stored in {ours}. Rename one of them.")
            assembly, source = _assembled(cassette, test_context.current(), on_changed_body)

            def forget_if_failed(kind: object, *_: object) -> None:
                source.saves = source.saves and (not kind or own.get("record_on_exception", True))

            with ExitStack() as stack:
                _intercept(assembly, source, stack)
                # vcrpy puts the patchers in place, since it knows how its threads share them.
                stack.enter_context(contextmanager(self._patch_generator)(cassette))
                stack.push(forget_if_failed)
                self._open = stack.pop_all()
            return cassette

        def __exit__(self, *error: Any) -> None:
            __tracebackhide__ = True
            stack, self._open = self._open, None
            if stack:
                stack.__exit__(*error)

    return Context


@cache
def _cassette_class(given: type) -> Any:
    return SuiteCassette if given is Cassette else type(given.__name__, (SuiteCassette, given), {})


def _assembled(cassette: SuiteCassette, test: TestContext, on_changed: OnChangedBody) -> tuple[Assembly, SuiteSource]:
    asked = test.run.mode or modes.mode_from_environment()
    if asked in ("once", "none", "new_episodes", "all"):
        cassette.record_mode = RecordMode(asked)
    elif asked and asked != "off":
        raise CassetteError(f"vcrpy has no record mode {asked!r}: it needs the llmcassette marker, not --llm-vcr")
    if asked != "off":
        cassette.check_files()
    suite = Options(**checked(test.options))
    source = SuiteSource(cassette, on_changed, is_off=asked == "off", blocks_network=suite.block_network)
    setup = Setup(
        options=Options(
            placeholder_keys=False, match_on=("body",), ignore=suite.ignore, block_network=suite.block_network
        ),
        mode="off" if asked == "off" else "none" if cassette.write_protected else "new_episodes",
        test=test,
        location=Location(cassette.source_path()),
        loaded=Snapshot([origin.recording for origin in cassette.origins.values() if origin.recording]),
        source=source,
    )
    assembly = Assembly(setup)
    assembly.terms = replace(assembly.terms, websockets="none", records_all=False)
    # vcrpy lets through what it does not intercept, so that is only named.
    assembly.watch.ignored = IgnoredHosts(suite.ignore_hosts, suite.ignore_localhost)
    assembly.watch.allows_models = True
    cassette.secrets, source.matcher = assembly.secrets, assembly.rules.matcher
    source.on_miss = partial(setup.proof.doubt, Doubt.MISSED)
    return assembly, source


def _intercept(assembly: Assembly, source: SuiteSource, stack: ExitStack) -> None:
    if getattr(source.cassette, "skip_patchers", ()):  # our patches cannot be left off for one library
        stack.push(lambda kind, *_: assembly.close(succeeded=not kind))
        stack.enter_context(open_cassettes.within_vcrpy())
    else:
        stack.enter_context(Block(assembly, ambient=True))
        source.cassette.patchers = partial(_patchers_beside_ours, source)


def _patchers_beside_ours(source: SuiteSource, builder: Any) -> Iterator[Any]:
    """So that the same calls reach the cassette as on this release of vcrpy."""
    # A stub for a connection class is not needed: we patch the methods that it inherits.
    custom = [each for each in source.cassette.custom_patches if VCRConnection not in getattr(each[2], "__mro__", ())]
    yield from builder._build_patchers_from_mock_triples(custom)
    yield _following_force_reset(source)
    for name in ("httpx", "httpx2"):
        if patchers := getattr(builder, f"_{name}", None):
            wanted = (each for each in patchers() if each.getter().__name__ in _OWNERS)
            for patcher in islice(wanted, 2):  # after these two, it would search the disk for libraries each time
                if patcher.attribute == "_send_single_request":  # vcrpy 7 patches clients, not transports
                    patcher.new = _only_for_applications(patcher.new, getattr(patcher.getter(), patcher.attribute))
                yield patcher
        elif transport := getattr(sys.modules.get(name), "MockTransport", None):  # vcrpy 8.0 and 8.1 patch httpcore
            for method in ("handle_request", "handle_async_request"):
                yield mock.patch.object(transport, method, _passing(getattr(transport, method)))


def _following_force_reset(source: SuiteSource) -> Any:
    """With it, a suite leaves its cassette for a moment: in one thread since vcrpy 10, and in all before that."""
    if below := getattr(vcr.patch, "reset_connections", None):
        return mock.patch.object(vcr.patch, "reset_connections", partial(_reset_in_this_thread, below))
    resets = vcr.patch.reset_patchers
    return mock.patch.object(
        vcr.patch, "reset_patchers", lambda: [*resets(), mock.patch.object(source, "is_off", True)]
    )


@contextmanager
def _reset_in_this_thread(below: Any, *, transports: bool = False) -> Iterator[None]:
    """Without `transports`, it is one of vcrpy's stubs that asks."""
    with below(transports=transports), ExitStack() as stack:
        for cassette in open_cassettes.all_open():
            if transports and isinstance(source := getattr(cassette.session, "source", None), SuiteSource):
                stack.enter_context(source.left_by_this_thread())
        yield


def _passing(below: Any) -> Any:
    """For a transport that vcrpy would not have seen. Our patch passes on a call that is already being sent."""

    def handle(transport: Any, request: Any) -> Any:
        with Call(request.method, str(request.url), {}).sending():
            return below(transport, request)

    async def handle_async(transport: Any, request: Any) -> Any:
        with Call(request.method, str(request.url), {}).sending():
            return await below(transport, request)

    return handle_async if inspect.iscoroutinefunction(below) else handle


def _only_for_applications(stub: Any, real: Any) -> Any:
    def send(client: Any, request: Any) -> Any:
        is_application = type(client._transport_for_url(request.url)).__name__ in _APPLICATIONS
        return (stub if is_application else real)(client, request)

    return send
