"""Tells an archive by its first bytes."""

import re

from .. import lazy_re

_SIGNATURE = lazy_re.compile(
    rb"(?P<zip>PK\x03\x04)|(?P<gzip>\x1f\x8b\x08[\x00-\x1f])|(?P<bzip2>BZh[1-9]1AY&SY)|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<tar>.{257}ustar(?:\x0000|  \x00))"
    rb"|(?P<unread>\x28\xb5\x2f\xfd|7z\xbc\xaf\x27\x1c|Rar!\x1a\x07|\x04\x22\x4d\x18|LZIP\x01|MSCF\x00{4})",
    re.DOTALL,
)


def kind_of(data: bytes) -> str | None:
    match = _SIGNATURE.match(data)
    return match.lastgroup if match else None
