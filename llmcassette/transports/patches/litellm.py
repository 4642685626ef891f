"""LiteLLM's routes that are sent from Rust, beneath Python's sockets."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import CassetteError
from .. import open_cassettes, outside
from ..cassette_view import OpenCassette
from ..patching import Function, Target
from ..watch import Destination

_LOCAL_ROUTES = ("token_counter", "tokenizer", "messages")  # the last is sent through Python, when we ask for that
_lock = threading.Lock()
_diverted: list[OpenCassette] = []  # one entry for each call that is under way
_before: dict[str, str | None] = {}


def _sends_through_python(below: Function) -> Function:
    def sends_through_python(*args: Any, **kwargs: Any) -> Any:
        is_watched = open_cassettes.candidates() or open_cassettes.outlived() or outside.watch()
        return bool(is_watched) or below(*args, **kwargs)

    return sends_through_python


@contextmanager
def _through_proxy(route: str) -> Iterator[None]:
    """The other routes read the proxy variables at each call, so those name the cassette's proxy meanwhile."""
    if route in _LOCAL_ROUTES:
        yield
        return
    cassette = open_cassettes.current()
    if cassette is None or cassette.loaded is None:  # a worker process has no proxy of its own
        watches = [each.watch for each in (cassette, open_cassettes.outlived()) if each]
        for watch in filter(None, [*watches, outside.watch()]):
            watch.vet(Destination(f"of its {route} route", None, "litellm", is_model_call=True))
        yield
        return
    from ..processes.proxy import proxy_of

    try:
        proxy = proxy_of(cassette)
    except CassetteError as error:
        cassette.session.fail(f"LiteLLM sends its {route} route from Rust: {error}")
    variables, earlier_misses = proxy.variables, len(proxy.misses)
    with _lock:
        if _diverted and _diverted[0] is not cassette:
            cassette.session.fail(f"LiteLLM's {route} route can be used by only one cassette at a time.")
        if not _diverted:
            _before.update((name, os.environ.get(name)) for name in variables)
            os.environ.update(variables)
        _diverted.append(cassette)
    try:
        yield
    except Exception:
        if proxy.misses[earlier_misses:]:  # Rust has turned our 400 into an error of LiteLLM's
            raise proxy.misses[-1] from None
        raise
    finally:
        with _lock:
            _diverted.pop()
            while _before and not _diverted:
                name, value = _before.popitem()
                os.environ.pop(name, None)
                os.environ.update({} if value is None else {name: value})


def _attempt(below: Function) -> Function:
    def attempt(context: Any, *args: Any) -> Any:
        with _through_proxy(context.route.value):
            return below(context, *args)

    return attempt


def _attempt_async(below: Function) -> Function:
    async def attempt(context: Any, *args: Any) -> Any:
        with _through_proxy(context.route.value):
            return await below(context, *args)

    return attempt


TARGETS = [
    Target("litellm.rust_bridge.host.http_transport", "", "sends_through_python", _sends_through_python),
    Target("litellm.rust_bridge.runtime", "", "_attempt_native", _attempt),
    Target("litellm.rust_bridge.runtime", "", "_aattempt_native", _attempt_async),
]
