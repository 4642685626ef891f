"""What each item of a large request's arrays adds to its key. It is worked out once for all the turns that hold it."""

from collections.abc import Callable, Sequence

from .. import json_text
from ..json_text import Json
from ..messages.shared_json import Items, Leaf, leaf_of
from ..providers.base import ToolIds
from .tool_ids import Numbering, ToolId, places_in


class ItemKeys:
    """A leaf knows its answers under this object."""

    def __init__(self, where: ToolIds | None, masked: Callable[[Json], Json]) -> None:
        """`where` is for the array in which an API has its tool calls."""
        self._where, self._masked = where, masked
        self._name = where.items.partition(".")[0] if where else ""

    def of(self, items: Items, numbering: Numbering | None) -> Items:
        keys = []
        for leaf in items.leaves:
            key = leaf.known.get(self) or leaf.remember(self, self._first_look(leaf))
            if not isinstance(key, Leaf):
                assert numbering
                labels = tuple(map(numbering.label, key))
                key = leaf.known.get((self, labels)) or leaf.remember((self, labels), self._key(leaf, labels))
            keys.append(key)
        return Items.of(keys)

    def _first_look(self, leaf: Leaf) -> Leaf | tuple[ToolId, ...]:
        """Its key; or its tool ids, whose numbers depend on the items before it."""
        item = json_text.loads_comparable(leaf.text)
        ids = tuple(id_ for _, id_ in places_in({self._name: [item]}, self._where)) if self._where else ()
        return ids or self._canonical(item)

    def _key(self, leaf: Leaf, labels: Sequence[str]) -> Leaf:
        assert self._where
        item = json_text.loads_comparable(leaf.text)
        for ((parent, key), _), label in zip(places_in({self._name: [item]}, self._where), labels, strict=True):
            parent[key] = label
        return self._canonical(item)

    def _canonical(self, item: Json) -> Leaf:
        return leaf_of(json_text.canonical(self._masked(item)))
