"""What changed between two cassettes, past volatile fields and chunk boundaries."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..matching import request_key
from ..matching.volatile_fields import fingerprint, renamed
from ..messages import json_paths, json_text, providers
from ..messages.recording import Recording
from . import transcript
from .json_diff import described, differences
from .word_diff import one_line

_ENDINGS = providers.declared("finish_reasons")


class _Call(NamedTuple):
    position: int
    title: str
    view: dict[str, Any]
    recording: Recording


def _calls(recordings: Sequence[Recording]) -> list[_Call]:
    calls = []
    ids: dict[str, str] = {}
    for position, recording in enumerate(recordings, 1):
        request = request_key.DEFAULT.comparable(renamed(recording.request, ids))
        request |= request.pop("body") if isinstance(request.get("body"), dict) else {}
        answer, new_ids = fingerprint(recording)
        ids |= dict.fromkeys(new_ids, "<an earlier id>")
        title = one_line(f"{recording.request.method} {recording.request.endpoint}", 100)
        view = {"request": request, "answer": _answer(recording, answer)}
        calls.append(_Call(position, title, json_text.loads_comparable(json_text.dumps(view)), recording))
    return calls


def _answer(recording: Recording, print_: bytes) -> dict[str, Any]:
    answer: dict[str, Any] = {"status": recording.response.status, "errors": list(transcript.errors(recording))}
    if choices := recording.choices:
        documents = recording.response.documents()
        answer["ending"] = sorted({ending for each in documents for ending in json_paths.strings(each, *_ENDINGS)})
        answer["attachments"] = transcript.attachments(recording)
        return answer | vars(choices[0]) | {"other choices": [vars(choice) for choice in choices[1:]]}
    contents = [data for _, data in json_text.loads(print_)[-1]]
    body = contents if recording.response.is_streaming else next(iter(contents), None)
    return answer if answer["errors"] else answer | {"body": body}


def _pairs(old: list[_Call], new: list[_Call]) -> Iterator[tuple[_Call | None, _Call | None]]:
    """Equal requests pair up first, wherever they stand; then calls to one endpoint. Both go in order."""
    identities: list[Callable[[_Call], Any]] = [lambda call: call.view["request"], lambda call: call.title]
    for identity in identities:
        waiting: defaultdict[bytes, deque[_Call]] = defaultdict(deque)
        for call in old:
            waiting[json_text.canonical(identity(call))].append(call)
        unpaired = []
        for call in new:
            if queue := waiting[json_text.canonical(identity(call))]:
                yield queue.popleft(), call
            else:
                unpaired.append(call)
        old = sorted((call for queue in waiting.values() for call in queue), key=lambda call: call.position)
        new = unpaired
    yield from ((call, None) for call in old)
    yield from ((None, call) for call in new)


def lines(old: Sequence[Recording], new: Sequence[Recording], *, colour: bool = False) -> Iterator[str]:
    """Nothing if they are alike."""
    pairs = sorted(_pairs(_calls(old), _calls(new)), key=lambda pair: max(call.position for call in pair if call))
    for before, after in pairs:
        if before and after:
            found = differences(before.view, after.view)
            changes = [line for difference in found for line in described(difference, limit=2000, colour=colour)]
            if changes:
                yield f"recording {after.position}, {after.title}"
                yield from (f"  {line}" for line in changes)
        elif call := before or after:
            yield f"recording {call.position} {'removed' if before else 'added'}"
            yield from (f"  {line}" for line in transcript.lines([call.recording], colour=colour))
