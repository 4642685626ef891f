"""Scrubbing, in a session: every call's credentials are noted, and taken out of all that is stored."""

from collections.abc import Collection, Iterator, Sequence

from msgspec.structs import replace

from ..core.exchange import Answer, Exchange, Replay, Unwatched
from ..core.interfaces import Following, Layer, Revision, Transform
from ..core.problems import Problems
from ..messages.groups import positions_by
from ..messages.recording import Recording, Request
from ..scrub.block_secrets import BlockSecrets
from ..scrub.marks import may_answer
from ..scrub.names_of_tests import fingerprint_of, fingerprints_in
from ..scrub.short_secrets import ShortSecrets


class Secrets(Layer, Transform):
    def __init__(
        self, secrets: BlockSecrets, keep_headers: Collection[str], problems: Problems, test_id: str | None = None
    ) -> None:
        self._secrets, self._keep_headers, self._problems = secrets, keep_headers, problems
        self._test_id = test_id
        self._short = ShortSecrets()

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        sent = exchange.sent
        self._secrets.note(sent.url, sent.headers)
        answer = following(exchange)
        if isinstance(answer, Replay):
            self._secrets.note_replayed(sent.headers, sent.content)
        else:
            self._secrets.note_environment()
        if isinstance(answer, Unwatched) and answer.is_ignored:
            self._secrets.note_unrecorded(sent.method, sent.url, sent.headers, sent.content)
        return answer

    def loaded(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        """A test gets its own recordings first, also if their `test_id` has lost a credential."""
        self._short.note_loaded(recordings)
        if not self._test_id or "[" not in self._test_id:
            return recordings
        own = {*positions_by(fingerprints_in, recordings).get(fingerprint_of(self._test_id), ())}
        if not own:
            return recordings
        return [replace(each, test_id=self._test_id) if at in own else each for at, each in enumerate(recordings)]

    def forms(self, request: Request, exchange: Exchange) -> Iterator[Request]:
        yield request  # stored requests hold no secret, so one that matches as it is needs no scrubbing
        checks_end = request.address.protocol != "tool"  # a replay lacks the calls in which a tool uses a credential
        sent = exchange.sent
        yield from self._secrets.stored_forms(request, sent.url, sent.headers, checks_end=checks_end)
        if (marked := self._short.request(request)) is not request:
            yield marked
            yield from self._secrets.stored_forms(marked, sent.url, sent.headers, checks_end=checks_end)

    def is_meant_for(self, form: Request, recording: Recording) -> bool:
        return may_answer(form, recording)

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        credentials = self._secrets.credentials(exchange.sent.url, exchange.sent.headers)
        scrubbed = self._secrets.stored(recording, credentials, self._keep_headers).recording
        return self._short.stored(scrubbed, recording.response)

    def stored_test_id(self) -> str | None:
        """Without the credentials that the calls so far have revealed among the test's parameters."""
        return self._secrets.test_id(self._test_id) if self._test_id and "[" in self._test_id else self._test_id

    def revision(self) -> Revision | None:
        return self._secrets.revision()

    def check_end(self) -> None:
        if doubt := self._secrets.wrong_assumption():
            self._problems.failures.append(self._problems.miss(doubt))
