"""The usual source: a cassette's recordings, and after them the server, if the mode lets it record."""

import threading
from collections.abc import Callable, Iterator, Sequence

from ..errors import CassetteMiss
from ..matching.index import Index
from ..matching.volatile_fields import Normalizer
from ..messages import groups
from ..messages.recording import FORMAT, Recording, Request, Response
from .exchange import Answer, Exchange, Replay
from .interfaces import NotStored, Source, Transform
from .new_recordings import NewRecordings
from .playlist import Choice, Playlist, PlayRules
from .problems import Problems
from .save_plan import SavePolicy, in_file_order
from .saver import Saver
from .store import Snapshot, Store

# Says why none of a request's forms has a recording. The last argument is `Transform.objection`.
Explain = Callable[[Sequence[Request], Playlist, Callable[[Request, Request], str | None]], str]


class CassetteSource(Source):
    def __init__(
        self,
        store: Store,
        loaded: Snapshot,
        *,
        rules: PlayRules,
        policy: SavePolicy,
        transforms: Transform,
        normalizer: Normalizer | None,
        problems: Problems,
        explain: Explain,
    ) -> None:
        super().__init__()
        self.transforms, self._problems, self._explain, self._test_id = transforms, problems, explain, policy.test_id
        self.may_record = policy.may_record(loaded)
        self._to_replay = () if policy.mode == "all" else loaded.recordings
        self.playlist = Playlist(transforms.loaded(self._to_replay), rules)
        self.used: set[int] = set()  # the positions of what the block has needed; putting one back does not undo that
        self.partly_played: set[int] = set()  # those of them that a conversation has left before their end
        self._new = NewRecordings(
            rules.matcher, Index(self._to_replay, rules.matcher), transforms, normalizer, store.with_text
        )
        self.saver = Saver(store, loaded, policy, self._new, self.used)
        self._is_closed = False
        # For the playlist, the new recordings and the saver. It is reentrant, since the garbage collector may close
        # a stream at any point.
        self.lock = threading.RLock()

    # Replaying.

    def answer(self, exchange: Exchange) -> Answer:
        __tracebackhide__ = True
        try:
            if not exchange.has_left_recording and (replay := self.replay(exchange)):
                return replay
        except Exception as error:  # such as from a user's matcher; an SDK would report it as a connection error
            self._problems.fail_with(error)
        if self.may_record:
            exchange.is_recorded = True
            return exchange.live()
        forms = [*self.transforms.forms(exchange.request, exchange)]
        self._problems.fail_with(CassetteMiss(self._explain(forms, self.playlist, self.transforms.objection)))

    def replay(self, exchange: Exchange) -> Replay | None:
        """None if no recording answers."""
        playlist = self.playlist
        for form in self.transforms.forms(exchange.request, exchange):
            choices = playlist.choices(form)  # this runs the user's matchers, so it is read outside the lock
            for choice in choices:
                if recording := self._take(playlist, choice, form, exchange):
                    has_next = self._may_be_retried(recording.response) and self._has_unplayed(form, choices)
                    return Replay(exchange.number, recording.response, has_next, choice.positions)
        return None

    def _take(self, playlist: Playlist, choice: Choice, form: Request, exchange: Exchange) -> Recording | None:
        with self.lock:
            if not self.transforms.is_meant_for(form, choice.recording):
                return None
            if self.transforms.objection(form, choice.recording.request):
                return None
            if not exchange.keeps_answer:
                if not playlist.take(choice):
                    return None
                self.replayed[exchange.number] = choice.recording
            self.used.update(choice.positions)
            return self.transforms.replayed(choice.recording, form, exchange)

    def _may_be_retried(self, response: Response) -> bool:
        """Only then does a client need to know of a next answer, which a user's matcher can take long to find."""
        may_time_out = bool(response.delays) and self.playlist.rules.accepts is None
        return response.status != 200 or response.error is not None or may_time_out

    def _has_unplayed(self, form: Request, choices: Iterator[Choice]) -> bool:
        for choice in choices:
            if choice.is_repeat or not self.transforms.objection(form, choice.recording.request):
                return not choice.is_repeat
        return False

    def put_back(self, positions: Sequence[int]) -> None:
        with self.lock:
            self.playlist.put_back(positions)

    def rewind(self, recordings: Sequence[Recording]) -> Playlist:
        """Replays from the start of `recordings`, which begin with those that were loaded."""
        self.transforms.rewind()
        self.playlist = Playlist(self.transforms.loaded(recordings), self.playlist.rules)
        return self.playlist

    # Recording.

    def begin_live(self, exchange: Exchange) -> None:
        if exchange.is_recorded:
            with self.lock:
                self._new.begin(exchange)

    def end_live(self, exchange: Exchange) -> None:
        has_failed = True
        try:
            if exchange.received:
                response = exchange.received.parsed(exchange.request)
                recording = Recording(exchange.request, response, self._test_id, format=FORMAT)
                exchange.recording, has_failed = self.transforms.stored(recording, exchange), False
        except NotStored as why:
            exchange.why_no_recording = str(why)
        finally:
            if exchange.is_recorded:
                self._add(exchange, has_failed=has_failed)

    def _add(self, exchange: Exchange, *, has_failed: bool) -> None:
        with self.lock:
            for_retry = self._new.end(exchange, has_failed=has_failed)
        if for_retry:
            addition = self.transforms.loaded([for_retry])
            with self.lock:
                old = self.playlist
                self.playlist = Playlist(
                    groups.joined(old.recordings, addition), old.rules, old.played, old.last_resort
                )

    def save(self, succeeded: bool | None) -> None:
        with self.lock:
            self._is_closed = succeeded is not None
            self.saver.save(succeeded)

    # What has come of it.

    def recordings(self) -> list[Recording]:
        with self.lock:
            return list(self.saver.saved) if self._is_closed else self.saver.plan(complete=True)

    def new_recordings(self) -> list[Recording]:
        with self.lock:
            return in_file_order(self._new.finished()) if self._new.count else []

    def playable(self) -> list[Recording]:
        """What a later part of this block could replay: the loaded recordings, and then the new ones."""
        return [*self._to_replay, *self.new_recordings()]

    def requests(self) -> list[Request]:
        """Of the loaded recordings and the live calls, also those that are still under way."""
        with self.lock:
            return [*(each.request for each in self.saver.saved), *self._new.requests()]

    def unplayed(self) -> list[Recording]:
        whole = self.used - self.partly_played
        return [each for at, each in enumerate(self._to_replay) if at not in whole and each.replayable]
