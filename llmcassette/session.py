"""One open cassette. It decides each request's fate (pass, replay, record or fail) and saves what was recorded."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NoReturn

from . import exchange, keys, run
from .errors import CassetteError, CassetteMiss
from .explain import explanation
from .matching import DEFAULT_ASPECTS, Key, Matcher
from .modes import VARIABLE, Mode
from .normalize import with_few_headers
from .options import Options
from .playlist import Playlist
from .recording import Break, Recording, Request, Response, changed
from .rerecord import rerecorded
from .scrub import Scrubber, credentials_in, issues_token, without_keys
from .store import Location
from .store.snapshot import Snapshot
from .takes import LiveCall, Takes

if TYPE_CHECKING:
    from .bridge.hooks import Hooks


@dataclass(slots=True)
class Replay:
    response: Response
    headers: exchange.HeaderList
    body: bytes | Iterator[bytes]
    chunk_delay: float
    has_next: bool  # whether the same request has another answer after this one


class Session:
    def __init__(self, location: Location, options: Options, mode: Mode, test_id: str | None) -> None:
        self.location = location
        self.options = options
        self.mode = mode
        self.test_id = test_id and without_keys(test_id)
        self.saves_each_call = False
        self.has_default_path = False
        self.keeps_the_rest = False  # set when we cannot know which recordings were used, as after a fork
        self.spares: Callable[[Recording], bool] = lambda _: False  # from being dropped by mode `all`
        self.played: set[int] = set()  # positions among the loaded recordings
        self.replayed: list[Recording] = []
        self.calls_made = 0  # live, whether or not they were stored
        self.calls_stored = 0
        self.failures: list[BaseException] = []  # raised on exit, in case they were swallowed
        self.succeeded: bool | None = None  # None while open

        # Reentrant, because the garbage collector may close a stream at any point.
        self._lock = threading.RLock()
        self._snapshot = Snapshot() if mode == "off" else location.read()
        self.loaded = self._snapshot.recordings
        if self._snapshot.is_vcrpy and mode == "all":
            raise CassetteError(f"{location.path}: a vcrpy cassette cannot be recorded again. {self._remedy()}")
        self._hooks: Hooks | None = None
        if options.uses_vcrpy_hooks:
            from .bridge.hooks import Hooks as VcrpyHooks

            self._hooks = VcrpyHooks(options)
        self._is_forked = False
        self._resumed = any(each.unfinished and self._is_own(each) for each in self.loaded)
        self.may_record = self._may_record()
        self._playlist = self._new_playlist(() if mode == "all" else self.loaded)
        self._takes = Takes(options.matcher, self._playlist.index, normalize=options.normalize)
        self._failed: set[Key] = set()
        self._issued: set[str] = set()  # tokens that later requests may carry
        self._base = self._saved = self.loaded  # what this run's calls are added to; what it last wrote

    def _is_own(self, recording: Recording) -> bool:
        """In a folder, a recording without a test id is nobody's, unless it is an unfinished one."""
        if not self.location.is_folder:
            return True
        return recording.test_id == self.test_id and (self.test_id is not None or recording.unfinished)

    def _may_record(self) -> bool:
        if self._snapshot.is_vcrpy or self.mode in ("none", "off"):
            return False
        if self.mode != "once" or not self._snapshot.exists or self._resumed:
            return True
        if not self.location.is_folder or self.test_id is None or self._snapshot.oldest_write < run.current.started:
            return False
        # A folder is recorded once too: by all the tests of the run that creates it.
        owners = {recording.test_id for recording in self.loaded}
        return self.test_id not in owners and owners <= run.current.test_ids

    def _new_playlist(self, recordings: Sequence[Recording]) -> Playlist:
        matcher, repeats = self.options.matcher, self.options.allow_playback_repeats
        if self._hooks:
            recordings = self._hooks.restored(recordings)
        return Playlist(
            recordings,
            matcher,
            self._snapshot.index(matcher) if recordings is self.loaded else None,
            repeats=self.location.is_folder if repeats is None else repeats,
            is_folder=self.location.is_folder,
            test_id=self.test_id,
            accepts=self._hooks.accepts if self._hooks else None,
        )

    def key_variables(self) -> Iterable[str]:
        if not self.options.placeholder_keys or self.mode in ("all", "off"):
            return ()
        if not self.loaded:  # so that what is reported is the missing cassette, not the missing key
            return () if self.may_record else keys.main_variables()
        requests = {recording.request.url: recording.request for recording in self.loaded}
        return keys.variables_for((request.address for request in requests.values()), may_record=self.may_record)

    def playable(self) -> list[Recording]:
        """The loaded recordings, then this run's."""
        with self._lock:
            return [*(() if self.mode == "all" else self.loaded), *self._new()]

    def rewind(self, recordings: Sequence[Recording]) -> Playlist:
        """Replays from the start of `recordings`, which come from `playable`."""
        with self._lock:
            self._playlist = self._new_playlist(recordings)
            return self._playlist

    def handle(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> Replay | LiveCall | None:
        """`headers` answers to lower-case names. None means: send it, and store nothing."""
        request = self._filtered(method, url, headers, content) if self.mode != "off" else None
        if request is None:
            self._going_live(url, headers, content)
            return None
        with self._lock:
            # Stored requests hold no secret, so one that matches as it is needs no scrubbing.
            played = self._playlist.play(request)
            if played is None:
                credentials = credentials_in(url, headers.items()) | self._issued
                scrubbed = Scrubber(credentials).request(request)
                played = None if scrubbed is request else self._playlist.play(scrubbed)
                if played is None:
                    if not self.may_record:
                        self._miss(scrubbed)
                    self._going_live(url, headers, content)
                    self._takes.start(call := LiveCall(request, credentials))
                    return call
            recording, positions, has_next = played
            self.played.update(positions)
            if self.may_record and issues_token(recording):
                self._going_live(url, headers, content)
                return None
            self.replayed.append(recording)
        response = recording.response
        replayed_headers, body = exchange.render_response(response)
        if has_next and _is_transient(response.status):  # the openai and anthropic SDKs wait as long as this says
            replayed_headers = [
                *(each for each in replayed_headers if each[0] != "retry-after-ms"),
                ("retry-after-ms", "1"),
            ]
        return Replay(response, replayed_headers, body, self.options.chunk_delay, has_next)

    def _filtered(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> Request | None:
        if self._hooks is None:
            return exchange.capture_request(method, url, headers, content)
        try:
            return self._hooks.request(method, url, headers, content)
        except Exception as error:  # an SDK would report it as a connection error
            self.failures.append(error)
            raise

    def _going_live(self, url: str, headers: Mapping[str, str], content: bytes) -> None:
        if refusal := keys.refusal([url, *headers.values()], content):
            self.fail(refusal)
        with self._lock:
            self.calls_made += 1

    def _miss(self, scrubbed: Request) -> NoReturn:
        if self._hooks:
            scrubbed = self._hooks.hidden_request(scrubbed)
        self.failures.append(
            miss := CassetteMiss(explanation(self.location.path, scrubbed, self._playlist, self._remedy()))
        )
        raise miss

    def fail(self, message: str) -> NoReturn:
        self.failures.append(miss := CassetteMiss(f"{message}\n  cassette: {self.location.path}"))
        raise miss

    def _remedy(self) -> str:
        if self._snapshot.is_vcrpy:
            return "It is read-only until `llmcassette convert` has converted it."
        how = (
            "pass record_mode="
            if self.options.record_mode
            else "run pytest --llm-record="
            if run.current.item
            else f"set {VARIABLE}="
        )
        return (
            f"The record mode is {self.mode!r}. To record again, {how}all, or new_episodes to add only what is missing."
        )

    def finish(
        self,
        call: LiveCall,
        status: int,
        reason: str | None,
        headers: exchange.HeaderList,
        content: bytes,
        error: Break | None,
    ) -> None:
        """Runs within a client's read, so it raises nothing: an SDK would retry, and pay again."""
        recording = None
        try:
            if _is_transient(status) and not self.options.record_errors:
                self.abandon(call)
                self.warn(
                    f"a {status} reply to {call.request.endpoint} was not stored; pass record_errors=True to store it"
                )
                return
            recording = self._recording(call, status, reason, headers, content, error)
        except Exception as problem:
            self.failures.append(problem)
            self.abandon(call)
        if error and error.kind == "cut":
            self.warn(f"the reply to {call.request.endpoint} was cut: {error.message}")
        with self._lock:
            self._takes.end(call, recording)
            self.calls_stored += recording is not None
            if self.saves_each_call or self.succeeded is not None:
                try:
                    self._save()
                except CassetteError as problem:
                    self.warn(str(problem))

    def abandon(self, call: LiveCall) -> None:
        """For a call that got no answer worth storing. An earlier recording of it is kept."""
        with self._lock:
            self._takes.end(call, None)
            if self.mode == "all":
                self._failed.add(self._strict_key(call))

    def _recording(
        self,
        call: LiveCall,
        status: int,
        reason: str | None,
        pairs: exchange.HeaderList,
        content: bytes,
        error: Break | None,
    ) -> Recording | None:
        headers = exchange.grouped(pairs)
        try:
            headers, content = exchange.plain_body(headers, content, partial=error is not None)
        except CassetteError as problem:
            self.warn(f"the reply to {call.request.endpoint} is stored compressed and unscrubbed: {problem}")
        request = call.request
        if self._hooks:
            if (recording := self._hooks.recording(request, status, reason, headers, content, error)) is None:
                return None
            request, response = recording.request, recording.response
        else:
            response = exchange.capture_response(request, status, reason, headers, content, error)
        scrubber = Scrubber(call.credentials)
        request = scrubber.request(request)
        sent = set(scrubber.named)
        response = scrubber.response(request, response, self.options.keep_headers)
        self._issued = self._issued | (scrubber.named - sent)
        return Recording(request, with_few_headers(request, response, self.options.keep_headers), self.test_id)

    def warn(self, message: str) -> None:
        try:
            warnings.warn(f"llmcassette: {self.location.path}: {message}", stacklevel=2)
        except Warning as error:  # under -W error
            self.failures.append(error)

    def after_fork(self) -> None:
        """A forked worker never leaves the block, so it saves each of its own calls at once."""
        self._lock = threading.RLock()
        self._takes = Takes(self.options.matcher, self._playlist.index, normalize=self.options.normalize)
        self._base = self._saved
        self._is_forked = self.saves_each_call = True

    def close(self, *, succeeded: bool) -> None:
        with self._lock:
            self.succeeded = succeeded and not self.failures
            if run.current.closed is not None:
                run.current.closed.append(self)
            try:
                self._save()
            except CassetteError:
                if self.calls_stored or self.mode == "all":  # else a read-only tree refused mere tidying
                    raise

    def raise_swallowed(self, raised: BaseException | None) -> None:
        """Raises the first failure, unless one is on its way out already."""
        __tracebackhide__ = True
        if not self.failures or isinstance(raised, KeyboardInterrupt) or raised in self.failures:
            return
        if isinstance(raised, BaseExceptionGroup) and raised.subgroup(lambda each: each in self.failures):
            return
        raise self.failures[0]

    def unplayed(self) -> list[Recording]:
        if self.mode == "all":
            return []
        return [each for at, each in enumerate(self.loaded) if at not in self.played and each.replayable]

    def recordings(self) -> list[Recording]:
        """What the cassette holds, or will hold if the block ends well."""
        with self._lock:
            return list(self._saved if self.succeeded is not None else self._wanted(complete=True, final=False))

    def _save(self) -> None:
        if self.mode in ("none", "off") or self._snapshot.is_vcrpy:
            return
        if self.mode == "all" and self.succeeded is False:
            return
        if self.calls_stored or self._resumed or self.mode == "all" or self.options.drop_unused_requests:
            wanted = self._wanted(complete=bool(self.succeeded), final=True)
            self.location.save(self._saved, wanted)
            self._saved = wanted

    def _wanted(self, *, complete: bool, final: bool) -> list[Recording]:
        drops = complete and not self.keeps_the_rest
        if self.mode == "all":
            # Another test of this run answers for its own recordings: its later requests quote them.
            others = run.current.selected - {self.test_id} if self.location.is_folder else set()
            own = [each for each in self._base if each.test_id not in others]
            return [each for each in self._base if each.test_id in others] + rerecorded(
                self._finished(own) if complete else own,
                self._takes.finished(),
                self._strict_matcher(),
                replaces=lambda each: drops and self._is_own(each) and not self.spares(each),
                failed=self._failed | {*map(self._strict_key, self._takes.in_flight())},
                normalize=self.options.normalize,
            )
        kept = self._base
        if drops and final and self.options.drop_unused_requests:
            kept = [
                each
                for at, each in enumerate(kept)
                if at in self.played or not (each.replayable and self._is_own(each))
            ]
        if complete and (self.mode == "once" or self.calls_stored):
            kept = self._finished(kept)
        return [*kept, *self._new(unfinished=self.mode == "once" and not complete and not self._is_forked)]

    def _finished(self, recordings: Sequence[Recording]) -> list[Recording]:
        return [
            changed(each, unfinished=False) if each.unfinished and self._is_own(each) else each for each in recordings
        ]

    def _new(self, *, unfinished: bool = False) -> list[Recording]:
        return [
            take.recording for take in sorted(self._takes.finished(unfinished=unfinished), key=lambda take: take.rank)
        ]

    def _strict_key(self, call: LiveCall) -> Key:
        return self._strict_matcher().key(Scrubber(call.credentials).request(call.request))

    def _strict_matcher(self) -> Matcher:
        """A loose `match_on` must not keep an old request in place of a changed one, nor `ignore` an unfiltered one."""
        aspects = dict.fromkeys((*DEFAULT_ASPECTS, *self.options.matcher.aspects))
        matcher = Matcher() if self.options.filters_requests else self.options.matcher
        return replace(matcher, aspects=tuple(aspects))


def _is_transient(status: int) -> bool:
    return status in (401, 408, 429) or status >= 500
