"""A session whose requests fare as they would on vcrpy."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Raw
from vcr.errors import CannotOverwriteExistingCassetteException
from vcr.record_mode import RecordMode

from .... import json_text
from ....core import modes
from ....core.exchange import Answer, Head, LiveCall, Sent, Unrecorded
from ....core.session import Session
from ....core.test_context import TestContext
from ....errors import CassetteError
from ....messages.recording import Break, Payload, Recording, Request, Response
from ....options import checked, options_from
from ....stages.hooks.vcrpy_objects import from_vcr
from ....storage.formats import vcrpy_format
from ....storage.location import Location
from ....storage.snapshot import Snapshot
from . import changed_body, translation
from .cassette import Origin, SuiteCassette


class SuiteSession(Session):
    takes_websockets = False

    def __init__(
        self, cassette: SuiteCassette, test: TestContext, on_changed_body: Callable[[dict[str, str]], None]
    ) -> None:
        asked = test.run.mode or modes.mode_from_environment()
        if asked in ("once", "none", "new_episodes", "all"):
            cassette.record_mode = RecordMode(asked)
        elif asked and asked != "off":
            raise CassetteError(f"vcrpy has no record mode {asked!r}: it needs the llmcassette marker, not --llm-vcr")
        mode: modes.Mode = "off" if asked == "off" else "none" if cassette.write_protected else "new_episodes"
        suite = checked(test.options)
        given: dict[str, Any] = {name: suite[name] for name in ("ignore", "block_network") if name in suite}
        options = options_from({"placeholder_keys": False, "match_on": ("body",), **given})
        ours = Snapshot([each.recording for each in cassette.origins.values() if each.recording])
        super().__init__(Location(cassette.source_path()), ours, options, mode, test)
        self.sources = [self._as_vcrpy]
        # vcrpy lets through what it does not intercept, so that is only named.
        self.watch.options, self.watch.allows_models = options_from(suite), True
        self.cassette, self._on_changed_body = cassette, on_changed_body
        self.saves = mode != "off"
        self._in_flight: dict[LiveCall, tuple[Sent, Any, int]] = {}
        self._threads_outside: list[threading.Thread] = []
        self.passing: dict[int, object] = {}  # by their id, the headers of requests that vcrpy would not have seen
        self._listed: dict[int, Recording] = {}
        cassette.on_play, cassette.secrets = self._played, self.recorder.secrets

    @contextmanager
    def left_by_this_thread(self) -> Iterator[None]:
        self._threads_outside.append(thread := threading.current_thread())
        try:
            yield
        finally:
            self._threads_outside.remove(thread)

    def _is_left(self) -> bool:
        return threading.current_thread() in self._threads_outside

    def _as_vcrpy(self, sent: Sent, request: Request) -> Answer:
        """A miss is vcrpy's exception, and the suite may catch it."""
        if self.passing.pop(id(sent.headers), None) is not None:
            return Unrecorded(is_vetted=True)
        if self._is_left():
            return self._while_off(sent)
        cassette = self.cassette
        asked = translation.request_of(sent, cassette)
        if cassette.can_play_response_for(asked):
            position = cassette.play(asked)
            response = cassette.data[position][1]
            has_next = translation.status_of(response) >= 400 and bool(cassette.can_play_response_for(asked))
            return translation.replay_of(sent, response, cassette.origin(position).error, has_next, self.fail)
        if not cassette.filter_request(asked):
            self.recorder.secrets.note_unrecorded(*sent.parts)
            return self._live(sent, Unrecorded(is_vetted=not self.options.block_network))
        if cassette.write_protected:
            raise CannotOverwriteExistingCassetteException(cassette=cassette, failed_request=asked)
        self._live(sent, call := LiveCall(request, set()))
        asked.method, asked.uri = sent.method, sent.url
        self._in_flight[call] = sent, asked, cassette.next_order()
        return call

    def _played(self, asked: Any, position: int) -> None:
        if changes := changed_body.changes(self.cassette, asked, position, self.options.matcher):
            self._on_changed_body(changes)
        origin = self.cassette.origin(position)
        self.replayed.append(origin.recording or _for_its_usage(asked, self.cassette.data[position][1]))

    def finish(self, call: LiveCall, head: Head, content: bytes, error: Break | None) -> None:
        with self._lock:
            sent, asked, order = self._in_flight.pop(call)
            try:
                response = translation.response_of(sent, head, content, partial=error is not None)
                self.cassette.append(asked, response, Origin(order=order, error=error))
            except Exception as problem:  # within a client's read, an SDK would retry, and pay again
                self.failures.append(problem)

    def finish_unanswered(self, call: LiveCall, error: Break | None) -> None:
        """The suite gets its client's exception, and as on vcrpy nothing is stored."""

    def connects_at_once(self, url: str) -> bool | None:
        return False if self.mode == "off" or self._is_left() else None

    def _save(self, succeeded: bool | None) -> None:
        if self.saves and not self.is_inherited:
            with self._lock:
                self.cassette._save()

    def close(self, *, succeeded: bool) -> None:
        with self._lock:
            origins = map(self.cassette.origin, range(len(self.cassette.data)))
            self.recorder.calls.recorded = sum(each.order > 0 for each in origins) if self.saves else 0
            self.calls_made = max(self.calls_made, self.recorder.calls.recorded)
        super().close(succeeded=succeeded)

    def recordings(self) -> list[Recording]:
        """For the run's summary, which tells them apart by their text and shows only those that were not played."""
        for position, (request, _) in enumerate(self.cassette.data):
            origin = self.cassette.origin(position)
            if not (position in self._listed or origin.order or origin.is_borrowed):
                shown = Request(request.method, "") if position in self.cassette.played else self._shown(position)
                self._listed[position] = Recording(shown, Response(), source=Raw(str(position)))
        return list(self._listed.values())

    def _shown(self, position: int) -> Request:
        interaction = self.cassette.data[position]
        with suppress(Exception):  # the suite's hooks have never had to run during replay
            return self.cassette.secrets.request(from_vcr(self.cassette.as_written(interaction)[0][0]), set())
        return Request(interaction[0].method, "")

    def unplayed(self) -> list[Recording]:
        if self.mode == "off" or self.cassette.record_mode == "all":
            return []
        self.recordings()
        return [each for position, each in self._listed.items() if position not in self.cassette.played]


def _for_its_usage(asked: Any, response: Any) -> Recording:
    """The summary counts tokens, which a stream states at its start and its end."""
    request = Request(asked.method, asked.uri)
    with suppress(CassetteError):
        if request.address.endpoint:
            if json_text.is_document(content := translation.content_of(response)):
                return Recording(request, Response(payloads=(Payload(json=Raw(content)),)))
            if content.startswith((b"data:", b"event:")):
                events = content.split(b"\n\n")
                ends = (each for each in events[:4] + events[4:][-8:] if b"usage" in each)
                response = {"status": 200, "body": b"".join(each + b"\n\n" for each in ends)}
            return Recording(request, vcrpy_format.response_from(request, response))
    return Recording(request, Response())
