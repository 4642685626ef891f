"""Fits a run's calls into the recordings that they replace, so that the file changes as little as it can."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

from ..messages import render
from ..messages.recording import Recording, changed
from .replay_queue import index_of
from .request_key import Key, Matcher
from .volatile_fields import fingerprint, renamed, renamed_response


class NewRecording(NamedTuple):
    recording: Recording
    rank: int  # its place among the run's calls in the file
    concurrent: bool  # whether an equal request ran beside it


def rerecorded(
    old: Sequence[Recording],
    calls: Sequence[NewRecording],
    matcher: Matcher,
    *,
    replaces: Callable[[Recording], bool],
    failed: Collection[Key],
    normalize: bool,
) -> list[Recording]:
    """What the cassette is to hold. `calls` are in the order in which they were made.

    If the request of an old recording was made again, the new recording takes its place in the file, unless the answer
    is the same: then the old one stays as it is, ids included. If it was not made again, the old recording is dropped
    only if `replaces` is true of it, and its request is not among those that `failed` to get an answer in this run.
    """
    index = index_of(old, matcher)
    free = {key: sorted(positions, key=lambda at: not replaces(old[at])) for key, positions in index.items()}
    old_answer = cache(lambda position: _answer(old[position], normalize))
    slots: dict[int, Recording] = {}
    placed: list[tuple[int, int | None, Recording]] = []
    asked: dict[Key, set[bytes]] = {}
    old_ids: dict[str, str] = {}
    for recording, rank, concurrent in calls:
        request, response = renamed(recording.request, old_ids), renamed_response(recording.response, old_ids)
        recording = changed(recording, request=request, response=response)
        key = matcher.key(recording.request)
        answer, ids = _answer(recording, normalize)
        asked.setdefault(key, set()).add(answer)
        candidates = free.get(key, [])
        slot = candidates[0] if candidates else None
        if concurrent:  # equal requests that ran at once have no order
            slot = next((at for at in candidates if old_answer(at)[0] == answer), slot)
        if slot is not None:
            candidates.remove(slot)
            if old_answer(slot)[0] == answer:
                old_ids.update(zip(ids, old_answer(slot)[1], strict=False))
                recording = _kept(old[slot], recording.test_id if replaces(old[slot]) else None)
            slots[slot] = recording
        placed.append((rank, slot, recording))

    dropped = {at for at, recording in enumerate(old) if recording.replayable and replaces(recording)}
    for key, positions in index.items():
        if key in asked:
            dropped.update(at for at in positions if old_answer(at)[0] not in asked[key])
        elif key in failed:
            dropped.difference_update(positions)
    order = [((at, -1), slots.get(at, old[at])) for at in range(len(old)) if at in slots or at not in dropped]
    latest = -1
    for rank, slot, recording in sorted(placed, key=lambda entry: entry[0]):
        if slot is None:
            order.append(((latest, rank), recording))
        else:
            latest = max(latest, slot)
    return [recording for _, recording in sorted(order, key=lambda entry: entry[0])]


def _kept(recording: Recording, test_id: str | None) -> Recording:
    return recording if test_id in (None, recording.test_id) else changed(recording, test_id=test_id)


def _answer(recording: Recording, normalize: bool) -> tuple[bytes, list[str]]:
    answer, ids = fingerprint(recording)
    if not normalize:
        answer += repr(render.render_whole(recording.response)).encode()
    return recording.request.address.site.encode("utf-8", "replace") + answer, ids
