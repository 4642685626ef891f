"""Leads the call of a tool to the cassette that is open."""

from functools import cache, partial
from types import FunctionType

from ... import marked_tools
from ...marked_tools import Function
from ...real_files import real_files
from .. import open_cassettes
from ..cassette_view import OpenCassette


def install() -> None:
    marked_tools.route = route


def route(function: Function, listed_as: FunctionType | None = None) -> Function:
    """What to call in the function's place. `listed_as` is for one that is a tool only where `tools=` says so."""
    __tracebackhide__ = True
    if not open_cassettes.is_any_open():
        return function
    if not any(_takes(each, listed_as) for each in open_cassettes.candidates()):
        return function
    cassette = open_cassettes.current()
    return partial(_answering(), function, cassette) if cassette else function


@cache
def _answering() -> Function:
    """Imported late, since most programs have no tools."""
    with real_files():
        from .answering import called
    return called


def _takes(cassette: OpenCassette, listed_as: FunctionType | None) -> bool:
    if not cassette.terms.takes_tools:
        return False
    return listed_as is None or any(listed_as in each.terms.tools.here for each in open_cassettes.around(cassette))
