"""What a session is to be, and what follows from that for the core and for the transports."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from itertools import chain

from msgspec import Struct, field

from .core.interfaces import Source
from .core.modes import VARIABLE, Mode, ipython_shell
from .core.orphans import OrphanGroup
from .core.playlist import PlayRules
from .core.proof import Proof
from .core.save_plan import SavePolicy
from .core.store import Snapshot
from .core.test_context import TestContext
from .default_paths import may_exist
from .matching.request_key import ASPECTS, DEFAULT_ASPECTS, Matcher
from .messages.groups import by_test
from .messages.recording import Recording, Request
from .options import Options
from .scrub.names_of_tests import fingerprint_of, safe_test_id
from .stages import placeholder_keys
from .stages.ignored_hosts import IgnoredHosts
from .stages.listed_tools import ListedTools
from .stages.live_calls import LiveCalls
from .stages.steps.responses import Checked
from .storage.conflicts import Conflicted
from .storage.location import Location
from .transports.cassette_view import Terms


class Setup(Struct, frozen=True, kw_only=True, dict=True):
    options: Options
    mode: Mode
    test: TestContext
    location: Location
    loaded: Snapshot = Snapshot()
    has_default_path: bool = False  # the file is named after its test, so no other test uses it
    orphans: Sequence[OrphanGroup] = ()  # if that file does not exist: where it may be, the likeliest first
    conflict: Conflicted | None = None  # if the block is to mend one
    steps: Sequence[Checked] | None = None  # of a script
    source: Source | None = None  # in place of the cassette's recordings
    own_remedy: str = ""  # what a miss is to advise, if not another record mode
    proof: Proof = field(default_factory=Proof)

    @cached_property
    def test_id(self) -> str | None:
        """As recordings hold it."""
        return self.test.test_id and safe_test_id(self.test.test_id, self.options.filter_sensitive_data)

    @cached_property
    def _own_ids(self) -> set[str | None]:
        """A stored id may have lost a credential, and then ends in a fingerprint of the whole."""
        if not self.test_id or "[" not in self.test_id:
            return {self.test_id}
        ending = fingerprint_of(self.test_id)
        return {self.test_id, *(each for each in by_test(self.loaded.recordings) if each and each.endswith(ending))}

    @property
    def may_play(self) -> Sequence[Recording]:
        """The loaded recordings, or those that a renamed test may yet take over."""
        return self.orphans[-1].recordings if self.orphans else self.loaded.recordings

    @property
    def bound_fixtures(self) -> list[str]:
        return [item for item in self.options.bind if isinstance(item, str)]

    @cached_property
    def ignored(self) -> IgnoredHosts:
        return IgnoredHosts(self.options.ignore_hosts, self.options.ignore_localhost)

    @cached_property
    def live(self) -> LiveCalls:
        return LiveCalls(frozenset(self.options.live), self.options.block_network)

    @property
    def has_budget(self) -> bool:
        return self.options.max_calls is not None or self.test.run.spend is not None

    @cached_property
    def bound_patterns(self) -> tuple[re.Pattern[str], ...]:
        return tuple(dict.fromkeys(item for item in self.options.bind if isinstance(item, re.Pattern)))

    @cached_property
    def remedy(self) -> str:
        if self.own_remedy:
            return self.own_remedy
        if self.loaded.is_foreign:
            return "It is read-only until `llmcassette convert` has converted it."
        if self.test.run.is_command:
            how = "pass --record-mode "
        elif self.options.record_mode:
            how = "pass record_mode="
        else:
            how = "run pytest --llm-record=" if self.test.name else f"set {VARIABLE}="
        advice = f"To record what has changed, {how}changed; or all, to record everything again."
        return f"The record mode is {self.mode!r}. {advice}"

    @property
    def replays_earlier_blocks(self) -> bool:
        """A run in mode `all` records each request once. A block that is itself given that mode does so anew."""
        return self.mode == "all" and self.proof.has_answers and not (self.options.record_mode or ipython_shell())

    def speaks_for(self, recording: Recording) -> bool:
        """False if other tests could play it too, so that only a run of all tests can show that it is not needed."""
        if self.is_passed_by(recording):
            return False
        if self.has_default_path:
            return True
        if self.test.may_span_tests:
            return False
        return self.test_id is None or (recording.test_id is not None and not self._is_shared_file)

    def is_passed_by(self, recording: Recording) -> bool:
        """Whether `live` keeps it from playing. A live model may not call the tools that the recorded one did."""
        return bool(self.options.live) and (self._has_passed_models_by or self.live.has(recording.request))

    @cached_property
    def _has_passed_models_by(self) -> bool:
        return "models" in self.options.live and any(each.llm_endpoint for each in self.loaded.recordings)

    @cached_property
    def _is_shared_file(self) -> bool:
        if self.location.is_folder:
            return False
        owners = by_test(self.loaded.recordings).keys() - self._own_ids
        others = self.test.tests_naming(self.location.path) - {self.test.test_id}
        return bool(others) or any(owner and may_exist(self.test.run, owner) for owner in owners)

    def play_rules(self) -> PlayRules:
        options, is_folder = self.options, self.location.is_folder
        repeats = options.allow_playback_repeats
        if repeats is None:  # where a folder may record, a request that is made once more is to get a new sample
            repeats = is_folder and not self.save_policy().may_record(self.loaded)
        return PlayRules(
            self._matcher(masks_bound=True),
            repeats=repeats,
            is_folder=is_folder,
            test_id=self.test_id,
            accepts=self._users_matchers(),
        )

    def _users_matchers(self) -> Callable[[Request, Request], bool] | None:
        functions = [*filter(callable, self.options.match_on)]
        if not functions:
            return None
        from .stages.hooks.filters import accepted_by

        return accepted_by(functions)

    def save_policy(self, id_to_store: Callable[[], str | None] = lambda: None) -> SavePolicy:
        """An old recording stays in place of a new one with the same answer only if more is equal than a replay needs.

        The body counts even if `match_on` leaves it out, or the file would keep an outdated prompt. Bound values count,
        since they must agree with those of the new recordings beside it. With a request filter, ignored fields count
        too, or the file would keep a value that the filter is there to remove.
        """
        matcher = self._matcher(more_aspects=DEFAULT_ASPECTS)
        return SavePolicy(
            mode=self.mode,
            drops_unused=self.options.drop_unused_requests or self.mode == "changed",
            matcher=Matcher(matcher.aspects) if self.options.filters_bodies_or_urls else matcher,
            normalizes=self.options.normalize,
            is_folder=self.location.is_folder,
            own_ids=self._own_ids,
            id_to_store=id_to_store,
            test_id=self.test_id,
            run=self.test.run,
            may_use_file=(lambda _: False) if self.has_default_path else partial(may_exist, self.test.run),
        )

    def _matcher(self, *, more_aspects: tuple[str, ...] = (), masks_bound: bool = False) -> Matcher:
        names = tuple([name for name in self.options.match_on if isinstance(name, str)])
        return _matcher(names, more_aspects, self.options.ignore, self.bound_patterns, masks_bound)

    def terms(self, *, may_record: bool) -> Terms:
        options, is_off = self.options, self.mode == "off"
        needs_login = may_record or self.mode == "verify" or ("models" in options.live and self.steps is None)
        has_nothing_to_replay = (self.mode == "all" or not self.may_play) and not ipython_shell()
        has_nothing_to_replay &= not self.replays_earlier_blocks
        passes_all_on = is_off and not (options.faults or self.has_budget)
        uses_placeholders = options.placeholder_keys and self.mode not in ("all", "off")
        return Terms(
            path=self.location.path,
            ignored=self.ignored if self.steps is None else IgnoredHosts(),  # a script answers a model at any host
            live=self.live,
            takes_tools=self.steps is None and self.source is None and not is_off,
            tools=ListedTools(options.tools),
            ignored_fields=tuple(item for item in options.ignore if isinstance(item, str)),
            is_off=is_off,
            may_go_live=needs_login or is_off or bool(self.ignored or options.live or options.before_record_request),
            records_all=may_record and has_nothing_to_replay and not (options.record_errors or options.faults),
            websockets="none" if passes_all_on else "all" if options.record_websockets else "models",
            uses_placeholders=uses_placeholders,
            needs_login=needs_login,
            key_variables=tuple(self._key_variables(may_record, needs_login) if uses_placeholders else ()),
            is_command=self.test.run.is_command,
        )

    def _key_variables(self, may_record: bool, needs_login: bool) -> Iterable[str]:
        if self.steps is not None:
            return placeholder_keys.all_variables()
        needed = placeholder_keys.variables_for(self.may_play, may_go_live=needs_login)
        if self.loaded.recordings or may_record:
            return needed
        # So that what is reported is the missing cassette, and not the missing key.
        return needed.union(placeholder_keys.main_variables(may_go_live=needs_login))


@lru_cache(maxsize=64)  # most tests of a suite have the same, and a matcher remembers what it has worked out
def _matcher(
    match_on: tuple[str, ...],
    more_aspects: tuple[str, ...],
    ignore: tuple[str | re.Pattern[str], ...],
    bound: tuple[re.Pattern[str], ...],
    masks_bound: bool,
) -> Matcher:
    """A pattern that is in both `bind` and `ignore` is bound."""
    ignored = [item for item in ignore if isinstance(item, re.Pattern) and item not in bound]
    return Matcher(
        aspects=tuple(dict.fromkeys(chain(more_aspects, *(ASPECTS[name] for name in match_on)))),
        ignored_paths=tuple(item for item in ignore if isinstance(item, str)),
        ignored_patterns=tuple(dict.fromkeys([*(bound if masks_bound else ()), *ignored])),
        bound_patterns=bound,
    )
