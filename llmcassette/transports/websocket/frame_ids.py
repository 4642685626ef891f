"""Telling frames apart by their kind, and giving them other ids."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from ... import json_paths, json_text
from ...messages.recording import Payload


def kind_of(frame: Payload) -> object:
    """Its `type`, or else its keys. None if it is no JSON object."""
    data = frame.data
    return (json_paths.first(data, "type") or sorted(data)) if isinstance(data, dict) else None


def changed_ids(old: object, new: object) -> Iterator[tuple[str, str]]:
    """Between the data of two frames of one kind."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() & new.keys():
            is_id = key.lower().endswith("id") and isinstance(old[key], str) and isinstance(new[key], str)
            if is_id and old[key] != new[key]:
                yield old[key], new[key]
            yield from changed_ids(old[key], new[key])
    elif isinstance(old, list) and isinstance(new, list):
        for old_item, new_item in zip(old, new, strict=False):
            yield from changed_ids(old_item, new_item)


def with_ids(frame: Payload, ids: Mapping[str, str]) -> Payload:
    """With each key of `ids` replaced by its value, where it is a whole string."""
    if not ids or not frame.json:
        return frame
    data = frame.data
    renamed = json_paths.map_strings(data, lambda text: ids.get(text, text))
    return frame if renamed == data else replace(frame, json=json_text.raw(renamed))
