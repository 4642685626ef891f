"""Puts a session together from its options. This is the one place that names every feature, and their order."""

import logging
from collections.abc import Mapping
from functools import partial

from .core.cassette_source import CassetteSource
from .core.interfaces import Layer, Source, Transform, Transforms
from .core.problems import Problems
from .core.proof import Doubt
from .core.session import Session
from .display.miss_message import explanation
from .errors import CassetteError
from .matching.volatile_fields import Normalizer
from .real_files import real_files
from .scrub.block_secrets import BlockSecrets
from .session_setup import Setup
from .stages import placeholder_keys
from .stages.asked_form import EitherStreamOrWhole, RespelledAnswers
from .stages.bind.names import BoundNames
from .stages.bind.option import named_values, values_of_fixtures
from .stages.bind.patterns import BoundPatterns
from .stages.budget import Budget
from .stages.call_log import CallLog
from .stages.credentials import Credentials
from .stages.flawed_replies import FlawedReplies
from .stages.hooks import filters
from .stages.hooks.sensitive_values import SensitiveValues
from .stages.kept_headers import KeptHeaders
from .stages.logins import LiveLogins
from .stages.mode_off import Off
from .stages.moved_tools import MovedTools
from .stages.renamed_tests import TakeOverCassette
from .stages.secrets import Secrets
from .stages.steps.faults import Faults
from .stages.steps.script import ExceptForModels, Script
from .stages.timing import Pace, StoreDelays
from .stages.tool_owners import ToolOwners
from .stages.trace_uploads import DropTraceUploads
from .stages.transient_failures import TransientFailures
from .stages.varying_headers import VaryingHeaders
from .storage.conflicts import Conflicted
from .storage.formats.ogx.vertex import VertexAnywhere
from .storage.location import set_aside
from .transports.cassette_view import OpenCassette
from .transports.mcp.hooks import AsHttp
from .transports.mcp.replaying import ReplayMcp
from .transports.mcp.stored_form import StoredForm
from .transports.watch import Watch
from .transports.websocket.replaying import ReplayWebSockets


class Assembly:
    """A session, with those of its parts that the public face and the transports need to see."""

    def __init__(self, setup: Setup) -> None:
        self.setup, options, test = setup, setup.options, setup.test
        self.discarded: str | None = None  # the file that holds the answers which a failure has left unsaved
        self.is_withdrawn = False  # its test has failed, and is run again
        if setup.loaded.is_foreign and setup.mode == "all":
            raise CassetteError(f"{setup.location.path}: a vcrpy cassette cannot be recorded again. {setup.remedy}")

        self.rules = setup.play_rules()
        self._sensitive = SensitiveValues(options.filter_sensitive_data)
        self.secrets = BlockSecrets(setup.may_play, self._sensitive.known)
        self.problems = Problems(setup.location.path, self.secrets.message)
        self._scrubbing = Secrets(self.secrets, options.keep_headers, self.problems, setup.test_id)
        self.call_log = CallLog(setup.test_id)
        self._bound_names = BoundNames({}, self._sensitive.fixed_values, self.problems)
        self._varying_headers = VaryingHeaders(self._sensitive.fixed_values, self.rules.matcher.ignored_patterns)
        self.bind({})

        self.source = self._source()
        self.cassette_source = self.source if isinstance(self.source, CassetteSource) else None
        self.may_record = (
            self.cassette_source.may_record if self.cassette_source else bool(setup.source) and setup.mode != "none"
        )
        self.terms = setup.terms(may_record=self.may_record)
        self.verify = None
        if self.cassette_source and setup.mode == "verify":
            with real_files():
                from .stages.verify import Verify
            self.verify = Verify(self.cassette_source, options.judge, self.problems, warns=not test.run.has_summary)
        self.takeover = self._takeover()
        self.session = Session(self._layers(), self.source, self.problems)
        self.watch = Watch(
            self.problems.fail,
            ignored=setup.ignored,
            blocks_network=options.block_network,
            allows_models=self.may_record or setup.mode == "off" or "models" in options.live,
            requests=self.cassette_source.requests if self.cassette_source else tuple,
            logs=not test.run.has_summary,
        )

    def _layers(self) -> list[Layer]:
        """A request passes these from top to bottom, and its answer from bottom to top."""
        options, run, problems, recorded = self.setup.options, self.setup.test.run, self.problems, self.cassette_source
        has_filters = self.setup.mode != "off" and filters.RequestFilters.are_needed(options)
        layers = [
            self._scrubbing,
            self.call_log if not run.is_command else None,  # a server may run for days
            self._stable_prefix() if options.stable_prefix else None,
            Budget(options.max_calls, run.spend, problems) if self.setup.has_budget else None,
            placeholder_keys.RefusePlaceholders(problems),
            self._letting_out(self.setup.ignored) if self.setup.ignored else None,
            DropTraceUploads() if self.setup.mode != "off" else None,
            self._letting_out(self.setup.live),
            self._letting_out(AsHttp(filters.RequestFilters(options, problems))) if has_filters else None,
            self.verify,
            Pace(options.timing, options.chunk_delay) if options.timing is not None or options.chunk_delay else None,
            Faults(options.faults, problems) if options.faults else None,
            self.takeover,
            ReplayWebSockets(recorded, problems, self.secrets.shown, self.setup.remedy) if recorded else None,
            ReplayMcp(recorded, problems, self.secrets.shown, self.setup.remedy, self.setup.live, self.setup.mode)
            if recorded
            else None,
            LiveLogins(recorded) if recorded and self.terms.needs_login else None,
        ]
        return [layer for layer in layers if layer is not None]

    def _transforms(self) -> list[Transform]:
        """The top is nearest to the client and the server, and the bottom to the file. `Transforms` has the rest."""
        setup, options, problems = self.setup, self.setup.options, self.problems
        patterns = setup.bound_patterns
        transforms = [
            RespelledAnswers(),
            EitherStreamOrWhole(problems) if self.rules.matcher.ignores_stream else None,
            VertexAnywhere(),
            MovedTools(setup.may_play),
            TransientFailures(problems) if not options.record_errors else None,
            FlawedReplies(problems),
            filters.ResponseHooks(options) if options.before_record_response else None,
            StoreDelays() if options.timing is not None else None,
            Credentials(setup.may_play, self.rules.matcher.ignored_paths),
            self._varying_headers,
            StoredForm(),
            self._sensitive if options.filter_sensitive_data else None,
            self._scrubbing,
            # Only after scrubbing, as a secret with a placeholder in it would not be recognized.
            self._bound_names,
            BoundPatterns(patterns, self.rules, setup.loaded.recordings, setup.mode) if patterns else None,
            KeptHeaders(options.keep_headers),
            ToolOwners(setup.may_play, self.rules.matcher, setup.test_id),
        ]
        return [transform for transform in transforms if transform is not None]

    def _stable_prefix(self) -> Layer:
        with real_files():
            from .stages.stable_prefix import StablePrefix
        return StablePrefix(self.call_log.calls, self.problems)

    def _takeover(self) -> TakeOverCassette | None:
        if not (self.cassette_source and self.setup.orphans):
            return None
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
        values = named_values(self.setup.options.bind, fixtures)
        self._bound_names.bind(values)
        self._varying_headers.texts += values.values()

    def bind_fixtures(self) -> None:
        if names := self.setup.bound_fixtures:
            self.bind(values_of_fixtures(names, self.setup.test.fixture_value))

    def _letting_out(self, layer: Layer) -> Layer:
        return layer if self.setup.steps is None else ExceptForModels(layer)

    def _source(self) -> Source:
        setup, options, secrets = self.setup, self.setup.options, self.secrets
        if setup.source:
            return setup.source
        if setup.steps is not None:
            return Script(setup.steps, self.problems, secrets.shown)
        if setup.mode == "off":
            return Off(blocks_network=options.block_network)
        return CassetteSource(
            setup.conflict or setup.location,
            setup.loaded,
            rules=self.rules,
            policy=setup.save_policy(self._scrubbing.stored_test_id),
            transforms=Transforms(self._transforms()),
            normalizer=Normalizer(setup.loaded.recordings, options.keep_headers) if options.normalize else None,
            problems=self.problems,
            explain=partial(explanation, cassette=setup.location.path, remedy=setup.remedy, shown=secrets.shown),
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
