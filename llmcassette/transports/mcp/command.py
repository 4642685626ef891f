"""A stdio server's command as a cassette knows it: the same on each machine, and with no secret."""

import hashlib
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from urllib.parse import quote_plus

from ... import lazy_re
from ...core.exchange import Sent
from ...randomness import is_random
from ...real_files import real_files
from ...scrub.key_shapes import shaped_like_keys
from ...stages import placeholder_keys
from .link import PLACE, Server

_KEY, _PATH = "<key>", "<path>"
_SECRET_NAME = lazy_re.compile(
    r"(?:^|[-_.]|api|access|auth)(?:key|token|secret|passw(?:or)?d|pass|pwd|pat|credentials?|auth(?:orization)?|cookie)$",
    re.IGNORECASE,
)
_ASSIGNMENT = lazy_re.compile(r"(?P<name>[\w.-]+)(?P<sign>=|: ?)(?P<value>.+)", re.DOTALL)
_LOGIN = lazy_re.compile(r"(?<=://)(?:[^/@:\s]*:)?(?P<secret>[^/@\s]+)@")
_IN_QUERY_OR_JSON = lazy_re.compile(r"""(?P<start>[?&"'](?P<name>[\w.-]+)(?:=|["']: ?["']))(?P<value>[^&"']+)""")
_LOOPBACK_PORT = lazy_re.compile(r"(localhost|127\.0\.0\.1|\[::1\]):\d+")
_PATH_WITHIN = lazy_re.compile(r"""(?:^|(?<=[\s=,"'(])|(?<=:)(?!//)|(?<=://))/+[^\s/=,:;"')][^\s=,:;"')]*""")
_SCRIPT = lazy_re.compile(r"\.(?:pyz?|[cm]?[jt]s|sh|rb|php|jar|dll|exe)$")
_MADE_UP = lazy_re.compile(r"^tmp[\w]{6}|\d{4}|[0-9a-f]{8}")
_PYTHON = lazy_re.compile(r"(?:python|pypy)[\d.]*[tw]?")
_LAUNCHERS = ("python", "node", "npx", "bunx", "bun", "deno", "uv", "uvx", "pipx", "poetry", "fastmcp", "mcp", "docker")
_OPTIONS_WITH_VALUES = lazy_re.compile(
    r"-[ceXWvp]|--(?:directory|project|from|with|python|env|volume|name|mount|network)"
)
_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py", ".git")
_INSTALLED = {"site-packages", "node_modules"}
_LONGEST = 200


@dataclass(frozen=True)
class Command:
    program: str
    arguments: Sequence[str]
    env: Mapping[str, str] = field(repr=False)
    folder: str = ""  # in which it runs, if the client has chosen one

    def server(self, cassette_path: str) -> Server:
        with real_files():
            portable = _Portable(_project_of(Path(cassette_path)), {*_secrets_in(self.env)})
            words = [self._program_name(), *portable.arguments(self.arguments)]
        text = " ".join(words)
        if len(text) > _LONGEST:
            text = f"{text[:_LONGEST]} {hashlib.sha256(os.fsencode(text)).hexdigest()[:12]}"
        name = _name_in(words)
        host = re.sub(r"[^a-z0-9_.-]+", "-", _SCRIPT.sub("", name).lower()).strip("-.") or "server"
        # The session scrubs what such headers hold, and tells equal requests apart by a digest of any other.
        headers = {f"server-{number}-secret": secret for number, secret in enumerate(portable.secrets)}
        headers[PLACE] = _as_words([*portable.left_out, os.path.basename(self.folder)])
        url = f"https://{host}?command={quote_plus(os.fsencode(text), safe='/<>@:=,')}"
        return Server(url, headers, names=(name,))

    def _program_name(self) -> str:
        name = os.path.basename(self.program).removesuffix(".exe").removesuffix(".cmd")
        return "python" if self.program == sys.executable or _PYTHON.fullmatch(name) else name


@dataclass
class _Portable:
    project: Path | None  # that holds the cassette
    secrets: set[str]
    left_out: list[str] = field(default_factory=list)  # may still tell two servers of one cassette apart

    def arguments(self, arguments: Sequence[str]) -> Iterator[str]:
        for before, argument in pairwise(["", *arguments]):
            is_named_secret = before.startswith("-") and "=" not in before and _SECRET_NAME.search(before)
            yield self._hidden(argument) if is_named_secret and argument[:1] != "-" else self._argument(argument)

    def _argument(self, text: str) -> str:
        if text == sys.executable:
            return "python"
        if os.path.isabs(text) and ":/" not in text[2:]:
            return self._path(text)
        if (assignment := _ASSIGNMENT.fullmatch(text)) and not assignment["value"].startswith("//"):
            is_secret, value = _SECRET_NAME.search(assignment["name"]), assignment["value"]
            return assignment["name"] + assignment["sign"] + (self._hidden if is_secret else self._argument)(value)
        if text in self.secrets or (re.fullmatch(r"[\w+=-]{20,}", text) and is_random(text)):
            self.left_out.append(text)
            return self._hidden(text)
        for start, end in sorted(shaped_like_keys(text), reverse=True):
            text = text[:start] + self._hidden(text[start:end]) + text[end:]
        text = _LOGIN.sub(lambda login: self._hidden(login["secret"]) + "@", _LOOPBACK_PORT.sub(r"\1", text))
        text = _IN_QUERY_OR_JSON.sub(self._member, text)
        return _PATH_WITHIN.sub(lambda path: self._path(path[0]), text)

    def _member(self, member: re.Match[str]) -> str:
        return member["start"] + self._hidden(member["value"]) if _SECRET_NAME.search(member["name"]) else member[0]

    def _hidden(self, secret: str) -> str:
        if _is_real(secret) and not os.path.isabs(secret):
            self.secrets.add(secret)
        return _KEY

    def _path(self, text: str) -> str:
        """From the project's folder if it is the project's own. Of any other, at most a file's name is kept."""
        path, temporary = Path(os.path.realpath(text)), Path(os.path.realpath(tempfile.gettempdir()))
        if self.project and path.is_relative_to(self.project) and _INSTALLED.isdisjoint(path.parts):
            is_temporary = temporary.is_relative_to(self.project) and path.is_relative_to(temporary)
            if not is_temporary:
                return path.relative_to(self.project).as_posix()
        self.left_out += Path(text).parts[-2:]
        is_named_file = Path(text).suffix[1:].isalpha() and not path.is_dir() and not _MADE_UP.search(Path(text).name)
        return Path(text).name if is_named_file else _PATH


def _project_of(cassette: Path) -> Path | None:
    folders = Path(os.path.realpath(cassette)).parents[:-1]
    return next((each for each in folders if any((each / name).exists() for name in _PROJECT_FILES)), None)


def _is_real(secret: str) -> bool:
    """A server that is handed the whole environment gets our placeholders too, and may well not need them."""
    return placeholder_keys.refusal_of(Sent("", secret, {}, b"")) is None


def _secrets_in(env: Mapping[str, str]) -> Iterator[str]:
    for name, value in env.items():
        if _SECRET_NAME.search(name) and _is_real(value) and not os.path.isabs(value):
            yield value
        yield from (login["secret"] for login in _LOGIN.finditer(value))


def _name_in(words: Sequence[str]) -> str:
    """The script, module, package or image that a launcher runs, or else the program itself."""
    if words[0] not in _LAUNCHERS:
        return words[0]
    for before, word in pairwise(words):
        is_plumbing = word.startswith(("-", "<")) or word in (*_LAUNCHERS, "run", "tool", "exec")
        if not is_plumbing and not _OPTIONS_WITH_VALUES.fullmatch(before):
            return re.split("[@:=]", word.rpartition("/")[2])[0]
    return words[0]


def _as_words(parts: Sequence[str]) -> str:
    """A header that looks like a random id is taken to vary by chance, and gets no digest."""
    digest = hashlib.sha256(os.fsencode("/".join(parts))).hexdigest()[:12]
    return "at " + digest.translate(str.maketrans("0123456789", "ghijklmnop"))
