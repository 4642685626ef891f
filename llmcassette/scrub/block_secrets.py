"""The secrets of one cassette: those of its calls and of the environment, taken out of all that it keeps.

Every way to disk passes through here: `use`, `register`, `--llm-vcr`, `convert` and `check --fix`.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from .. import lazy_re
from ..messages import capture
from ..messages.recording import Recording, Request, changed
from . import environment
from .archives import Digester
from .marks import could_be_credential, marked_forms
from .names_of_tests import with_labels, without_credentials
from .quoted_credentials import (
    Scrubbed,
    noting_variables,
    recording_without,
    recording_without_variables,
    request_without,
    without_quotes,
    without_suspects,
)
from .replace_text import Rewriter
from .scrubber import Scrubber, credentials_in, finder_of
from .secret_patterns import MARKER
from .sensitive_data import SensitiveData

_MOST_UNREAD = 4096
_LARGEST_UNRECORDED_BODY = 65_536  # that is searched for credentials
_SIGNATURE = lazy_re.compile(r"Signature=([^&, ]+)")  # good for one request, so no other call has a use for it


class BlockSecrets:
    def __init__(
        self, loaded: Sequence[Recording] = (), sensitive: Callable[[], SensitiveData | None] = lambda: None
    ) -> None:
        """`sensitive` gives the values of `filter_sensitive_data` that are known so far."""
        self._loaded, self._sensitive = loaded, sensitive
        self._unread: deque[tuple[str, Mapping[str, str]]] = deque()
        self._used: set[str] = set()
        self._late: set[str] = set()  # first seen after a recording was made, which may quote them
        self._has_recorded = False
        self._assumed: list[frozenset[str]] = []
        self._has_sent_mark = False
        self._variables = set(environment.secrets())  # the values that the environment has had during the block
        self._late_variables: set[str] = set()

    def note_environment(self) -> set[str]:
        """A replay that matches as it is has no need of this. Gives all the values that are known."""
        new = environment.secrets().keys() - self._variables
        self._variables.update(new)
        self._late_variables.update(new if self._has_recorded else ())
        return self._variables.copy()

    def note_replayed(self, headers: Mapping[str, str], content: bytes) -> None:
        """A client that takes its credential from a replayed answer has only our mark to send."""
        if self._assumed and not self._has_sent_mark:
            self._has_sent_mark = MARKER.encode() in content or MARKER in str([*headers.values()])

    def note(self, url: str, headers: Mapping[str, str]) -> None:
        """For every call that has new ones. Most replays never need to know the credentials, so they are read late."""
        self._unread.append((url, headers))
        if len(self._unread) > _MOST_UNREAD:
            self._known()

    def note_unrecorded(self, method: str, url: str, headers: Mapping[str, str], content: bytes) -> None:
        """For a call that the cassette lets pass, which may have credentials in its body."""
        if 0 < len(content) <= _LARGEST_UNRECORDED_BODY:
            self._own_scrubbed(capture.capture_request(method, url, headers, content), ())

    def _learn(self, credentials: Iterable[str]) -> None:
        new = set(credentials) - self._used
        if new and (sensitive := self._sensitive()):
            new -= sensitive.placeholders
        self._used.update(new)
        self._late.update(new if self._has_recorded else ())

    def _known(self) -> set[str]:
        while True:
            try:
                url, headers = self._unread.popleft()
            except IndexError:
                return self._used.copy()
            signatures = _SIGNATURE.findall(f"{url} {headers.get('authorization')}")
            with suppress(ValueError):  # no URL, which was that call's trouble
                self._learn(self.credentials(url, headers).difference(signatures))

    def credentials(self, url: str, headers: Mapping[str, str]) -> set[str]:
        """Those of a call that is sent with this URL and these headers."""
        scrubber = Scrubber(credentials_in(url, headers.items()))
        if "?" in url:
            scrubber.request(Request("GET", url))
        return scrubber.credentials

    def _own_scrubbed(self, request: Request, credentials: Collection[str]) -> tuple[Request, Scrubber]:
        scrubber = Scrubber(credentials)
        request = scrubber.request(request)
        self._learn(scrubber.credentials.difference(credentials))
        return request, scrubber

    def request(self, request: Request, credentials: set[str]) -> Request:
        request, scrubber = self._own_scrubbed(Digester().request(request), credentials)
        return request_without(self._known() - scrubber.credentials, self._without_variables(request))

    def _without_variables(self, request: Request) -> Request:
        values = self.note_environment()
        return Rewriter(finder_of(values, by_looks=False)).request(request) if values else request

    def stored_forms(
        self, request: Request, url: str, headers: Mapping[str, str], *, checks_end: bool = True
    ) -> Iterator[Request]:
        """What a cassette may hold in place of this request.

        Take no more of them than the first that matches. Without `checks_end`, nobody will ask for a
        `wrong_assumption`, so only a word that could be a credential is taken for a later call's credential.
        """
        credentials = self.credentials(url, headers)
        if (digested := Digester().request(request)) is not request:
            yield digested
            yield from self._scrubbed_forms(digested, credentials, checks_end=checks_end)
        yield from self._scrubbed_forms(request, credentials, checks_end=checks_end)

    def _scrubbed_forms(self, request: Request, credentials: set[str], *, checks_end: bool) -> Iterator[Request]:
        own, scrubber = self._own_scrubbed(request, credentials)
        others, without_variables = self._known() - scrubber.credentials, self._without_variables(own)
        scrubbed = request_without(others, without_variables)
        if scrubbed is not own:
            yield scrubbed
        # The machine that made the recording may not have had these values in its environment.
        if without_variables is not own and (with_variables := request_without(others, own)) is not own:
            yield with_variables
        if own is not request:
            yield own
        sensitive = self._sensitive()
        if sensitive and (hidden := sensitive.hider().request(request)) is not request:
            request, scrubbed = hidden, self.request(hidden, credentials)
            yield sensitive.restored_request(scrubbed)
        scrub = Rewriter(finder_of(self._known() | self._variables | credentials)).text
        for form in marked_forms(request, scrubbed, self._loaded, scrub):
            restored = sensitive.restored_request(form.request) if sensitive else form.request
            if form.assumed_credentials and checks_end:
                self._assumed.append(form.assumed_credentials)
                yield restored
                self._assumed.remove(form.assumed_credentials)
            elif all(map(could_be_credential, form.assumed_credentials)):
                yield restored

    def wrong_assumption(self) -> str | None:
        """For the end of the block: a request was taken to quote a credential, and no call has used that since."""
        if not self._assumed:
            return None
        rewriter = Rewriter(finder_of(self._known(), by_looks=False))
        unused = [word for words in self._assumed for word in words if rewriter.text(word) != MARKER]
        if not unused or (self._has_sent_mark and all(map(could_be_credential, unused))):
            return None
        return (
            "a request was replayed from a recording that quoted another call's credential, but has something else "
            "in that place. To record again, use the record mode 'all'."
        )

    def stored(self, recording: Recording, credentials: set[str], keep_headers: Collection[str] = ()) -> Scrubbed:
        """Without its own secrets and the credentials that are known so far. `revision` takes out later ones."""
        archives = Digester()
        recording = archives.recording(recording)
        request, scrubber = self._own_scrubbed(recording.request, credentials)
        known, values = self._known(), self.note_environment()
        variables = Rewriter(finder_of(values, by_looks=False))
        others = Rewriter(finder_of(known - scrubber.credentials, by_looks=False))
        request = variables.request(request) if values else request
        request = without_quotes(others, request) if known - scrubber.credentials else request
        scrubber.learn(known | values)
        sent = scrubber.credentials.copy()
        response = scrubber.response(request, recording.response, keep_headers)
        self._learn(scrubber.credentials - sent)
        self._has_recorded = True
        self._late.update(self._used - scrubber.credentials)  # of other threads, meanwhile
        if request is not recording.request or response is not recording.response:
            request = noting_variables(values, recording, request) if values else request
            aliases = tuple(map(Scrubber(scrubber.credentials).request, recording.aliases))
            recording = changed(recording, request=request, response=response, aliases=aliases)
        secrets = archives.count + scrubber.secrets + variables.count + others.count - others.masks
        renamed = _without_secrets_in_id(scrubber.credentials, recording)
        return Scrubbed(renamed, secrets + (renamed is not recording))

    def all_stored(self, recordings: Sequence[Recording]) -> list[Scrubbed]:
        """For calls that have all ended, and whose requests still hold the headers that they were sent with."""
        for recording in recordings:
            if recording.replayable:
                self.note(recording.request.url, recording.request.headers)
        results = [
            self.stored(each, self.credentials(each.request.url, each.request.headers))
            if each.replayable
            else Scrubbed(each, 0)
            for each in recordings
        ]
        late = self._take_late()
        for position, (recording, secrets) in enumerate(results):
            if late and recording.replayable:
                revised = recording_without(late, _without_secrets_in_id(late, recording))
                results[position] = Scrubbed(revised.recording, secrets + revised.secrets)
        return results

    def revision(self) -> Callable[[Recording], Recording] | None:
        """What takes the credentials of later calls out of earlier recordings, if there are any since last time."""
        late = self._take_late()
        if self._has_recorded:
            self.note_environment()
        values, self._late_variables = self._late_variables, set()

        def revise(recording: Recording) -> Recording:
            recording = recording_without_variables(values, _without_secrets_in_id(late, recording))
            return recording_without(late, recording).recording

        return revise if late or values else None

    def _take_late(self) -> set[str]:
        if self._has_recorded:
            self._known()
        late, self._late = self._late, set()
        return late

    def shown(self, request: Request) -> Request:
        """A live or stored request as a message may show it."""
        sensitive = self._sensitive()
        request = Digester().request(request)
        request = sensitive.hider().request(request) if sensitive else request
        request = Scrubber(self._known() | self.note_environment()).request(request)
        return without_suspects(request, self._loaded)

    def test_id(self, test_id: str) -> str:
        return without_credentials(test_id, Rewriter(finder_of(self._known(), by_looks=False)))

    def message(self, text: str) -> str:
        sensitive = self._sensitive()
        rewriter = Rewriter(finder_of(self._known() | self.note_environment()))
        return rewriter.text(sensitive.hider().text(text) if sensitive else text)


def _without_secrets_in_id(credentials: Collection[str], recording: Recording) -> Recording:
    if not recording.test_id or "[" not in recording.test_id:
        return recording
    test_id = without_credentials(with_labels(recording.test_id), Rewriter(finder_of(credentials, by_looks=False)))
    return recording if test_id == recording.test_id else changed(recording, test_id=test_id)
