"""Where a block uses several credentials at one server, each keeps its own answers.

The recordings of one credential make a role. A file names roles only where there are several, by a short digest of the
credential. Another run may have other credentials, so a role belongs to the first one that plays a recording of it.
"""

import base64
import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct, field
from msgspec.structs import replace

from .. import json_text, lazy_re
from ..core.exchange import Exchange, Sent
from ..core.interfaces import Revision, Transform
from ..messages.groups import positions_by
from ..messages.recording import Recording, Request, changed
from ..messages.render import header_text
from ..messages.url import stored_address_of
from ..scrub.secret_patterns import MARKER, is_secret_cookie, is_secret_header, is_secret_parameter
from .placeholder_keys import is_placeholder

_ONLY_ROLE = ""
_ANONYMOUS_ROLE = "none"
_NO_CREDENTIAL = "absent"  # a sender. Its keys may be missing on this machine, so it may have any role.
_STAND_IN = ""  # a sender with a placeholder or a scrubbed token, which may stand for several
_OF_ONE_REQUEST = lazy_re.compile("sig|[cx]srf")
_AWS_KEY = lazy_re.compile(r"Credential=([^/]+)")
_JWT = lazy_re.compile(r"eyJ[\w-]+\.(eyJ[\w-]+)\.[\w-]*")
_CLAIMS_OF_ONE_TOKEN = ("iat", "exp", "nbf", "jti", "nonce", "timestamp", "auth_time", "uti", "aio", "rh", "sid")
_NAMES_A_CALLER = lazy_re.compile(r"(?:.*-)?(?:tenant|account|customer|workspace|user)(?:-id)?")  # often a random id
_HINT = 'If they stand for one, pass ignore=["authorization"].'
_RULE = "Where a block uses several credentials at one server, each keeps its own answers."


class _Server(Struct):
    holders: dict[str, str] = field(default_factory=dict)  # the sender that has each role
    senders: set[str] = field(default_factory=set)  # of the calls that this block has played or recorded
    given_cookies: set[str] = field(default_factory=set)  # a replay gives none, so these cannot tell senders apart

    def role_of(self, sender: str) -> str | None:
        """For a new recording."""
        real = self.senders - {_NO_CREDENTIAL, _STAND_IN}
        if sender == _STAND_IN:
            return None if real else _ONLY_ROLE
        if sender == _NO_CREDENTIAL:
            return _ANONYMOUS_ROLE if real else _ONLY_ROLE
        held = [role for role, holder in self.holders.items() if holder == sender and role != _ANONYMOUS_ROLE]
        if held:
            return held[0]
        return sender if len(real) > 1 else _ONLY_ROLE


class Credentials(Transform):
    def __init__(self, loaded: Sequence[Recording], ignored: Iterable[str]) -> None:
        """`ignored` are the names in the option `ignore`."""
        self._loaded = loaded
        self._is_ignored = any(_names_a_credential(name.lower().removeprefix("headers.")) for name in ignored)
        self._lock = threading.RLock()
        self._servers: defaultdict[tuple[str, int | None], _Server] = defaultdict(_Server)
        self._has_news = False  # that may change the roles of the recordings so far

    def _server(self, request: Request) -> _Server:
        return self._servers[_place_of(request.url)]

    def rewind(self) -> None:
        """A notebook's cell may have been given another key."""
        with self._lock:
            self._servers.clear()

    def forms(self, request: Request, exchange: Exchange) -> Iterable[Request]:
        return (self._with_sender(request, exchange.sent),)

    def _with_sender(self, request: Request, sent: Sent) -> Request:
        with self._lock:
            return replace(request, sender=sender_of(sent, self._server(request).given_cookies))

    def _note_sender(self, sender: str, server: _Server) -> None:
        if sender not in server.senders:
            server.senders.add(sender)
            self._has_news |= len(server.senders) > 1

    def objection(self, form: Request, recorded: Request) -> str | None:
        role, sender = recorded.credential, form.sender
        if role is None or sender == _STAND_IN or self._is_ignored:
            return None
        if role == _ANONYMOUS_ROLE and sender != _NO_CREDENTIAL:
            return f"{_RULE}\nThis request has a credential, and was recorded without any."
        with self._lock:
            holders = self._server(recorded).holders
            is_another_senders = holders.get(role, sender) != sender
            has_its_very_own = holders.get(sender) == sender and role not in (sender, _ONLY_ROLE)
        if has_its_very_own or (role not in (sender, _ONLY_ROLE) and self._were_recorded_together(role, sender)):
            return f"{_RULE}\nThis request was recorded with another of the block's credentials."
        if is_another_senders:
            return f"{_RULE}\nAnother credential of this run has taken this request's role. {_HINT}"
        return None

    def _were_recorded_together(self, *roles: str) -> bool:
        """By one test. Another may have been recorded with a colleague's keys."""
        by_role = positions_by(_role, self._loaded)
        tests = ({self._loaded[at].test_id for at in by_role.get(role, ())} for role in roles)
        return bool(set.intersection(*tests))

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        role = recording.request.credential
        if form is None or role is None:
            return recording
        with self._lock:
            self._note_sender(form.sender, asked := self._server(form))
            if form.sender != _STAND_IN and (form.sender, role) != (_NO_CREDENTIAL, _ONLY_ROLE):
                # The server may have had another ephemeral port when it was recorded.
                for server in (self._server(recording.request), asked):
                    self._has_news |= role not in server.holders and (role != _ONLY_ROLE or len(server.senders) > 1)
                    server.holders.setdefault(role, form.sender)
        return recording

    def stored(self, recording: Recording, exchange: Exchange) -> Recording:
        request = self._with_sender(recording.request, exchange.sent)
        with self._lock:
            server = self._server(request)
            self._note_sender(request.sender, server)
            server.given_cookies.update(
                each.partition(";")[0] for each in recording.response.headers.get("set-cookie", ())
            )
            role = server.role_of(request.sender)
        exchange.checks_of_old.append(
            lambda old: (old.request.credential or "") == (server.role_of(request.sender) or "")
        )
        return replace(recording, request=replace(request, credential=role))

    def revision(self) -> Revision | None:
        with self._lock:
            has_news, self._has_news = self._has_news, False
        return self._with_role if has_news else None

    def _with_role(self, recording: Recording) -> Recording:
        request = recording.request
        with self._lock:
            server = self._server(request)
            role = server.role_of(request.sender) if request.sender in server.senders else request.credential
        return (
            recording if role == request.credential else changed(recording, request=replace(request, credential=role))
        )


@lru_cache(maxsize=256)
def _place_of(url: str) -> tuple[str, int | None]:
    address = stored_address_of(url)
    return address.site, address.port


def _role(recording: Recording) -> tuple[str | None]:
    return (recording.request.credential,)


def sender_of(sent: Sent, given_cookies: Set[str] = frozenset()) -> str:
    """Cookies count only where there is no other credential."""
    if credentials := _credentials_in(sent):
        return _digest(credentials)
    cookies = [each.strip() for each in header_text(sent.headers.get("cookie", "")).split(";")]
    secret = [each for each in cookies if is_secret_cookie(*each.partition("=")[::2])]
    if not secret:
        return _NO_CREDENTIAL
    own = tuple(each for each in secret if each not in given_cookies)
    return _digest(own) if own else _STAND_IN


def _credentials_in(sent: Sent) -> tuple[str, ...]:
    found = [header_text(sent.headers[name]) for name in filter(_names_a_credential, sent.headers)]
    if "?" in sent.url:
        address = stored_address_of(sent.url)
        for name, value in address.query:
            is_secret = is_secret_parameter(name, value, to_llm=bool(address.endpoint))
            if is_secret and not _OF_ONE_REQUEST.search(name.lower()):
                found.append(value)
    return tuple(filter(None, found))


@lru_cache(maxsize=256)
def _names_a_credential(header: str | bytes) -> bool:
    name = header_text(header).lower()
    is_about_caller = is_secret_header(name) or _NAMES_A_CALLER.fullmatch(name) is not None
    return is_about_caller and "cookie" not in name and not _OF_ONE_REQUEST.search(name)


@lru_cache(maxsize=64)
def _digest(credentials: tuple[str, ...]) -> str:
    """Sixteen bits tell a block's few credentials apart, and are too few to recover a password from."""
    if any(MARKER in each or is_placeholder(each) for each in credentials):
        return _STAND_IN
    return hashlib.sha256(ascii(sorted({*map(_identity, credentials)})).encode()).hexdigest()[:4]


def _identity(credential: str) -> str:
    """What stays the same when a client signs each request anew, or renews its token."""
    if signed := _AWS_KEY.search(credential):
        return signed[1]
    if token := _JWT.search(credential):
        with suppress(ValueError):
            claims = json_text.loads(base64.urlsafe_b64decode(f"{token[1]}=="))
            return ascii(sorted(item for item in claims.items() if item[0] not in _CLAIMS_OF_ONE_TOKEN))
    return credential.rpartition(" ")[2]
