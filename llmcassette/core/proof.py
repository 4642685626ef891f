"""The proof that a recording is not needed: all that could play it ran to its end and passed, and we saw its calls.

Modes `changed` and `all`, `drop_unused_requests`, `--llm-prune` and `--llm-strict` all go by it.
"""

import atexit
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from functools import cache

from msgspec import Struct

from ..errors import CassetteMiss
from ..messages.recording import Recording
from ..real_files import real_files
from .cassette_source import CassetteSource
from .session import Session
from .test_context import PROGRAM, TestContext


class Doubt(StrEnum):
    """Why a recording that was not played may be needed all the same. Any one of these keeps all of them."""

    FAILED = auto()  # a block, its test or its program
    MISSED = auto()  # if its test has not passed, the whole run prunes nothing
    FAILED_CALL = auto()  # after which the program may have skipped others
    NO_CALL = auto()  # as when a cache has answered
    UNSEEN_CALLS = auto()
    UNFINISHED_WORK = auto()
    ONLY_A_PART = auto()  # of what uses the cassette: the block has outlived its test, or is a worker's


class _EndedBlock(Struct, frozen=True):
    session: Session
    source: CassetteSource


class Proof:
    """What the blocks of one test, or of one program, have shown about one cassette.

    A block cannot know whether it is the last. So it drops what none has needed so far, and that is taken back if
    another block opens the cassette, or if a doubt comes up.
    """

    def __init__(self, asked: object = None) -> None:
        self.asked = asked  # as for `proof_for`
        self.doubts: set[Doubt] = set()
        self.open_blocks: set[Session] = set()
        self.on_failure: list[Callable[[], None]] = []  # what else is to be taken back then
        self._needed: set[int] = set()  # from `Saver.identity`
        self._needs_all = False  # as is usual. Then the cassette has nothing to drop, and no identity is worked out.
        self._latest: _EndedBlock | None = None  # if it may have dropped something
        self._lock = threading.RLock()

    @property
    def has_answers(self) -> bool:
        """Whether earlier blocks have got some."""
        return (self._needs_all or bool(self._needed)) and Doubt.FAILED_CALL not in self.doubts

    def share_answers(self, source: CassetteSource) -> None:
        """For a later block in mode `all`. A replay gives both blocks one answer, so both must go on from that one."""
        fresh = [each for each in source.loaded.recordings if self._needs(source, each)]
        source.saver.of_this_run = {*map(id, fresh)}
        source.rewind(fresh)

    def doubt(self, why: Doubt) -> None:
        self.doubts.add(why)
        self.take_back()
        while why == Doubt.FAILED and self.on_failure:
            self.on_failure.pop()()

    def take_back(self) -> None:
        with self._lock, real_files():
            latest, self._latest = self._latest, None
            if latest is None:
                return
            latest.source.saver.may_drop = lambda _: False
            if latest.source.saver.has_removed():
                latest.session.save_or_warn(latest.session.succeeded)
            self._note_needed(latest.source)

    @contextmanager
    def closing(self, session: Session, speaks_for: Callable[[Recording], bool]) -> Iterator[None]:
        """Around the end of a block. `speaks_for` is false of a recording that other tests could play too."""
        __tracebackhide__ = True
        source = session.source
        if any(isinstance(failure, CassetteMiss) for failure in session.problems.failures):
            self.doubts.add(Doubt.MISSED)
        if not isinstance(source, CassetteSource):
            yield
            return
        with self._lock:
            self.open_blocks.discard(session)
            self.take_back()
            self.doubts.update(_doubts_about_calls(source))
            is_last, allowed = not self.open_blocks, source.saver.may_drop

            def may_drop(recording: Recording) -> bool:
                is_shown = is_last and not self.doubts and speaks_for(recording)
                return is_shown and allowed(recording) and not self._needs(source, recording)

            source.saver.may_drop = may_drop
            try:
                yield
            finally:
                if not session.succeeded:
                    self.doubt(Doubt.FAILED)
                elif source.saver.drops:
                    self._latest = _EndedBlock(session, source)
                    _doubt_a_program_that_fails()
                else:
                    self._note_needed(source)

    def _needs(self, source: CassetteSource, recording: Recording) -> bool:
        return self._needs_all or source.saver.identity(recording) in self._needed

    def _note_needed(self, source: CassetteSource) -> None:
        with source.lock:
            needed = source.saver.needed()
            if needed and not source.saver.drops and len(needed) == len(source.saver.on_disk):
                self._needs_all = True
            else:
                self._needed.update(map(source.saver.identity, needed))


def _doubts_about_calls(source: CassetteSource) -> Iterator[Doubt]:
    with source.lock:
        if source.saver.has_failed_call():
            yield Doubt.FAILED_CALL
        elif not source.used and not source.new_recordings():
            yield Doubt.NO_CALL


def proof_for(test: TestContext, path: str, asked: object) -> Proof:
    """For a block that is about to read its cassette.

    `asked` stands for those of its own arguments that ask for a drop. Where they change, a new proof begins: a program
    that records a cassette, and then opens it with `record_mode="all"`, means to replace it.
    """
    proofs, key = test.run.proofs if test.proofs is None else test.proofs, (test.test_id, path)
    proof = proofs.setdefault(key, Proof(asked))
    if proof.asked != asked and not proof.open_blocks:
        proof = proofs[key] = Proof(asked)
    proof.take_back()
    return proof


@cache
def _doubt_a_program_that_fails() -> None:
    @atexit.register
    def at_exit() -> None:
        if hasattr(sys, "last_value"):  # an exception has reached the top
            for proof in list(PROGRAM.proofs.values()):
                proof.doubt(Doubt.FAILED)
