"""The usual source: a cassette's recordings, and after them the server, if the mode lets it record."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from ..errors import CassetteMiss
from ..matching.index import Index
from ..matching.volatile_fields import Normalizer
from ..messages.recording import FORMAT, Recording, Request, Response
from .exchange import Answer, Exchange, Replay
from .failed_calls import FailedCalls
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
        self.transforms, self._problems, self._explain = transforms, problems, explain
        self._store, self._policy, self._normalizer = store, policy, normalizer
        self._begin_with(loaded, Playlist(transforms.loaded(self._replayable_of(loaded)), rules))
        self._failed = FailedCalls()
        self._is_closed = False
        # For the playlist, the new recordings and the saver. It is reentrant, since the garbage collector may close
        # a stream at any point.
        self.lock = threading.RLock()

    # Loading.

    def _replayable_of(self, loaded: Snapshot) -> Sequence[Recording]:
        return () if self._policy.mode == "all" else loaded.recordings

    def _begin_with(self, loaded: Snapshot, playlist: Playlist) -> None:
        self.may_record = self._policy.may_record(loaded)
        self._to_replay = self._replayable_of(loaded)
        self.used = {*playlist.played}  # the positions of what the block has needed; putting one back leaves it here
        self.partly_played: set[int] = set()  # those of them that a conversation has left before their end
        self.superseded: set[int] = set()  # those whose request was made, but had to go live
        earlier = Index(self._to_replay, playlist.matcher)
        self._new = NewRecordings(playlist.matcher, earlier, self.transforms, self._normalizer, self._store.with_text)
        self.saver = Saver(self._store, loaded, self._policy, self._new, self.used)
        self.playlist = playlist
        self.loaded = loaded  # last, or another thread could take the old playlist for a checked one

    def take_over(self, loaded: Snapshot, playable: Sequence[Recording]) -> None:
        """For a cassette that has appeared before the first call. The block may record as it could without it."""
        playlist = Playlist(playable if self._replayable_of(loaded) else (), self.playlist.rules)
        with self.lock:
            may_record = self.may_record
            self._begin_with(loaded, playlist)
            self.may_record = may_record

    def check_files(self) -> None:
        """Takes in the edits that a remembered snapshot lacks. After the first time, it does nothing.

        It comes before a miss, a live call or a save. Positions may change here, and never afterwards.
        """
        old = self.loaded
        if old.unchecked is None or self._is_closed:
            return
        new = old.unchecked.checked()
        if new.recordings == old.recordings:
            self.loaded = replace(old, unchecked=None)
            return
        playlist = Playlist(self.transforms.loaded(self._replayable_of(new)), self.playlist.rules)
        moved = self._new_positions(old.recordings, new.recordings)
        with self.lock:
            if self.loaded is not old:  # another thread was quicker
                return
            used, may_drop = self.used, self.saver.may_drop
            playlist.played = {moved[at] for at in self.playlist.played if at in moved}
            self._begin_with(new, playlist)
            self.used.update(moved[at] for at in used if at in moved)
            # One that was edited after it had played now looks unused.
            self.saver.may_drop = may_drop if used <= moved.keys() else lambda _: False

    def _new_positions(self, old: Sequence[Recording], new: Sequence[Recording]) -> dict[int, int]:
        """For each of `old` that is still there."""
        places: defaultdict[int, deque[int]] = defaultdict(deque)
        for position, recording in enumerate(new):
            places[self._store.identity(recording)].append(position)
        identities = map(self._store.identity, old)
        return {position: places[each].popleft() for position, each in enumerate(identities) if places[each]}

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
        forms = [form for form in self.transforms.forms(exchange.request, exchange) if self._is_of_use(form)]
        self._problems.fail_with(CassetteMiss(self._explain(forms, self.playlist, self.transforms.objection)))

    def _is_of_use(self, form: Request) -> bool:
        """For explaining a miss. It is not if it matches recordings, but is meant for none of them."""
        matching = [self.playlist.recordings[position] for position in self.playlist.candidates(form)]
        return not matching or any(self.transforms.is_meant_for(form, recording) for recording in matching)

    def replay(self, exchange: Exchange) -> Replay | None:
        """None if no recording answers."""
        while True:
            playlist = self.playlist
            if replay := self._replay_from(playlist, exchange):
                return replay
            self.check_files()
            if self.playlist is playlist:
                return None

    def _replay_from(self, playlist: Playlist, exchange: Exchange) -> Replay | None:
        unchecked = self.loaded.unchecked
        for form in self.transforms.forms(exchange.request, exchange):
            choices = playlist.choices(form)  # this runs the user's matchers, so it is read outside the lock
            for choice in choices:
                if unchecked and any(map(unchecked.is_edited, choice.positions)):
                    self.check_files()
                if recording := self._take(playlist, choice, form, exchange):
                    has_next = self._may_be_retried(recording.response) and self._has_unplayed(form, choices)
                    return Replay(exchange.number, recording.response, has_next, choice.positions)
        return None

    def _take(self, playlist: Playlist, choice: Choice, form: Request, exchange: Exchange) -> Recording | None:
        with self.lock:
            if playlist is not self.playlist or not self.transforms.is_meant_for(form, choice.recording):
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
        self._failed.forget()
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
                exchange.recording, has_failed = self._stored(exchange), False
        except NotStored as why:
            exchange.why_no_recording = str(why)
        finally:
            if exchange.is_recorded:
                self._add(exchange, has_failed=has_failed)
        if exchange.is_recorded:
            self._note_failure_or_success(exchange)

    def _stored(self, exchange: Exchange) -> Recording | None:
        assert exchange.received
        response = exchange.received.parsed(exchange.request)
        recording = Recording(exchange.request, response, test_id=self._policy.test_id, format=FORMAT)
        return self.transforms.stored(recording, exchange)

    def _note_failure_or_success(self, exchange: Exchange) -> None:
        error = exchange.received and exchange.received.error
        if exchange.why_no_recording and not (error and error.kind == "cancelled"):
            keys = {*map(self.playlist.matcher.key, self.transforms.forms(exchange.request, exchange))}
            with self.lock:
                self._failed.add(exchange, keys)
        elif exchange.recording and self._failed:
            with self.lock:
                self._failed.forgive_attempts_before(exchange)
        self._store_shadowed_failures(in_any_order=False)

    def check_end(self) -> None:
        """A folder repeats its answers in a replay, so there an earlier one would hide a failure too."""
        self._store_shadowed_failures(in_any_order=self.playlist.rules.is_folder)

    def _store_shadowed_failures(self, *, in_any_order: bool) -> None:
        if not self._failed:
            return
        with self.lock:
            answered = self._new.last_answered()
            if in_any_order:
                answered = dict.fromkeys(self.playlist.index, 0) | answered
            shadowed = self._failed.take_shadowed(answered, in_any_order=in_any_order)
        for exchange in shadowed:
            exchange.must_be_stored = True
            exchange.recording = self._stored(exchange)
            with self.lock:
                self._new.take_recording(exchange)

    def _add(self, exchange: Exchange, *, has_failed: bool) -> None:
        is_whole = exchange.received is not None and exchange.received.error is None
        is_to_replay = exchange.keeps_answer or (self.playlist.rules.repeats and is_whole)
        with self.lock:
            to_replay = self._new.end(exchange, has_failed=has_failed, is_to_replay=is_to_replay)
        if to_replay:
            (addition,) = self.transforms.loaded([to_replay])
            with self.lock:
                self.playlist = self.playlist.with_one_more(addition)

    def save(self, succeeded: bool | None) -> None:
        if self.loaded.unchecked and self.saver.would_alter_loaded():
            self.check_files()
        with self.lock:
            self._is_closed = succeeded is not None
            self.saver.save(succeeded)

    # What has come of it.

    def recordings(self) -> list[Recording]:
        self.check_files()
        with self.lock:
            return list(self.saver.on_disk) if self._is_closed else self.saver.plan(complete=True)

    def new_recordings(self) -> list[Recording]:
        with self.lock:
            return in_file_order(self._new.finished()) if self._new.count else []

    def playable(self) -> list[Recording]:
        """What a later part of this block could replay: the loaded recordings, and then the new ones."""
        self.check_files()
        return [*self._to_replay, *self.new_recordings()]

    def requests(self) -> list[Request]:
        """Of the loaded recordings and the live calls, also those that are still under way."""
        with self.lock:
            return [*(each.request for each in self.saver.on_disk), *self._new.requests()]

    def unplayed(self) -> list[Recording]:
        self.check_files()
        whole = (self.used - self.partly_played) | self.superseded
        return [each for at, each in enumerate(self._to_replay) if at not in whole and each.replayable]
