"""Puts a session together from its options. This is the one place that names every feature, and their order."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

from .core.cassette_source import CassetteSource
from .core.interfaces import Layer, Source, Transform, Transforms
from .core.modes import VARIABLE, Mode, ipython_shell
from .core.playlist import PlayRules
from .core.problems import Problems
from .core.save_plan import SavePolicy
from .core.session import Session
from .core.store import Snapshot
from .core.test_context import TestContext
from .default_paths import may_exist
from .display.miss_message import explanation
from .errors import CassetteError
from .matching.request_key import ASPECTS, DEFAULT_ASPECTS, Matcher
from .matching.volatile_fields import Normalizer
from .options import Options
from .real_files import real_files
from .scrub.block_secrets import BlockSecrets
from .scrub.names_of_tests import without_keys
from .stages import placeholder_keys
from .stages.asked_form import EitherStreamOrWhole, RespelledAnswers
from .stages.bind.names import BoundNames
from .stages.bind.patterns import BoundPatterns
from .stages.budget import Budget
from .stages.call_log import CallLog
from .stages.flawed_replies import FlawedReplies
from .stages.hooks import filters
from .stages.hooks.sensitive_values import SensitiveValues
from .stages.ignored_hosts import IgnoredHosts
from .stages.kept_headers import KeptHeaders
from .stages.logins import LiveLogins
from .stages.mode_off import Off
from .stages.secrets import Secrets
from .stages.steps.faults import Faults
from .stages.steps.responses import Checked
from .stages.steps.script import ExceptForModels, Script
from .stages.timing import Pace, StoreDelays
from .stages.transient_failures import TransientFailures
from .stages.verify import Verify
from .storage.formats.ogx.vertex import VertexAnywhere
from .storage.location import Location, set_aside
from .transports.cassette_view import OpenCassette, Terms
from .transports.watch import Watch
from .transports.websocket.replaying import ReplayWebSockets


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What a session is to be."""

    options: Options
    mode: Mode
    test: TestContext
    location: Location
    loaded: Snapshot = Snapshot()
    has_default_path: bool = False  # the file is named after its test, so no other test uses it
    steps: Sequence[Checked] | None = None  # of a script
    source: Source | None = None  # in place of the cassette's recordings
    remedy: str = ""  # what a miss is to advise, if not another record mode


class Assembly:
    """A session, with those of its parts that the public face and the transports need to see."""

    def __init__(self, setup: Setup) -> None:
        self.setup, options, test = setup, setup.options, setup.test
        self.test_id = test.test_id and without_keys(test.test_id)
        self.discarded: str | None = None  # the file that holds the answers which mode `all` has not kept
        if setup.loaded.is_foreign and setup.mode == "all":
            raise CassetteError(f"{setup.location.path}: a vcrpy cassette cannot be recorded again. {self._remedy()}")

        self.rules = _play_rules(setup, self.test_id)
        self._sensitive = SensitiveValues(options.filter_sensitive_data)
        self.secrets = BlockSecrets(setup.loaded.recordings, self._sensitive.known)
        self.problems = Problems(setup.location.path, self.secrets.message)
        self._scrubbing = Secrets(self.secrets, options.keep_headers, self.problems)
        self._ignored = IgnoredHosts(options.ignore_hosts, options.ignore_localhost)
        self.call_log = CallLog(self.test_id)

        self.source = self._source()
        self.cassette_source = self.source if isinstance(self.source, CassetteSource) else None
        self.may_record = (
            self.cassette_source.may_record if self.cassette_source else bool(setup.source) and setup.mode != "none"
        )
        self._needs_login = self.may_record or setup.mode == "verify"
        self.verify = None
        if self.cassette_source and setup.mode == "verify":
            self.verify = Verify(self.cassette_source, options.judge, self.problems, warns=not test.run.has_summary)
        self.session = Session(self._layers(), self.source, self.problems)
        self.watch = Watch(
            self.problems.fail,
            ignored=self._ignored,
            blocks_network=options.block_network,
            allows_models=self.may_record or setup.mode == "off",
            requests=self.cassette_source.requests if self.cassette_source else tuple,
            logs=not test.run.has_summary,
        )
        self.terms = self._terms()

    def _layers(self) -> list[Layer]:
        """A request passes these from top to bottom, and its answer from bottom to top."""
        options, run, problems, recorded = self.setup.options, self.setup.test.run, self.problems, self.cassette_source
        has_budget = options.max_calls is not None or run.spend is not None
        has_filters = self.setup.mode != "off" and filters.RequestFilters.are_needed(options)
        layers = [
            self._scrubbing,
            self.call_log if not run.is_command else None,  # a server may run for days
            Budget(options.max_calls, run.spend, problems) if has_budget else None,
            placeholder_keys.RefusePlaceholders(problems),
            self._letting_out(self._ignored) if self._ignored else None,
            self._letting_out(filters.RequestFilters(options, problems)) if has_filters else None,
            self.verify,
            Pace(options.timing, options.chunk_delay) if options.timing is not None or options.chunk_delay else None,
            Faults(options.faults, problems) if options.faults else None,
            ReplayWebSockets(recorded, problems, self.secrets.shown, self._remedy()) if recorded else None,
            LiveLogins(recorded) if recorded and self._needs_login else None,
        ]
        return [layer for layer in layers if layer is not None]

    def _transforms(self) -> list[Transform]:
        """The top is nearest to the client and the server, and the bottom to the file. `Transforms` has the rest."""
        setup, options, problems = self.setup, self.setup.options, self.problems
        names, patterns = dict(item for item in options.bind if isinstance(item, tuple)), _bound_patterns(options)
        replaced = setup.loaded.recordings if setup.mode == "all" else ()
        transforms = [
            RespelledAnswers(),
            EitherStreamOrWhole(problems) if self.rules.matcher.ignores_stream else None,
            VertexAnywhere(),
            TransientFailures(problems) if not options.record_errors else None,
            FlawedReplies(problems),
            filters.ResponseHooks(options) if options.before_record_response else None,
            StoreDelays() if options.timing is not None else None,
            self._sensitive if options.filter_sensitive_data else None,
            self._scrubbing,
            # Only after scrubbing, as a secret with a placeholder in it would not be recognized.
            BoundNames(names, self._sensitive.fixed_values, problems),
            BoundPatterns(patterns, self.rules, replaced) if patterns else None,
            KeptHeaders(options.keep_headers),
        ]
        return [transform for transform in transforms if transform is not None]

    def _letting_out(self, layer: Layer) -> Layer:
        return layer if self.setup.steps is None else ExceptForModels(layer)

    def _source(self) -> Source:
        setup, options, secrets, remedy = self.setup, self.setup.options, self.secrets, self._remedy()
        if setup.source:
            return setup.source
        if setup.steps is not None:
            return Script(setup.steps, self.problems, secrets.shown)
        if setup.mode == "off":
            return Off(blocks_network=options.block_network)
        return CassetteSource(
            setup.location,
            setup.loaded,
            rules=self.rules,
            policy=_save_policy(setup, self.test_id),
            transforms=Transforms(self._transforms()),
            normalizer=Normalizer(setup.loaded.recordings, options.keep_headers) if options.normalize else None,
            problems=self.problems,
            explain=partial(explanation, cassette=setup.location.path, remedy=remedy, shown=secrets.shown),
        )

    def _remedy(self) -> str:
        setup = self.setup
        if setup.remedy:
            return setup.remedy
        if setup.loaded.is_foreign:
            return "It is read-only until `llmcassette convert` has converted it."
        if setup.test.run.is_command:
            how = "pass --record-mode "
        elif setup.options.record_mode:
            how = "pass record_mode="
        else:
            how = "run pytest --llm-record=" if setup.test.name else f"set {VARIABLE}="
        advice = f"To record what has changed, {how}changed; or all, to record everything again."
        return f"The record mode is {setup.mode!r}. {advice}"

    def _terms(self) -> Terms:
        setup, options, mode, is_script = self.setup, self.setup.options, self.setup.mode, self.setup.steps is not None
        intervenes = bool(options.faults) or options.max_calls is not None or setup.test.run.spend is not None
        has_nothing_to_replay = (mode == "all" or not setup.loaded.recordings) and not ipython_shell()
        return Terms(
            path=setup.location.path,
            ignored=IgnoredHosts() if is_script else self._ignored,  # a script answers a model at any host
            is_off=mode == "off",
            may_go_live=self._needs_login or mode == "off" or bool(self._ignored or options.before_record_request),
            records_all=self.may_record and has_nothing_to_replay and not (options.record_errors or options.faults),
            websockets="none" if mode == "off" and not intervenes else "all" if options.record_websockets else "models",
            uses_placeholders=options.placeholder_keys and mode not in ("all", "off"),
            needs_login=self._needs_login,
            key_variables=tuple(self._key_variables()),
            is_command=setup.test.run.is_command,
        )

    def _key_variables(self) -> Iterable[str]:
        setup = self.setup
        if not setup.options.placeholder_keys or setup.mode in ("all", "off"):
            return ()
        if setup.steps is not None:
            return placeholder_keys.all_variables()
        if setup.loaded.recordings:
            return placeholder_keys.variables_for(setup.loaded.recordings, may_go_live=self._needs_login)
        # So that what is reported is the missing cassette, and not the missing key.
        return () if self.may_record else placeholder_keys.main_variables(may_go_live=self._needs_login)

    def for_transports(self) -> OpenCassette:
        return OpenCassette(self.session, self.watch, self.terms, self.setup.loaded.recordings)

    def close(self, *, succeeded: bool) -> None:
        test, session = self.setup.test, self.session
        test.on_close(self)
        session.close(succeeded=succeeded and not test.has_failed())
        if self.setup.mode == "all" and not (session.succeeded or session.is_inherited):
            answers = self.source.new_recordings()
            self.discarded = set_aside(answers, "discarded") if answers else None
        if self.discarded and not test.run.has_summary:
            message = "llmcassette: the block failed; its answers are in %s"
            logging.getLogger("llmcassette").warning(message, self.discarded)

    def mark_finished(self) -> None:
        """For a block that an exception has ended, in a test that passed, skipped or failed as expected."""
        if self.cassette_source:
            with real_files():
                self.cassette_source.saver.mark_finished()


def _bound_patterns(options: Options) -> tuple[re.Pattern[str], ...]:
    return tuple(dict.fromkeys(item for item in options.bind if isinstance(item, re.Pattern)))


def _matcher(options: Options, *, more_aspects: Sequence[str] = (), bound: Sequence[re.Pattern[str]]) -> Matcher:
    aspects = chain(more_aspects, *(ASPECTS[name] for name in options.match_on if isinstance(name, str)))
    ignored = [item for item in options.ignore if isinstance(item, re.Pattern) and item not in _bound_patterns(options)]
    return Matcher(
        aspects=tuple(dict.fromkeys(aspects)),
        ignored_paths=tuple(item for item in options.ignore if isinstance(item, str)),
        ignored_patterns=tuple(dict.fromkeys([*bound, *ignored])),
        reads_numbers=bool(_bound_patterns(options)),
    )


def _play_rules(setup: Setup, test_id: str | None) -> PlayRules:
    options, is_folder = setup.options, setup.location.is_folder
    functions = [item for item in options.match_on if callable(item)]
    return PlayRules(
        _matcher(options, bound=_bound_patterns(options)),
        repeats=is_folder if options.allow_playback_repeats is None else options.allow_playback_repeats,
        is_folder=is_folder,
        test_id=test_id,
        accepts=filters.accepted_by(functions) if functions else None,
    )


def _save_policy(setup: Setup, test_id: str | None) -> SavePolicy:
    """An old recording stays in place of a new one with the same answer only if more is equal than a replay asks for.

    The body counts even if `match_on` leaves it out, or the file would keep an outdated prompt. Bound values count,
    since they must agree with those of the new recordings beside it. With a request filter, ignored fields count too,
    or the file would keep a value that the filter is there to remove.
    """
    options = setup.options
    matcher = _matcher(options, more_aspects=DEFAULT_ASPECTS, bound=())
    return SavePolicy(
        mode=setup.mode,
        drops_unused=options.drop_unused_requests or setup.mode == "changed",
        matcher=Matcher(matcher.aspects) if filters.changes_bodies_or_urls(options) else matcher,
        normalizes=options.normalize,
        is_folder=setup.location.is_folder,
        test_id=test_id,
        run=setup.test.run,
        may_use_file=(lambda _: False) if setup.has_default_path else partial(may_exist, setup.test.run),
    )
