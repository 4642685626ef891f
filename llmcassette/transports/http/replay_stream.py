"""A replay as an HTTP response: one event at a time, at its pace, and ending as the real one did."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import NoReturn

from ... import limits, providers
from ...core.exchange import Head, Replay
from ...core.session import Answering
from ...messages import render
from ...messages.failures import ends_retries, is_transient
from ...messages.recording import Break, Request

ErrorFor = Callable[[Break], BaseException]


class HttpReplay:
    def __init__(self, answer: Replay, url: str, session: Answering, read_timeout: Callable[[], float | None]) -> None:
        """`read_timeout` gives the longest silence that the client puts up with."""
        self.answer, self.session = answer, session
        self.response, self.has_next, self.chunk_delay = answer.response, answer.has_next, answer.chunk_delay
        self.head, self.body = _rendered(answer, url)  # the body is bytes, or an iterator over its pieces
        self.silences: list[list[float]] = []  # before the headers, and before each piece of the body
        self.read_timeout: float | None = None
        if answer.time_scale is not None:
            delays = (each if isinstance(each, tuple) else (each,) for each in answer.response.delays)
            self.silences = [[seconds * answer.time_scale for seconds in each] for each in delays]
            self.read_timeout = read_timeout()
            if self.body and isinstance(self.body, bytes) and any(answer.response.delays[1:]):
                self.body = iter([self.body])
        self.is_plain = not (
            self.chunk_delay or self.silences or self.response.error
        )  # it comes at once, and ends well


def _rendered(replay: Replay, url: str) -> tuple[Head, bytes | Iterator[bytes]]:
    response, verbatim = replay.response, replay.verbatim
    if verbatim:
        return verbatim.head, iter([verbatim.content]) if response.error else verbatim.content
    headers, body = render.render_response(response)
    if replay.has_next and is_transient(response.status) and not ends_retries(Request("", url), response):
        at_once = dict(providers.FAILURES.retry_at_once)
        headers = [*((name, value) for name, value in headers if name not in at_once), *at_once.items()]
    return Head(response.status, render.reason_of(response), headers), body


def pieces(replay: HttpReplay, error_for: ErrorFor) -> Iterator[bytes]:
    if isinstance(replay.body, bytes):
        return iter([replay.body])
    return replay.body if replay.is_plain else _paced(replay, replay.body, error_for)


def _paced(replay: HttpReplay, body: Iterable[bytes], error_for: ErrorFor) -> Iterator[bytes]:
    for position, piece in enumerate(body):
        if position and replay.chunk_delay:
            time.sleep(replay.chunk_delay)
        for seconds in _silences(replay, position + 1, error_for):
            time.sleep(seconds)
        yield piece
    if replay.response.error:
        _raise(replay, replay.response.error, error_for)


async def async_pieces(replay: HttpReplay, error_for: ErrorFor) -> AsyncIterator[bytes]:
    import anyio

    for position, piece in enumerate([replay.body] if isinstance(replay.body, bytes) else replay.body):
        if position and replay.chunk_delay:
            await anyio.sleep(replay.chunk_delay)
        for seconds in _silences(replay, position + 1, error_for):
            await anyio.sleep(seconds)
        yield piece
    if error := replay.response.error:
        await wait_if_cancelled(replay)
        _raise(replay, error, error_for)


async def wait_if_cancelled(replay: HttpReplay) -> None:
    """The caller was waiting for more when it gave up, so let it give up again."""
    import anyio

    if replay.response.error and replay.response.error.kind == "cancelled":
        await anyio.sleep(limits.DRAIN_SECONDS)


def _silences(replay: HttpReplay, step: int, error_for: ErrorFor) -> Iterator[float]:
    """Seconds to sleep before the headers, which are step 0, or a piece. It raises when the client would."""
    for seconds in filter(None, replay.silences[step] if step < len(replay.silences) else ()):
        if replay.read_timeout is not None and seconds > replay.read_timeout:
            yield replay.read_timeout
            if not replay.has_next:
                replay.session.put_back(replay.answer.positions)
            raise error_for(Break("timeout" if step else "unanswered", "ReadTimeout", "timed out"))
        yield seconds


def wait_for_head(replay: HttpReplay, error_for: ErrorFor) -> None:
    """Raises if there was no response, or it comes too late."""
    if replay.is_plain:
        return
    for seconds in _silences(replay, 0, error_for):
        time.sleep(seconds)
    _raise_if_unanswered(replay, error_for)


async def wait_for_head_async(replay: HttpReplay, error_for: ErrorFor) -> None:
    if replay.is_plain:
        return
    import anyio

    for seconds in _silences(replay, 0, error_for):
        await anyio.sleep(seconds)
    if replay.response.is_unanswered:
        await wait_if_cancelled(replay)
        _raise_if_unanswered(replay, error_for)


def _raise_if_unanswered(replay: HttpReplay, error_for: ErrorFor) -> None:
    if replay.response.error and replay.response.is_unanswered:
        _raise(replay, replay.response.error, error_for)


def _raise(replay: HttpReplay, error: Break, error_for: ErrorFor) -> NoReturn:
    if error.kind in ("cut", "cancelled"):
        replay.session.fail(
            f"this response was {error.kind} while it was recorded, and is read past that. Record it again."
        )
    raise error_for(error)
