"""What sessions have replayed, recorded and spent, as plain data that xdist can send, and its sum in words."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from .core.session import Session
from .display.word_diff import counted, one_line
from .stages.verify import KINDS

Tally = dict[str, Any]


def of(session: Session) -> Tally:
    calls = session.recorder.calls
    paid = [each.recording for each in calls.finished()] if calls.recorded else []
    is_discarded = session.mode == "all" and not session.succeeded
    recorded = 0 if is_discarded else calls.recorded
    spent: Counter[str] = Counter()
    uncounted = 0
    for recording in paid + (session.verification.live if session.verification else []):
        if tokens := recording.usage.total_tokens:
            spent[recording.model or "an unnamed model"] += tokens
        elif (endpoint := recording.request.llm_endpoint) and endpoint.generates and recording.response.status < 400:
            uncounted += 1
    counts = {"replayed": len(session.replayed), "recorded": recorded, "uncounted": uncounted}
    counts["live"] = session.calls_made - recorded + session.watch.model_calls
    counts["tokens"] = sum(recording.usage.total_tokens for recording in session.replayed)
    verified = None if session.verification is None else dict(session.verification.counts)
    return {"counts": counts, "spent": dict(spent), "verified": verified}


def total(tallies: Sequence[Tally], name: str) -> Counter[str]:
    summed: Counter[str] = Counter()
    for tally in tallies:
        summed.update(tally.get(name) or {})
    return summed


def lines(tallies: Sequence[Tally], most_models: int | None = None) -> list[str]:
    counts, spent, verified = (total(tallies, name) for name in ("counts", "spent", "verified"))
    found = []
    if spent:
        models = [f"{tokens:,} on {one_line(model, 80)}" for model, tokens in spent.most_common(most_models)]
        more = [f"the rest on {len(spent) - len(models):,} more"] * (len(spent) > len(models))
        rest = f"; {counted(counts['uncounted'], 'more answer')} gave no count" if counts["uncounted"] else ""
        found.append(f"{spent.total():,} tokens spent: {', '.join(models + more)}{rest}")
    if any(tally.get("verified") is not None for tally in tallies):
        found.append("verified: " + ", ".join(f"{verified[kind]:,} {kind}" for kind in KINDS))
    calls = ", ".join(f"{counts[name]:,} {name}" for name in ("replayed", "recorded", "live"))
    return [*found, f"{calls}; {counts['tokens']:,} tokens replayed"]
