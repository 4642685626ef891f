"""A recorded answer in the form that this request asks for, where its recording asked for another."""

from msgspec.structs import replace

from ..core.exchange import Exchange
from ..core.interfaces import Transform
from ..core.problems import Problems
from ..messages import both_forms
from ..messages.recording import Recording, Request
from ..providers.forms import Inexpressible


class EitherStreamOrWhole(Transform):
    """For `ignore=["stream"]`."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        if form is None or exchange.conversation:
            return recording
        request = exchange.request
        try:
            return both_forms.as_asked(recording, request)
        except Inexpressible as why:
            self._problems.fail(
                f"{request.method} {request.endpoint} and its recording differ in whether they stream, and one form "
                f"cannot be made from the other: {why}. Record it again without ignore=['stream']."
            )


class RespelledAnswers(Transform):
    """For requests that their API defines as the same, as one for embeddings in base64 and one for floats."""

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        response = both_forms.respelled_answer(recording, exchange.request)
        return recording if response is recording.response else replace(recording, response=response)
