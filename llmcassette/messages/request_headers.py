"""Which request headers say what is asked for, and which only describe the client or this one attempt."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from zlib import crc32

from msgspec import Struct

from .. import lazy_re, providers
from ..randomness import is_random
from .render import header_text
from .url import address_of

# Tried first, so that a family of arguments such as `x-amz-*` can have its dates, signatures and checksums.
_INCIDENTAL = lazy_re.compile(
    r"host|connection|keep-alive|te|expect|upgrade|via|from|origin|dnt|priority|pragma|baggage|b3|http-referer|referer"
    r"|accept-(?:encoding|charset)|content-(?:length|encoding)|transfer-encoding|(?:proxy|sec|x-forwarded|x-b3)-.*"
    r"|.*(?:user-?agent|idempoten|trace(?:parent|state|-?id|-context)|checksum|retry|timeout|cookie|secret|passw).*"
    r"|(?:.*[-_])?(?:(?:request|correlation|invocation|span)-?id|date|timestamp|nonce|attempts?|md5|sha256|hash|digest"
    r"|auth(?:orization|entication)?|(?:api)?key|token|bearer|jwt|mfa|credentials?|signature"
    r"|org(?:anization)?|project)(?:-id)?|(?:.*-)?(?:client|sdk)(?:-(?:name|version|info|request))?|mcp-.*"
    f"|{'|'.join(providers.HEADERS.incidental)}"
)
_ARGUMENT = lazy_re.compile(
    r"if-.*|prefer|depth|destination|overwrite|soapaction|last-event-id|content-(?:type|disposition|language)"
    r"|accept-language|(?!app-|editor-|x-)[a-z]+-version"
    r"|(?:.*-)?(?:range|model(?:-id|-name)?|deployment|provider|target|variant|beta|api-version|method-override)"
    f"|{'|'.join(providers.HEADERS.arguments)}"
)
_DEFAULTS = {("accept", "*/*"), ("accept-language", "*"), *providers.HEADERS.defaults}
_DEFAULTS_OF_LLMS = {("accept", "application/json"), ("accept", "text/event-stream")}
# Clients choose these by themselves, each in its own way, and the stored body shows which it was.
_USUAL_TYPE = lazy_re.compile(r"application/(?:json|x-www-form-urlencoded|octet-stream)|text/plain|multipart/.*|")
# Of the headers that are on neither list, those in which a library or a machine describes itself.
_OF_THE_CLIENT = lazy_re.compile(
    r"(?:.*-)?(?:os|runtime|arch|hostname|pid)(?:-version)?|(?:.*-)?sdk(?:-.*)?|(?:.*-)?client-(?:lang|language|platform)"
    r"|(?:.*-)?(?:editor|plugin|lib|library|package|python|cli|client|agent)-version|cache-control"
    r"|x-(?:fern|datadog|speakeasy|ot|instana)-.*|sentry-trace|newrelic|x-(?:real|client)-ip|forwarded|.*deadline.*"
)
_TIME_OR_RANDOM_ID = lazy_re.compile(
    r"(?:\w{3}, \d\d \w{3} \d{4} |\d{4}-\d\d-\d\d[T ])?\d\d?:\d\d:\d\d(?:\.\d+)?(?:Z| GMT|[+-]\d\d:?\d\d)?"
    r"|\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}|(?:(?<=localhost:)|(?<=127\.0\.0\.1:))[3-6]\d{4}"
    r"|\d{4}-\d\d-\d\d[T ]\d\d:\d\d|(?<![A-Za-z\d])(?:"
    r"\d{8}[T_-]?\d{6}Z?|(?:1[5-9]|20)\d{8}(?:\.\d+)?|\d{13,}(?:\.\d+)?"
    r"|[\da-fA-F]{8}(?:-[\da-fA-F]{4}){3}-[\da-fA-F]{12}|(?=[a-f]*\d)(?=\d*[a-f])[\da-f]{8,}"
    r"|(?=[A-Za-z]*\d)[A-Za-z\d]{20,}|(?=(?:[A-Za-z\d]*?(?:\d[A-Za-z]|[a-z][A-Z][A-Z\d])){3})[A-Za-z\d]{8,}"
    r")(?![A-Za-z\d])"
)
# What is left of such a value once it is taken out: a word before it, or the pieces of a token in base64.
_PART_OF_AN_ID = lazy_re.compile(r"(?:[A-Za-z]+[-_:])?\0|(?=.*[A-Z])[\w+/=-]{0,19}(?:\0[\w+/=.-]{0,40})+")
_TOKEN = lazy_re.compile(r"[\w+/=-]+")
_VARIES_IN_FORMAT_2 = lazy_re.compile(r"^[\d.]+$|\d{6}|\d\d:\d\d|(?=[a-zA-Z]*\d)[a-zA-Z\d]{8}")
_ATTEMPT = lazy_re.compile(r"attempt=(\d+)")


class Selected(Struct, frozen=True):
    stored: dict[str, str]  # the arguments, and `accept`
    digests: dict[str, str]  # of those on no list, which may hold what is private
    joint_digest: str  # of the same, as format 2 has it


class _Kind(Struct, frozen=True):
    name: str  # in lower case
    is_stored: bool


@lru_cache(maxsize=256)
def _kind(name: str | bytes) -> _Kind | None:
    """None if it is incidental."""
    name = header_text(name).lower()
    return None if _INCIDENTAL.fullmatch(name) else _Kind(name, name == "accept" or bool(_ARGUMENT.fullmatch(name)))


def _has_llm_path(url: str) -> bool:
    try:
        return address_of(url).endpoint is not None
    except ValueError:  # whoever reads the URL next reports it
        return False


def selected(headers: Mapping[str, str | bytes], url: str) -> Selected:
    counting = [(kind, header_text(value)) for name, value in headers.items() if (kind := _kind(name))]
    known = _selected(tuple(counting), header_text(headers.get("host", "")), url)
    return Selected(known.stored.copy(), known.digests.copy(), known.joint_digest)


@lru_cache(maxsize=64)  # a client sends the same ones with each call
def _selected(headers: tuple[tuple[_Kind, str], ...], host_header: str, url: str) -> Selected:
    stored, unlisted = {}, {}
    for kind, value in headers:
        name, text = kind.name, value.strip()
        if not kind.is_stored:
            unlisted[name] = text
        elif name == "content-type":
            if not _USUAL_TYPE.fullmatch(text := text.partition(";")[0].strip().lower()):
                stored[name] = text
        elif name.endswith("-beta"):  # frameworks join these from a set
            flags = sorted({flag for each in text.split(",") if (name, flag := each.strip()) not in _DEFAULTS})
            stored |= {name: ",".join(flags)} if any(flags) else {}
        elif (name, text) not in _DEFAULTS and not ((name, text) in _DEFAULTS_OF_LLMS and _has_llm_path(url)):
            stored[name] = text
    joint_digest = _joint_digest(unlisted)
    if (host := _virtual_host(host_header, url)) is not None:
        unlisted["host"] = host
    return Selected(dict(sorted(stored.items())), _digests(unlisted), joint_digest)


def _virtual_host(host_header: str, url: str) -> str | None:
    """A `Host` header that does not merely repeat the URL's chooses among a server's sites."""
    host = host_header.lower().rsplit(":", 1)[0]
    return None if host in url.lower() else host


def _digests(headers: Mapping[str, str]) -> dict[str, str]:
    digests = {}
    for name, value in sorted(headers.items()):
        lasting = _TIME_OR_RANDOM_ID.sub("\0", value)
        is_only_that = _PART_OF_AN_ID.fullmatch(lasting) or (_TOKEN.fullmatch(value) and is_random(value))
        if not _OF_THE_CLIENT.fullmatch(name) and not is_only_that:
            digests[name] = hashlib.sha256(ascii((name, lasting)).encode()).hexdigest()[:8]
    return digests


def _joint_digest(headers: Mapping[str, str]) -> str:
    lasting = sorted((name, value) for name, value in headers.items() if not _VARIES_IN_FORMAT_2.search(value))
    return f"{crc32(ascii(lasting).encode()) & 0xFFFF:04x}" if lasting else ""


def earlier_attempts(headers: Mapping[str, str]) -> int:
    """How often the SDK says that it has already tried this call."""
    if attempt := _ATTEMPT.search(header_text(headers.get("amz-sdk-request", ""))):
        return int(attempt[1]) - 1
    count = header_text(headers.get("x-stainless-retry-count", ""))
    return int(count) if count.isdecimal() else 0
