"""What sessions have replayed, recorded and spent, as plain data that xdist can send, and its sum in words."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypedDict

from .assembly import Assembly
from .display.word_diff import counted, one_line
from .stages.verify import KINDS


class Tally(TypedDict, total=False):
    replayed: int
    recorded: int
    live: int  # the calls that were sent, and not recorded
    tokens_replayed: int
    tokens_spent: dict[str, int]  # by model
    uncounted: int  # the live answers that gave no count of their tokens
    verdicts: dict[str, int]  # only in mode `verify`


def of(assembly: Assembly) -> Tally:
    session, verify = assembly.session, assembly.verify
    new, replayed = assembly.source.new_recordings(), [*assembly.source.replayed.values()]
    recorded = 0 if assembly.discarded or (assembly.setup.mode == "all" and not session.succeeded) else len(new)
    spent: Counter[str] = Counter()
    uncounted = 0
    for recording in new + (verify.live if verify else []):
        endpoint = recording.request.llm_endpoint
        if tokens := recording.usage.total_tokens:
            spent[recording.model or "an unnamed model"] += tokens
        elif endpoint and endpoint.generates and recording.response.status < 400:
            uncounted += 1
    tally = Tally(
        replayed=len(replayed),
        recorded=recorded,
        live=max(0, session.live_calls - recorded) + assembly.watch.model_calls,
        tokens_replayed=sum(recording.usage.total_tokens for recording in replayed),
        tokens_spent=dict(spent),
        uncounted=uncounted,
    )
    if verify:
        tally["verdicts"] = dict(verify.counts)
    return tally


def verdicts(tallies: Sequence[Tally]) -> Counter[str] | None:
    """None if no session was in mode `verify`."""
    found = [tally["verdicts"] for tally in tallies if "verdicts" in tally]
    return _summed(found) if found else None


def _summed(counts: Iterable[dict[str, int]]) -> Counter[str]:
    return sum(map(Counter, counts), Counter())


def lines(tallies: Sequence[Tally], most_models: int | None = None) -> list[str]:
    found = []
    if spent := _summed(tally.get("tokens_spent", {}) for tally in tallies):
        models = [f"{tokens:,} on {one_line(model, 80)}" for model, tokens in spent.most_common(most_models)]
        if len(spent) > len(models):
            models.append(f"the rest on {len(spent) - len(models):,} more")
        uncounted = sum(tally.get("uncounted", 0) for tally in tallies)
        rest = f"; {counted(uncounted, 'more answer')} gave no count" if uncounted else ""
        found.append(f"{spent.total():,} tokens spent: {', '.join(models)}{rest}")
    if (verified := verdicts(tallies)) is not None:
        found.append("verified: " + ", ".join(f"{verified[kind]:,} {kind}" for kind in KINDS))
    replayed = sum(tally.get("replayed", 0) for tally in tallies)
    recorded = sum(tally.get("recorded", 0) for tally in tallies)
    live = sum(tally.get("live", 0) for tally in tallies)
    tokens = sum(tally.get("tokens_replayed", 0) for tally in tallies)
    return [*found, f"{replayed:,} replayed, {recorded:,} recorded, {live:,} live; {tokens:,} tokens replayed"]
