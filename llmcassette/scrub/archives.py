"""An uploaded archive is stored as its digest, since no rule for text can see the secrets in it.

Recordings are found by the digest, so the way in which it is worked out must not change.
"""

import base64
import bz2
import gzip
import hashlib
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from io import BytesIO
from typing import IO, NamedTuple

from msgspec.structs import replace

from .. import json_text, lazy_re, limits
from ..messages.codecs.multipart import Part
from ..messages.recording import Payload, Recording, Request, changed
from .encodings import base64_runs
from .replace_text import PureFinder, Rewriter, Span, content_of, with_content

_PREFIX = "llmcassette-archive-sha256-"
_HEAD = 356  # digits of base64, which reach past the signature of a tar file
_SHORTEST = 24  # likewise, for the smallest gzip file
_SIGNATURE = lazy_re.compile(
    rb"(?P<zip>PK\x03\x04)|(?P<gzip>\x1f\x8b\x08[\x00-\x1f])|(?P<bzip2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<tar>.{257}ustar(?:\x0000|  \x00))"
    rb"|(?P<unread>\x28\xb5\x2f\xfd|7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x04\x22\x4d\x18|LZIP\x01|MSCF\x00{4})",
    re.DOTALL,
)
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], gzip.GzipFile | bz2.BZ2File | lzma.LZMAFile]] = {
    "gzip": lambda file: gzip.GzipFile(fileobj=file),
    "bzip2": bz2.BZ2File,
    "xz": lzma.LZMAFile,
}
# zipfile raises RuntimeError for a member that is encrypted, or compressed in a way that it does not know.
_UNREADABLE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error)


class _Member(NamedTuple):
    """All that counts of a file in an archive. Its time, its owner and its place in the order do not."""

    name: str
    is_executable: bool
    content: str  # a digest, or what a link points to


def _kind(data: bytes) -> str | None:
    match = _SIGNATURE.match(data)
    return match.lastgroup if match else None


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _check_size(size: int) -> None:
    if size > limits.DECOMPRESSED_BYTES:
        raise ValueError("it is too large to unpack")


def _zip_members(data: bytes) -> list[_Member]:
    with zipfile.ZipFile(BytesIO(data)) as archive:
        _check_size(sum(each.file_size for each in archive.infolist()))
        return [
            _Member(each.filename, bool(each.external_attr >> 16 & 0o100), _sha256(archive.read(each)))
            for each in archive.infolist()
        ]


def _tar_members(data: bytes) -> list[_Member]:
    with tarfile.open(fileobj=BytesIO(data), mode="r:", encoding="utf-8", ignore_zeros=True) as archive:
        _check_size(sum(each.size for each in archive))
        members = []
        for each in archive:
            file = archive.extractfile(each) if each.isfile() else None
            members.append(_Member(each.name, bool(each.mode & 0o100), _sha256(file.read()) if file else each.linkname))
        return members


def _digest(data: bytes, *, is_inner: bool = False) -> str:
    """Of what it holds; or of its bytes, if it cannot be unpacked."""
    kind = _kind(data)
    try:
        if kind in ("zip", "tar") and (members := _zip_members(data) if kind == "zip" else _tar_members(data)):
            in_order = sorted(members, key=lambda member: member.name)
            return _sha256(ascii([kind, *map(tuple, in_order)]).encode())
        if kind in _DECOMPRESSORS and not is_inner:
            with _DECOMPRESSORS[kind](BytesIO(data)) as file:
                inner = file.read(limits.DECOMPRESSED_BYTES + 1)
            _check_size(len(inner))
            return _sha256(f"{kind} {_digest(inner, is_inner=True)}".encode())
    except (*_UNREADABLE, lzma.LZMAError):
        pass
    return _sha256(data)


@PureFinder
def _in_base64(text: str) -> list[Span]:
    runs = (run for run in base64_runs(text) if len(run.digits) >= _SHORTEST) if len(text) >= _SHORTEST else ()
    return [Span(run.start, run.end, _PREFIX + _digest(run.decoded())) for run in runs if _kind(run.decoded(_HEAD))]


class Digester:
    """Each method returns its argument itself if that holds no archive."""

    def __init__(self) -> None:
        self._in_text = Rewriter(_in_base64)
        self._whole = 0

    @property
    def count(self) -> int:
        return self._whole + self._in_text.count

    def _stand_in(self, data: bytes) -> str | None:
        if not _kind(data):
            return None
        self._whole += 1
        return _PREFIX + _digest(data)

    def _part(self, part: Part) -> Part:
        if "text" in part:
            return part | {"text": self._in_text.text(part["text"])}
        if text := self._stand_in(base64.b64decode(part.get("base64", ""))):
            return {name: value for name, value in part.items() if name != "base64"} | {"text": text}
        return part

    def request(self, request: Request) -> Request:
        count = self.count
        if request.encoding == "base64":
            text = self._stand_in(base64.b64decode(request.body))
            return replace(request, json=json_text.raw(text), encoding="text") if text else request
        if request.encoding == "multipart":
            parts = [*map(self._part, request.body)]
            return replace(request, json=json_text.raw(parts)) if self.count > count else request
        body = self._in_text.json(request.json)
        return replace(request, json=body) if self.count > count else request

    def _frame(self, frame: Payload) -> Payload:
        if frame.binary is not None:
            text = self._stand_in(frame.binary)
            return replace(frame, binary=None, text=text) if text else frame
        content = content_of(frame)
        return frame if (new := self._in_text.value(content)) is content else with_content(frame, new)

    def recording(self, recording: Recording) -> Recording:
        count, response = self.count, recording.response
        request, aliases = self.request(recording.request), tuple(map(Digester().request, recording.aliases))
        if response.framing == "websocket":
            frames = (self._frame(each) if each.is_sent_message else each for each in response.payloads)
            response = replace(response, payloads=tuple(frames))
        if self.count == count:
            return recording
        return changed(recording, request=request, response=response, aliases=aliases)
