"""Placeholder API keys, so that a client can be built without one, and the check that keeps them off the network."""

import os
import re
import threading
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from .. import lazy_re, providers
from ..core.exchange import Answer, Exchange, Replay, Sent
from ..core.interfaces import Following, Layer
from ..core.problems import Problems
from ..messages import groups
from ..messages.recording import Recording
from ..messages.url import Address
from ..providers.concerns import Login, LoginFile
from ..scrub.secret_patterns import MARKER, PLACEHOLDER_KEY

_PLACEHOLDER = lazy_re.compile(f"{PLACEHOLDER_KEY}([A-Z_]+)")
_NAMES_A_KEY = lazy_re.compile(r"(?:KEY|KEY_ID|TOKEN|SECRET)(?:_BEDROCK)?$")
_BY_PATH = {part: names for each in providers.ALL for part, names in each.keys.by_path.items()}
_BY_URL = [(each, url, names) for each in providers.ALL for url, names in each.keys.by_url.items()]
_BY_DOMAIN = {domain: name for each in providers.ALL for domain, name in each.hosts.items() if name}
_ALTERNATIVES = dict(
    ChainMap(*_BY_PATH.values(), *(names for *_, names in _BY_URL), *(each.keys.variables for each in providers.ALL))
)

_lock = threading.RLock()
_placed: dict[str, tuple[int, str | None]] = {}  # how many blocks need a placeholder, and what the variable was before


class RefusePlaceholders(Layer):
    def __init__(self, problems: Problems) -> None:
        self._problems = problems

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        answer = following(exchange)
        if not isinstance(answer, Replay) and (refusal := refusal_of(exchange.sent)):
            self._problems.fail(refusal)
        return answer


def variables_for(recordings: Sequence[Recording], *, may_go_live: bool) -> set[str]:
    addresses = (recording.request.address for recording in groups.one_per_url(recordings))
    names = {name for address in addresses for name in _needs(address.host, address.path)}
    return names - _hiding(providers.CREDENTIALS.logins) if may_go_live else names


@lru_cache(maxsize=1024)
def _needs(host: str, path: str) -> list[str]:
    """The variables that a client may have read for a call. Where several providers have the path, those of all."""
    at_host, endpoint = providers.provider_at(host), providers.endpoint_for(path)
    by_url = [(each, names) for each, url, names in _BY_URL if re.search(url, host + path)]
    by_path = next((names for part, names in _BY_PATH.items() if part in path), None)
    users = [*filter(None, [at_host]), *([providers.provider_of(endpoint)] if endpoint else [])]
    sets = [each.keys.variables if by_path is None else by_path for each in users]
    sets += [names for each, names in by_url if at_host in (None, each) or each in users]
    own = [name for domain, name in _BY_DOMAIN.items() if at_host and f".{host}".endswith(f".{domain}")]
    return own + [name for names in sets for name in names]


def main_variables(*, may_go_live: bool = False, on_import: bool = False) -> list[str]:
    """For when no cassette says which providers are used. Calls to a cloud's other APIs may then go live."""
    usable = [each for each in providers.ALL if each.keys.on_import or not on_import]
    sets = (names for each in usable for names in (each.keys.variables, *each.keys.by_path.values()))
    hiding = _hiding(login for login in providers.CREDENTIALS.logins if may_go_live or login.serves_other_apis)
    return [name for names in sets for name in names if name not in hiding]


def all_variables() -> set[str]:
    """For a script, which may be asked through any provider's client."""
    return {*main_variables(), *_BY_DOMAIN.values()}


def _hiding(logins: Iterable[Login]) -> set[str]:
    """The variables in which a placeholder would hide one of these logins."""
    return {name for login in logins if _is_present(login) for name in login.hidden_by}


def _is_present(login: Login) -> bool:
    return any(map(os.environ.get, login.variables)) or any(map(_exists, login.files))


def _exists(file: LoginFile) -> bool:
    place = os.path.expanduser(os.path.expandvars(os.environ.get(file.variable) or file.usual))
    return os.path.exists(os.path.join(place, file.within) if file.within else place)


def is_login(address: Address) -> bool:
    """Whether a provider's client gets its token here."""
    return any(re.search(pattern, address.host + address.path) for pattern in providers.CREDENTIALS.token_urls)


def place(names: Iterable[str]) -> Callable[[], None]:
    """Puts a placeholder in each variable that is missing, until the function returned is called."""
    with _lock:
        missing = [name for name in names if not any(map(_is_real, (name, *_ALTERNATIVES.get(name, ()))))]
        for name in missing:
            users, before = _placed.get(name) or (0, os.environ.get(name))
            _placed[name] = users + 1, before
            os.environ[name] = PLACEHOLDER_KEY + name

    def release() -> None:
        with _lock:
            while missing:
                name = missing.pop()
                users, before = _placed.pop(name)
                if users > 1:
                    _placed[name] = users - 1, before
                elif os.environ.get(name) == PLACEHOLDER_KEY + name:
                    if before is None:
                        del os.environ[name]
                    else:
                        os.environ[name] = before

    return release


def placeholder_for(name: str) -> str:
    return PLACEHOLDER_KEY + name


def is_placeholder(key: str) -> bool:
    return PLACEHOLDER_KEY in key


def _is_real(name: str) -> bool:
    return os.environ.get(name, "") not in ("", PLACEHOLDER_KEY + name)


def refusal_of(sent: Sent) -> str | None:
    """Why this may not go live, if it may not."""
    text = " ".join(map(str, [sent.url, *sent.headers.values()]))
    if match := _PLACEHOLDER.search(text) or _PLACEHOLDER.search(sent.content.decode("latin-1")):
        return (
            f"this call would go live with a placeholder key, because {match[1]} is not set. Set it and build the "
            "client again. Pass placeholder_keys=False if the client finds its credentials elsewhere, or if it is a "
            "child process that needs the real key in a replay."
        )
    if MARKER in text:
        return (
            "this call would go live with a scrubbed token from a replayed response. "
            "Build the client again, or record again with record_mode='all'."
        )
    return None


def for_real_keys() -> dict[str, str]:
    """A placeholder for each provider's key that is set, for a child process that is only to replay."""
    names = {*all_variables(), *_ALTERNATIVES, *(name for others in _ALTERNATIVES.values() for name in others)}
    return {name: PLACEHOLDER_KEY + name for name in names if _is_real(name) and _NAMES_A_KEY.search(name)}


def in_place() -> dict[str, str]:
    return {name: PLACEHOLDER_KEY + name for name in list(_placed) if not _is_real(name)}
