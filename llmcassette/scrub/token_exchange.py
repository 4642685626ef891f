"""Which recorded calls only trade a credential for a token, and so may be sent again without harm."""

import re

from .. import json_paths, lazy_re
from ..messages.codecs.payload import encode_line
from ..messages.recording import Recording
from .secret_patterns import is_masked

_TOKEN = lazy_re.compile(
    r'"(?:(?:access|refresh|id|session|auth|client|\w+_access)?_?token|jwt|secret_?(?:access_?)?key)"\s*:\s*"([^"]+)"'
    r"|(?:^|&)(?:access|refresh|id)_token=([^&\s]+)|<(?:SecretAccessKey|SessionToken)>([^<]+)",
    re.IGNORECASE,
)
_GRANT = lazy_re.compile(
    r'\bgrant_?[tT]ype\b|\bAction=(?:AssumeRole|Get(?:Session|Federation)Token)|"(?:AuthFlow|IdentityId)"'
    r'|"query"\s*:\s*"[^"]*\{(?:\s|\\n)*(?i:log_?in|sign_?in|authenticate|refresh_?token|token_?auth)\b'
)
_LOGIN = lazy_re.compile(
    r"(?:token|[/:](?:log-?in|sign[-_]?in)\w*(?:/[^/]+)?|/auth(?:enticate|orize)?|/refresh|access_token/\w+)/?$",
    re.IGNORECASE,
)
_COLLECTION = lazy_re.compile(r"(?:tokens|sessions?)/?$", re.IGNORECASE)


def issues_token(recording: Recording) -> bool:
    """Whether it is a token exchange, and replay would hand the client a token that no server accepts.

    A call that creates something is none, even if a secret comes with it, as with a new account or a payment.
    """
    request, response = recording.request, recording.response
    if request.address.protocol == "tool":
        return False
    if response.is_streaming or len(response.payloads) != 1 or response.status >= 300:
        return False
    reply = encode_line(response.payloads[0]).decode("latin-1")
    if not any(is_masked("".join(groups)) for groups in _TOKEN.findall(reply)):
        return False
    path, asked = request.endpoint, f"{request.url} {bytes(request.json).decode('latin-1')}"
    if _GRANT.search(asked):
        return True
    if request.method == "GET":
        return _LOGIN.search(path) is not None or "credentials" in path
    if request.method != "POST":
        return False
    is_new_object = json_paths.first(response.body, "id", "data.id") is not None
    return _LOGIN.search(path) is not None or (_COLLECTION.search(path) is not None and not is_new_object)
