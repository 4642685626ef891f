"""Tornado's clients, intercepted by vcrpy's stub with a session in place of its cassette."""

from collections.abc import Callable
from typing import Any

from vcr.stubs.tornado_stubs import vcr_fetch_impl

from ..session.handler import Replay, Session
from ..session.live_calls import LiveCall
from ..storage.formats import vcrpy_format


class _OneCall:
    """What the stub asks of a cassette, for one request."""

    write_protected = False  # the session raises a miss itself

    def __init__(self, session: Session) -> None:
        self._session = session
        self._outcome: Replay | LiveCall | None = None

    def can_play_response_for(self, request: Any) -> bool:
        headers = {name.lower(): str(value) for name, value in request.headers.items()}
        self._outcome = self._session.handle(request.method, request.uri, headers, request.body or b"")
        return isinstance(self._outcome, Replay)

    def play_response(self, _request: Any) -> dict[str, Any]:
        assert isinstance(self._outcome, Replay)
        return vcrpy_format.response_to(self._outcome.response)

    def append(self, _request: Any, response: dict[str, Any]) -> None:
        if not isinstance(self._outcome, LiveCall):
            return
        status = response["status"]
        if status["code"] == 599:  # Tornado's word for no reply
            self._session.abandon(self._outcome)
            return
        headers = [(name, value) for name, values in response["headers"] for value in values]
        self._session.finish(
            self._outcome, status["code"], status["message"], headers, response["body"]["string"], None
        )


def tornado_fetch(session: Session, real: Callable[..., Any]) -> Any:
    return vcr_fetch_impl(_OneCall(session), real)
