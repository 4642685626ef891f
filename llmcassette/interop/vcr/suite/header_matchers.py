"""Our files hold header names in lower case, and no credentials. A suite's matchers expect vcrpy's."""

import copy
from collections.abc import Callable
from functools import wraps
from typing import Any

from ....scrub.secret_patterns import is_secret_header


def may_read_headers(matcher: Any) -> bool:
    return getattr(matcher, "__module__", "") != "vcr.matchers" or matcher.__name__ == "headers"


def with_headers_like(stored: Any, live: Any) -> Any:
    """A copy that spells its headers as the live request does, and has the same credentials."""
    spelled = {str(name).lower(): name for name in live.headers}
    secret = {name: each for name, each in live.headers.items() if is_secret_header(str(name).lower(), str(each))}
    twin = copy.copy(stored)
    twin.headers = secret | {spelled.get(name.lower(), name): each for name, each in stored.headers.items()}
    return twin


def adapted(matcher: Any, is_from_our_file: Callable[[Any], bool]) -> Any:
    @wraps(matcher)
    def matches(live: Any, stored: Any) -> Any:
        return matcher(live, with_headers_like(stored, live) if is_from_our_file(stored) else stored)

    return matches if may_read_headers(matcher) else matcher
