"""Large JSON as a tree whose leaves it shares with all other JSON in memory.

Each request of a conversation repeats the tools and the messages of the one before. Here each of those is one `Leaf`,
which remembers what has been worked out from it. So a turn costs the memory and the work of its new messages.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, lru_cache
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from msgspec import Raw, Struct

from .. import json_text, limits

Answer = TypeVar("Answer")
LARGE = 1024  # bytes. Smaller JSON is not worth sharing.
LEVELS = 4  # of objects within objects, that a tree looks into
_ARRAYS_OF_LEAVES = (b"[{", b"[[", b'["')  # a vector stays in one piece
_MOST_REMEMBERED = 32
_SIZE, _TEXT = attrgetter("size"), attrgetter("text")


class Leaf(Struct, frozen=True, cache_hash=True, weakref=True, dict=True):
    """The text of a JSON value, without white space. `leaf_of` makes them."""

    text: bytes
    size: int

    @cached_property
    def known(self) -> dict[Hashable, Any]:
        """Answers about it, by their question."""
        return {}

    def remember(self, question: Hashable, answer: Answer) -> Answer:
        if len(self.known) >= _MOST_REMEMBERED:
            self.known.clear()
        self.known[question] = answer
        return answer

    def __bytes__(self) -> bytes:
        return self.text


class Items(Struct, frozen=True, cache_hash=True):
    """An array."""

    leaves: tuple[Leaf, ...]
    size: int

    @classmethod
    def of(cls, leaves: Iterable[Leaf]) -> Items:
        leaves = tuple(leaves)
        return cls(leaves, sum(map(_SIZE, leaves)) + max(len(leaves), 1) + 1)

    @property
    def is_vector(self) -> bool:
        return not self.leaves or b"[" + self.leaves[0].text[:1] not in _ARRAYS_OF_LEAVES

    def __bytes__(self) -> bytes:
        return b"[%b]" % b",".join(map(_TEXT, self.leaves))


class Members(Struct, frozen=True, cache_hash=True):
    """An object."""

    names: tuple[str, ...]
    values: tuple[Node, ...]
    size: int

    @classmethod
    def of(cls, members: dict[str, Node]) -> Members:
        names, values = tuple(members), tuple(members.values())
        return cls(names, values, sum(map(len, map(quoted, names))) + 2 * len(names) + 1 + sum(map(_SIZE, values)))

    def items(self) -> Iterator[tuple[str, Node]]:
        return zip(self.names, self.values, strict=True)

    def __bytes__(self) -> bytes:
        return b"{%b}" % b",".join(b"%b:%b" % (quoted(name), bytes(value)) for name, value in self.items())


Node = Leaf | Items | Members


class SharedJson(Struct, frozen=True):
    """Stands in for the text of a JSON value, which `bytes` gives. Equal texts have equal trees, those of `tree_of`."""

    root: Node

    def __bytes__(self) -> bytes:
        return bytes(self.root)

    def __len__(self) -> int:
        return self.root.size

    def __lt__(self, other: SharedJson) -> bool:
        return bytes(self) < bytes(other)


_leaves: WeakValueDictionary[bytes, Leaf] = WeakValueDictionary()  # by each spacing in which they have been seen


@lru_cache(maxsize=1024)
def quoted(name: str) -> bytes:
    return json_text.dumps(name)


def leaf_of(text: bytes) -> Leaf:
    """Raises `ValueError` for what a cassette cannot hold as JSON."""
    if (leaf := _leaves.get(text)) is None:
        if not json_text.is_value(text, limits.BODY_NESTING - LEVELS - 1):
            raise ValueError("it is no JSON, or its nesting is too deep")
        bare = json_text.reformat(text)
        leaf = _leaves.setdefault(bare, Leaf(bare, len(bare)))
        if bare != text and b"\n" not in text:  # a client spaces it alike in each turn, but a file has it only once
            _leaves[text] = leaf
    return leaf


def tree_of(text: json_text.Text, levels: int = LEVELS) -> Node:
    """Objects are split down to their arrays, and each item of those is a leaf. Raises as `leaf_of` does."""
    opening = json_text.opening_of(text)
    if opening == b'{"' and levels:
        return Members.of({name: tree_of(value, levels - 1) for name, value in json_text.members_of(text).items()})
    if opening in _ARRAYS_OF_LEAVES:
        return Items.of(map(leaf_of, map(bytes, json_text.items_of(text))))
    return leaf_of(bytes(text))


def shared(text: bytes | Raw | SharedJson) -> SharedJson | None:
    """None if it is small, or no JSON that a tree can hold."""
    if isinstance(text, SharedJson):
        return text
    try:
        return SharedJson(tree_of(text)) if len(text) >= LARGE else None
    except (ValueError, RecursionError):
        return None


def leaves_of(node: Node) -> Iterator[Leaf]:
    if isinstance(node, Members):
        for value in node.values:
            yield from leaves_of(value)
    else:
        yield from node.leaves if isinstance(node, Items) else (node,)


def with_leaves(node: Node, change: Callable[[Leaf], Leaf]) -> Node:
    if isinstance(node, Members):
        return Members.of({name: with_leaves(value, change) for name, value in node.items()})
    return Items.of(map(change, node.leaves)) if isinstance(node, Items) else change(node)
