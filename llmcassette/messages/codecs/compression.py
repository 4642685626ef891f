"""Content encodings, undone within a size limit."""

import io
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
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
    for name in _outermost_first(content_encoding):
        if not body:
            break
        try:
            body = _within_limit(_pieces(body, name, [body]), partial and as_text(body) is None)
        except CassetteError:
            raise
        except Exception as error:  # each library has its own kind
            if body.startswith((GZIP_MAGIC, _ZSTD_MAGIC)):
                raise CassetteError(f"the {name} data is damaged: {error}") from None
    return body


def decompressed_sizes(body: bytes, content_encoding: str, sizes: Sequence[int]) -> Sequence[int]:
    """For each of these growing sizes, how much can be read once that much of the body has come."""
    for name in _outermost_first(content_encoding):
        if (plain := decompress(body, name, partial=True)) != body:
            body, sizes = plain, _sizes_within(body, name, sizes)
    return sizes


def _sizes_within(body: bytes, name: str, sizes: Sequence[int]) -> list[int]:
    plain_sizes: list[int] = []
    plain_size = 0

    def parts() -> Iterator[bytes]:
        for start, end in pairwise([0, *sizes]):
            yield body[start:end]
            plain_sizes.append(plain_size)

    with suppress(EOFError):
        for piece in _pieces(body, name, parts()):
            plain_size += len(piece)
    return plain_sizes


def _outermost_first(content_encoding: str) -> list[str]:
    names = content_encoding.lower().replace(" ", "").split(",")
    return [name for name in reversed(names) if name not in ("", "identity")]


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


def _pieces(body: bytes, name: str, parts: Iterable[bytes]) -> Iterator[bytes]:
    """It gives all that one part of the body holds before it takes the next."""
    if name in ("gzip", "x-gzip"):
        return _inflated(parts, 31)
    if name == "deflate":  # with zlib's header or, from some servers, without
        return _inflated(parts, 15 if body[0] & 15 == 8 and int.from_bytes(body[:2]) % 31 == 0 else -15)
    if name == "br":
        return _brotli(body, parts)
    if name == "zstd" and body.startswith(_ZSTD_MAGIC):
        return _zstd(parts)
    if name == "zstd" or as_text(body) is not None:
        return iter(parts)
    raise CassetteError(f"the content encoding {name!r} is not one of gzip, deflate, br and zstd")


def _inflated(parts: Iterable[bytes], window_bits: int) -> Iterator[bytes]:
    inflater = zlib.decompressobj(window_bits)
    for rest in parts:
        while rest:
            if inflater.eof:
                if window_bits != 31:
                    raise ValueError("data follows its end")
                inflater = zlib.decompressobj(window_bits)
            while not inflater.eof and (piece := inflater.decompress(rest, 16 * _STEP)):
                yield piece
                rest = inflater.unconsumed_tail
            rest = inflater.unused_data
    if not inflater.eof:
        raise EOFError("it ends early")


def _library(encoding: str, *names: str) -> Any:
    for name in names:
        try:
            return import_module(name)
        except ImportError:
            continue
    raise CassetteError(f"a {encoding} body needs the {names[0]} package: pip install {names[0]}")


def _brotli(body: bytes, parts: Iterable[bytes]) -> Iterator[bytes]:
    try:
        decoder = _library("brotli", "brotli", "brotlicffi").Decompressor()
    except CassetteError:
        if as_text(body) is None:
            raise
        yield from parts
        return
    if hasattr(decoder, "can_accept_more_data"):
        for rest in parts:
            while piece := decoder.process(rest, output_buffer_limit=_STEP):
                rest = b""
                yield piece
    else:  # before brotli 1.2, only small input keeps the output small
        yield from map(decoder.process, _slices(parts, 16))
    if not decoder.is_finished():
        raise EOFError("it ends early")


def _zstd(parts: Iterable[bytes]) -> Iterator[bytes]:
    zstd = _library("zstd", "zstandard", "compression.zstd", "backports.zstd")

    def new_decoder() -> Any:
        return zstd.ZstdDecompressor().decompressobj() if zstd.__name__ == "zstandard" else zstd.ZstdDecompressor()

    decoder = new_decoder()
    for rest in _slices(parts, 512):  # each gives at most 16 MiB
        while rest:
            if decoder.eof:
                decoder = new_decoder()
            yield decoder.decompress(rest)
            rest = decoder.unused_data if decoder.eof else b""
    if not decoder.eof:
        raise EOFError("it ends early")


def _slices(parts: Iterable[bytes], size: int) -> Iterator[bytes]:
    return (part[start : start + size] for part in parts for start in range(0, len(part), size))
