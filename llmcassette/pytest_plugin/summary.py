"""What each test did with its cassettes, as plain data that xdist can send, and what that adds up to."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import default_paths, tally
from ..core.session import Session
from ..display import transcript
from ..display.word_diff import counted, one_line
from ..messages.groups import by_test
from ..messages.recording import Recording
from ..storage.formats import writer
from .running import Running, place_of

MOST_LISTED = 10


class Unplayed(NamedTuple):
    path: str
    identity: str
    title: str
    test_id: str
    prunable: bool


def identities(recordings: Iterable[Recording]) -> Iterator[tuple[str, Recording]]:
    seen: Counter[str] = Counter()
    for recording in recordings:
        digest = hashlib.sha256(writer.text_of(recording)).hexdigest()[:20]
        seen[digest] += 1
        yield f"{digest}-{seen[digest]}", recording


def use_of(session: Session, item: Any) -> dict[str, Any]:
    stored, loaded, played = session.recordings(), session.loaded, session.recorder.played
    if not session.location.is_folder:
        idle = {*map(id, session.unplayed())}
    else:  # of a shared folder, only what concerns this test
        own = [loaded[at] for at in by_test(loaded).get(session.test_id, ()) if at not in played]
        idle = {id(each) for each in own if each.replayable and session.mode != "all"}
        if stored[: len(loaded)] == loaded:
            own_positions = by_test(session.recorder.saved).get(session.test_id, ())
            stored = [stored[at] for at in sorted({*played, *own_positions})]
        else:
            replayed = {id(loaded[at]) for at in played}
            stored = [each for each in stored if id(each) in replayed or each.test_id == session.test_id]
    recordings = list(identities(stored))
    own_names = default_paths.file_names(*place_of(item)[1:]) if item and session.has_default_path else ()
    return {
        "path": session.location.path,
        "library": session.options.cassette_library_dir and os.path.abspath(session.options.cassette_library_dir),
        "test_id": session.test_id if item and item.nodeid == session.test_id and session.succeeded else None,
        "named_by_us": os.path.basename(session.location.path) in own_names,
        "tally": tally.of(session),
        "discarded": session.discarded,
        "drift": session.verification.findings if session.verification else [],
        "where": item.nodeid if item else session.location.path,
        "played": [identity for identity, each in recordings if id(each) not in idle],
        "unplayed": [(identity, each.test_id, _title(each)) for identity, each in recordings if id(each) in idle],
    }


def _title(recording: Recording) -> str:
    turns = next(transcript.exchanges([recording])).turns
    prompt = next((f' "{one_line(text, 50)}"' for role, text in reversed(turns) if role == "user"), "")
    return one_line(f"{recording.request.method} {recording.request.endpoint}", 80) + prompt


def unplayed(uses: list[dict[str, Any]], running: Running) -> list[Unplayed]:
    has_passed = running.has_passed
    played = {(use["path"], identity) for use in uses for identity in use["played"]}
    found = {}
    for use in uses:
        for identity, owner, title in use["unplayed"] if has_passed(use["test_id"]) else ():
            # Tests may share a file. Another's recording counts as unplayed only if that test has run, and passed.
            counts = (
                owner in (None, use["test_id"]) or has_passed(owner) or not default_paths.may_exist(running.run, owner)
            )
            if counts and (use["path"], identity) not in played:
                found[use["path"], identity] = Unplayed(
                    use["path"], identity, title, use["test_id"], use["named_by_us"]
                )
    return sorted(found.values(), key=lambda each: each.path)


def capped(lines: list[str], most: int | None) -> list[str]:
    if most is None or len(lines) <= most + 1:
        return lines
    return [*lines[:most], f"and {len(lines) - most:,} more like these, which -v lists"]


def grouped(pairs: Iterable[Sequence[str]], most: int | None) -> list[str]:
    """From lines, each with the test that it is about: every line once, with its tests."""
    tests: dict[str, Counter[str]] = {}
    for line, test in pairs:
        tests.setdefault(line, Counter())[test] += 1
    lines = []
    for line, counts in sorted(tests.items(), key=lambda each: -len(each[1])):
        names = sorted(counts)[: most and 1]
        names += [f"and {counted(len(counts) - len(names), 'other test')}"] * (len(counts) > len(names))
        times = f", {counts.total():,} times" if counts.total() > len(counts) else ""
        lines.append(f"{line}{times} ({', '.join(names)})")
    return capped(lines, most)
