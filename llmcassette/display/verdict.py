"""Whether two answers are the same, differ only in their wording, or differ in what a program acts on."""

import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, Literal, NamedTuple

from ..messages.model_output import Choice
from ..messages.recording import Recording, Request
from .answer_view import AnswerView, answer_view, parsed
from .decisions import FENCED, changed_decisions
from .json_diff import Difference, Edit, differences, edits
from .tool_calls import is_tool_or_mcp

# An embedding that is computed again moves a little. This is the distance that passes, as a part of its length.
_VECTOR_NOISE = 0.01

Kind = Literal["same", "reworded", "changed"]


class Verdict(NamedTuple):
    kind: Kind
    reason: str  # never quotes a recording
    edits: list[Edit]  # those that decided it come first

    @property
    def lines(self) -> list[str]:
        return [edit.line for edit in self.edits]


class _Finding(NamedTuple):
    kind: Kind
    reason: str
    differences: list[Difference]


def verdict(old: Recording, new: Recording, *, limit: int = 2000, colour: bool = False) -> Verdict:
    """Compares the answers alone. `limit` is the most characters that a line quotes of each."""
    findings = [each for each in _findings(answer_view(old), answer_view(new), new.request) if each.differences]
    if not findings:
        return Verdict("same", "the answers are alike", [])
    findings.sort(key=lambda finding: finding.kind != "changed")
    kind = findings[0].kind
    reasons = dict.fromkeys(finding.reason for finding in findings if finding.kind == kind)
    found = (difference for finding in findings for difference in finding.differences)
    shown = [edit for each in found for edit in edits(each, limit=limit, colour=colour, whole_rewrites=True)]
    return Verdict(kind, "; ".join(reasons), shown)


def _finding(kind: Kind, reason: str, path: str, old: Any, new: Any) -> _Finding:
    return _Finding(kind, reason, list(differences(old, new, f"answer.{path}")))


def _findings(old: AnswerView, new: AnswerView, request: Request) -> Iterator[_Finding]:
    yield _finding("changed", "the status differs", "status", old.status, new.status)
    yield _finding("changed", "an error differs", "errors", old.errors, new.errors)
    if old.status != new.status and max(old.status, new.status) >= 400:  # all else follows from that
        texts = (
            "\n".join(text for each in view.choices for text in (each.text, *each.tool_calls)) for view in (old, new)
        )
        yield _finding("changed", "the status differs", "text", *texts)
        return
    yield _finding("changed", "the finish reason differs", "ending", old.ending, new.ending)
    yield _finding("changed", "one answer is a refusal", "refused", old.refused, new.refused)
    counts = (len(view.choices) or 1 for view in (old, new))
    yield _finding("changed", "the number of choices differs", "choices", *counts)
    for position, (before, after) in enumerate(zip_longest(old.choices, new.choices, fillvalue=Choice())):
        yield from _choice_findings(before, after, request, f"other choices.{position - 1}." if position else "")
    yield _vector_finding(old.vectors, new.vectors)
    what = "the result" if is_tool_or_mcp(request) else "content other than text and tool calls"
    yield _finding("changed", f"{what} differs", "body", old.rest, new.rest)


def _choice_findings(old: Choice, new: Choice, request: Request, prefix: str) -> Iterator[_Finding]:
    yield _finding("changed", "the tool calls differ", f"{prefix}tool_calls", old.tool_calls, new.tool_calls)
    path = f"{prefix}text"
    in_text = list(differences(old.text, new.text, f"answer.{path}"))
    values = parsed(old.text), parsed(new.text)
    in_json = [] if None in values else list(differences(*values, f"answer.{path}"))
    if _output_shape(old.text) != _output_shape(new.text):
        yield _Finding("changed", "the shape of the JSON differs", in_json or in_text)
    elif old.text != new.text and (decisions := changed_decisions(old.text, new.text, request, f"answer.{path}")):
        yield _Finding("changed", "a decision in the JSON differs", decisions)
        yield _Finding("reworded", "values in the JSON differ", [each for each in in_json if each not in decisions])
    elif in_json:
        yield _Finding("reworded", "values in the JSON differ", in_json)
    elif bool(old.text.strip()) != bool(new.text.strip()) and not (old.tool_calls or new.tool_calls):
        yield _Finding("changed", "one answer is empty", in_text)
    else:
        yield _Finding("reworded", "the prose differs", in_text)
    yield _finding("reworded", "the reasoning differs", f"{prefix}reasoning", old.reasoning, new.reasoning)


def _output_shape(text: str) -> object:
    """That of the text as JSON, and those of its code blocks that are JSON."""
    blocks = (parsed(block) for block in FENCED.findall(text))
    return _shape(parsed(text)), [_shape(block) for block in blocks if block is not None]


def _shape(value: Any) -> object:
    """Keys and types. An array has the shapes of its items, however many there are."""
    if isinstance(value, dict):
        return dict, frozenset((key, _shape(item)) for key, item in value.items())
    if isinstance(value, list):
        return list, frozenset(map(_shape, value))
    return float if type(value) is int else type(value)


def _vector_finding(old: list[list[float]], new: list[list[float]]) -> _Finding:
    """Other numbers or lengths of vectors show in the rest of the answer."""
    found, farthest = [], 0.0
    for position, (before, after) in enumerate(zip(old, new, strict=False)):
        if before != after and len(before) == len(after):
            distance = math.dist(before, after) / (max(math.hypot(*before), math.hypot(*after)) or 1)
            farthest = max(farthest, distance)
            found.append(Difference(f"answer.embeddings.{position}", "", f"moved by {distance:.3%} of its length"))
    if farthest > _VECTOR_NOISE:
        return _Finding("changed", "the embeddings differ", found)
    return _Finding("reworded", "the embeddings differ by noise", found)
