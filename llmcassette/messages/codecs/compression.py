"""Content encodings, undone within a size limit."""

import io
import zlib
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

from ... import limits
from ...errors import CassetteError
from .payload import as_text

GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_STEP = limits.MIB


def decompress(body: bytes, content_encoding: str, *, partial: bool = False) -> bytes:
    """A body that is already plain is returned as it is: clients and recorders decode it and leave the header.

    With `partial`, a body that was cut short gives what it holds.
    """
    for name in reversed(content_encoding.lower().replace(" ", "").split(",")):
        if not body or name in ("", "identity"):
            continue
        try:
            body = _within_limit(_pieces(body, name), partial and as_text(body) is None)
        except CassetteError:
            raise
        except Exception as error:  # each library has its own kind
            if body.startswith((GZIP_MAGIC, _ZSTD_MAGIC)):
                raise CassetteError(f"the {name} data is damaged: {error}") from None
    return body


def _within_limit(pieces: Iterable[bytes], partial: bool) -> bytes:
    output = io.BytesIO()
    try:
        for piece in pieces:
            output.write(piece)
            if output.tell() > limits.DECOMPRESSED_BYTES:
                raise CassetteError(f"it decompresses past the limit of {limits.DECOMPRESSED_BYTES // limits.MIB} MiB")
    except EOFError:
        if not partial:
            raise
    return output.getvalue()


def _pieces(body: bytes, name: str) -> Iterator[bytes]:
    if name in ("gzip", "x-gzip"):
        return _inflated(body, 31)
    if name == "deflate":  # with zlib's header or, from some servers, without
        return _inflated(body, 15 if body[0] & 15 == 8 and int.from_bytes(body[:2]) % 31 == 0 else -15)
    if name == "br":
        return _brotli(body)
    if name == "zstd" and body.startswith(_ZSTD_MAGIC):
        return _zstd(body)
    if name == "zstd" or as_text(body) is not None:
        return iter([body])
    raise CassetteError(f"the content encoding {name!r} is not one of gzip, deflate, br and zstd")


def _inflated(body: bytes, window_bits: int) -> Iterator[bytes]:
    while body:
        inflater = zlib.decompressobj(window_bits)
        while not inflater.eof:
            piece = inflater.decompress(body, 16 * _STEP)
            body = inflater.unconsumed_tail
            if not piece and not body and not inflater.eof:
                raise EOFError("it ends early")
            yield piece
        body = inflater.unused_data
        if body and window_bits != 31:
            raise ValueError("data follows its end")


def _library(encoding: str, *names: str) -> Any:
    for name in names:
        try:
            return import_module(name)
        except ImportError:
            continue
    raise CassetteError(f"a {encoding} body needs the {names[0]} package: pip install {names[0]}")


def _brotli(body: bytes) -> Iterator[bytes]:
    try:
        decoder = _library("brotli", "brotli", "brotlicffi").Decompressor()
    except CassetteError:
        if as_text(body) is None:
            raise
        yield body
        return
    if hasattr(decoder, "can_accept_more_data"):
        while piece := decoder.process(body, output_buffer_limit=_STEP):
            body = b""
            yield piece
    else:  # before brotli 1.2, only small input keeps the output small
        yield from (decoder.process(body[start : start + 16]) for start in range(0, len(body), 16))
    if not decoder.is_finished():
        raise EOFError("it ends early")


def _zstd(body: bytes) -> Iterator[bytes]:
    zstd = _library("zstd", "zstandard", "compression.zstd", "backports.zstd")
    while body:
        decoder = zstd.ZstdDecompressor()
        decoder = decoder.decompressobj() if zstd.__name__ == "zstandard" else decoder
        start = 0
        while not decoder.eof:
            if start >= len(body):
                raise EOFError("it ends early")
            yield decoder.decompress(body[start : start + 512])  # at most 16 MiB
            start += 512
        body = decoder.unused_data + body[start:]
