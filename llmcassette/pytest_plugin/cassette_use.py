"""What a test did with one cassette, as plain data that xdist can send."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import pytest

from .. import default_paths, tally
from ..assembly import Assembly
from ..core.cassette_source import CassetteSource
from ..core.proof import Doubt
from ..display import transcript
from ..display.word_diff import one_line
from ..messages.groups import by_test
from ..messages.recording import Recording
from ..session_setup import Setup
from ..storage.formats.whole_file import identity_of
from .identity import name_of


class IdleRecording(TypedDict):
    identity: str
    test_id: str | None  # of the test that recorded it
    title: str
    is_shared: bool  # other tests could play it too


class CassetteUse(TypedDict):
    path: str
    library: str | None  # the `cassette_library_dir`
    test_id: str | None  # None if the block was no one test's
    doubts: list[str]  # from `Doubt`
    drops: bool  # its mode or options drop what is not needed
    where: str  # what the summary names: the running test, or else the path
    is_prunable: bool  # it has unplayed recordings, and the test's default name
    tally: tally.Tally
    discarded: str | None  # the file of the answers that were not kept
    news: list[str]  # of a cassette that it had under its old name
    drift: list[str]  # what mode `verify` has found
    played: list[str]  # from `identities`
    begun: list[str]  # WebSockets that were played, but not to their end
    unplayed: list[IdleRecording]  # those that were begun too


@dataclass
class Told:
    """What earlier tests have reported of a file. Tests that share it need not each report all of it."""

    recordings: Sequence[Recording] | None = None  # all that it held then
    shared: set[str] = field(default_factory=set)  # the identities of unplayed ones that other tests could play too


def identities(recordings: Iterable[Recording]) -> Iterator[tuple[str, Recording]]:
    """Each with a name that is the same in any process, and differs between equal recordings."""
    seen: Counter[str] = Counter()
    for recording in recordings:
        digest = identity_of(recording)[:20]
        seen[digest] += 1
        yield f"{digest}-{seen[digest]}", recording


def use_of(assembly: Assembly, item: pytest.Item | None, told_of: dict[tuple[str, bool], Told]) -> CassetteUse:
    """`told_of` goes by a cassette's path, and by whether the block drops."""
    setup, source, test_id = assembly.setup, assembly.source, assembly.setup.test_id
    saver = assembly.cassette_source.saver if assembly.cassette_source else None
    drops = bool(saver and saver.drops)
    may_be_shared = saver and not (setup.has_default_path or setup.location.is_folder or assembly.is_withdrawn)
    told = told_of.setdefault((setup.location.path, drops), Told()) if may_be_shared else Told()
    is_told = saver and saver.on_disk is told.recordings
    if assembly.cassette_source and (setup.location.is_folder or is_told):
        stored, idle = _of_own_recordings(assembly.cassette_source, setup, test_id)
    elif assembly.cassette_source and setup.mode == "all" and assembly.session.succeeded:
        outdated = assembly.cassette_source.saver.not_asked_again()
        concerned = {*map(id, assembly.cassette_source.saver.needed() + outdated)}
        stored, idle = [each for each in source.recordings() if id(each) in concerned], {*map(id, outdated)}
    else:
        stored, idle = source.recordings(), {*map(id, source.unplayed())}
    idle -= {id(each) for each in stored if setup.is_passed_by(each)}
    loaded = (assembly.cassette_source or setup).loaded.recordings
    partly_played = assembly.cassette_source.partly_played if assembly.cassette_source else ()
    begun = {id(loaded[at]) for at in partly_played if at < len(loaded)}
    recordings = [] if assembly.is_withdrawn else list(identities(stored))
    library = setup.options.cassette_library_dir
    unplayed = [
        IdleRecording(identity=identity, test_id=each.test_id, title=_title(each), is_shared=not setup.speaks_for(each))
        for identity, each in recordings
        if id(each) in idle and identity not in told.shared
    ]
    told.shared.update(each["identity"] for each in unplayed if each["is_shared"])
    if saver and len(by_test(saver.on_disk)) > 1:
        told.recordings = saver.on_disk
    return CassetteUse(
        path=setup.location.path,
        library=os.path.abspath(library) if library else None,
        test_id=setup.test.test_id,
        doubts=[] if assembly.is_withdrawn else _doubts(assembly),
        drops=drops,
        where=item.nodeid if item else setup.location.path,
        is_prunable=bool(unplayed and item and _has_default_name(setup, item)),
        tally=tally.of(assembly),
        discarded=assembly.discarded,
        news=assembly.takeover.news if assembly.takeover else [],
        drift=assembly.verify.findings if assembly.verify else [],
        played=[identity for identity, each in recordings if id(each) not in idle],
        begun=[identity for identity, each in recordings if id(each) in begun],
        unplayed=unplayed,
    )


def _has_default_name(setup: Setup, item: pytest.Item) -> bool:
    name = name_of(item)
    own_names = default_paths.file_names(name.names, name.parameters)
    return setup.has_default_path and os.path.basename(setup.location.path) in own_names


def _doubts(assembly: Assembly) -> list[str]:
    doubts = assembly.setup.proof.doubts | (set() if assembly.session.succeeded else {Doubt.FAILED})
    return [doubt.value for doubt in doubts]


def _of_own_recordings(source: CassetteSource, setup: Setup, test_id: str | None) -> tuple[list[Recording], set[int]]:
    """Only the recordings that concern this test, and the `id` of each that it has left unplayed."""
    loaded, saved = source.loaded.recordings, source.saver.on_disk
    used = {at for at in source.used if at < len(loaded)}
    own = [loaded[at] for at in by_test(loaded).get(test_id, ()) if at not in used or at in source.partly_played]
    idle = {id(each) for each in own if each.replayable and setup.mode != "all" and not setup.test.may_span_tests}
    if saved is loaded or saved[: len(loaded)] == loaded:
        return [saved[at] for at in sorted({*used, *by_test(saved).get(test_id, ())})], idle
    replayed = {id(loaded[at]) for at in used}
    return [each for each in saved if id(each) in replayed or each.test_id == test_id], idle


def _title(recording: Recording) -> str:
    passages = [passage for call in transcript.shown_calls([recording]) for passage in call.passages]
    prompt = next((f' "{one_line(text, 50)}"' for role, text in reversed(passages) if role == "user"), "")
    return one_line(transcript.short_title(recording.request), 80) + prompt
