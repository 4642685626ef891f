"""Tells once what has one cause, however many tests or calls it shows in."""

from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

Where = TypeVar("Where", bound=Hashable)
Detail = TypeVar("Detail")


class Symptom(NamedTuple, Generic[Where, Detail]):
    cause: Hashable  # equal for those that belong together
    where: Where  # such as a test
    detail: Detail  # what is shown of it


class Group(NamedTuple, Generic[Where, Detail]):
    places: list[Where]  # each once
    details: list[Detail]  # one for each symptom


def by_cause(symptoms: Iterable[Symptom[Where, Detail]]) -> list[Group[Where, Detail]]:
    """The group with the most places comes first. All else keeps its order."""
    alike: dict[Hashable, list[Symptom[Where, Detail]]] = {}
    for symptom in symptoms:
        alike.setdefault(symptom.cause, []).append(symptom)
    groups = []
    for members in alike.values():
        places = dict.fromkeys(symptom.where for symptom in members)
        groups.append(Group(list(places), [symptom.detail for symptom in members]))
    return sorted(groups, key=lambda group: -len(group.places))


def in_same_places(groups: Iterable[Group[Where, Detail]]) -> list[list[Group[Where, Detail]]]:
    """Causes that show in the very same places, as two edits of one prompt do, are best told together."""
    together: dict[tuple[Where, ...], list[Group[Where, Detail]]] = {}
    for group in groups:
        together.setdefault(tuple(group.places), []).append(group)
    return list(together.values())
