"""The digest of what an archive holds. Recordings are found by it, so it must not change."""

import bz2
import gzip
import hashlib
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from io import BytesIO
from typing import IO, NamedTuple

from .. import limits
from .archive_kinds import kind_of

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


def digest_of(data: bytes, *, is_inner: bool = False) -> str:
    """Of what it holds; or of its bytes, if it cannot be unpacked."""
    kind = kind_of(data)
    try:
        if kind in ("zip", "tar") and (members := _zip_members(data) if kind == "zip" else _tar_members(data)):
            in_order = sorted(members, key=lambda member: member.name)
            return _sha256(ascii([kind, *map(tuple, in_order)]).encode())
        if kind in _DECOMPRESSORS and not is_inner:
            with _DECOMPRESSORS[kind](BytesIO(data)) as file:
                inner = file.read(limits.DECOMPRESSED_BYTES + 1)
            _check_size(len(inner))
            return _sha256(f"{kind} {digest_of(inner, is_inner=True)}".encode())
    except (*_UNREADABLE, lzma.LZMAError):
        pass
    return _sha256(data)
