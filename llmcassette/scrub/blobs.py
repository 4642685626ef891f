"""A blob is a long run of base64, such as an image. Sooner or later, chance spells `/sse/` or `-hf_` in one."""

from .. import lazy_re

_SHORTEST = 512
_EDGE = 128  # digits at each end, where a link may have joined a real key to a blob
_STANDARD, _URL_SAFE = "[A-Za-z0-9+/]", "[A-Za-z0-9_-]"
_DIGIT = rf"(?:{_STANDARD}|\\/)"  # JSON may escape a slash
_LINE_END = r"(?:\r?\n|(?:\\r)?\\n)"
_BLOBS = (
    lazy_re.compile(rf"(?<!{_STANDARD}){_DIGIT}{{{_SHORTEST},}}+"),
    lazy_re.compile(rf"(?<!{_URL_SAFE}){_URL_SAFE}{{{_SHORTEST},}}+"),
    lazy_re.compile(rf"(?:(?<!{_STANDARD})|(?<=\\n))(?:{_DIGIT}{{64,76}}+{_LINE_END}){{8,}}+{_DIGIT}*+"),  # an email's
)
_WHOLE = lazy_re.compile(
    rf"(?:data:[\w/+.-]{{,100}};base64,)?+(?:{_STANDARD}{{{_SHORTEST},}}+|{_URL_SAFE}{{{_SHORTEST},}}+)=*+"
)


def is_blob(text: str) -> bool:
    return _WHOLE.fullmatch(text) is not None


def is_by_chance(text: str, start: int, end: int) -> bool:
    """Whether what looks like a secret lies amid a blob, with only a digit of that blob to mark its start."""
    if not text.endswith(("+", "/", "-", "_"), 0, start):
        return False
    offset = max(0, start - 2 * _SHORTEST)
    around, start, end = text[offset : end + 2 * _SHORTEST], start - offset, end - offset
    spans = (blob.span() for pattern in _BLOBS for blob in pattern.finditer(around))
    return any(first + _EDGE <= start <= last - _EDGE and end <= last for first, last in spans)
