"""Turns a session's live calls into recordings, and saves them."""

from collections.abc import Callable

from msgspec.structs import replace

from .. import json_text
from ..errors import CassetteError
from ..matching.renames import CHECKSUM_HEADER
from ..matching.volatile_fields import Normalizer, volatile_values, with_few_headers
from ..messages import capture, render
from ..messages.failures import is_transient, passing_failure
from ..messages.recording import FORMAT, Break, Recording, Request, Response
from ..scrub.block_secrets import BlockSecrets
from ..stages.bind.names import Binding
from ..stages.hooks.vcrpy_objects import Filters
from ..stages.timing import delays_of
from ..storage.formats.writer import text_of
from ..storage.location import Appender, Location
from ..storage.snapshot import Snapshot
from .exchange import Head, LiveCall
from .new_recordings import LiveCalls
from .save_plan import Outcome, SavePolicy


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
        self.binding = None
        if policy.options.bind:
            replaced = loaded.recordings if policy.mode == "all" else ()
            self.binding = Binding(policy.options, replaced, location.is_folder, policy.test_id, self.secrets.message)
        self._calls = self._no_calls() if policy.may_write(loaded) else None
        self._appender: Appender | None = None  # between the saves of a running block

    @property
    def calls(self) -> LiveCalls:
        """A block that cannot record seldom asks."""
        if self._calls is None:
            self._calls = self._no_calls()
        return self._calls

    def _no_calls(self) -> LiveCalls:
        options = self._policy.options
        earlier = {} if self._policy.mode == "all" else self._loaded.index(options.matcher)
        normalizer = Normalizer(self._loaded.recordings, options.keep_headers) if options.normalize else None
        return LiveCalls(options.matcher, earlier, normalizer)

    def recording(
        self, call: LiveCall, head: Head, content: bytes, error: Break | None, warn: Callable[[str], None]
    ) -> Recording | None:
        request, headers, options, sent = call.request, capture.grouped(head.headers), self._policy.options, content
        if is_transient(head.status) and not options.record_errors:
            raise NotStored(f"a {head.status} reply to {request.endpoint}")
        try:
            headers, content = capture.plain_body(headers, content, partial=error is not None)
        except CassetteError as problem:
            warn(f"the reply to {request.endpoint} is stored compressed and unscrubbed: {problem}")
        response = capture.capture_response(request, head.status, head.reason, headers, content, error)
        if not options.record_errors and (failure := passing_failure(request, response)):
            raise NotStored(f'a {head.status} reply to {request.endpoint} that says "{failure}"')
        delays = None
        if options.timing is not None and call.waits:
            delays = delays_of(call.waits, capture.grouped(head.headers), sent, response)
        if self._filters:
            filtered = self._filters.recording(call, head, headers, content, error)
            if filtered is None:
                return None
            if self._loaded.recordings:
                self.calls.may_stay[call] = self._is_filtered_alike(Recording(request, response), filtered)
            request, response = filtered.request, filtered.response
        request, response = self.secrets.exchange(request, response, call.credentials, options.keep_headers)
        if self.binding:  # only now, as a secret with a placeholder in it would not be recognized
            request, response = self.binding.hidden_request(request), self.binding.hidden_response(response)
        is_exact = any(map(CHECKSUM_HEADER.fullmatch, headers)) and render.render_whole(response)[1] == sent
        response = with_few_headers(request, response, options.keep_headers, is_exact=is_exact)
        if delays:
            response = replace(response, delays=delays)
        is_alike = self.calls.may_stay.get(call, lambda _: True)
        self.calls.may_stay[call] = lambda old: bool(old.response.delays) == bool(delays) and is_alike(old)
        return Recording(request, response, self._policy.test_id, format=FORMAT)

    def _is_filtered_alike(self, raw: Recording, filtered: Recording) -> Callable[[Recording], bool]:
        """Gives a function that says whether an old recording with the same answer may stay in this one's place.

        It may not if it holds a value that the filters now change, as when a filter was added after it was made.
        """
        before, after = dict(volatile_values(raw)), dict(volatile_values(filtered))
        touched = [place for place in before if before[place] != after.get(place)]
        given = (value for _, value in self._policy.options.filter_sensitive_data if value and not callable(value))
        values = [json_text.dumps(str(value))[1:-1] for value in given]

        def is_alike(old: Recording) -> bool:
            stored = dict(volatile_values(old)) if touched else {}
            is_outdated = any(stored.get(place) and stored[place] != after.get(place) for place in touched)
            return not is_outdated and not any(value in text_of(old) for value in values)

        return is_alike

    def _revise(self) -> None:
        if revision := self.secrets.revision():
            self.calls.revise(revision)

    def _append(self) -> bool:
        """Saves the latest call at the cost of one call, if it can. The last save sorts calls that overlapped."""
        if self._appender is None or self.binding or not isinstance(self.saved, list):
            return False
        self._revise()
        recording = self.calls.only_addition(unfinished=self._policy.mode == "once")
        if recording is None or not self._appender.append(recording):
            return False
        self.saved.append(recording)
        self.calls.note_saved()
        return True

    def plan(self, *, complete: bool, drops_unused: bool = False) -> list[Recording]:
        self._revise()
        new = self.calls.finished(unfinished=self._policy.mode == "once" and not complete)
        failed = [self.secrets.request(call.request, call.credentials) for call in self.calls.without_answer()]
        if self.binding:
            new = [each._replace(recording=self._as_stored(self.binding, each.recording)) for each in new]
            failed = [self.binding.as_stored(Recording(self.hidden(each), Response())).request for each in failed]
        return self._policy.plan(
            self._loaded.recordings, Outcome(self.played, new, failed, complete, drops_unused, self.may_drop)
        )

    def hidden(self, request: Request) -> Request:
        """With placeholders for the named values of `bind`."""
        return self.binding.hidden_request(request) if self.binding else request

    def _as_stored(self, binding: Binding, recording: Recording) -> Recording:
        """A recorded value may be one that `filter_sensitive_data` has put back."""
        stored, sensitive = binding.as_stored(recording), self._filters and self._filters.sensitive_data()
        return sensitive.hidden(stored) if sensitive and stored is not recording else stored

    def save(self, succeeded: bool | None) -> None:
        """`succeeded` is None while the block is still running."""
        policy = self._policy
        if not policy.may_write(self._loaded):
            return
        if succeeded is None and self._append():
            return
        if self._appender:
            self._appender.close()
            self._appender = None
        if policy.mode == "all" and succeeded is False:
            return
        has_news = self.calls.recorded or policy.mode == "all"
        drops_unused = policy.options.drop_unused_requests or policy.mode == "changed"
        if has_news or drops_unused or policy.resumes(self._loaded):
            wanted = self.plan(complete=bool(succeeded), drops_unused=drops_unused)
            try:
                self._location.save(self.saved, wanted)
                self.saved = wanted
                self.calls.note_saved()
                if succeeded is None and policy.only_adds(self._loaded):
                    self._appender = self._location.appender()
            except CassetteError:
                if has_news:  # if there was only something to drop, a read-only checkout must not fail the test
                    raise
