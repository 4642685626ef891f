"""Turns a session's live calls into recordings, and saves them."""

from collections.abc import Callable

from ..errors import CassetteError
from ..matching.volatile_fields import with_few_headers
from ..messages import capture
from ..messages.recording import Break, Recording
from ..scrub.block_secrets import BlockSecrets
from ..storage.location import Location
from ..storage.snapshot import Snapshot
from .answers import Head, LiveCall
from .live_calls import LiveCalls
from .replays import is_transient
from .save_policy import Outcome, SavePolicy
from .vcrpy_filters import Filters


class NotStored(Exception):
    """A failure that the next run may not meet. Its message names it."""


class Recorder:
    """Not thread-safe."""

    def __init__(self, location: Location, loaded: Snapshot, policy: SavePolicy, filters: Filters | None) -> None:
        self._location, self._loaded, self._policy, self._filters = location, loaded, policy, filters
        self.saved = loaded.recordings
        self.played: set[int] = set()  # positions among the loaded recordings
        self.may_drop: Callable[[Recording], bool] = lambda _: True
        self.secrets = BlockSecrets(loaded.recordings, filters.sensitive_data if filters else lambda: None)
        self.calls = self._no_calls()

    def _no_calls(self) -> LiveCalls:
        options = self._policy.options
        earlier = {} if self._policy.mode == "all" else self._loaded.index(options.matcher)
        return LiveCalls(options.matcher, earlier, normalize=options.normalize)

    def recording(
        self, call: LiveCall, head: Head, content: bytes, error: Break | None, warn: Callable[[str], None]
    ) -> Recording | None:
        request, headers, keep = call.request, capture.grouped(head.headers), self._policy.options.keep_headers
        if is_transient(head.status) and not self._policy.options.record_errors:
            raise NotStored(f"a {head.status} reply to {request.endpoint}")
        try:
            headers, content = capture.plain_body(headers, content, partial=error is not None)
        except CassetteError as problem:
            warn(f"the reply to {request.endpoint} is stored compressed and unscrubbed: {problem}")
        if self._filters is None:
            response = capture.capture_response(request, head.status, head.reason, headers, content, error)
        elif filtered := self._filters.recording(request, head.status, head.reason, headers, content, error):
            request, response = filtered.request, filtered.response
        else:
            return None
        request, response = self.secrets.exchange(request, response, call.credentials, keep)
        return Recording(request, with_few_headers(request, response, keep), self._policy.test_id)

    def plan(self, *, complete: bool, drops_unused: bool = False) -> list[Recording]:
        if revision := self.secrets.revision():
            self.calls.revise(revision)
        new = self.calls.finished(unfinished=self._policy.mode == "once" and not complete)
        failed = [self.secrets.request(call.request, call.credentials) for call in self.calls.without_answer()]
        return self._policy.plan(
            self._loaded.recordings, Outcome(self.played, new, failed, complete, drops_unused, self.may_drop)
        )

    def save(self, succeeded: bool | None) -> None:
        """`succeeded` is None while the block is still running."""
        policy = self._policy
        if not policy.may_write(self._loaded) or (policy.mode == "all" and succeeded is False):
            return
        has_news = self.calls.recorded or policy.mode == "all"
        drops_unused = policy.options.drop_unused_requests or policy.mode == "changed"
        if has_news or drops_unused or policy.resumes(self._loaded):
            wanted = self.plan(complete=bool(succeeded), drops_unused=drops_unused)
            try:
                self._location.save(self.saved, wanted)
                self.saved = wanted
            except CassetteError:
                if has_news:  # else a read-only tree has refused mere tidying
                    raise
