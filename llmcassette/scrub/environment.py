"""The secrets that this process has in its environment, which a tool may print or a prompt may quote."""

import os
import re
from functools import lru_cache

from .. import lazy_re
from ..randomness import is_random
from .secret_patterns import MIN_CREDENTIAL, PLACEHOLDER_KEY

_SECRET_NAME = lazy_re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|_PASS|_PWD|_PAT|_JWT|_AUTH)S?\d*(?:_|$)"
)
_OTHER_NAME = lazy_re.compile(
    r"_(?:FILE|PATH|DIR|UR[IL]|NAME|(?<!SECRET_)ID|ARN|ENDPOINT|HOST|SOCK|VERSION)$"
    r"|(?:CACHE|IDEMPOTENCY|SORT|PARTITION|OBJECT|PUBLIC|GPG)_KEY$|(?:PAGE|NEXT|CONTINUATION)_TOKEN$"
)
_LOCATION = lazy_re.compile(r"^(?:[~.]*/[a-z.]{3,}/|[A-Z]:\\|\w+://|arn:|projects/)|\.[a-z]{3,4}$")


def looks_like_a_key(word: str) -> bool:
    """Whether it is random, and not the place where a key is kept."""
    if len(word) < MIN_CREDENTIAL or _LOCATION.search(word) or re.search(r"\s", word):
        return False
    return is_random(word) or is_random(re.sub(r"[^\w./:-]", "", word))  # a password's symbols break it up


@lru_cache(maxsize=4096)
def _is_key_variable(name: str) -> bool:
    name = re.sub("[.-]", "_", name.upper())
    return _SECRET_NAME.search(name) is not None and not _OTHER_NAME.search(name)


@lru_cache(maxsize=256)
def _secrets_in(value: str) -> tuple[str, ...]:
    """It may be a list of keys, or have a scheme such as `Bearer` before its key."""
    if value.startswith(PLACEHOLDER_KEY):  # so that it matches where a key was recorded
        return (value,)
    if value.startswith(('{"', "{\n", "-----")):  # a key file has content too, and its key is known by its shape
        return ()
    words = [*filter(looks_like_a_key, re.split(r"[\s,]+", value))]
    is_one_word = len(words) < 2 and looks_like_a_key(value)
    return (value,) if is_one_word else tuple(words)


def key_variables() -> dict[str, str]:
    """The variables that are named like keys, tokens, secrets or passwords, whatever they hold."""
    return {name: os.environ.get(name, "").strip() for name in filter(_is_key_variable, os.environ)}


def secrets() -> dict[str, str]:
    """Each with the name of its variable: the first in the alphabet, if several have it."""
    variables = sorted(key_variables().items(), reverse=True)
    return {secret: name for name, value in variables for secret in _secrets_in(value)}
