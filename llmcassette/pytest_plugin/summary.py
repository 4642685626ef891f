"""What each test did with its cassettes, as plain data that xdist can send, and what that adds up to."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .. import default_paths, tally
from ..assembly import Assembly, Setup
from ..core.cassette_source import CassetteSource
from ..display import transcript
from ..display.word_diff import counted, one_line
from ..messages.groups import by_test
from ..messages.recording import Recording
from ..storage.formats import writer
from .running import Running, name_of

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


def use_of(assembly: Assembly, item: Any) -> dict[str, Any]:
    setup, source, test_id = assembly.setup, assembly.source, assembly.test_id
    if assembly.recorded and setup.location.is_folder:
        stored, idle = _of_shared_folder(assembly.recorded, setup, test_id)
    else:
        stored, idle = source.recordings(), {*map(id, source.unplayed())}
    loaded = (assembly.recorded or setup).loaded.recordings
    begun = {id(loaded[at]) for at in assembly.recorded.partly_played if at < len(loaded)} if assembly.recorded else ()
    recordings = list(identities(stored))
    name = name_of(item) if item and setup.has_default_path else None
    own_names = default_paths.file_names(name.names, name.parameters) if name else ()
    library = setup.options.cassette_library_dir
    return {
        "path": setup.location.path,
        "library": library and os.path.abspath(library),
        "test_id": test_id if item and item.nodeid == test_id and assembly.session.succeeded else None,
        "named_by_us": os.path.basename(setup.location.path) in own_names,
        "tally": tally.of(assembly),
        "discarded": assembly.discarded,
        "drift": assembly.verify.findings if assembly.verify else [],
        "where": item.nodeid if item else setup.location.path,
        "played": [identity for identity, each in recordings if id(each) not in idle],
        "begun": [identity for identity, each in recordings if id(each) in begun],
        "unplayed": [(identity, each.test_id, _title(each)) for identity, each in recordings if id(each) in idle],
    }


def _of_shared_folder(source: CassetteSource, setup: Setup, test_id: str | None) -> tuple[list[Recording], set[int]]:
    """Only the recordings that concern this test, and the `id` of each that it has left unplayed."""
    loaded, saved = source.loaded.recordings, source.saver.saved
    used = {at for at in source.used if at < len(loaded)}
    own = [loaded[at] for at in by_test(loaded).get(test_id, ()) if at not in used or at in source.partly_played]
    idle = {id(each) for each in own if each.replayable and setup.mode != "all"}
    if saved is loaded or saved[: len(loaded)] == loaded:
        return [saved[at] for at in sorted({*used, *by_test(saved).get(test_id, ())})], idle
    replayed = {id(loaded[at]) for at in used}
    return [each for each in saved if id(each) in replayed or each.test_id == test_id], idle


def _title(recording: Recording) -> str:
    turns = next(transcript.exchanges([recording])).turns
    prompt = next((f' "{one_line(text, 50)}"' for role, text in reversed(turns) if role == "user"), "")
    return one_line(f"{recording.request.method} {recording.request.endpoint}", 80) + prompt


def unplayed(uses: list[dict[str, Any]], running: Running) -> list[Unplayed]:
    has_passed = running.has_passed
    played = {(use["path"], identity) for use in uses for identity in use["played"]}
    begun = {(use["path"], identity) for use in uses for identity in use["begun"]}
    found = {}
    for use in uses:
        for identity, owner, title in use["unplayed"] if has_passed(use["test_id"]) else ():
            # Tests may share a file. Another's recording counts as unplayed only if that test has run, and passed.
            counts = (
                owner in (None, use["test_id"]) or has_passed(owner) or not default_paths.may_exist(running.run, owner)
            )
            if counts and (use["path"], identity) not in played:
                is_begun = (use["path"], identity) in begun  # so the test needs it
                found[use["path"], identity] = Unplayed(
                    use["path"],
                    identity,
                    f"the last turns of {title}" if is_begun else title,
                    use["test_id"],
                    prunable=use["named_by_us"] and not is_begun,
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
