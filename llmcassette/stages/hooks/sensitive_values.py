"""`filter_sensitive_data`: placeholders in the file, and the values back in their place when it is loaded."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from ... import json_text
from ...core.exchange import Exchange
from ...core.interfaces import Transform
from ...messages.recording import Recording
from ...scrub.names_of_tests import with_labels
from ...scrub.sensitive_data import SensitiveData
from ...storage.formats.writer import text_of
from .filters import filtered_alike
from .vcrpy_objects import response_for_hook, to_vcr


class SensitiveValues(Transform):
    def __init__(self, given: Sequence[tuple[object, object]]) -> None:
        """Each pair is a placeholder, and its value or a function of a call that gives it."""
        self._given = given
        fixed = _usable((name, value) for name, value in given if not callable(value))
        self.fixed_values = [value for _, value in fixed]
        self._known = dict.fromkeys(fixed)

    def known(self) -> SensitiveData | None:
        """With the values that functions have worked out so far."""
        return SensitiveData([*self._known]) if self._known else None

    def loaded(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        return [self._values_in(each, each.request.headers).restored(each) for each in recordings]

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        hidden = self._values_in(recording, exchange.sent.headers).hidden(recording)
        exchange.checks_of_old += [filtered_alike(recording, hidden), self._lacks_fixed_values]
        return replace(hidden, test_id=hidden.test_id and with_labels(hidden.test_id, [*self._known]))

    def saved(self, recording: Recording) -> Recording:
        """One without its text has been changed since it was stored, perhaps to hold a value that was put back."""
        known = self.known()
        return known.hidden(recording) if known and not recording.source else recording

    def _values_in(self, recording: Recording, headers: Mapping[str, str]) -> SensitiveData:
        if recording.request.address.protocol == "tool":  # the functions are written for HTTP
            return SensitiveData([*self._known])

        def value_of(given: object) -> object:
            if not callable(given):
                return given
            request = to_vcr(recording.request)
            request.headers = dict(headers)
            return given(request, response_for_hook(recording.response))

        pairs = _usable((name, value_of(value)) for name, value in self._given)
        self._known.update(dict.fromkeys(pairs))
        return SensitiveData(pairs)

    def _lacks_fixed_values(self, old: Recording) -> bool:
        text = text_of(old)
        return not any(json_text.dumps(value)[1:-1] in text for value in self.fixed_values)


def _usable(pairs: Iterable[tuple[object, object]]) -> list[tuple[str, str]]:
    return [(str(name), str(value)) for name, value in pairs if value not in (None, "") and name != ""]
