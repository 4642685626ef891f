"""Finds the parts of a request that earlier requests hold, and writes references in their place."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import count, repeat

from msgspec import Struct
from msgspec.structs import replace

from ... import json_text, lazy_re
from ...messages.shared_json import LARGE, Items, Leaf, Members, Node, leaf_of, quoted, tree_of
from .references import MOST_STEPS, PLAIN_NAME, ROOT, OtherEnd, Reference
from .writer import block

# The least bytes that are worth a reference. A field of the body, such as a short system prompt, needs fewer, so that
# an edit to it changes one line.
_LEAST_FIELD, _LEAST_PART = 60, 256
_LONGEST_WORD = 40
_ENCODED = lazy_re.compile(rb'"[\w+/=:;,.-]{256}')  # as an image in base64 is, which stays in one piece


class _Array(Struct, frozen=True):
    place: Reference
    leaves: tuple[Leaf, ...]

    def reference(self, start: int, end: int) -> Reference:
        items = f"{end}" if end == start + 1 else f"{start + 1}-{end}"
        return Reference(self.place.name, f"{self.place.path}[{items} of {len(self.leaves)}]")


class Repeats:
    """The parts of a file's requests so far.

    A value is found where a test first had it. Items are found in the latest array that has them, so that a turn
    refers to the turn before it.
    """

    def __init__(self) -> None:
        self._values: dict[Node, Reference] = {}
        self._items: dict[Leaf, tuple[_Array, int]] = {}
        self._texts: list[bytes] = []  # the long ones in order, so that those with one start are neighbours
        self._place_of_text: dict[bytes, Reference] = {}
        self._test_id: object = None
        self._seen_in_test: set[Node] = set()

    def add(self, name: str, root: Node, test_id: object) -> None:
        if test_id != self._test_id:
            self._test_id, self._seen_in_test = test_id, set()
        self._add(Reference(name, ROOT), root, steps=0)

    def _add(self, place: Reference, node: Node, steps: int) -> None:
        if node.size < (_LEAST_FIELD if steps <= 1 else _LEAST_PART) or node in self._seen_in_test:
            return
        self._seen_in_test.add(node)
        self._values[node] = place
        node = _opened(node, steps)
        if isinstance(node, Members):
            for name, value in node.items():
                if PLAIN_NAME.fullmatch(name):
                    self._add(Reference(place.name, f"{place.path}.{name}"), value, steps + 1)
        elif isinstance(node, Items):
            array = _Array(place, node.leaves)
            self._items.update(zip(node.leaves, zip(repeat(array), count()), strict=False))
            for position, leaf in enumerate(node.leaves):
                if leaf.size >= _LEAST_PART and leaf not in self._seen_in_test:
                    self._add(array.reference(position, position + 1), leaf, steps + 1)
        elif _is_long_text(node):
            insort(self._texts, node.text)
            self._place_of_text[node.text] = place

    def new_endings(self, root: Node) -> list[Leaf]:
        """The last item of each of the body's arrays, if no earlier request has it: what this turn has added."""
        arrays = [each for each in root.values if isinstance(each, Items)] if isinstance(root, Members) else []
        return [each.leaves[-1] for each in arrays if each.leaves and each.leaves[-1] not in self._items]

    def text(self, node: Node, key: str, steps: int = 0) -> bytes | None:
        """With references that `key` marks, or None if it would have none."""
        if node.size < (_LEAST_FIELD if steps <= 1 else _LEAST_PART):
            return None
        if place := self._values.get(node):
            return place.text(key)
        node = _opened(node, steps)
        if isinstance(node, Members):
            texts = [self.text(value, key, steps + 1) for value in node.values]
            if not any(texts):
                return None
            members = zip(node.items(), texts, strict=True)
            return block(b"{}", [b"%b: %b" % (quoted(name), text or whole(value)) for (name, value), text in members])
        if isinstance(node, Items):
            items = [*self._items_from_the_end(node.leaves, key, steps)]
            if any(isinstance(each, bytes) for each in items):
                return block(b"[]", [each if isinstance(each, bytes) else whole(each) for each in reversed(items)])
        elif _is_long_text(node) and (place := self._continuation(node)):
            return place.text(key)
        return None

    def _continuation(self, leaf: Leaf) -> Reference | None:
        """For a text that starts as an earlier one does, as a history in one string does."""
        ours, at = json_text.loads(leaf.text), bisect_left(self._texts, leaf.text)
        neighbours = {each: json_text.loads(each) for each in self._texts[max(at - 1, 0) : at + 1]}
        shared_by = {each: _common_start(ours, theirs) for each, theirs in neighbours.items()}
        if max(shared_by.values(), default=0) < LARGE or json_text.dumps(ours) != leaf.text:  # it would be respelled
            return None
        earlier = max(shared_by, key=shared_by.__getitem__)
        cut = _start_of_word(ours, shared_by[earlier])
        return replace(self._place_of_text[earlier], end=OtherEnd(len(neighbours[earlier]) - cut, ours[cut:]))

    def _items_from_the_end(self, leaves: tuple[Leaf, ...], key: str, steps: int) -> Iterator[bytes | Leaf]:
        """The last item that is known tells which conversation this is, as the first, a system prompt, does not."""
        end = len(leaves)
        while end:
            leaf = leaves[end - 1]
            if leaf in self._items:
                array, position = self._items[leaf]
                their_end = end if array.leaves[end - 1 : end] == (leaf,) else position + 1
                length = _common_ending(leaves, end, array.leaves, their_end)
                least = _LEAST_FIELD if length == end and steps <= 1 else _LEAST_PART
                if Items.of(leaves[end - length : end]).size >= least:
                    yield array.reference(their_end - length, their_end).text(key)
                    end -= length
                    continue
            yield self.text(leaf, key, max(steps + 1, 2)) or leaf
            end -= 1


def _is_long_text(leaf: Leaf) -> bool:
    return leaf.size > LARGE and leaf.text.startswith(b'"') and not _ENCODED.match(leaf.text)


def _common_start(ours: str, theirs: str) -> int:
    return bisect_left(range(len(theirs)), True, key=lambda at: not ours.startswith(theirs[: at + 1]))


def _start_of_word(text: str, position: int) -> int:
    """The position itself, where there are no words to keep whole."""
    nearby = range(position, position - _LONGEST_WORD, -1)
    return next((at for at in nearby if text[at - 1].isspace()), position)


def _common_ending(ours: tuple[Leaf, ...], our_end: int, theirs: tuple[Leaf, ...], their_end: int) -> int:
    """How many items before these two places are the same."""
    most = min(our_end, their_end)
    return next((back for back in range(most) if ours[our_end - 1 - back] is not theirs[their_end - 1 - back]), most)


def _opened(node: Node, steps: int) -> Node:
    """A leaf, where a path could go no further."""
    if steps >= MOST_STEPS:
        return leaf_of(b"null")
    return tree_of(node.text) if isinstance(node, Leaf) else node


def whole(node: Node) -> bytes:
    return json_text.pretty(bytes(node))
