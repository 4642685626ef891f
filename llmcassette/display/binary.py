"""Binary data, told by its type and size."""

import base64
import hashlib
import re

from .. import json_paths, lazy_re
from ..json_text import Json

_DATA_URL = lazy_re.compile(r"data:([\w.+/-]*)(?:;[^,;]+)*;base64,([\w+/=\s-]*)")
_BASE64 = lazy_re.compile(r"[\w+/-]{200,}+={0,2}", re.ASCII)
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
    b"ID3": "audio/mpeg",
    b"OggS": "audio/ogg",
    b"PK\x03\x04": "application/zip",
}
_IN_RIFF = {b"WAVE": "audio/wav", b"WEBP": "image/webp"}


def described(data: bytes, media_type: str = "") -> str:
    known = (kind for signature, kind in _SIGNATURES.items() if data.startswith(signature))
    media_type = media_type or next(known, _IN_RIFF.get(data[8:12], "binary data"))
    return f"<{media_type}, {len(data):,} bytes, SHA-256 {hashlib.sha256(data).hexdigest()[:12]}>"


def without_base64(value: Json, *, is_base64: bool = False) -> Json:
    """A copy in which each data URL, and each long string of base64, is `described`. `is_base64` is for a short one."""
    return json_paths.map_strings(value, lambda text: _text(text, is_base64))


def _text(text: str, is_base64: bool) -> str:
    url = _DATA_URL.fullmatch(text)
    # Base64 of this length has letters of both cases, which a long number or a line of dashes has not.
    is_long = _BASE64.fullmatch(text) and text != text.lower() and text != text.upper()
    if not (url or is_long or is_base64) or "llmcassette-" in text:  # such as the digest in place of an archive
        return text
    try:
        standard = (url[2] if url else text).replace("-", "+").replace("_", "/")
        return described(base64.b64decode(f"{standard}=="), url[1] if url else "")
    except ValueError:
        return text
