"""Lets a search by the names of fields pass over the items of arrays that it has found clean in an earlier turn."""

from collections.abc import Callable, Hashable

from msgspec import Raw

from ..messages.shared_json import Items, Leaf, Members, Node, SharedJson


def is_clean(body: SharedJson, search: Hashable, finds_any: Callable[[Raw], bool]) -> bool:
    """`finds_any` gets the body with only its new items. What it finds in one must not depend on the others."""
    surroundings = _reduced(body.root, (), lambda *_: ())
    searched: list[tuple[Leaf, Hashable]] = []

    def new_items(items: Items, path: tuple[str, ...]) -> tuple[Leaf, ...]:
        question = search, surroundings, path
        new = tuple(leaf for leaf in items.leaves if question not in leaf.known)
        searched.extend((leaf, question) for leaf in new)
        return new

    if finds_any(Raw(bytes(_reduced(body.root, (), new_items)))):
        return False
    for leaf, question in searched:
        leaf.remember(question, True)
    return True


def _reduced(node: Node, path: tuple[str, ...], kept: Callable[[Items, tuple[str, ...]], tuple[Leaf, ...]]) -> Node:
    if isinstance(node, Members):
        return Members.of({name: _reduced(value, (*path, name), kept) for name, value in node.items()})
    return Items.of(kept(node, path)) if isinstance(node, Items) else node
