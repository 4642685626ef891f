"""What changed between two cassettes, past volatile fields and chunk boundaries."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from .. import json_text
from ..matching import request_key
from ..matching.renames import Renames
from ..matching.sent_frames import FrameMatcher
from ..matching.volatile_fields import fingerprint, renamed
from ..messages import mcp
from ..messages.recording import Recording
from . import transcript
from .frames import shown
from .json_diff import Edit, differences, edits
from .tool_calls import is_tool_or_mcp
from .verdict import Verdict, verdict
from .word_diff import one_line


class Style(NamedTuple):
    prompts: bool = True  # whether requests are shown, and count
    colour: bool = False
    limit: int = 2000  # the most characters that a line quotes of a change


class ComparedCall(NamedTuple):
    position: int
    title: str
    request: dict[str, Any]
    recording: Recording


class ChangedCall(NamedTuple):
    call: ComparedCall
    prompt: list[Edit]
    quoted: list[Edit]  # those of `prompt` in which a conversation only repeats an earlier answer
    answer: Verdict


class LoneCall(NamedTuple):
    call: ComparedCall
    fate: Literal["added", "removed"]
    lines: list[str]


def _calls(recordings: Sequence[Recording]) -> list[ComparedCall]:
    calls = []
    ids: dict[str, str] = {}
    for position, recording in enumerate(recordings, 1):
        if mcp.is_routine(recording.request) and mcp.method_of(recording.request) not in mcp.LISTINGS:
            continue
        request = request_key.DEFAULT.described(renamed(recording.request, ids))
        if isinstance(request.get("body"), dict):
            request |= request.pop("body")
        _, answer_ids = fingerprint(recording)
        ids |= {id_: f"<id {number} of an earlier answer>" for number, id_ in enumerate(answer_ids, 1)}
        if recording.response.framing == "websocket":
            with_stable_ids, _ = Renames(ids).recording(recording)
            frames = with_stable_ids.response.payloads
            request["sent"] = [*map(shown, FrameMatcher(request_key.DEFAULT).joined(frames, recording.request.url))]
        title = one_line(transcript.short_title(recording.request), 100)
        calls.append(ComparedCall(position, title, json_text.loads_comparable(json_text.dumps(request)), recording))
    return calls


def _pairs(
    old: list[ComparedCall], new: list[ComparedCall]
) -> Iterator[tuple[ComparedCall | None, ComparedCall | None]]:
    """Equal requests pair up first, wherever they stand; then calls to one endpoint. Both prefer their own test."""
    identities: list[Callable[[ComparedCall], Any]] = [
        lambda call: [call.recording.test_id, call.request],
        lambda call: call.request,
        lambda call: [call.recording.test_id, call.title],
        lambda call: call.title,
    ]
    for identity in identities:
        waiting: defaultdict[bytes, deque[ComparedCall]] = defaultdict(deque)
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


def changes(old: Sequence[Recording], new: Sequence[Recording], style: Style) -> Iterator[ChangedCall | LoneCall]:
    pairs = sorted(_pairs(_calls(old), _calls(new)), key=lambda pair: max(call.position for call in pair if call))
    answers: list[tuple[str, str]] = []
    for before, after in pairs:
        if before and after:
            prompt, quoted = [], []
            for difference in differences(before.request, after.request, "request") if style.prompts else ():
                found = list(edits(difference, limit=style.limit, colour=style.colour))
                prompt += found
                if (difference.old, difference.new) in answers:
                    quoted += found
            answer = verdict(before.recording, after.recording, limit=style.limit, colour=style.colour)
            if answer.edits:
                answers.append((before.recording.text, after.recording.text))
            if prompt or answer.edits:
                yield ChangedCall(after, prompt, quoted, answer)
        elif (call := before or after) and not mcp.is_routine(call.recording.request):
            told = transcript.lines([call.recording], colour=style.colour, prompts=style.prompts)
            yield LoneCall(call, "removed" if before else "added", list(told))


def lines(found: Sequence[ChangedCall | LoneCall]) -> Iterator[str]:
    """ComparedCall by call, and then the verdicts."""
    verdicts = []
    for change in found:
        name = f"recording {change.call.position}"
        if isinstance(change, LoneCall):
            yield f"{name} {change.fate}"
            yield from (f"  {line}" for line in change.lines)
            outcome: str = change.fate
        else:
            yield f"{name}, {change.call.title}"
            yield from (f"  {edit.line}" for edit in (*change.prompt, *change.answer.edits))
            outcome = f"{change.answer.kind} ({change.answer.reason})"
        test = change.call.recording.test_id
        of_test = f" of {one_line(test, 200)}" if test else ""
        tool = f", {change.call.title}" if is_tool_or_mcp(change.call.recording.request) else ""
        verdicts.append(f"{name}{of_test}{tool}: {outcome}")
    if verdicts:
        yield ""
        yield from verdicts
