"""A cassette's recordings, which remember how they were grouped, so that tests that share them group them once."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from .recording import Recording

Key = TypeVar("Key", bound=Hashable)
_MOST_GROUPINGS = 32


class Recordings(list[Recording]):
    """They may be added to, but not changed otherwise."""

    def __init__(self, recordings: Iterable[Recording] = ()) -> None:
        super().__init__(recordings)
        # For each function, how many recordings it has seen, and the groups of those.
        self.groupings: dict[object, tuple[int, dict[Any, list[int]]]] = {}


def joined(first: Sequence[Recording], more: Iterable[Recording]) -> Recordings:
    """Of these, only `more` has yet to be grouped."""
    both = Recordings(first)
    both.extend(more)
    if isinstance(first, Recordings):
        both.groupings = first.groupings.copy()
    return both


def succeeding(old: Sequence[Recording], new: Iterable[Recording]) -> Recordings:
    """`new`, which has yet to be grouped only from the first recording that `old` lacks, or has in another order."""
    recordings = Recordings(new)
    old_positions = {id(each): position for position, each in enumerate(old)}
    moved: dict[int, int] = {}
    for position, recording in enumerate(recordings):
        if (was_at := old_positions.get(id(recording), -1)) <= next(reversed(moved), -1):
            break
        moved[was_at] = position
    for keys_of, (seen, groups) in old.groupings.copy().items() if isinstance(old, Recordings) else ():
        kept = {key: left for key, group in groups.items() if (left := [moved[at] for at in group if at in moved])}
        recordings.groupings[keys_of] = sum(at < seen for at in moved), kept
    return recordings


def positions_by(
    keys_of: Callable[[Recording], Iterable[Key]], recordings: Sequence[Recording]
) -> Mapping[Key, list[int]]:
    """The positions of the recordings that have each key, not to be changed. `keys_of` is a pure function."""
    known = recordings.groupings if isinstance(recordings, Recordings) else {}
    seen, earlier = known.get(keys_of) or (0, {})
    if seen == len(recordings):
        return earlier
    groups: dict[Key, list[int]] = {}
    for position in range(seen, len(recordings)):
        for key in keys_of(recordings[position]):
            if (group := groups.get(key)) is None:
                groups[key] = [position]
            elif group[-1] != position:
                group.append(position)
    if earlier:
        groups = earlier | {key: earlier.get(key, []) + group for key, group in groups.items()}
    if len(known) >= _MOST_GROUPINGS:
        known.clear()
    known[keys_of] = len(recordings), groups
    return groups


def those_that(test: Callable[[Recording], Iterable[bool]], recordings: Sequence[Recording]) -> list[Recording]:
    return [recordings[position] for position in positions_by(test, recordings).get(True, ())]


def by_test(recordings: Sequence[Recording]) -> Mapping[str | None, list[int]]:
    return positions_by(_test_id, recordings)


def unfinished(recordings: Sequence[Recording]) -> list[Recording]:
    return those_that(_is_unfinished, recordings)


def one_per_url(recordings: Sequence[Recording]) -> Sequence[Recording]:
    return [recordings[positions[-1]] for positions in positions_by(_url, recordings).values()]


def _test_id(recording: Recording) -> tuple[str | None]:
    return (recording.test_id,)


def _is_unfinished(recording: Recording) -> tuple[bool]:
    return (recording.unfinished,)


def _url(recording: Recording) -> tuple[str]:
    return (recording.request.url,)
