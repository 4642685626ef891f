"""What grants access in a link, a connection string or a command, wherever in a text it stands."""

from collections.abc import Iterator
from urllib.parse import unquote

from .. import lazy_re
from ..randomness import is_random
from . import secret_patterns as patterns
from .blobs import is_by_chance

# Each also as JSON, HTML and another link's query spell it.
_USER_INFO = (
    lazy_re.compile(r":\\{0,3}/\\{0,3}/([^\s/:@\"<>?#\\]{0,200}+)(?::(?!\d+[?#])([^\s/\"<>\\]{0,2000}))?@(?=[\w\[])"),
    lazy_re.compile(r"%3A%2F%2F((?:(?!%3A|%2F|%40)[\w.~%-]){0,200}+)(?:%3A((?:(?!%2F)[\w.~%-]){0,2000}))?%40"),
    # A database's password may hold a bare slash. In a web link, that would be a path.
    lazy_re.compile(
        r"://(?<!http://)(?<!https://)([\w.%-]{0,200}+):(?!\d+/)([^\s/@\"<>\\]*+/[^\s@\"<>\\]{0,200})@(?=\w)"
    ),
)
# Hosted MCP servers take their key in the path.
_MCP_PATH = lazy_re.compile(r"/([\w=-]{24,200}+)(?:/v\d)?/(?:mcp|sse)(?![\w.-])")
_WITHOUT_SCHEME = lazy_re.compile(r":(?<=\w:)(?<!mailto:)([^\s/:@\"<>\\]{8,200}+)@(?!sha\d)[\w-]+[.:]\w")
_NAME = rf"((?i:{patterns.ALWAYS.pattern}|{'|'.join(patterns.AMBIGUOUS)}|{patterns.OF_A_VENDOR.pattern}))"
_PARAMETER = (
    lazy_re.compile(
        rf"(?:&amp;|\?|&|#|\\u0026){_NAME}(?:=|\\u003[dD])"
        r"((?:(?!https?://)[A-Za-z0-9_.~%+/=:@!$-]|\\+/|\\+u00(?:2[bB]|3[dD]))++)"
    ),
    lazy_re.compile(rf"%(?:3F|26|23){_NAME}%3D((?:(?!%2[0236])[A-Za-z0-9_.~%-])++)"),
)
_LABELS = ("Bearer ", "Bearer%20", "Basic ", "AccountKey=", "SharedAccessKey=")
_LABELLED = lazy_re.compile(rf"(?:{'|'.join(_LABELS)})([A-Za-z0-9_.~+/-]{{16,}}+=*+)")
_EXAMPLE = lazy_re.compile(
    r"(?i:(?:my|your)?[-_]?(?:pass(?:word|wd)?|pwd)|your[-_].*)|\$[A-Z_]+|\$?\{.*\}|%s|[A-Z]+(?:_[A-Z]+)+"
)


def _is_real(value: str) -> bool:
    return not (value.startswith(patterns.MARKER) or patterns.is_masked(value) or _EXAMPLE.fullmatch(value))


def secrets_in_links(text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each. `postgres://user:password@host` and `?api_key=YOUR_API_KEY` are examples."""
    for pattern in _USER_INFO if "@" in text or "%" in text else ():
        for match in pattern.finditer(text):
            if len(match[1]) >= 16 and is_random(match[1]):  # a token in the place of a name
                yield match.span(1)
            if match[2] and _is_real(match[2]):
                yield match.span(2)
    for pattern in _PARAMETER if any(map(text.__contains__, "?&#%\\")) else ():
        for match in pattern.finditer(text):
            name, value = match[1], match[2].rstrip(".:!")  # which end the sentence
            is_long = len(value) >= (6 if name.lower().startswith("pass") else patterns.MIN_CREDENTIAL)
            if is_long and _is_real(value) and patterns.is_secret_parameter(name, unquote(value)):
                yield match.start(2), match.start(2) + len(value)
    for match in _WITHOUT_SCHEME.finditer(text) if "@" in text else ():
        if is_random(match[1]):
            yield match.span(1)
    for match in _LABELLED.finditer(text) if any(map(text.__contains__, _LABELS)) else ():
        if is_random(value := match[1].rstrip(".")):
            yield match.start(1), match.start(1) + len(value)
    for match in _MCP_PATH.finditer(text) if "/mcp" in text or "/sse" in text else ():
        if patterns.could_be_credential("key", match[1]) and not is_by_chance(text, *match.span(1)):
            yield match.span(1)
