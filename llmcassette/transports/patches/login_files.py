"""Keeps a replayed, and so scrubbed, token out of the files in which SDKs save a user's login.

It would take the place of the real refresh token, and log out every program on the machine. The client goes on with the
token in memory.
"""

from collections.abc import Mapping
from typing import Any

from ...scrub.secret_patterns import MARKER
from ..patching import Function, Target


def _is_scrubbed(login: object) -> bool:
    if isinstance(login, Mapping):
        return any(map(_is_scrubbed, login.values()))
    reveal = getattr(login, "get_secret_value", None)
    return MARKER in str(reveal() if reveal else login)


def _unless_scrubbed(below: Function) -> Function:
    def save(*args: Any, **kwargs: Any) -> None:
        if not any(map(_is_scrubbed, (*args[1:], *kwargs.values()))):
            below(*args, **kwargs)

    return save


TARGETS = [
    Target("anthropic.lib.credentials._providers", "CredentialsFile", "_atomic_write_credentials", _unless_scrubbed),
    Target("botocore.utils", "JSONFileCache", "__setitem__", _unless_scrubbed),
]
# Older releases of these libraries save no login.
TARGETS += [
    Target(*each, _unless_scrubbed, is_optional=True)
    for each in (
        ("dspy._vendor.lm15._authlock", "", "write_private_json_atomic"),
        ("lm15._authlock", "", "write_private_json_atomic"),
        ("huggingface_hub.utils._auth", "", "_write_secret"),
        ("litellm.llms.chatgpt.authenticator", "Authenticator", "_write_auth_file"),
        ("litellm.llms.xai.oauth", "XAIOAuthAuthenticator", "_write_auth_file"),
    )
]
