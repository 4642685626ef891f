"""How a secret is known: by its shape, or by the name that it is sent under."""

import re
from functools import lru_cache

from ..messages import providers

MARKER = "llmcassette-redacted"  # what a scrubbed secret becomes
# Shorter values, such as the key "ollama", are too likely to be ordinary words.
MIN_CREDENTIAL = 12

Span = tuple[int, int, str]  # start, end, and what replaces that text

# Quantifiers are possessive or bounded, so the search is linear.
_SHAPES = (
    r"(?:sk|csk|xai|pplx|nvapi|tvly)-(?P<dashed>[A-Za-z0-9_-]{20,}+)",
    r"(?:gsk|hf|fw|r8|ek|gh[pousr])_[A-Za-z0-9]{24,}+",
    r"(?:github_pat|lsv2_pt|lsv2_sk|tgp_v1|pcsk|jina)_[A-Za-z0-9_-]{30,}+",
    r"-----BEGIN[ A-Z]{1,12}PRIVATE KEY-----(?:[A-Za-z0-9+/=\s]|\\[nr]){40,}+(?:-----END[ A-Z]{1,24}-----)?",
    *providers.declared("key_shapes"),
)
_STARTS = "".join(shape[0] for shape in providers.declared("key_shapes")) + "sgxphfnrecjtl-"
_SHAPE = re.compile(rf"(?=[{_STARTS}])(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[23][0-9A-F]))(?:{'|'.join(_SHAPES)})")
_BLOB = re.compile(r"(?:data:[^,]{0,100},)?+[A-Za-z0-9+/=_-]{512,}+")
_RANDOM = re.compile(r"[A-Za-z0-9]{16}|[A-Z][a-z]?\d|\d[A-Z]|[a-z][A-Z]|\d{6}|^(?:proj|ant|svcacct|admin|or)-")
_DENSE = re.compile(r"[A-Za-z0-9]{16}|(?i:secret|token|key)")
_NAME = re.compile(r"[/\s]|^[a-z]+(?:[-_.:][a-z]+)*(?:[-_.:]?\d{1,4})?$")
_MASK = re.compile(rf"{MARKER}|<[^<>]*>|\[\w+\]|scrubbed|redacted|filtered|dummy|\*+|x+|", re.IGNORECASE)

_HEADER = re.compile(
    r"(?!.*(?:idempotency|page|next|continuation|surrogate|cache|websocket|access-control))(?:.*[-_])?"
    r"(?:auth(?:orization|entication)?|apikey|key|token|jwt|secret|password|credentials?|signature|cookie2?"
    r"|organization|org|project)(?:-id)?"
)
_HEADER_VALUE = re.compile(r'^(?:Bearer|Basic) [^\s=]+=*$|"(?:api_?key|password|secret)" ?:')
_SIGNING = r"x-(?:amz|goog)-(?:signature|credential|security-token)|api[-_]?key|access_?token"
_ALWAYS = re.compile(
    rf"{_SIGNING}|(?:refresh|id|auth|api|subject|actor|session|webidentity)[-_]?token|(?:client|api)_?secret"
    r"|client_assertion|password|passwd|subscription-key|code_verifier|(?:secret|private|access)_?key",
    re.IGNORECASE,
)
_IF_LONG = ("key", "token", "secret", "sig", "signature", "auth", "authorization", "appid")
_SIGNED_URL = re.compile(rf"{_SIGNING}|sig|signature", re.IGNORECASE)
_IN_GRANT = ("code", "assertion", "device_code")
_ISSUED = re.compile(r"(?:access|refresh|id|session)_?token|secret_?(?:access_?)?key|client_?secret", re.IGNORECASE)
ISSUED_IN_TEXT = re.compile(
    r"(?:(?:^|&)(?:access|refresh|id)_token=|<(?:SecretAccessKey|SessionToken)>)(?P<token>[^&<\s]++)"
)


def shaped_like_keys(text: str) -> list[Span]:
    if len(text) < 20 or _BLOB.fullmatch(text):
        return []
    return [(*match.span(), MARKER) for match in _SHAPE.finditer(text) if _is_key(match["dashed"])]


def _is_key(dashed: str | None) -> bool:
    """Neither "sk-learn-is-a-library" nor a stretch of URL-safe base64 is one."""
    return dashed is None or (len(dashed) <= 400 and _RANDOM.search(dashed) is not None)


def is_masked(value: str) -> bool:
    """Whether we, or the recorder that a cassette came from, have replaced the value already."""
    return _MASK.fullmatch(value) is not None


def is_secret_header(name: str, value: str = "") -> bool:
    return _HEADER.fullmatch(name) is not None or _HEADER_VALUE.search(value) is not None


def is_echo_secret(name: str, value: str) -> bool:
    """Whether a secret header's value is a secret wherever it stands. The name of a project may be content too."""
    if re.search("org|project", name):
        return name.startswith(("openai-", "anthropic-"))
    return could_be_credential(value) or not name.endswith("key") or "api" in name


def could_be_credential(value: str) -> bool:
    """For a value under a name that content has too: `key=customers/alice` must still tell requests apart."""
    return len(value) >= MIN_CREDENTIAL and (_DENSE.search(value) is not None or _NAME.search(value) is None)


def is_secret_parameter(name: str, value: str, *, to_llm: bool = False, in_grant: bool = False) -> bool:
    """For queries, forms and top-level JSON fields."""
    if _ALWAYS.fullmatch(name) or (in_grant and name in _IN_GRANT):
        return True
    return name.lower() in _IF_LONG and (to_llm or could_be_credential(value))


def is_secret_in_link(name: str, value: str) -> bool:
    """For a URL that a body quotes, where only what grants access is changed."""
    return _SIGNED_URL.fullmatch(name) is not None and len(value) >= MIN_CREDENTIAL


def is_issued_token(name: str, *, at_login: bool) -> bool:
    return _ISSUED.fullmatch(name) is not None or (at_login and name.lower() in ("token", "jwt"))


@lru_cache(maxsize=1024)
def _is_masked_secret(name: str, value: str) -> bool:
    if not is_masked(value):
        return False
    return value == MARKER or _ALWAYS.fullmatch(name) is not None or (value[0] == "<" and name.lower() in _IF_LONG)


def is_masked_secret(name: str, value: str) -> bool:
    return 0 < len(value) <= 80 and _is_masked_secret(name, value)
