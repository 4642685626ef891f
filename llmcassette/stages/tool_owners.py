"""Equal calls of a tool from several tasks or threads, whose results differ with the object that they were made on.

Their recordings keep the traits that tell those objects apart. Once there is any sign that the calls do not keep their
order, each plays only for the object that is most like its own.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from ..core.exchange import Exchange
from ..core.interfaces import Transform
from ..json_text import JsonObject
from ..matching.request_key import Key, Matcher
from ..messages.groups import those_that
from ..messages.recording import Recording, Request, changed

# Keys of the stored request.
_MADE_ON = "made_on"
_IN_ANY_ORDER = "in_any_order"
_CALL = "call"  # in their place until it is saved: the number of the exchange
Traits = frozenset[str]


class _MadeCalls(Struct):
    """Equal calls of this block."""

    owners: set[Traits] = field(default_factory=set)
    callers: set[str] = field(default_factory=set)
    results: set[bytes] = field(default_factory=set)


class _RecordedCalls(Struct):
    """Equal calls of the cassette."""

    unplayed: Counter[Traits] = field(default_factory=Counter)
    is_in_any_order: bool = False


class ToolOwners(Transform):
    def __init__(self, recordings: Sequence[Recording], matcher: Matcher, test_id: str | None) -> None:
        self._recordings, self._matcher, self._test_id = recordings, matcher, test_id
        self._recorded: dict[Key, _RecordedCalls] = {}
        self._made: dict[Key, _MadeCalls] = {}
        self._stored: dict[int, tuple[_MadeCalls, Traits]] = {}
        self._latest = 0  # the number of the exchange that began last
        self._have_calls_overlapped = False

    # Replaying.

    def forms(self, request: Request, exchange: Exchange) -> Iterable[Request]:
        self._latest = max(self._latest, exchange.number)
        traits = exchange.sent.caller_input.traits
        return (_with(request, {_MADE_ON: [*traits]}) if traits else request,)

    def objection(self, form: Request, recorded: Request) -> str | None:
        if _MADE_ON not in (recorded.extra or ()):
            return None
        calls, own, asking = self._recorded_like(recorded), _traits_of(recorded), _traits_of(form)
        leads = {other: len(other & asking) - len(own & asking) for other in calls.unplayed if other != own}
        calls.is_in_any_order |= any(lead > 0 and calls.unplayed[other] > 0 for other, lead in leads.items())
        if not calls.is_in_any_order or all(lead < 0 for lead in leads.values()):
            return None
        return (
            "Equal calls from several tasks or threads got different results, on different objects (`self`, a context "
            "or a closure), and no recording that is left is clearly this object's.\n"
            "Pass what tells the objects apart as an argument of the tool, or name the tool in live=[...]."
        )

    def _recorded_like(self, request: Request) -> _RecordedCalls:
        key = self._matcher.key(request)
        if key not in self._recorded:
            marked = those_that(_has_traits, self._recordings)
            equal = [each for each in marked if self._matcher.key(each.request) == key]
            requests = [each.request for each in [each for each in equal if each.test_id == self._test_id] or equal]
            is_in_any_order = any(_IN_ANY_ORDER in _marks_of(each) for each in requests)
            self._recorded[key] = _RecordedCalls(Counter(map(_traits_of, requests)), is_in_any_order)
        return self._recorded[key]

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        if form and exchange.sent.caller_input.traits:
            self._note(recording, exchange)
            if _MADE_ON in _marks_of(recording.request):
                self._recorded_like(recording.request).unplayed[_traits_of(recording.request)] -= 1
        return recording

    def rewind(self) -> None:
        self._recorded = {}

    # Recording.

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        self._have_calls_overlapped |= self._latest > exchange.number
        traits = exchange.sent.caller_input.traits
        if not traits:
            return recording
        calls = self._note(recording, exchange)
        self._stored[exchange.number] = calls, traits
        exchange.checks_of_old.append(lambda old: _marks_of(old.request) == self._marks(calls, traits))
        return changed(recording, request=_with(recording.request, {_CALL: exchange.number}))

    def _note(self, recording: Recording, exchange: Exchange) -> _MadeCalls:
        calls = self._made.setdefault(self._matcher.key(recording.request), _MadeCalls())
        calls.owners.add(exchange.sent.caller_input.traits)
        calls.callers.add(exchange.sent.caller_input.caller)
        calls.results.add(b"".join(bytes(each.json) for each in recording.response.payloads))
        return calls

    def saved(self, recording: Recording) -> Recording:
        if _CALL not in (recording.request.extra or ()):
            return recording
        extra = dict(recording.request.extra or {})
        marks = self._marks(*self._stored[extra.pop(_CALL)])
        return changed(recording, request=replace(recording.request, extra=extra | marks or None))

    def _marks(self, calls: _MadeCalls, traits: Traits) -> JsonObject:
        if min(len(calls.owners), len(calls.callers), len(calls.results)) < 2:
            return {}
        telling = sorted(traits - traits.intersection(*calls.owners))
        return {_MADE_ON: telling, _IN_ANY_ORDER: True} if self._have_calls_overlapped else {_MADE_ON: telling}


def _with(request: Request, extra: JsonObject) -> Request:
    return replace(request, extra=(request.extra or {}) | extra)


def _marks_of(request: Request) -> JsonObject:
    return {key: value for key, value in (request.extra or {}).items() if key in (_MADE_ON, _IN_ANY_ORDER)}


def _traits_of(request: Request) -> Traits:
    traits = _marks_of(request).get(_MADE_ON)
    return frozenset(map(str, traits) if isinstance(traits, list) else ())


def _has_traits(recording: Recording) -> tuple[bool]:
    return (_MADE_ON in (recording.request.extra or ()),)
