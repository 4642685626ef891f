"""What becomes of a live call once it has ended: it is recorded and saved, verified, or given up."""

import os
import threading

from ..errors import CassetteError
from ..messages import groups
from ..messages.recording import NO_REPLY, Break, changed
from ..real_files import real_files
from ..stages.hooks.vcrpy_objects import Filters
from ..stages.verify import Verification
from .exchange import Head, LiveCall
from .problems import Reporter
from .saver import NotStored


class Keeper(Reporter):
    """The part of `Session` that takes live answers."""

    test_id: str | None
    verification: Verification | None
    succeeded: bool | None = None  # None while open
    saves_each_call = False
    is_inherited = False  # by a forked child, which leaves the saving to its parent
    _filters: Filters | None
    _lock: "threading.RLock"

    def finish(self, call: LiveCall, head: Head, content: bytes, error: Break | None) -> None:
        """Runs within a client's read, so it raises nothing: an SDK would retry, and pay again."""
        if call.verifies:
            return self._verify(call, head, content, error)
        call.received = head, content, error
        if self.mode != "off":
            self._record(call, head, content, error)
        if call.on_end:
            with self._lock:
                call.on_end()

    def _record(self, call: LiveCall, head: Head, content: bytes, error: Break | None) -> None:
        try:
            recording = self.recorder.recording(call, head, content, error, self.warn)
        except NotStored as failure:
            self.abandon(call)
            self.warn(f"{failure} was not stored; pass record_errors=True to store it")
            return
        except Exception as problem:
            self.failures.append(problem)
            self.abandon(call)
            return
        if error and error.kind == "cut":
            self.warn(f"the reply to {call.request.endpoint} was cut: {error.message}")
        with self._lock:
            self.recorder.calls.end(call, recording)
            if recording and self.recorder.binding:
                self.recorder.binding.note_live(recording)
            if self.saves_each_call or self.succeeded is not None:
                self.save_or_warn(self.succeeded)

    def _verify(self, call: LiveCall, head: Head, content: bytes, error: Break | None) -> None:
        assert call.verifies and self.verification
        try:
            new = self.recorder.recording(call, head, content, error, self.warn)
        except Exception as problem:
            new, reason = None, f"the live call got {problem}" if isinstance(problem, NotStored) else repr(problem)
        else:
            reason = "a filter has dropped the live answer"
        with self._lock:
            if new is None:
                return self.verification.note(call.verifies, "unchecked", self.recorder.secrets.message(reason))
            self.verification.compare(call.verifies, self._filters.restored([new])[0] if self._filters else new)

    def finish_unanswered(self, call: LiveCall, error: Break | None) -> None:
        """For a call that ended before the headers of a response. `error` is None unless the network is the cause."""
        if call.verifies and self.verification and not call.verifies.response.is_unanswered:
            return self.verification.note(call.verifies, "unchecked", f"the live call failed: {error and error.type}")
        if error and self.options.record_errors:
            self.finish(call, Head(NO_REPLY, None, []), b"", error)
            return
        call.received = (Head(NO_REPLY, None, []), b"", error) if error else None
        self.abandon(call)
        if error and error.kind != "cancelled":
            failure = f"the {error.type} of a call to {call.request.endpoint}"
            self.warn(f"{failure} was not stored; pass record_errors=True to store it")

    def save_or_warn(self, succeeded: bool | None) -> None:
        try:
            self._save(succeeded)
        except CassetteError as problem:
            self.warn(str(problem))

    def _save(self, succeeded: bool | None) -> None:
        if not self.is_inherited:
            with self._lock, real_files():
                self.recorder.save(succeeded)

    def settle(self) -> None:
        """For a block that an exception has ended, in a test that passed, skipped or failed as expected."""
        unfinished = [each for each in groups.unfinished(self.recorder.saved) if each.test_id == self.test_id]
        with real_files():
            if unfinished and self.mode == "once" and os.path.exists(self.location.path):
                before = self.location.read().recordings
                is_own = [each.unfinished and each.test_id == self.test_id for each in before]
                after = [
                    changed(each, unfinished=False) if own else each for each, own in zip(before, is_own, strict=True)
                ]
                self.location.save(before, after)

    def abandon(self, call: LiveCall) -> None:
        """For a call that got no answer worth storing. An earlier recording of it is kept."""
        with self._lock:
            self.recorder.calls.abandon(call)
