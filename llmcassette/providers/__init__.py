"""What is known about each LLM API. A file that declares a `PROVIDER` is found by itself."""

import pkgutil
from fnmatch import fnmatchcase
from functools import lru_cache
from importlib import import_module

from .. import lazy_re
from .base import Endpoint, Provider, Route
from .concerns import Credentials, Display, Failures, Fields, HeaderRules

_NAMES = sorted({module.name for module in pkgutil.iter_modules(__path__)} - {"openai"})
# OpenAI's API is the one that others imitate, so it is tried last, and stands in where none is known.
_MODULES = [import_module(f".{name}", __name__) for name in (*_NAMES, "openai")]
ALL: list[Provider] = [module.PROVIDER for module in _MODULES if hasattr(module, "PROVIDER")]

# What all providers declare, OpenAI first.
ENDPOINTS = tuple(endpoint for each in reversed(ALL) for endpoint in each.endpoints)
CREDENTIALS = Credentials.merged([each.credentials for each in reversed(ALL)])
DISPLAY = Display.merged([each.display for each in reversed(ALL)])
FAILURES = Failures.merged([each.failures for each in reversed(ALL)])
FIELDS = Fields.merged([each.fields for each in reversed(ALL)])
HEADERS = HeaderRules.merged([each.headers for each in reversed(ALL)])

_OWNERS = {endpoint: provider for provider in ALL for endpoint in provider.endpoints}
_PATTERNS = [(lazy_re.compile(f"(?:{endpoint.path})/?$"), endpoint) for endpoint in _OWNERS]
_ROUTES = [
    (lazy_re.compile(f"(?:{'|'.join(route.paths).replace('{}', '[^/:]+')})/?$"), route)
    for route in sorted((route for provider in ALL for route in provider.routes), key=lambda route: route.kind.value)
]


@lru_cache(maxsize=1024)
def endpoint_for(path: str, is_socket: bool = False) -> Endpoint | None:
    """By the path alone, which another service may have too."""
    return next((each for pattern, each in _PATTERNS if bool(each.socket) == is_socket and pattern.search(path)), None)


@lru_cache(maxsize=1024)
def routes_for(path: str) -> tuple[Route, ...]:
    """Providers share paths, as in /v1/agents/sessions and /v1/agents/{id}, so the most guarded comes first."""
    return tuple(route for pattern, route in _ROUTES if pattern.search(path))


def provider_of(endpoint: Endpoint | None) -> Provider:
    return _OWNERS[endpoint] if endpoint else ALL[-1]


@lru_cache(maxsize=256)
def provider_at(host: str) -> Provider | None:
    name = f".{host.lower().rstrip('.')}"
    return next((each for each in ALL if any(fnmatchcase(name, f"*.{domain}") for domain in each.hosts)), None)


def is_model_host(host: str) -> bool:
    return provider_at(host) is not None
