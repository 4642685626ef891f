"""Large JSON as a tree whose leaves it shares with all other JSON in memory.

Each request of a conversation repeats the tools and the messages of the one before. Here each of those is one `Leaf`,
which remembers what has been worked out from it. So a turn costs the memory and the work of its new messages.
"""

from __future__ import annotations

import hashlib
import os
import threading
from collections import deque
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary, ref

from msgspec import Raw, Struct

from .. import json_text, limits

Answer = TypeVar("Answer")
LARGE = 1024  # bytes. Smaller JSON is not worth sharing.
LEVELS = 4  # of objects within objects, that a tree looks into
_ARRAYS_OF_LEAVES = (b"[{", b"[[", b'["')  # a vector stays in one piece
_MOST_REMEMBERED = 32
_LARGEST_REMEMBERED = 2 * limits.MIB  # of the latest arrays, whose texts outlive their cassette
_DIGEST, _SIZE, _TEXT = attrgetter("digest"), attrgetter("size"), attrgetter("text")


class Leaf:
    """The text of a JSON value, without white space. There is one for each text, which `leaf_of` gives."""

    __slots__ = ("__weakref__", "digest", "known", "size", "text")

    def __init__(self, text: bytes) -> None:
        self.text, self.size, self.digest = text, len(text), hashlib.sha256(text).digest()
        self.known: dict[Hashable, Any] = {}  # answers about it, by their question

    def remember(self, question: Hashable, answer: Answer) -> Answer:
        if len(self.known) >= _MOST_REMEMBERED:
            self.known.clear()
        self.known[question] = answer
        return answer

    def __bytes__(self) -> bytes:
        return self.text

    def __reduce__(self) -> tuple[Callable[[bytes], Leaf], tuple[bytes]]:
        return leaf_of, (self.text,)


class Items(Struct, frozen=True, cache_hash=True, weakref=True):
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
_latest_arrays: deque[tuple[bytes, ref[Items]]] = deque(maxlen=8)
_making = threading.RLock()  # reentrant, since the garbage collector may end a call at any point


def _renew_lock() -> None:
    """A forked child lacks the thread that may hold it."""
    global _making
    _making = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


@lru_cache(maxsize=1024)
def quoted(name: str) -> bytes:
    return json_text.dumps(name)


def leaf_of(text: bytes) -> Leaf:
    """Raises `ValueError` for what a cassette cannot hold as JSON."""
    if (leaf := _leaves.get(text)) is None:
        if not json_text.is_value(text, limits.BODY_NESTING - LEVELS - 1):
            raise ValueError("it is no JSON, or its nesting is too deep")
        bare = json_text.reformat(text)
        with _making:
            leaf = _leaves.setdefault(bare, Leaf(bare))
        if bare != text and b"\n" not in text:  # a client spaces it alike in each turn, but a file has it only once
            _leaves[text] = leaf
    return leaf


def tree_of(text: json_text.Text, levels: int = LEVELS) -> Node:
    """Objects are split down to their arrays, and each item of those is a leaf. Raises as `leaf_of` does."""
    opening = json_text.opening_of(text)
    if opening == b'{"' and levels:
        return Members.of({name: tree_of(value, levels - 1) for name, value in json_text.members_of(text).items()})
    if opening in _ARRAYS_OF_LEAVES:
        return _array_of(bytes(text))
    return leaf_of(bytes(text))


def _array_of(text: bytes) -> Items:
    """A turn's array most often starts with all of the one before, and then only its further items are looked at."""
    for known, remembered in [*_latest_arrays]:
        if (items := remembered()) is None:
            continue
        if text == known:
            return items
        end = len(known) - 1
        if text[end : end + 1] == b"," and text.startswith(known[:end]):
            _, *further = _leaves_in(b"[0" + text[end:])  # the 0 stands for the known ones
            array = Items.of([*items.leaves, *further])
            break
    else:
        array = Items.of(_leaves_in(text))
    if LARGE <= len(text) <= _LARGEST_REMEMBERED and text.endswith(b"]"):
        _latest_arrays.appendleft((text, ref(array)))
    return array


def _leaves_in(array: bytes) -> tuple[Leaf, ...]:
    return tuple(map(leaf_of, map(bytes, json_text.items_of(array))))


def shared(text: bytes | Raw | SharedJson) -> SharedJson | None:
    """None if it is small, or no JSON that a tree can hold."""
    if isinstance(text, SharedJson):
        return text
    try:
        return SharedJson(tree_of(text)) if len(text) >= LARGE else None
    except (ValueError, RecursionError):
        return None


def leaves_of(node: Node) -> tuple[Leaf, ...]:
    if isinstance(node, Members):
        return tuple(chain.from_iterable(map(leaves_of, node.values)))
    return node.leaves if isinstance(node, Items) else (node,)


def names_in(node: Node) -> list[str]:
    """All of its text that is in no leaf."""
    return [*node.names, *chain.from_iterable(map(names_in, node.values))] if isinstance(node, Members) else []


def mapped(node: Node, change: Callable[[Leaf], Leaf], rename: Callable[[str], str] = str) -> Node:
    """In the order of its text. `change` keeps the type of a leaf's value."""
    if isinstance(node, Members):
        return Members.of({rename(name): mapped(value, change, rename) for name, value in node.items()})
    if isinstance(node, Leaf):
        return change(node)
    leaves = tuple(map(change, node.leaves))
    return node if leaves == node.leaves else Items.of(leaves)


def as_we_spell_it(body: SharedJson) -> SharedJson:
    """As `json_text.dumps` would write its value. Clients differ in what they escape, and in their numbers."""
    return SharedJson(mapped(body.root, _spelled))


def _spelled(leaf: Leaf) -> Leaf:
    other = leaf.known.get(_spelled)
    if other is None:
        text = json_text.dumps(json_text.loads(leaf.text))
        other = leaf.remember(_spelled, text != leaf.text and leaf_of(text))
    return other or leaf


def digest_of(node: Node) -> bytes:
    """The same in any process."""
    if isinstance(node, Leaf):
        return node.digest
    if isinstance(node, Items):
        return hashlib.sha256(b"".join(map(_DIGEST, node.leaves))).digest()
    return hashlib.sha256(b"".join(quoted(name) + digest_of(value) for name, value in node.items())).digest()


def arrays_of(body: Raw | SharedJson | None) -> dict[str, Items]:
    """Those at the top of a body, where APIs have their messages and tools."""
    if not isinstance(body, SharedJson) or not isinstance(body.root, Members):
        return {}
    return {name: value for name, value in body.root.items() if isinstance(value, Items)}


def without_items(body: SharedJson, arrays: Container[str]) -> Raw:
    """Each of these arrays has one null in their place."""
    assert isinstance(body.root, Members)
    null = leaf_of(b"[null]")
    return Raw(bytes(Members.of({name: null if name in arrays else value for name, value in body.root.items()})))
