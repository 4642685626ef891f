"""The environment of an MCP server that was given `cassette.env`."""

import sys
from collections.abc import Callable, Mapping

from ..cassette_view import OpenCassette
from ..nesting import within_any_call


def env_for_server(env: Mapping[str, str], cassette: OpenCassette) -> Callable[[], Mapping[str, str]] | None:
    """None unless it holds the cassette's proxy. Else a function that gives it with a proxy that lets calls pass by.

    That is for a server which is recorded, since its replay will not make them.
    """
    if f"{__package__}.proxy" not in sys.modules:
        return None
    from . import proxy

    given = proxy.started_for(cassette)
    if given is None or given.variables["HTTP_PROXY"] not in env.values():
        return None
    given.is_used = True

    def passing_by() -> Mapping[str, str]:
        other = proxy.proxy_of(within_any_call(cassette)).variables
        return {name: other[name] if given.variables.get(name) == value else value for name, value in env.items()}

    return passing_by
