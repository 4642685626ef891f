"""A source whose requests fare as they would on vcrpy."""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Raw
from msgspec.structs import replace
from vcr.errors import CannotOverwriteExistingCassetteException

from .... import json_text
from ....core.exchange import Answer, Exchange, Unwatched
from ....core.interfaces import Source
from ....errors import CassetteError
from ....matching.request_key import Matcher
from ....messages.recording import NO_REPLY, Payload, Recording, Request, Response
from ....stages.hooks.vcrpy_objects import VcrRequest, VcrResponse, from_vcr
from ....storage.formats import vcrpy_format
from ..change import Change
from . import changed_body, translation
from .cassette import Origin, SuiteCassette

OnChangedBody = Callable[[list[Change]], None]


class SuiteSource(Source):
    matcher: Matcher  # its session's, by which a body counts as changed
    on_miss: Callable[[], None]

    def __init__(
        self, cassette: SuiteCassette, on_changed_body: OnChangedBody, *, is_off: bool, blocks_network: bool
    ) -> None:
        super().__init__()
        self.cassette, self._on_changed_body, self._is_vetted = cassette, on_changed_body, not blocks_network
        self.is_off, self.saves = is_off, not is_off
        self._in_flight: dict[int, tuple[VcrRequest, int]] = {}  # by the exchange's number, each with its order
        self._threads_outside: list[threading.Thread] = []
        self._listed: dict[int, Recording] = {}
        self._plays = itertools.count()
        self._appending = threading.RLock()
        cassette.on_play = self._played

    @contextmanager
    def left_by_this_thread(self) -> Iterator[None]:
        self._threads_outside.append(thread := threading.current_thread())
        try:
            yield
        finally:
            self._threads_outside.remove(thread)

    def answer(self, exchange: Exchange) -> Answer:
        """A miss is vcrpy's exception, and the suite may catch it."""
        sent, cassette = exchange.sent, self.cassette
        if self.is_off or threading.current_thread() in self._threads_outside:
            return Unwatched(self._is_vetted)
        asked = translation.request_of(sent, cassette)
        if cassette.can_play_response_for(asked):
            position = cassette.play(asked)
            response = cassette.data[position][1]
            has_next = translation.status_of(response) >= 400 and bool(cassette.can_play_response_for(asked))
            return translation.replay_of(exchange, response, cassette.origin(position).error, has_next=has_next)
        if not cassette.filter_request(asked):
            return Unwatched(self._is_vetted, is_ignored=True)
        if cassette.write_protected:
            self.on_miss()
            raise CannotOverwriteExistingCassetteException(cassette=cassette, failed_request=asked)
        cassette.check_persister()
        asked.method, asked.uri = sent.method, sent.url
        self._in_flight[exchange.number] = asked, cassette.next_order()
        return exchange.live()

    def _played(self, asked: VcrRequest, position: int) -> None:
        """Also for what one of vcrpy's own stubs plays, which is no exchange of ours."""
        if changes := changed_body.changes(self.cassette, asked, position, self.matcher):
            self._on_changed_body(changes)
        recording = self.cassette.origin(position).recording
        self.replayed[next(self._plays)] = recording or _for_its_usage(asked, self.cassette.data[position][1])

    def end_live(self, exchange: Exchange) -> None:
        """If there was no response, the suite gets its client's exception, and as on vcrpy nothing is stored."""
        (asked, order), received = self._in_flight.pop(exchange.number), exchange.received
        if received and not (received.error and received.head.status == NO_REPLY):
            exchange.is_recorded = True
            response = translation.response_of(exchange.sent, received)
            with self._appending:
                self.cassette.append(asked, response, Origin(order=order, error=received.error))

    def save(self, succeeded: bool | None) -> None:
        if self.saves:
            with self._appending:
                self.cassette._save()

    def new_recordings(self) -> list[Recording]:
        """For the run's summary."""
        new = (pair for at, pair in enumerate(self.cassette.data) if self.saves and self.cassette.origin(at).order)
        return [_with_its_model(_for_its_usage(request, response), request) for request, response in new]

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
        if self.is_off or self.cassette.record_mode == "all":
            return []
        self.recordings()
        return [each for position, each in self._listed.items() if position not in self.cassette.played]


def _with_its_model(recording: Recording, asked: VcrRequest) -> Recording:
    with suppress(CassetteError):
        return replace(recording, request=from_vcr(asked))
    return recording


def _for_its_usage(asked: VcrRequest, response: VcrResponse) -> Recording:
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
