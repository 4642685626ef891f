"""The option `bind` in one open cassette.

A file holds the values of a pattern as they were recorded, and a placeholder for each named value.
"""

from collections.abc import Callable, Sequence
from typing import NoReturn

from msgspec.structs import replace

from ...core.playlist import Playlist, index_of
from ...matching.renames import CHECKSUM_HEADER
from ...messages.recording import Recording, Request, Response
from ...options import Options
from ...scrub.secret_patterns import MARKER
from .pairs import Bindings
from .substitution import substituted

_PLACEHOLDER = "<bind/{}>"  # each way of escaping a URL spells this differently, so replay can tell which it was


class Binding:
    """Not thread-safe, except for `hidden_request` and `hidden_response`."""

    def __init__(
        self,
        options: Options,
        replaced: Sequence[Recording],
        is_folder: bool,
        test_id: str | None,
        scrubbed: Callable[[str], str],
    ) -> None:
        """`replaced` are the recordings that mode `all` makes anew."""
        self._options, self._replaced, self._is_folder, self._test_id = options, replaced, is_folder, test_id
        self.values = {_PLACEHOLDER.format(name): value for name, value in options.bound_names.items()}
        self._scrubbed = scrubbed
        self.pairs: Bindings | None = None
        self._old: Playlist | None = None

    def start_afresh(self) -> Callable[[Request, Request], str | None] | None:
        """Forgets all pairs. Returns what tells why a recording does not fit a request."""
        patterns, matcher, old = self._options.bound_patterns, self._options.matcher, self._replaced
        self.pairs = Bindings(patterns, matcher) if patterns else None
        if self.pairs and old:
            self._old = Playlist(old, matcher, index_of(old, matcher), False, self._is_folder, self._test_id, None)
            self._old.conflict = self.pairs.conflict
        return self.pairs.conflict if self.pairs else None

    def _placeholders(self) -> dict[str, str]:
        """For each value, also as it is once a secret within it has been taken out."""
        if not self.values:
            return {}
        filtered = (str(value) for _, value in self._options.filter_sensitive_data if value and not callable(value))
        texts = {text: text for text in (*filtered, *self.values)}  # a value within one of these stays
        texts |= {text: each for each, value in self.values.items() if (text := self._scrubbed(value)) != MARKER}
        return texts | {value: each for each, value in self.values.items()}

    def hidden_request(self, request: Request) -> Request:
        return substituted(request, self._placeholders(), to_placeholders=True)

    def hidden_response(self, response: Response) -> Response:
        hidden = substituted(response, self._placeholders(), to_placeholders=True)
        if hidden is response:
            return response
        names = sorted(self._options.bound_names)
        present = (name for name in names if substituted(hidden, {_PLACEHOLDER.format(name): ""}) is not hidden)
        return replace(hidden, bound=tuple(present))

    def played(self, request: Request, recording: Recording, *, keeps_pairs: bool) -> Recording:
        """With this run's values for the patterns. Named values are still hidden."""
        if self.pairs is None:
            return recording
        pairs = self.pairs if keeps_pairs else self.pairs.copy()
        pairs.pair(request, recording.request)
        return replace(recording, response=_unchecked(pairs.for_this_run(recording), recording.response))

    def note_live(self, recording: Recording) -> None:
        if self.pairs:
            if self._old and (played := self._old.play(recording.request)):
                self.pairs.pair(recording.request, played[0].request)
            self.pairs.note_live(recording)

    def as_stored(self, recording: Recording) -> Recording:
        stored = self.pairs.as_recorded(recording) if self.pairs else recording
        if stored.response is recording.response:
            return stored
        return replace(stored, response=_unchecked(stored.response, recording.response))


def _unchecked(new: Response, old: Response) -> Response:
    """A changed body would fail its checksum."""
    if new is old:
        return old
    return replace(
        new, headers={name: each for name, each in new.headers.items() if not CHECKSUM_HEADER.fullmatch(name)}
    )


def filled_in(recording: Recording, binding: Binding | None, fail: Callable[[str], NoReturn]) -> Recording:
    """For a recording whose answer has placeholders."""
    values = binding.values if binding else {}
    for name in recording.response.bound:
        if _PLACEHOLDER.format(name) not in values:
            fail(f"the recorded answer holds the value named {name!r}. Pass this run's: bind={{{name!r}: ...}}.")
    return replace(recording, response=_unchecked(substituted(recording.response, values), recording.response))
