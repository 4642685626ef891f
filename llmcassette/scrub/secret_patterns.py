"""How a secret is known by the name that it is sent under."""

import re
from functools import lru_cache

from .. import providers
from .key_shapes import is_random

MARKER = "llmcassette-redacted"  # what a scrubbed secret becomes
# Shorter values, such as the key "ollama", are too likely to be ordinary words.
MIN_CREDENTIAL = 12

_MASK = re.compile(
    rf"{MARKER}|<[^<>]*>(?:~as[\w.]*~)?|\[\w+\]|scrubbed|redacted|filtered|dummy|\*+|x+|",
    re.IGNORECASE,
)
# `<API_KEY>` stands for a secret. `<eos>` and `<EOS_TOKEN>` are a tokenizer's.
_NAMES_A_SECRET = re.compile(
    r"<(?:[^<>|]*(?:key|secret|password|credential|redacted|filtered|scrubbed|hidden|signature|app_?id)"
    r"|(?:[^<>|]*(?:api|access|auth|bearer|session)[-_ ]?)?token|sig|auth(?:orization)?)>",
    re.IGNORECASE,
)
_HEADER = re.compile(
    r"(?!.*(?:idempotency|page|next|continuation|surrogate|cache|websocket|access-control))(?:.*[-_])?"
    r"(?:auth(?:orization|entication)?|apikey|key|token|jwt|secret|password|credentials?|signature|cookie2?"
    r"|organization|org|project)(?:-id)?"
)
_HEADER_VALUE = re.compile(r'^(?:Bearer|Basic) [^\s=]+=*$|"(?:api_?key|password|secret)" ?:')
_SESSION_COOKIE = re.compile(
    r"(?:sess(?:ion)?|(?<![a-z])sid|token|auth|jwt|api_?key|secret|[cx]srf|password|ticket|remember_?me)"
    r"(?:[-_.]?(?:id|key|\d+))?$",
    re.IGNORECASE,
)
ALWAYS = re.compile(
    r"x-(?:amz|goog)-(?:signature|credential|security-token)|(?:x-)?api[-_]?key"
    r"|(?:access|refresh|id|auth|authorization|api|bearer|private|subject|actor|session|webidentity)[-_]?token"
    r"|(?:client|api|app)_?secret|client_assertion|password|passwd|subscription-key|code_verifier"
    r"|(?:secret|private|access|(?:aws_?)?secret_?access)_?key",
    re.IGNORECASE,
)
AMBIGUOUS = ("key", "token", "secret", "sig", "signature", "auth", "authorization", "appid")
OF_A_VENDOR = re.compile(r"[a-z][\w-]{0,30}?(?:api[-_]?key|(?:access|auth|api)[-_]?token|secret)", re.IGNORECASE)
_IN_GRANT = ("code", "assertion", "device_code")

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FILE_OR_RECORD = re.compile(
    r"\.(?:[a-z][a-z0-9]{1,3}|parquet|jsonl|[A-Z]{3})$|^/?[a-z][a-z_-]{2,}[:/]|^<.*>$"
    r"|^0x[0-9a-fA-F]{40}$"  # an Ethereum address
)
_SAYS_SO = re.compile(
    r"api.?key|secret.?(?:key|token|value)|(?:test|fake|dummy|access|auth).{0,40}(?:key|token)|[-_](?:secret|token)$",
    re.IGNORECASE,
)
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+|[-_.])++\d{0,4}")


def is_masked(value: str) -> bool:
    """Whether we, or the recorder that a cassette came from, have replaced the value already."""
    return _MASK.fullmatch(value) is not None


def is_secret_header(name: str, value: str = "") -> bool:
    return _HEADER.fullmatch(name) is not None or _HEADER_VALUE.search(value) is not None


def is_echo_secret(name: str, value: str) -> bool:
    """Whether a secret header's value is a secret wherever it stands. The name of a project may be content too."""
    if re.search("org|project", name):
        return name.startswith(providers.CREDENTIALS.account_headers)
    if not name.endswith("key") or re.search("api|auth|access|secret|subscription|license", name):
        return True
    return could_be_credential("key", value)


def is_secret_cookie(name: str, value: str) -> bool:
    """`timezone=America/Los_Angeles` is not one."""
    return _SESSION_COOKIE.search(name) is not None or could_be_credential("key", value)


def could_be_credential(name: str, value: str) -> bool:
    """For a name that content has too. A `key` mostly names a file or a record, so there it takes more."""
    if len(value) < MIN_CREDENTIAL or _FILE_OR_RECORD.search(value):
        return False
    if " " in value.strip():  # a sentence, unless these are the plus signs of base64 in a query
        return len(value) > 12 * value.count(" ") and is_random(value)
    if name.lower() == "key":
        return _SAYS_SO.search(value) is not None or is_random(_UUID.sub("", value))
    return not _WORDS.fullmatch(value) or _SAYS_SO.search(value) is not None or is_random(value)


def is_secret_parameter(name: str, value: str, *, to_llm: bool = False, in_grant: bool = False) -> bool:
    """For queries, forms and top-level JSON fields."""
    if ALWAYS.fullmatch(name) or (in_grant and name in _IN_GRANT):
        return True
    if OF_A_VENDOR.fullmatch(name):  # `tavilyApiKey`, but also `hasApiKey`
        return could_be_credential(name, value)
    return name.lower() in AMBIGUOUS and (to_llm or could_be_credential(name, value))


@lru_cache(maxsize=1024)
def _is_masked_secret(name: str, value: str) -> bool:
    if not is_masked(value):
        return False
    return bool(
        value == MARKER or ALWAYS.fullmatch(name) or (name.lower() in AMBIGUOUS and _NAMES_A_SECRET.match(value))
    )


def is_masked_secret(name: str, value: str) -> bool:
    return 0 < len(value) <= 80 and _is_masked_secret(name, value)
