"""Puts a session together from its options. This is the one place that names every feature, and their order.

A feature that an option turns on is imported only then, since most programs need few of them.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from .core.cassette_source import CassetteSource
from .core.interfaces import Layer, Source, Transform, Transforms
from .core.playlist import Playlist
from .core.problems import Problems
from .core.proof import Doubt
from .core.session import Session
from .errors import CassetteError
from .matching.volatile_fields import Normalizer
from .messages.recording import Request
from .real_files import real_files
from .scrub.block_secrets import BlockSecrets
from .session_setup import Setup
from .stages import placeholder_keys
from .stages.asked_form import EitherStreamOrWhole, RespelledAnswers
from .stages.bind.names import BoundNames
from .stages.call_log import CallLog
from .stages.credentials import Credentials
from .stages.flawed_replies import FlawedReplies
from .stages.kept_headers import KeptHeaders
from .stages.moved_tools import MovedTools
from .stages.secrets import Secrets
from .stages.tool_owners import ToolOwners
from .stages.trace_uploads import DropTraceUploads
from .stages.transient_failures import TransientFailures
from .stages.varying_headers import VaryingHeaders
from .storage.conflicts import Conflicted
from .storage.formats.ogx.vertex import VertexAnywhere
from .storage.location import set_aside
from .transports.cassette_view import OpenCassette
from .transports.conversations import ReplayConversations
from .transports.mcp.stored_form import StoredForm
from .transports.watch import Watch

if TYPE_CHECKING:
    from .stages.hooks.sensitive_values import SensitiveValues
    from .stages.renamed_tests import TakeOverCassette
    from .stages.verify import Verify


class Assembly:
    """A session, with those of its parts that the public face and the transports need to see."""

    def __init__(self, setup: Setup) -> None:
        self.setup, options, test = setup, setup.options, setup.test
        self.discarded: str | None = None  # the file that holds the answers which a failure has left unsaved
        self.is_withdrawn = False  # its test has failed, and is run again
        if setup.loaded.is_foreign and setup.mode == "all":
            raise CassetteError(f"{setup.location.path}: a vcrpy cassette cannot be recorded again. {setup.remedy}")

        self.rules = setup.play_rules()
        self._sensitive = self._sensitive_values()
        fixed_values = self._sensitive.fixed_values if self._sensitive else ()
        self.secrets = BlockSecrets(setup.may_play, self._sensitive.known if self._sensitive else lambda: None)
        self.problems = Problems(setup.location.path, self.secrets.message)
        self._scrubbing = Secrets(self.secrets, options.keep_headers, self.problems, setup.test_id)
        self.call_log = CallLog(setup.test_id)
        self._bound_names = BoundNames({}, fixed_values, self.problems)
        self._varying_headers = VaryingHeaders(fixed_values, self.rules.matcher.ignored_patterns)
        if options.bind:
            self.bind({})

        self.source = self._source()
        self.cassette_source = self.source if isinstance(self.source, CassetteSource) else None
        self.may_record = (
            self.cassette_source.may_record if self.cassette_source else bool(setup.source) and setup.mode != "none"
        )
        self.terms = setup.terms(may_record=self.may_record)
        self.verify, self.takeover = self._verify(), self._takeover()
        self.session = Session([*self._layers()], self.source, self.problems)
        self.watch = Watch(
            fail=self.problems.fail,
            ignored=setup.ignored,
            blocks_network=options.block_network,
            allows_models=self.may_record or setup.mode == "off" or "models" in options.live,
            requests=self.cassette_source.requests if self.cassette_source else tuple,
            logs=not test.run.has_summary,
        )

    def _layers(self) -> Iterator[Layer]:
        """A request passes these from top to bottom, and its answer from bottom to top."""
        setup, options, problems, recorded = self.setup, self.setup.options, self.problems, self.cassette_source
        yield self._scrubbing
        if not setup.test.run.is_command:  # a server may run for days
            yield self.call_log
        if options.stable_prefix:
            from .stages.stable_prefix import StablePrefix

            yield StablePrefix(self.call_log.calls, problems)
        if setup.has_budget:
            from .stages.budget import Budget

            yield Budget(options.max_calls, setup.test.run.spend, problems)
        yield placeholder_keys.RefusePlaceholders(problems)
        if setup.ignored:
            yield self._letting_out(setup.ignored)
        if setup.mode != "off":
            yield DropTraceUploads()
        yield self._letting_out(setup.live)
        if setup.mode != "off" and options.filters_requests:
            from .stages.hooks.filters import RequestFilters
            from .transports.mcp.hooks import AsHttp

            yield self._letting_out(AsHttp(RequestFilters(options, problems)))
        if self.verify:
            yield self.verify
        if options.timing is not None or options.chunk_delay:
            from .stages.timing import Pace

            yield Pace(options.timing, options.chunk_delay)
        if options.faults:
            from .stages.steps.faults import Faults

            yield Faults(options.faults, problems)
        if self.takeover:
            yield self.takeover
        if recorded:
            yield ReplayConversations(recorded, problems, self.secrets.shown, setup.remedy, setup.live, setup.mode)
        if recorded and self.terms.needs_login:
            from .stages.logins import LiveLogins

            yield LiveLogins(recorded)

    def _transforms(self) -> Iterator[Transform]:
        """The top is nearest to the client and the server, and the bottom to the file. `Transforms` has the rest."""
        setup, options, problems = self.setup, self.setup.options, self.problems
        yield RespelledAnswers()
        if self.rules.matcher.ignores_stream:
            yield EitherStreamOrWhole(problems)
        if VertexAnywhere.is_needed_by(setup.may_play):
            yield VertexAnywhere()
        yield MovedTools(setup.may_play)
        if not options.record_errors:
            yield TransientFailures(problems)
        yield FlawedReplies(problems)
        if options.before_record_response:
            from .stages.hooks.filters import ResponseHooks

            yield ResponseHooks(options)
        if options.timing is not None:
            from .stages.timing import StoreDelays

            yield StoreDelays()
        yield Credentials(setup.may_play, self.rules.matcher.ignored_paths)
        if self._sensitive or options.bind or options.ignore:
            yield self._varying_headers
        yield StoredForm()
        if self._sensitive:
            yield self._sensitive
        yield self._scrubbing
        yield self._bound_names  # only after scrubbing, as a secret with a placeholder in it would not be recognized
        if setup.bound_patterns:
            from .stages.bind.patterns import BoundPatterns

            yield BoundPatterns(setup.bound_patterns, self.rules, setup.loaded.recordings, setup.mode)
        yield KeptHeaders(options.keep_headers)
        yield ToolOwners(setup.may_play, self.rules.matcher, setup.test_id)

    def _sensitive_values(self) -> "SensitiveValues | None":
        if not self.setup.options.filter_sensitive_data:
            return None
        from .stages.hooks.sensitive_values import SensitiveValues

        return SensitiveValues(self.setup.options.filter_sensitive_data)

    def _verify(self) -> "Verify | None":
        if not (self.cassette_source and self.setup.mode == "verify"):
            return None
        from .stages.verify import Verify

        warns = not self.setup.test.run.has_summary
        return Verify(self.cassette_source, self.setup.options.judge, self.problems, warns=warns)

    def _takeover(self) -> "TakeOverCassette | None":
        if not (self.cassette_source and self.setup.orphans):
            return None
        from .stages.renamed_tests import TakeOverCassette

        return TakeOverCassette(
            self.setup.orphans,
            self.cassette_source,
            self.setup.location,
            self.problems,
            shown=self.secrets.shown,
            id_to_store=self._scrubbing.stored_test_id,
            here=self.setup.test.run.here,
        )

    def bind(self, fixtures: Mapping[str, object]) -> None:
        """The named values of the option `bind`, with those of these fixtures."""
        from .stages.bind.option import named_values

        values = named_values(self.setup.options.bind, fixtures)
        self._bound_names.bind(values)
        self._varying_headers.texts += values.values()

    def bind_fixtures(self) -> None:
        if names := self.setup.bound_fixtures:
            from .stages.bind.option import values_of_fixtures

            self.bind(values_of_fixtures(names, self.setup.test.fixture_value))

    def _letting_out(self, layer: Layer) -> Layer:
        if self.setup.steps is None:
            return layer
        from .stages.steps.script import ExceptForModels

        return ExceptForModels(layer)

    def _source(self) -> Source:
        setup, options = self.setup, self.setup.options
        if setup.source:
            return setup.source
        if setup.steps is not None:
            from .stages.steps.script import Script

            return Script(setup.steps, self.problems, self.secrets.shown)
        if setup.mode == "off":
            from .stages.mode_off import Off

            return Off(blocks_network=options.block_network)
        return CassetteSource(
            setup.conflict or setup.location,
            setup.loaded,
            rules=self.rules,
            policy=setup.save_policy(self._scrubbing.stored_test_id),
            transforms=Transforms([*self._transforms()]),
            normalizer=Normalizer(setup.loaded.recordings, options.keep_headers) if options.normalize else None,
            problems=self.problems,
            explain=partial(_explanation, setup, self.secrets.shown),
        )

    def for_transports(self) -> OpenCassette:
        return OpenCassette(self.session, self.watch, self.terms, self.setup.may_play)

    def close(self, *, succeeded: bool) -> None:
        test, session = self.setup.test, self.session
        test.on_close(self)
        with self.setup.proof.closing(session, self.setup.speaks_for):
            session.close(succeeded=succeeded and not test.has_failed())
        if stored_id := self._scrubbing.stored_test_id():  # by which other tests know its recordings
            test.run.known.add(stored_id)
            test.run.selected.add(stored_id)
        if session.is_inherited:
            return
        if self.setup.conflict and self.setup.conflict.is_own:
            self._mend(self.setup.conflict)
        elif self.setup.mode == "all" and not session.succeeded:
            self._discard_answers()

    def _mend(self, conflict: Conflicted) -> None:
        """The test may still fail after its block."""
        if Doubt.FAILED in self.setup.proof.doubts:
            self._discard_answers()
        elif self.source.replayed or self.source.new_recordings():
            conflict.mend()
            self.setup.proof.on_failure += [self._discard_answers, conflict.restore]
        else:
            self.session.warn(
                "its merge conflict stays, since no call was recorded. Delete the file if none is needed."
            )

    def _discard_answers(self) -> None:
        answers = self.source.new_recordings()
        self.discarded = set_aside(answers, "discarded") if answers else None
        if self.discarded and not self.setup.test.run.has_summary:
            message = "llmcassette: the block failed; its answers are in %s"
            logging.getLogger("llmcassette").warning(message, self.discarded)

    def mark_finished(self) -> None:
        """For a block that an exception has ended, in a test that passed, skipped or failed as expected."""
        if self.cassette_source:
            with real_files():
                self.cassette_source.saver.mark_finished()


def _explanation(
    setup: Setup,
    shown: Callable[[Request], Request],
    forms: Sequence[Request],
    playlist: Playlist,
    objection: Callable[[Request, Request], str | None],
) -> str:
    with real_files():
        from .display.miss_message import explanation
    return explanation(forms, playlist, objection, cassette=setup.location.path, remedy=setup.remedy, shown=shown)
