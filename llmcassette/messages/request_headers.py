"""Which request headers say what is asked for, and which only describe the client or this one attempt."""

import re
from collections.abc import Mapping
from zlib import crc32

from .. import providers
from .render import header_text
from .url import address_of

# Tried first, so that a family of arguments such as `x-amz-*` can have its dates, signatures and checksums.
_INCIDENTAL = re.compile(
    r"host|connection|keep-alive|te|expect|upgrade|via|from|origin|dnt|priority|pragma|baggage|b3|http-referer|referer"
    r"|accept-(?:encoding|charset)|content-(?:length|encoding)|transfer-encoding|(?:proxy|sec|x-forwarded|x-b3)-.*"
    r"|.*(?:user-?agent|idempoten|trace(?:parent|state|-?id|-context)|checksum|retry|timeout|cookie|secret|passw).*"
    r"|(?:.*[-_])?(?:(?:request|correlation|invocation|span)-?id|date|timestamp|nonce|attempts?|md5|sha256|hash|digest"
    r"|auth(?:orization|entication)?|(?:api)?key|token|bearer|jwt|mfa|credentials?|signature"
    r"|org(?:anization)?|project)(?:-id)?|(?:.*-)?(?:client|sdk)(?:-(?:name|version|info|request))?|mcp-.*"
    f"|{'|'.join(providers.HEADERS.incidental)}"
)
_ARGUMENT = re.compile(
    r"if-.*|prefer|depth|destination|overwrite|soapaction|last-event-id|content-(?:type|disposition|language)"
    r"|accept-language|(?!app-|editor-|x-)[a-z]+-version"
    r"|(?:.*-)?(?:range|model(?:-id|-name)?|deployment|provider|target|variant|beta|api-version|method-override)"
    f"|{'|'.join(providers.HEADERS.arguments)}"
)
_DEFAULTS = {("accept", "*/*"), ("accept-language", "*"), *providers.HEADERS.defaults}
_DEFAULTS_OF_LLMS = {("accept", "application/json"), ("accept", "text/event-stream")}
# Clients choose these by themselves, each in its own way, and the stored body shows which it was.
_USUAL_TYPE = re.compile(r"application/(?:json|x-www-form-urlencoded|octet-stream)|text/plain|multipart/.*|")
_VARIES = re.compile(r"^[\d.]+$|\d{6}|\d\d:\d\d|(?=[a-zA-Z]*\d)[a-zA-Z\d]{8}")


def _kind(name: str | bytes) -> tuple[str, bool] | None:
    """Its name in lower case and whether it is stored, or None if it is incidental."""
    name = header_text(name).lower()
    return None if _INCIDENTAL.fullmatch(name) else (name, name == "accept" or bool(_ARGUMENT.fullmatch(name)))


def _has_llm_path(url: str) -> bool:
    try:
        return address_of(url).endpoint is not None
    except ValueError:  # whoever reads the URL next reports it
        return False


def selected(headers: Mapping[str, str | bytes], url: str) -> tuple[dict[str, str], str]:
    """The arguments and `accept`, and a digest of the headers that are on no list.

    Those may hold a secret or vary by machine, so they can be neither stored nor required. Sixteen bits tell two
    recordings apart, and are too few to recover a password from. Numbers, times and random ids are left out.
    """
    stored, unlisted = {}, []
    for given, value in headers.items():
        if (kind := _kind(given)) is None:
            continue
        name, is_stored = kind
        text = header_text(value).strip()
        if not is_stored:
            unlisted += [] if _VARIES.search(text) else [(name, text)]
        elif name == "content-type":
            if not _USUAL_TYPE.fullmatch(text := text.partition(";")[0].strip().lower()):
                stored[name] = text
        elif name.endswith("-beta"):  # frameworks join these from a set
            flags = sorted({flag for each in text.split(",") if (name, flag := each.strip()) not in _DEFAULTS})
            stored |= {name: ",".join(flags)} if any(flags) else {}
        elif (name, text) not in _DEFAULTS and not ((name, text) in _DEFAULTS_OF_LLMS and _has_llm_path(url)):
            stored[name] = text
    digest = f"{crc32(ascii(sorted(unlisted)).encode()) & 0xFFFF:04x}" if unlisted else ""
    return dict(sorted(stored.items())) if len(stored) > 1 else stored, digest
