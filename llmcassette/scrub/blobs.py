"""A blob is a long run of base64, such as an image. Sooner or later, chance spells `/sse/` or `-hf_` in one."""

from .. import lazy_re

_SHORTEST = 512
_STANDARD, _URL_SAFE = "[A-Za-z0-9+/]", "[A-Za-z0-9_-]"
_BLOBS = (
    lazy_re.compile(rf"(?<!{_STANDARD}){_STANDARD}{{{_SHORTEST},}}+"),
    lazy_re.compile(rf"(?<!{_URL_SAFE}){_URL_SAFE}{{{_SHORTEST},}}+"),
    lazy_re.compile(rf"(?<!{_STANDARD})(?:{_STANDARD}{{64,76}}\r?\n){{8,}}+{_STANDARD}*+"),  # as in an email
)
_WHOLE = lazy_re.compile(rf"(?:data:[\w/+.-]{{,100}};base64,)?+(?:{_BLOBS[0].pattern}|{_BLOBS[1].pattern})=*+")


def is_blob(text: str) -> bool:
    return _WHOLE.fullmatch(text) is not None


def is_by_chance(text: str, start: int, end: int) -> bool:
    """Whether what looks like a secret is part of a blob, with only a digit of that blob to mark its start."""
    if not text.endswith(("+", "/", "-", "_"), 0, start):
        return False
    offset = max(0, start - 2 * _SHORTEST)
    around = text[offset : end + 2 * _SHORTEST]
    spans = (blob.span() for pattern in _BLOBS for blob in pattern.finditer(around))
    return any(first < start - offset and end - offset <= last for first, last in spans)
