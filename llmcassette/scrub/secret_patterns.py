"""How a secret is known by the name that it is sent under."""

import base64
import re
from functools import lru_cache

from .. import lazy_re, providers
from ..randomness import is_random

MARKER = "llmcassette-redacted"  # what a scrubbed secret becomes
MARKER_IN_BASE64 = base64.b64encode(MARKER.encode()).decode()
PLACEHOLDER_KEY = "llmcassette-placeholder-for-"  # and the name of the variable that has no key
# Shorter values, such as the key "ollama", are too likely to be ordinary words.
MIN_CREDENTIAL = 12

_MASK = lazy_re.compile(
    rf"{MARKER}|{MARKER_IN_BASE64}|<[^<>]*>(?:~as[\w.]*~)?|\[\w+\]|scrubbed|redacted|filtered|dummy|\*+|x+|",
    re.IGNORECASE,
)
_PARTLY_MASKED = lazy_re.compile(
    r"[^=;]{0,40}?(?:redacted|scrubbed|filtered|masked|censored|sanitized|placeholder|dummy|xxx|\*\*\*|\.\.\.)[^=;]*"
    r"|(?:sk-)?(?:test|fake|mock)[-_][a-z_-]*(?:key|token|secret|password|authorization|id)"
    r"|\$?\{+[\w. ]+\}+|(?-i:\$[A-Z_]+)|\[[\w -]+\]|none|null|",
    re.IGNORECASE,
)
_ONE_COOKIE = lazy_re.compile(r"[\w.-]+=([^=;]+)(?:; *(?i:path|domain|expires|max-age|secure|httponly|samesite).*)?")
# `<API_KEY>` stands for a secret. `<eos>` and `<EOS_TOKEN>` are a tokenizer's.
_NAMES_A_SECRET = lazy_re.compile(
    r"<(?:[^<>|]*(?:key|secret|password|credential|redacted|filtered|scrubbed|hidden|signature|app_?id)"
    r"|(?:[^<>|]*(?:api|access|auth|bearer|session)[-_ ]?)?token|sig|auth(?:orization)?)>",
    re.IGNORECASE,
)
_HEADER = lazy_re.compile(
    r"(?!.*(?:idempotency|page|next|continuation|surrogate|cache|websocket|access-control))(?:.*[-_])?"
    r"(?:auth(?:orization|entication)?|apikey|key|token|jwt|secret|password|credentials?|signature|cookie2?"
    r"|organization|org|project)(?:-id)?"
)
_HEADER_VALUE = lazy_re.compile(r'^(?:Bearer|Basic) [^\s=]+=*$|"(?:api_?key|password|secret)" ?:')
_SESSION_COOKIE = lazy_re.compile(
    r"(?:sess(?:ion)?|(?<![a-z])sid|token|auth|jwt|api_?key|secret|[cx]srf|password|ticket|remember_?me)"
    r"(?:[-_.]?(?:id|key|\d+))?$",
    re.IGNORECASE,
)
ALWAYS = lazy_re.compile(
    r"x-(?:amz|goog)-(?:signature|credential|security-token)|(?:x-)?api[-_]?key"
    r"|(?:access|refresh|id|auth|authorization|api|bearer|private|subject|actor|session|webidentity)[-_]?token"
    r"|(?:client|api|app)_?secret|client_assertion|password|passwd|subscription-key|code_verifier"
    r"|(?:secret|private|access|(?:aws_?)?secret_?access)_?key",
    re.IGNORECASE,
)
AMBIGUOUS = ("key", "token", "secret", "sig", "signature", "auth", "authorization", "appid")
OF_A_VENDOR = lazy_re.compile(r"[a-z][\w-]{0,30}?(?:api[-_]?key|(?:access|auth|api)[-_]?token|secret)", re.IGNORECASE)
_IN_GRANT = ("code", "assertion", "device_code")

# These are for names as `plain_name` gives them.
_DECLARED = {
    name.lower().replace("_", "")
    for name in (*providers.CREDENTIALS.secret_names, *providers.CREDENTIALS.binary_secret_names)
}
DECLARED_CONTENT = {name.lower().replace("_", "") for name in providers.CREDENTIALS.content_names}
_PASSWORD = lazy_re.compile(r"(?:passw(?:or)?d|passphrase)(?:confirm(?:ation)?|\d|s)?$")
_CREDENTIAL = lazy_re.compile(
    r"(?:secret|(?:api|secret|private|access|subscription|license)key|(?:access|refresh|auth|api|bearer|session)token)s?$"
)
_KEY_OR_TOKEN = lazy_re.compile(r"(?:key|token|jwt|credential|pwd|pass|authorization)$")
# What these name is a record, a place in a listing or an attempt.
_CONTENT_KEY = lazy_re.compile(
    r"(?:page|paging|pagination|next|prev|previous|continuation|continue|cursor|scroll|resume|resumption|sync|delta"
    r"|after|before|start|end|last|evaluated|offset|marker|idempotency|idempotence|dedupe?|deduplication|request|cache"
    r"|context|change|lock|version|task|job|batch|query|search|file|folder|doc|document|object|item|record|row|sheet"
    r"|table|node|parent|message|thread|asset|image|eos|bos|pad|unk|stop)(?:key|token)$|^clienttoken$"
    r"|(?:^|sort|partition|range|hash|primary|foreign|unique|shard|routing|group|grouping|lookup|index|public|pub|site"
    r"|s3|blob|entity|resource|source|target|destination|input|output|issue|project|space|flag|feature|field|tag|label"
    r"|content|data|model|prompt|template|order|product|event|conversation|correlation|trace|translation)key$"
)
_NO_PASSWORD = lazy_re.compile(r"true|false|yes|no|on|off|[01]|required|optional|invalid|string|", re.IGNORECASE)

_UUID = lazy_re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_FILE_OR_RECORD = lazy_re.compile(
    r"\.(?:[a-z][a-z0-9]{1,3}|parquet|jsonl|[A-Z]{3})$|^/?[a-z][a-z_-]{2,}[:/]|^<.*>$"
    r"|^0x[0-9a-fA-F]{40}$"  # an Ethereum address
)
_SAYS_SO = lazy_re.compile(
    r"api.?key|secret.?(?:key|token|value)|(?:test|fake|dummy|access|auth).{0,40}(?:key|token)|[-_](?:secret|token)$",
    re.IGNORECASE,
)
_WORDS = lazy_re.compile(r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+|[-_.])++\d{0,4}")


def is_masked(value: str) -> bool:
    """Whether we, or the recorder that a cassette came from, have replaced the value already."""
    return _MASK.fullmatch(value) is not None


def is_mask(value: str) -> bool:
    """Like `is_masked`, but also `Bearer sk-***` or `id=REDACTED`. Such a value is replaced, and not counted."""
    value = re.sub(r"^(?:Bearer|Basic|Token|Key)(?: +|$)", "", value)
    if cookie := _ONE_COOKIE.fullmatch(value):
        value = cookie[1]
    if is_masked(value):
        return True
    return _PARTLY_MASKED.fullmatch(value) is not None and not is_random(re.sub("(?i)x{3,}", " ", value))


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """`apikey` for `API_KEY`, `api-key` and `apiKey`; `userpassword` for a form's `user[password]`."""
    return re.sub(r"[-_.\[\]]", "", name.lower())


@lru_cache(maxsize=4096)
def ends_like_a_secret(name: str) -> bool:
    name = plain_name(name)
    if name in _DECLARED or _PASSWORD.search(name) or _CREDENTIAL.search(name):
        return True
    return _KEY_OR_TOKEN.search(name) is not None and not (name in DECLARED_CONTENT or _CONTENT_KEY.search(name))


def is_password(name: str) -> bool:
    return _PASSWORD.search(plain_name(name)) is not None


def is_secret_field(name: str, value: str) -> bool:
    """The less its name says, the more its value must: any `db_password`, but only a random `bot_token`."""
    if not ends_like_a_secret(name):
        return False
    if plain_name(name) in _DECLARED or is_password(name):
        return not _NO_PASSWORD.fullmatch(value)
    if _CREDENTIAL.search(plain_name(name)):
        return could_be_credential(name, value)
    return could_be_credential("key", value) and is_random(_UUID.sub("", value))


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
    if ALWAYS.fullmatch(name) or (in_grant and name in _IN_GRANT) or is_secret_field(name, value):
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
