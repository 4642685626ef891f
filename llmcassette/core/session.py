"""One open cassette. It decides each request's fate: pass, replay, record or fail."""

import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import NoReturn, TypeVar

from ..default_paths import may_exist
from ..display.miss_message import explanation
from ..errors import CassetteError, CassetteMiss
from ..messages import both_forms, capture, groups
from ..messages.call_kinds import kind_of
from ..messages.failures import is_transient
from ..messages.recording import Recording, Request
from ..messages.url import Address
from ..options import Options
from ..providers.base import CallKind
from ..providers.forms import Inexpressible
from ..real_files import real_files
from ..scrub.scrubber import without_keys
from ..scrub.token_exchange import issues_token
from ..stages import call_log, placeholder_keys
from ..stages.asked_form import replay_of, set_pace
from ..stages.bind.names import filled_in
from ..stages.hooks.vcrpy_objects import Filters
from ..stages.steps.faults import Faults
from ..stages.verify import UNREPEATABLE, Verification, is_judging
from ..storage.formats.ogx import vertex
from ..storage.location import Location, set_aside
from ..storage.snapshot import Snapshot
from ..transports.watch import Connection, Watch
from .cassette_source import Keeper
from .exchange import Answer, LiveCall, Replay, Sent, Unrecorded
from .modes import Mode
from .playlist import Playlist, index_of
from .save_plan import SavePolicy, in_file_order
from .saver import Recorder
from .test_context import TestContext

Live = TypeVar("Live", LiveCall, Unrecorded)
Source = Callable[[Sent, Request], Answer | None]  # gets the request as sent and as filtered


class Session(Keeper):
    takes_websockets = True

    def __init__(
        self,
        location: Location,
        loaded: Snapshot,
        options: Options,
        mode: Mode,
        test: TestContext,
        is_shared: bool = True,
    ) -> None:
        """`is_shared` is false for a file that is named after its test."""
        self.location, self.options, self.mode, self.test = location, options, mode, test
        self.test_id = test.test_id and without_keys(test.test_id)
        self.loaded, self._snapshot = loaded.recordings, loaded
        self.has_default_path = not is_shared
        self.replayed: list[Recording] = []
        self.calls_made = 0  # live, whether or not they were stored
        self.failures = []
        self._answered: list[tuple[Sent, Answer | call_log.Replaying]] = []
        self.on_detach: list[Callable[[BaseException | None], object]] = []
        self.discarded: str | None = None  # the file that holds the answers which mode `all` has not kept
        self.advice = "It is read-only until `llmcassette convert` has converted it." if loaded.is_vcrpy else ""
        self._spent = 0  # of `max_calls`
        if loaded.is_vcrpy and mode == "all":
            raise CassetteError(f"{location.path}: a vcrpy cassette cannot be recorded again. {self.remedy()}")

        # Reentrant, because the garbage collector may close a stream at any point.
        self._lock = threading.RLock()
        self._filters = Filters(options) if options.uses_vcrpy_filters else None
        may_use_file = partial(may_exist, test.run) if is_shared else lambda _: False
        policy = SavePolicy(mode, options, location.is_folder, self.test_id, test.run, may_use_file)
        self.recorder = Recorder(location, loaded, policy, self._filters)
        self._shared = call_log.Shared(on_new=self.recorder.secrets.note)
        self.may_record = policy.may_record(loaded)
        self.needs_login = self.may_record or mode == "verify"
        self.rewind(() if mode == "all" else self.loaded)
        # The first that has an answer decides. If none has, it is a miss.
        self.sources: list[Source] = [self._from_recordings, *([self._from_server] if self.may_record else [])]
        self._faults = Faults(self, options.faults, self._would_answer) if options.faults else None
        if self._faults:
            self.sources.insert(0, self._faults)

        allows_models = self.may_record or mode == "off"
        self.may_go_live = allows_models or mode == "verify" or options.ignores_some
        self.verification = Verification(location.path, options.judge, self.failures) if mode == "verify" else None
        if self.verification:
            self.sources = [self._for_judge, *self.sources, self._for_login]
        self.watch = Watch(options, self.fail, allows_models, self._model_servers, logs=not test.run.has_summary)

    def _model_servers(self) -> Iterable[Address]:
        sent = [each.request for each in self.loaded] + [call.request for call in self.recorder.calls.made]
        requests = {request.url: request for request in sent}
        return [each.address for each in requests.values() if each.llm_endpoint or kind_of(each).asks_model]

    def vet(self, connection: Connection) -> None:
        """For a connection that no patch of ours has made. Once closed, a cassette minds only model servers."""
        if self.succeeded is None:
            self.watch.vet(connection)
        elif self.watch.is_to_model(connection):
            self.vet_late_call(connection)

    def vet_late_call(self, connection: Connection) -> None:
        if not self.watch.allows_models and not self.options.ignores(connection.host, connection.port):
            self.fail(
                f"a task has outlived its cassette, and would now call the model server {connection.address} live, "
                f"through {connection.library}. Wait for the task, or cancel it, before the block ends."
            )

    def connects_at_once(self, url: str) -> bool | None:
        """May a client connect before we have seen its request, as http.client would?

        True if every request goes live. False if this one is not recorded, so that the guard decides. None if the
        request may be replayed, and the connection must wait for it.
        """
        if self.mode == "off" or self.options.ignores_url(url):
            return False
        records_all = self.may_record and not self._playlist.recordings
        return True if records_all and not self.options.record_errors and not self._faults else None

    def key_variables(self) -> Iterable[str]:
        if not self.options.placeholder_keys or self.mode in ("all", "off"):
            return ()
        if not self.loaded:  # so that what is reported is the missing cassette, not the missing key
            return () if self.may_record else placeholder_keys.main_variables(may_go_live=self.needs_login)
        addresses = [each.request.address for each in groups.one_per_url(self.loaded)]
        return placeholder_keys.variables_for(addresses, may_go_live=self.needs_login)

    def playable(self) -> list[Recording]:
        """The loaded recordings, then this run's."""
        with self._lock:
            return [*(() if self.mode == "all" else self.loaded), *in_file_order(self.recorder.calls.finished())]

    def used(self) -> list[Recording]:
        with self._lock:
            return [*self.replayed, *(each.recording for each in self.recorder.calls.finished())]

    def rewind(self, recordings: Sequence[Recording]) -> Playlist:
        """Replays from the start of `recordings`, which come from `playable`."""
        matcher, repeats, is_folder = self.options.matcher, self.options.allow_playback_repeats, self.location.is_folder
        recordings = self._filters.restored(recordings) if self._filters else recordings
        index = self._snapshot.index(matcher) if recordings is self.loaded else index_of(recordings, matcher)
        repeats, accepts = is_folder if repeats is None else repeats, self._filters.accepts if self._filters else None
        self._playlist = Playlist(recordings, matcher, index, repeats, is_folder, self.test_id, accepts)
        if binding := self.recorder.binding:
            self._playlist.conflict = binding.start_afresh()
        return self._playlist

    def put_back(self, positions: Sequence[int]) -> None:
        """For a replay that the client's timeout has ended, so that its retry meets the same delay."""
        with self._lock:
            self._playlist.put_back(positions)

    def handle(self, sent: Sent) -> Answer:
        request, kept = self._request(sent), self._shared(sent)
        with self._lock:
            if request is None:
                if self.mode != "off":
                    self.recorder.secrets.note_unrecorded(*sent.parts)
                elif not self.options.ignores_url(sent.url):
                    return self._noted(kept, self._while_off(sent))
                return self._live(sent, Unrecorded(is_vetted=not self.options.block_network))
            for source in self.sources:
                if answer := source(sent, request):
                    return self._noted(kept, answer)
            self._no_recording(sent, request)

    def candidates(self, sent: Sent) -> tuple[Playlist, list[int]]:
        """For a WebSocket, whose frames choose among the recordings of its handshake. Played ones are included."""
        request, secrets, accepts = self._request(sent), self.recorder.secrets, self._filters and self._filters.accepts
        secrets.note(sent.url, sent.headers)
        with self._lock:
            playlist = self._playlist
            forms = secrets.stored_forms(request, sent.url, sent.headers) if request else ()
            for form in chain([request] if request else [], (form for form, _ in forms)):
                found = playlist.candidates(form, playlist.matcher.key(form))
                if found := [at for at in found if not accepts or accepts(form, playlist.recordings[at].request)]:
                    return playlist, found
            return playlist, []

    @property
    def repeats(self) -> bool:
        given = self.options.allow_playback_repeats
        return self.location.is_folder if given is None else given

    def go_live(self, sent: Sent) -> Answer:
        """For a WebSocket that has left its recording."""
        with self._lock:
            return self._from_server(sent, request) if (request := self._request(sent)) else Unrecorded()

    def _no_recording(self, sent: Sent, request: Request) -> NoReturn:
        secrets = self.recorder.secrets
        wanted = vertex.as_stored_in(self.loaded, secrets.request(request, self._credentials(sent)))
        wanted = self.recorder.hidden(wanted)
        self._raise(CassetteMiss(explanation(self.location.path, wanted, self._playlist, self.remedy(), secrets.shown)))

    def note_call(self, sent: Sent, answer: Answer | call_log.Replaying) -> None:
        if not self.test.run.is_command:  # a server may run for days
            self._answered.append((sent, answer))

    def _noted(self, sent: Sent, answer: Answer) -> Answer:
        if isinstance(answer, Replay) and not answer.to_verify:
            self.note_call(sent, call_log.Replayed(answer.response))
        else:
            self.note_call(sent, answer)
        return answer

    def calls(self) -> list[Recording]:
        with self._lock:
            return [call_log.recording_of(sent, answer, self.test_id) for sent, answer in self._answered]

    def _while_off(self, sent: Sent) -> Answer:
        request = capture.capture_request(*sent.parts)
        if self._faults and (answer := self._faults(sent, request)):
            return answer
        self._spend(request)
        return self._live(sent, Unrecorded(is_vetted=not self.options.block_network))

    def _request(self, sent: Sent) -> Request | None:
        """As filtered, or None if the cassette leaves it alone."""
        if self.mode == "off" or self.options.ignores_url(sent.url):
            return None
        try:
            if self._filters:
                return self._filters.request(sent)
            return capture.capture_request(*sent.parts, self._playlist.expected)
        except Exception as error:  # an SDK would report it as a connection error
            self._raise(error)

    def _credentials(self, sent: Sent) -> set[str]:
        return self.recorder.secrets.credentials(sent.url, sent.headers)

    def _for_judge(self, sent: Sent, request: Request) -> Answer | None:
        """A judge may ask a model."""
        if not is_judging.get():
            return None
        self._spend(request)
        return self._live(sent, Unrecorded(is_vetted=True))

    def _for_login(self, sent: Sent, request: Request) -> Answer | None:
        """The cassette may have been recorded with a key, or with a token that had not yet expired."""
        if not placeholder_keys.is_login(request.address):
            return None
        return self._live(sent, LiveCall(request, self._credentials(sent)))

    def _from_recordings(self, sent: Sent, request: Request, *, uses_up: bool = True) -> Replay | LiveCall | None:
        # Stored requests hold no secret, so one that matches as it is needs no scrubbing.
        binding = self.recorder.binding
        played = self._playlist.play(form := binding.hidden_request(request) if binding else request)
        if played is None:
            forms = self.recorder.secrets.stored_forms(request, sent.url, sent.headers)
            forms = ((self.recorder.hidden(each), only_format) for each, only_format in forms)
            found = ((play, each[0]) for each in forms if (play := self._playlist.play(*each)))
            played, form = next(found, (None, form))
        if played is None:
            anywhere = vertex.comparable(request)
            return self._from_recordings(sent, anywhere, uses_up=uses_up) if anywhere else None
        recording, positions, has_next = played
        self.recorder.played.update(positions)
        if self.needs_login and issues_token(recording):
            # Read for its new token, but never started, and so not stored.
            return self._live(sent, LiveCall(request, self._credentials(sent)))
        stored, recording = recording, binding.played(form, recording, keeps_pairs=uses_up) if binding else recording
        answer = filled_in(recording, binding, self.fail) if recording.response.bound else recording
        in_form = self._in_form_of(request, answer)
        replay = replay_of(in_form, request, has_next, self.options.chunk_delay, self.fail)
        if self.options.timing is not None and in_form.response.delays:
            set_pace(replay, self.options.timing, positions)
        if not uses_up:
            self._playlist.put_back(positions)
            return replay
        self.replayed.append(stored)
        is_retried = has_next and is_transient(recording.response.status)  # then it is the retry that is compared
        if self.verification and (kind := kind_of(request)).asks_model and not is_retried:
            if kind in UNREPEATABLE:
                self.verification.note(recording, "unchecked", UNREPEATABLE[kind])
            elif refusal := placeholder_keys.refusal([sent.url, *sent.headers.values()], sent.content):
                self.verification.note(recording, "unchecked", refusal)
            else:
                self._spend(request)
                self.calls_made += 1
                replay.to_verify = LiveCall(
                    request, self._credentials(sent), verifies=self._in_form_of(request, recording), sent=sent
                )
        return replay

    def _in_form_of(self, request: Request, recording: Recording) -> Recording:
        if not self.options.matcher.ignores_stream:
            return recording
        try:
            return both_forms.as_asked(recording, request)
        except Inexpressible as why:
            self.fail(
                f"{request.method} {request.endpoint} and its recording differ in whether they stream, and one form "
                f"cannot be made from the other: {why}. Record it again without ignore=['stream']."
            )

    def _would_answer(self, sent: Sent, request: Request) -> Replay | LiveCall:
        if self.mode == "off":
            return self._live(sent, LiveCall(request, set()))
        if answer := self._from_recordings(sent, request, uses_up=False):
            return answer
        return self._from_server(sent, request) if self.may_record else self._no_recording(sent, request)

    def _from_server(self, sent: Sent, request: Request) -> LiveCall:
        self._live(sent, call := LiveCall(request, self._credentials(sent), sent=sent._replace(content=b"")))
        self.recorder.calls.start(call)
        return call

    def _live(self, sent: Sent, answer: Live) -> Live:
        if refusal := placeholder_keys.refusal([sent.url, *sent.headers.values()], sent.content):
            self.fail(refusal)
        if isinstance(answer, LiveCall):
            self._spend(answer.request)
        self.calls_made += 1
        return answer

    def _spend(self, request: Request) -> None:
        """A budget counts all that may cost money, and so also the calls to a service that is not known."""
        if kind_of(request) is CallKind.HOUSEKEEPING:
            return
        self._spent += 1
        if self.options.max_calls is not None and self._spent > self.options.max_calls:
            self.fail(f"this live call would pass the budget of max_calls={self.options.max_calls}.")
        with real_files():
            refusal = self.test.run.spend()
        if refusal:
            self.fail(refusal)

    def drop_nothing(self) -> None:
        """For when we cannot know which recordings the block needed, as when a notebook's cell has failed."""
        self.recorder.may_drop = lambda _: False

    def close(self, *, succeeded: bool) -> None:
        with self._lock:
            if succeeded and (doubt := self.recorder.secrets.wrong_assumption()):
                self.failures.append(CassetteMiss(f"{doubt}\n  cassette: {self.location.path}"))
            if succeeded and not self.failures and not self.test.has_failed() and (unmet := self.unmet()):
                self.failures.append(CassetteError(f"{self.location.path}: {unmet}"))
            self.succeeded = succeeded and not self.failures and not self.test.has_failed()
            self.test.on_close(self)
            self._save(self.succeeded)
        if self.mode == "all" and not self.succeeded and self.recorder.calls.recorded and not self.is_inherited:
            with real_files():
                self.discarded = set_aside(in_file_order(self.recorder.calls.finished()), "discarded")
        if self.discarded and not self.test.run.has_summary:
            logging.getLogger("llmcassette").warning(
                "llmcassette: the block failed; its answers are in %s", self.discarded
            )
        if self.verification and self.replayed and not self.verification.counts and not self.test.run.has_summary:
            self.warn("nothing was verified: no call was to a known model API")

    def unmet(self) -> str | None:
        """What the block was to meet, and has not."""
        return self._faults.unreached() if self._faults else None

    @property
    def all_played(self) -> bool:
        return not self.unplayed()

    def unplayed(self) -> list[Recording]:
        if self.mode == "all":
            return []
        return [each for at, each in enumerate(self.loaded) if at not in self.recorder.played and each.replayable]

    def recordings(self) -> list[Recording]:
        """What the cassette holds, or will hold if the block ends well."""
        with self._lock:
            return list(self.recorder.saved if self.succeeded is not None else self.recorder.plan(complete=True))
