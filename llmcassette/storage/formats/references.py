"""What a reference in a request's body looks like, and what it stands for. docs/reference/files.md has the rules.

`{"__same_as__": "5f3a9c1e", "at": "body.messages[1-4 of 4]"}` stands for four messages of the earlier recording that
is `known_as` "5f3a9c1e". It says how long each array on its way is, so that it fails if an item has come or gone.

With `"without_last": 10` and `"then": "..."`, it stands for a text that has another end than the one that it names.
"""

import re
from contextlib import suppress
from itertools import chain
from typing import Annotated, NamedTuple

from msgspec import Meta, Raw, Struct, ValidationError, convert, field
from msgspec.structs import asdict

from ... import json_text, lazy_re, limits
from ...errors import CassetteError
from ...messages.shared_json import LEVELS, Items, Leaf, Members, Node, SharedJson, leaf_of, quoted, tree_of
from .borrowed import Borrowed
from .decoding import TOO_DEEP
from .split_text import BORROWED, Sharing

USUAL_KEY = "__same_as__"
ROOT = "body"
PLAIN_NAME = lazy_re.compile(r"[\w$@-]{1,64}", re.ASCII)  # of a member that a path can name
MOST_STEPS = 16
_NUMBER = r"[1-9][0-9]{0,8}"
_ITEMS = rf"\[(?P<first>{_NUMBER})(?:-(?P<last>{_NUMBER}))? of (?P<of>{_NUMBER})\]"
_STEP = lazy_re.compile(rf"\.(?P<name>{PLAIN_NAME.pattern})|{_ITEMS}")
_ITEM_BYTES, _MEMBER_BYTES = 8, 16  # that each takes in the memory of its array or object
_COPIES = 4  # of its own text, that a file's references may make in memory beyond the limit


class OtherEnd(Struct, frozen=True, forbid_unknown_fields=True):
    """Of a text. It counts from the end, so that an edit to the start changes no reference."""

    without_last: Annotated[int, Meta(ge=0)]  # characters
    then: str


class Reference(Struct, frozen=True):
    name: str
    path: str
    end: OtherEnd | None = None

    def text(self, key: str) -> bytes:
        members = {key: self.name, "at": self.path} | (asdict(self.end) if self.end else {})
        return b"{%b}" % b", ".join(b"%b: %b" % (quoted(name), json_text.dumps(each)) for name, each in members.items())


class BrokenReference(CassetteError):
    """The request that a recording was made for can no longer be told, as after a merge or an edit by hand."""


class Expansion(NamedTuple):
    body: SharedJson
    borrowed: list[Node]  # what each reference stands for


class _Run(Struct, frozen=True):
    """Items that take the place of one."""

    items: Items


class _Reading(Struct):
    """Of one body."""

    key: str
    added: int = 0  # bytes
    borrowed: list[Node] = field(default_factory=list)

    def may_refer(self, text: bytes) -> bool:
        return text.startswith((b"{", b"[")) and quoted(self.key) in text


class Expander:
    """Takes the requests of one file in their order. It keeps count, so that references cannot pass the limits."""

    def __init__(self) -> None:
        self._holders: dict[str, Node | None] = {}  # None where a name stands for two different requests
        self._trees: dict[tuple[Node, int], Node] = {}
        self.borrowed = Borrowed()
        self._added = 0  # to the text of all the requests
        self._copied = 0  # in memory, where a part cannot be shared

    def __contains__(self, name: str) -> bool:
        return name in self._holders

    def __len__(self) -> int:
        return len(self._holders)

    def add(self, name: str, body: SharedJson) -> None:
        self._holders[name] = body.root if self._holders.get(name, body.root) == body.root else None

    def read(self, sharing: Sharing) -> SharedJson:
        """The whole body of a recording that `is_sharing`. Later ones may then refer to it."""
        if not sharing.body:
            raise CassetteError("request: `body` is missing")
        body, parts = self.expanded(sharing.body, sharing.reference_key)
        self.add(sharing.name, body)
        self.allow_for(sharing.body)
        digest = sharing.borrowed_sha256
        if digest and digest != self.borrowed.digest_with(sharing.test_id, sharing.name, parts):
            raise BrokenReference(
                "what its test's requests refer to has changed since they were recorded, as by a merge or an edit. "
                f"If their answers are meant for that, delete the key `{BORROWED}`."
            )
        self.borrowed.add(sharing.test_id, sharing.name, parts, has_digest=bool(digest))
        return body

    def allow_for(self, stored: json_text.Text) -> None:
        """For each body that the file holds. Its white space, which a save may change, earns nothing."""
        self._copied -= _COPIES * len(json_text.reformat(stored))

    def expanded(self, stored: bytes, key: str) -> Expansion:
        """`key` is the one that marks a reference in this body, if it has any."""
        if json_text.is_deeper(stored, limits.BODY_NESTING):
            raise CassetteError(TOO_DEEP)
        reading = _Reading(key)
        try:
            root = self._value(stored, reading, LEVELS) if key else tree_of(stored)
        except ValueError:
            raise CassetteError(f"with its references, {TOO_DEEP}") from None
        return Expansion(SharedJson(root), reading.borrowed)

    def _value(self, text: bytes, reading: _Reading, levels: int) -> Node:
        """What `tree_of` would make of its whole text."""
        if not reading.may_refer(text):
            return tree_of(text, levels)
        if isinstance(found := self._with_parts(text, reading, levels), _Run):
            raise CassetteError("a reference to a range of items must stand in an array")
        return self._tree(found, levels)

    def _leaves(self, item: bytes, reading: _Reading) -> tuple[Leaf, ...]:
        found = self._with_parts(item, reading, LEVELS) if reading.may_refer(item) else leaf_of(item)
        return found.items.leaves if isinstance(found, _Run) else (self._closed(found),)

    def _with_parts(self, text: bytes, reading: _Reading, levels: int) -> Node | _Run:
        if text.startswith(b"["):
            items = (self._leaves(bytes(item), reading) for item in json_text.items_of(text))
            return Items.of(chain.from_iterable(items))
        members = json_text.members_of(text)
        if reading.key in members:
            return self._followed(_reference(members, reading.key), reading)
        inner = max(levels - 1, 0)
        return Members.of({name: self._value(bytes(value), reading, inner) for name, value in members.items()})

    def _followed(self, reference: Reference, reading: _Reading) -> Node | _Run:
        start = f"its reference to {reference.path[:200]} of {reference.name[:40]!r} leads nowhere"
        if reference.name not in self._holders:
            raise BrokenReference(f"{start}: no earlier recording is known as that. Was one deleted, or moved?")
        if (holder := self._holders[reference.name]) is None:
            raise BrokenReference(f"{start}: several earlier recordings are known as that. Give each its own name.")
        try:
            found = self._at(reference.path, holder)
            found = self._with_end(found, reference.end) if reference.end else found
        except LookupError as why:
            raise BrokenReference(f"{start}: {why}.") from None
        node = found.items if isinstance(found, _Run) else found
        reading.added += node.size
        self._added += node.size
        if reading.added > limits.REFERENCED_BYTES:
            raise _past(f"{limits.REFERENCED_BYTES // limits.MIB} MiB for one request")
        if self._added > limits.ALL_REFERENCED_BYTES:
            raise _past(f"{limits.ALL_REFERENCED_BYTES // limits.MIB:,} MiB for one file")
        if isinstance(found, _Run):
            self._count_copy(_ITEM_BYTES * len(found.items.leaves))
        reading.borrowed.append(node)
        return found

    def _with_end(self, found: Node | _Run, end: OtherEnd) -> Leaf:
        if not isinstance(found, Leaf) or not found.text.startswith(b'"'):
            raise LookupError("that is no text")
        self._count_copy(found.size)
        text: str = json_text.loads(found.text)
        if end.without_last > len(text):
            raise LookupError(f"that text has only {len(text)} characters")
        return leaf_of(json_text.dumps(text[: len(text) - end.without_last] + end.then))

    def _at(self, path: str, node: Node) -> Node | _Run:
        steps = [*_STEP.finditer(path[:2000])]
        if path != ROOT + "".join(step[0] for step in steps) or len(steps) > MOST_STEPS:
            raise LookupError("that is no path")
        for step in steps:
            node = self._tree(node, LEVELS) if isinstance(node, Leaf) else node
            if step["name"]:
                if not isinstance(node, Members) or step["name"] not in node.names:
                    raise LookupError(f"that request has no {path[: step.end()]}")
                node = node.values[node.names.index(step["name"])]
                continue
            if not isinstance(node, Items) or len(node.leaves) != int(step["of"]):
                raise LookupError(f"there, {path[: step.start()]} is no array of {step['of']} items")
            first, last = int(step["first"]), int(step["last"] or step["first"])
            if not first <= last <= len(node.leaves) or (step["last"] and step is not steps[-1]):
                raise LookupError("that is no path")
            if step["last"]:
                return _Run(Items.of(node.leaves[first - 1 : last]))
            node = node.leaves[first - 1]
        return node

    def _tree(self, node: Node, levels: int) -> Node:
        """In the shape that `tree_of` gives at this level."""
        if isinstance(node, Items):
            return self._closed(node) if node.is_vector else node
        if isinstance(node, Leaf) and not node.text.startswith((b"{", b"[")):
            return node
        if (node, levels) not in self._trees:
            if isinstance(node, Leaf):
                self._count_copy(node.size)
                tree = tree_of(node.text, levels)
            elif levels:
                self._count_copy(_MEMBER_BYTES * len(node.names))
                tree = Members.of({name: self._tree(value, levels - 1) for name, value in node.items()})
            else:
                tree = self._closed(node)
            self._trees[node, levels] = tree
        return self._trees[node, levels]

    def _closed(self, node: Node) -> Leaf:
        if isinstance(node, Leaf):
            return node
        self._count_copy(node.size)
        return leaf_of(bytes(node))

    def _count_copy(self, size: int) -> None:
        if self._copied + size > limits.REFERENCED_BYTES:
            raise _past(f"{limits.REFERENCED_BYTES // limits.MIB} MiB in memory")
        self._copied += size


def _reference(members: dict[str, Raw], key: str) -> Reference:
    rest = {name: json_text.loads(value) for name, value in members.items()}
    name, path = rest.pop(key), rest.pop("at", None)
    with suppress(ValidationError, UnicodeError):
        if isinstance(name, str) and isinstance(path, str):
            return Reference(name, path, convert(rest, OtherEnd) if rest else None)
    raise CassetteError(
        f"an object with `{key[:40]}` is a reference: it has that and `at`, both strings. "
        "It may also have the number `without_last` with the string `then`, and no more"
    )


def _past(limit: str) -> CassetteError:
    return CassetteError(f"its references add more than the limit of {limit}")
