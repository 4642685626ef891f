"""A tool's URL says where it is defined, which keeps two of one name apart. One that has moved keeps its recordings."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ..core.exchange import Exchange
from ..core.interfaces import Transform
from ..messages import groups
from ..messages.recording import Recording, Request
from ..messages.tool_urls import ToolName


class MovedTools(Transform):
    def __init__(self, recordings: Sequence[Recording]) -> None:
        self._recordings = recordings

    def forms(self, request: Request, exchange: Exchange) -> Iterable[Request]:
        return self._forms_of_call(request) if request.url.startswith("tool:") else (request,)

    def _forms_of_call(self, request: Request) -> Iterator[Request]:
        yield request
        tool = ToolName.at(request.address)
        addresses = (each.request.address for each in groups.one_per_url(self._recordings))
        namesakes = {ToolName.at(each) for each in addresses if each.protocol == "tool" and each.path == tool.name}
        if len(namesakes) == 1 and (old := namesakes.pop()) != tool and not _is_another_function(old, tool):
            yield replace(request, url=old.url)


def _is_another_function(old: ToolName, new: ToolName) -> bool:
    """Whether its module is loaded, and still has something of its own under that name."""
    found = getattr(sys.modules.get(old.module), "__dict__", {}).get((old.within or old.name).partition(".")[0])
    is_imported_there = old.module != new.module and getattr(found, "__module__", None) == new.module
    return found is not None and not is_imported_there
