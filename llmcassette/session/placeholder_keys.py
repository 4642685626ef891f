"""Placeholder API keys, so that a client can be built without one, and the check that keeps them off the network."""

import os
import re
import threading
from collections import ChainMap
from collections.abc import Callable, Iterable

from ..messages import providers
from ..messages.providers.base import Provider
from ..messages.url import Address
from ..scrub.secret_patterns import MARKER

_PREFIX = "llmcassette-placeholder-for-"
_PLACEHOLDER = re.compile(f"{_PREFIX}([A-Z_]+)")
_BY_PATH = {part: names for each in providers.ALL for part, names in each.key_variables_by_path.items()}
_BY_DOMAIN = {domain: name for each in providers.ALL for domain, name in each.hosts.items() if name}
_ALTERNATIVES = dict(ChainMap(*_BY_PATH.values(), *(each.key_variables for each in providers.ALL)))

_lock = threading.RLock()
_placed: dict[str, tuple[int, str | None]] = {}  # how many blocks need a placeholder, and what the variable was before


def variables_for(addresses: Iterable[Address], *, may_record: bool) -> set[str]:
    names: set[str] = set()
    for host, path, endpoint in {(address.host, address.path, address.endpoint) for address in addresses}:
        provider = providers.provider_of(endpoint)
        if endpoint and not (may_record and _has_profile(provider)):
            names.update(next((each for part, each in _BY_PATH.items() if part in path), provider.key_variables))
        names.update(name for domain, name in _BY_DOMAIN.items() if f".{host}".endswith(f".{domain}"))
    return names


def main_variables(*, on_import: bool = False) -> list[str]:
    """For when no cassette says which providers are used."""
    usable = [each for each in providers.ALL if (each.keys_on_import or not on_import) and not _has_profile(each)]
    groups = (names for each in usable for names in (each.key_variables, *each.key_variables_by_path.values()))
    return [name for names in groups for name in names]


def _has_profile(provider: Provider) -> bool:
    files = (os.path.expanduser(os.environ.get(name, usual)) for name, usual in provider.profile_files.items())
    return any(map(os.environ.get, provider.profile_variables)) or any(map(os.path.exists, files))


def place(names: Iterable[str]) -> Callable[[], None]:
    """Puts a placeholder in each variable that is missing, until the function returned is called."""
    with _lock:
        missing = [name for name in names if not any(map(_is_real, (name, *_ALTERNATIVES.get(name, ()))))]
        for name in missing:
            users, before = _placed.get(name) or (0, os.environ.get(name))
            _placed[name] = users + 1, before
            os.environ[name] = _PREFIX + name

    def release() -> None:
        with _lock:
            while missing:
                name = missing.pop()
                users, before = _placed.pop(name)
                if users > 1:
                    _placed[name] = users - 1, before
                elif os.environ.get(name) == _PREFIX + name:
                    del os.environ[name]
                    os.environ.update({} if before is None else {name: before})

    return release


def placeholder_for(name: str) -> str:
    return _PREFIX + name


def _is_real(name: str) -> bool:
    return os.environ.get(name, "") not in ("", _PREFIX + name)


def refusal(head: Iterable[object], content: bytes = b"") -> str | None:
    """Why a live call with this URL, these header values and this body may not be sent, if it may not."""
    text = " ".join(map(str, head))
    if match := _PLACEHOLDER.search(text) or _PLACEHOLDER.search(content.decode("latin-1")):
        return (
            f"this call would go live with a placeholder key, because {match[1]} is not set. Set it and build the "
            "client again, or pass placeholder_keys=False if the client finds its credentials elsewhere."
        )
    if MARKER in text:
        return (
            "this call would go live with a scrubbed token from a replayed response. "
            "Build the client again, or record again with record_mode='all'."
        )
    return None


def in_place() -> dict[str, str]:
    return {name: _PREFIX + name for name in list(_placed) if not _is_real(name)}
