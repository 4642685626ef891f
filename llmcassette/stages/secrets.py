"""Scrubbing, in a session: every call's credentials are noted, and taken out of all that is stored."""

from collections.abc import Collection, Iterator

from ..core.exchange import Answer, Exchange, Unwatched
from ..core.interfaces import Following, Layer, Revision, Transform
from ..core.problems import Problems
from ..messages.recording import Recording, Request
from ..scrub.block_secrets import BlockSecrets
from ..scrub.marks import may_answer


class Secrets(Layer, Transform):
    def __init__(self, secrets: BlockSecrets, keep_headers: Collection[str], problems: Problems) -> None:
        self._secrets, self._keep_headers, self._problems = secrets, keep_headers, problems

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        sent = exchange.sent
        self._secrets.note(sent.url, sent.headers)
        answer = following(exchange)
        if isinstance(answer, Unwatched) and answer.is_ignored:
            self._secrets.note_unrecorded(sent.method, sent.url, sent.headers, sent.content)
        return answer

    def forms(self, request: Request, exchange: Exchange) -> Iterator[Request]:
        yield request  # stored requests hold no secret, so one that matches as it is needs no scrubbing
        checks_end = request.address.protocol != "tool"  # a replay lacks the calls in which a tool uses a credential
        sent = exchange.sent
        yield from self._secrets.stored_forms(request, sent.url, sent.headers, checks_end=checks_end)

    def is_meant_for(self, form: Request, recording: Recording) -> bool:
        return may_answer(form, recording)

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        credentials = self._secrets.credentials(exchange.sent.url, exchange.sent.headers)
        return self._secrets.stored(recording, credentials, self._keep_headers).recording

    def revision(self) -> Revision | None:
        return self._secrets.revision()

    def check_end(self) -> None:
        if doubt := self._secrets.wrong_assumption():
            self._problems.failures.append(self._problems.miss(doubt))
