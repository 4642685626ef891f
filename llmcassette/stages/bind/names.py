"""The named values of `bind`. A file holds a placeholder for each."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ...core.exchange import Exchange
from ...core.interfaces import Transform
from ...core.problems import Problems
from ...messages.recording import Recording, Request
from ...scrub.secret_patterns import MARKER
from .substitution import substituted

_PLACEHOLDER = "<bind/{}>"  # each way of escaping a URL spells this differently, so replay can tell which it was


class BoundNames(Transform):
    """Also without any name, since a recording may need one that this run has not given."""

    def __init__(self, values: Mapping[str, str], untouched: Iterable[str], problems: Problems) -> None:
        """A value within one of the `untouched` texts stays as it is."""
        self._problems, self._untouched = problems, [*untouched]
        self.bind(values)

    def bind(self, values: Mapping[str, str]) -> None:
        """For the calls from now on."""
        self._names = sorted(values)
        self._values = {_PLACEHOLDER.format(name): value for name, value in values.items()}
        self._untouched += self._values

    def forms(self, request: Request, exchange: Exchange) -> Iterable[Request]:
        return (substituted(request, self._placeholders(), to_placeholders=True) if self._values else request,)

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        for name in recording.response.bound:
            if name not in self._names:
                self._problems.fail(
                    f"the recorded answer holds the value named {name!r}. Pass this run's: bind={{{name!r}: ...}}."
                )
        if not recording.response.bound:
            return recording
        return replace(recording, response=substituted(recording.response, self._values))

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        if not self._values:
            return recording
        placeholders = self._placeholders()
        request = substituted(recording.request, placeholders, to_placeholders=True)
        response = substituted(recording.response, placeholders, to_placeholders=True)
        if response is not recording.response:
            held = (
                name for name in self._names if substituted(response, {_PLACEHOLDER.format(name): ""}) is not response
            )
            response = replace(response, bound=tuple(held))
        return replace(recording, request=request, response=response)

    def _placeholders(self) -> dict[str, str]:
        """For each value, also as it is once a secret within it has been taken out."""
        texts = {text: text for text in self._untouched}
        for placeholder, value in self._values.items():
            scrubbed = self._problems.without_secrets(value)
            if scrubbed != MARKER:
                texts[scrubbed] = placeholder
        return texts | {value: placeholder for placeholder, value in self._values.items()}
