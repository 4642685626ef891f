"""The ids of tool calls differ from run to run, so a request's key has numbers in their place."""

from collections.abc import Iterator

from msgspec import Struct

from .. import json_paths
from ..json_text import JsonObject
from ..providers.base import ToolIds


class ToolId(Struct, frozen=True):
    real: str
    is_call: bool  # or else it is that of a result


class Numbering:
    """Of one request. It gives each call a number, and each result that of its call, unless the server holds that."""

    def __init__(self, where: ToolIds, *, keeps_state: bool) -> None:
        self.where, self._server_may_hold = where, where.stateful or keeps_state
        self._numbers: dict[str, str] = {}
        self._count = 0

    def label(self, id_: ToolId) -> str:
        if id_.is_call or not (id_.real in self._numbers or self._server_may_hold):
            self._count += 1
            self._numbers[id_.real] = f"<tool call {self._count}>"
        return self._numbers.get(id_.real, id_.real)


def places_in(body: JsonObject, where: ToolIds) -> Iterator[tuple[json_paths.Slot, ToolId]]:
    """In their order. It also takes out a call's second id, which nothing refers to."""
    paths = [(path.partition(".")[0], path, path in where.calls) for path in (*where.calls, *where.results)]
    for item in json_paths.objects(body, where.items):
        for head, path, is_call in paths:
            if head not in item:
                continue
            if where.call_types and str(item.get("type")).endswith(where.call_types):
                is_call = True
                item.pop("id", None)
            for parent, key in [(item, head)] if head == path else json_paths.places(item, path):
                if isinstance(parent[key], str):
                    yield (parent, key), ToolId(parent[key], is_call)
