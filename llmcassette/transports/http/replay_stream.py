"""A replayed stream, one event at a time, at its pace, and ending as the real one did."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import NoReturn

from ... import limits
from ...core.exchange import Replay
from ...messages.recording import Break

ErrorFor = Callable[[Break], BaseException]


def pieces(replay: Replay, error_for: ErrorFor) -> Iterator[bytes]:
    if isinstance(replay.body, bytes):
        return iter([replay.body])
    if replay.chunk_delay or replay.pace or replay.response.error:
        return _paced(replay, replay.body, error_for)
    return replay.body


def _paced(replay: Replay, body: Iterable[bytes], error_for: ErrorFor) -> Iterator[bytes]:
    for position, piece in enumerate(body):
        if position and replay.chunk_delay:
            time.sleep(replay.chunk_delay)
        for seconds in _silences(replay, position + 1, error_for) if replay.pace else ():
            time.sleep(seconds)
        yield piece
    if replay.response.error:
        _raise(replay, replay.response.error, error_for)


async def async_pieces(replay: Replay, error_for: ErrorFor) -> AsyncIterator[bytes]:
    import anyio

    for position, piece in enumerate([replay.body] if isinstance(replay.body, bytes) else replay.body):
        if position and replay.chunk_delay:
            await anyio.sleep(replay.chunk_delay)
        for seconds in _silences(replay, position + 1, error_for) if replay.pace else ():
            await anyio.sleep(seconds)
        yield piece
    if error := replay.response.error:
        await wait_if_cancelled(replay)
        _raise(replay, error, error_for)


async def wait_if_cancelled(replay: Replay) -> None:
    """The caller was waiting for more when it gave up, so let it give up again."""
    import anyio

    if replay.response.error and replay.response.error.kind == "cancelled":
        await anyio.sleep(limits.DRAIN_SECONDS)


def _silences(replay: Replay, step: int, error_for: ErrorFor) -> Iterator[float]:
    """Seconds to sleep before the headers, which are step 0, or a piece. It raises when the client would."""
    if not (pace := replay.pace) or step >= len(pace.silences):
        return
    for seconds in filter(None, pace.silences[step]):
        if pace.read_timeout is not None and seconds > pace.read_timeout:
            yield pace.read_timeout
            if pace.on_timeout:
                pace.on_timeout()
            raise error_for(Break("timeout" if step else "unanswered", "ReadTimeout", "timed out"))
        yield seconds


def wait_for_head(replay: Replay, error_for: ErrorFor) -> None:
    """Raises if there was no response, or it comes too late."""
    for seconds in _silences(replay, 0, error_for) if replay.pace else ():
        time.sleep(seconds)
    _raise_if_unanswered(replay, error_for)


async def wait_for_head_async(replay: Replay, error_for: ErrorFor) -> None:
    import anyio

    for seconds in _silences(replay, 0, error_for):
        await anyio.sleep(seconds)
    if replay.response.is_unanswered:
        await wait_if_cancelled(replay)
        _raise_if_unanswered(replay, error_for)


def _raise_if_unanswered(replay: Replay, error_for: ErrorFor) -> None:
    if replay.response.error and replay.response.is_unanswered:
        _raise(replay, replay.response.error, error_for)


def _raise(replay: Replay, error: Break, error_for: ErrorFor) -> NoReturn:
    if error.kind in ("cut", "cancelled"):
        replay.fail(f"this response was {error.kind} while it was recorded, and is read past that. Record it again.")
    raise error_for(error)
