"""The digest that vouches for what a test's requests borrow through their references.

Git can merge a recording that one branch has added with a change that another has made to the text which it refers to.
So a test's last large recording has a digest for all since the test's previous one. Both branches change that line, or
else one adds a digest that no longer holds. A digest in each recording would make an edit to a prompt change them all.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from ... import json_text
from ...json_text import Json
from ...messages.shared_json import Items, Leaf, Members, Node, quoted


class Borrowed:
    """Takes the requests of one file in their order.

    A digest depends neither on the shape of a tree, nor on the spelling and order of keys, which a formatter changes.
    """

    def __init__(self) -> None:
        self._unvouched: defaultdict[str, list[bytes]] = defaultdict(list)  # by test, a digest for each request
        self._nodes: dict[Node, bytes] = {}
        self._items: dict[Leaf, bytes] = {}

    def digest_with(self, test_id: object, name: str, parts: Sequence[Node]) -> str:
        """What a recording that borrows these parts would vouch for. Empty if that is nothing."""
        digests = [*self._unvouched[ascii(test_id)], *self._of_request(name, parts)]
        return _joined(sorted(digests)).hex()[:16] if digests else ""

    def add(self, test_id: object, name: str, parts: Sequence[Node], *, has_digest: bool) -> None:
        if has_digest:
            self._unvouched.pop(ascii(test_id), None)
        else:
            self._unvouched[ascii(test_id)] += self._of_request(name, parts)

    def _of_request(self, name: str, parts: Sequence[Node]) -> list[bytes]:
        """Its name counts, as another answer gives it another."""
        return [_joined([quoted(name), *sorted(map(self._of_node, parts))])] if parts else []

    def _of_node(self, node: Node) -> bytes:
        if node not in self._nodes:
            self._nodes[node] = self._node_digest(node)
        return self._nodes[node]

    def _node_digest(self, node: Node) -> bytes:
        if isinstance(node, Items):
            for leaf in filterfalse(self._items.__contains__, node.leaves):
                self._items[leaf] = _text_digest(json_text.loads(leaf.text))
            return _joined(map(self._items.__getitem__, node.leaves))
        if isinstance(node, Members):
            return _object_digest({name: self._of_node(value) for name, value in node.items()})
        return _value_digest(json_text.loads(node.text))


def _value_digest(value: Json) -> bytes:
    if isinstance(value, list):
        return _joined(map(_text_digest, value))
    if isinstance(value, dict):
        return _object_digest({name: _value_digest(item) for name, item in value.items()})
    return _text_digest(value)


def _object_digest(members: dict[str, bytes]) -> bytes:
    return _joined([b"{", *(quoted(name) + digest for name, digest in sorted(members.items()))])


def _text_digest(value: Json) -> bytes:
    return _joined([json_text.dumps(value, sort_keys=True)])


def _joined(pieces: Iterable[bytes]) -> bytes:
    return hashlib.sha256(b"".join(pieces)).digest()
