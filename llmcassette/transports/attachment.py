"""Starts and ends the time in which a cassette gets calls."""

from ..stages import placeholder_keys
from . import open_cassettes
from .cassette_view import OpenCassette
from .http import stream_readers
from .http.failures import is_cancellation
from .tools.swapping import swap


def attach(cassette: OpenCassette, *, ambient: bool) -> None:
    """`ambient` is for code that may run in another context, as a fixture's test does."""
    cassette.remove_placeholders = placeholder_keys.place(cassette.terms.key_variables)
    if cassette.terms.tools.here:
        cassette.on_detach.append(swap(cassette.terms.tools.here))
    open_cassettes.add(cassette, ambient=ambient)


def detach(cassette: OpenCassette, error: BaseException | None = None) -> None:
    """Responses that are still open are read to their end, unless the block was interrupted."""
    open_cassettes.remove(cassette)
    cassette.remove_placeholders()
    try:
        readers = stream_readers.unfinished(cassette.session)
        for reader in readers if is_interruption(error) else ():
            reader.capture.discard()
        stream_readers.drain(readers)
    finally:
        while cassette.on_detach:
            cassette.on_detach.pop()(error)


def is_interruption(error: BaseException | None) -> bool:
    """`asyncio.run` turns Ctrl-C into a cancellation."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or is_cancellation(error))
