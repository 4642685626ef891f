"""One open cassette. It decides each request's fate: pass, replay, record or fail."""

import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

from ..display.miss_message import explanation
from ..errors import CassetteError, CassetteMiss
from ..matching.replay_queue import Playlist
from ..matching.volatile_fields import with_few_headers
from ..messages import capture
from ..messages.recording import Break, Recording, Request, Response
from ..scrub.scrubber import Scrubber, credentials_in, issues_token, without_keys
from ..storage.location import Location
from . import placeholder_keys, test_context
from .live_calls import LiveCall
from .modes import VARIABLE, Mode
from .options import Options
from .save_policy import Ledger

if TYPE_CHECKING:
    from .vcrpy_filters import Hooks


@dataclass(slots=True)
class Replay:
    response: Response
    headers: capture.HeaderList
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
        self.replayed: list[Recording] = []
        self.calls_made = 0  # live, whether or not they were stored
        self.failures: list[BaseException] = []  # raised on exit, in case they were swallowed
        self.succeeded: bool | None = None  # None while open

        # Reentrant, because the garbage collector may close a stream at any point.
        self._lock = threading.RLock()
        self.ledger = Ledger(location, options, mode, self.test_id)
        self.loaded = self.ledger.snapshot.recordings
        if self.ledger.snapshot.is_vcrpy and mode == "all":
            raise CassetteError(f"{location.path}: a vcrpy cassette cannot be recorded again. {self._remedy()}")
        self._hooks: Hooks | None = None
        if options.uses_vcrpy_hooks:
            from .vcrpy_filters import Hooks as VcrpyHooks

            self._hooks = VcrpyHooks(options)
        self.may_record = self.ledger.may_record()
        self._playlist = self._new_playlist(() if mode == "all" else self.loaded)
        self._issued: set[str] = set()  # tokens that later requests may carry

    def _new_playlist(self, recordings: Sequence[Recording]) -> Playlist:
        matcher, repeats = self.options.matcher, self.options.allow_playback_repeats
        if self._hooks:
            recordings = self._hooks.restored(recordings)
        return Playlist(
            recordings,
            matcher,
            self.ledger.snapshot.index(matcher) if recordings is self.loaded else None,
            repeats=self.location.is_folder if repeats is None else repeats,
            is_folder=self.location.is_folder,
            test_id=self.test_id,
            accepts=self._hooks.accepts if self._hooks else None,
        )

    def key_variables(self) -> Iterable[str]:
        if not self.options.placeholder_keys or self.mode in ("all", "off"):
            return ()
        if not self.loaded:  # so that what is reported is the missing cassette, not the missing key
            return () if self.may_record else placeholder_keys.main_variables()
        requests = {recording.request.url: recording.request for recording in self.loaded}
        return placeholder_keys.variables_for(
            (request.address for request in requests.values()), may_record=self.may_record
        )

    def playable(self) -> list[Recording]:
        """The loaded recordings, then this run's."""
        with self._lock:
            return [*(() if self.mode == "all" else self.loaded), *self.ledger.new()]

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
                    self.ledger.takes.start(call := LiveCall(request, credentials))
                    return call
            recording, positions, has_next = played
            self.ledger.played.update(positions)
            if self.may_record and issues_token(recording):
                self._going_live(url, headers, content)
                return None
            self.replayed.append(recording)
        response = recording.response
        replayed_headers, body = capture.render_response(response)
        if has_next and _is_transient(response.status):  # the openai and anthropic SDKs wait as long as this says
            replayed_headers = [
                *(each for each in replayed_headers if each[0] != "retry-after-ms"),
                ("retry-after-ms", "1"),
            ]
        return Replay(response, replayed_headers, body, self.options.chunk_delay, has_next)

    def _filtered(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> Request | None:
        if self._hooks is None:
            return capture.capture_request(method, url, headers, content)
        try:
            return self._hooks.request(method, url, headers, content)
        except Exception as error:  # an SDK would report it as a connection error
            self.failures.append(error)
            raise

    def _going_live(self, url: str, headers: Mapping[str, str], content: bytes) -> None:
        if refusal := placeholder_keys.refusal([url, *headers.values()], content):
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
        if self.ledger.snapshot.is_vcrpy:
            return "It is read-only until `llmcassette convert` has converted it."
        how = (
            "pass record_mode="
            if self.options.record_mode
            else "run pytest --llm-record="
            if test_context.current.item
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
        headers: capture.HeaderList,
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
            self.ledger.add(call, recording)
            if self.saves_each_call or self.succeeded is not None:
                try:
                    self.ledger.save(self.succeeded)
                except CassetteError as problem:
                    self.warn(str(problem))

    def abandon(self, call: LiveCall) -> None:
        """For a call that got no answer worth storing. An earlier recording of it is kept."""
        with self._lock:
            self.ledger.abandon(call)

    def _recording(
        self,
        call: LiveCall,
        status: int,
        reason: str | None,
        pairs: capture.HeaderList,
        content: bytes,
        error: Break | None,
    ) -> Recording | None:
        headers = capture.grouped(pairs)
        try:
            headers, content = capture.plain_body(headers, content, partial=error is not None)
        except CassetteError as problem:
            self.warn(f"the reply to {call.request.endpoint} is stored compressed and unscrubbed: {problem}")
        request = call.request
        if self._hooks:
            if (recording := self._hooks.recording(request, status, reason, headers, content, error)) is None:
                return None
            request, response = recording.request, recording.response
        else:
            response = capture.capture_response(request, status, reason, headers, content, error)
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
        self.ledger.after_fork()
        self.saves_each_call = True

    def close(self, *, succeeded: bool) -> None:
        with self._lock:
            self.succeeded = succeeded and not self.failures
            if test_context.current.closed is not None:
                test_context.current.closed.append(self)
            try:
                self.ledger.save(self.succeeded)
            except CassetteError:
                if self.ledger.added or self.mode == "all":  # else a read-only tree refused mere tidying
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
        return [each for at, each in enumerate(self.loaded) if at not in self.ledger.played and each.replayable]

    def recordings(self) -> list[Recording]:
        """What the cassette holds, or will hold if the block ends well."""
        with self._lock:
            return list(self.ledger.saved if self.succeeded is not None else self.ledger.wanted(complete=True))


def _is_transient(status: int) -> bool:
    return status in (401, 408, 429) or status >= 500
