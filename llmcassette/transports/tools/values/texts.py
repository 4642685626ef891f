"""The types whose values are stored as one string. Only what this table holds is ever called with a file's text."""

import base64
import datetime
import decimal
import fractions
import ipaddress
import pathlib
import uuid
import zoneinfo
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import msgspec

from ....messages.codecs.payload import as_text
from ....scrub.key_shapes import shaped_like_keys
from ....scrub.secret_patterns import MARKER


class TextType(NamedTuple):
    name: str  # in a file
    classes: str  # each as "package.Class", since freezegun and pyfakefs replace the classes themselves
    read: Callable[[str], object]
    write: Callable[[Any], str] = str


def _with_zone(moment: datetime.datetime | datetime.time) -> str:
    zone = moment.tzinfo
    return moment.isoformat() + (f"[{zone.key}]" if isinstance(zone, zoneinfo.ZoneInfo) and zone.key else "")


def _in_zone(parse: Callable[[str], Any], text: str) -> object:
    text, _, zone = text.removesuffix("]").partition("[")
    moment = parse(text)
    if not zone:
        return moment
    first = moment.replace(tzinfo=zoneinfo.ZoneInfo(zone))
    return first if first.utcoffset() == moment.utcoffset() else first.replace(fold=1)


def _uuid(text: str) -> uuid.UUID:
    """Some services' keys are UUIDs."""
    return uuid.UUID(int=0) if text == MARKER else uuid.UUID(text)


def _of_pydantic(name: str, write: Callable[[Any], str] = str) -> TextType:
    return TextType(name, f"pydantic.{name}", lambda text: getattr(import_module("pydantic"), name)(text), write)


BASE64 = TextType("base64", "", base64.b64decode, lambda data: base64.b64encode(data).decode())
LATIN_1 = TextType("latin-1", "", lambda text: text.encode("latin-1"), lambda data: data.decode("latin-1"))
_TYPES = [
    BASE64,
    LATIN_1,
    TextType("bytes", "builtins.bytes", str.encode, bytes.decode),
    TextType("float", "builtins.float", float),
    TextType("complex", "builtins.complex", complex),
    TextType("Decimal", "decimal.Decimal", decimal.Decimal),
    TextType("Fraction", "fractions.Fraction", fractions.Fraction),
    TextType("UUID", "uuid.UUID", _uuid),
    TextType("date", "datetime.date freezegun.FakeDate", lambda text: datetime.date.fromisoformat(text)),
    TextType("time", "datetime.time", lambda text: _in_zone(datetime.time.fromisoformat, text), _with_zone),
    TextType(
        "datetime",
        "datetime.datetime freezegun.FakeDatetime",
        lambda text: _in_zone(datetime.datetime.fromisoformat, text),
        _with_zone,
    ),
    TextType(
        "timedelta", "datetime.timedelta", lambda text: msgspec.convert(text, datetime.timedelta), msgspec.to_builtins
    ),
    TextType(
        "Path",
        "pathlib.PosixPath pathlib.WindowsPath pyfakefs.PosixPath",
        lambda text: pathlib.Path(text),
        lambda path: path.as_posix(),
    ),
    TextType("PurePosixPath", "pathlib.PurePosixPath", pathlib.PurePosixPath),
    TextType("PureWindowsPath", "pathlib.PureWindowsPath", pathlib.PureWindowsPath),
    TextType("ip_address", "ipaddress.IPv4Address ipaddress.IPv6Address", ipaddress.ip_address),
    *map(_of_pydantic, ("AnyUrl", "AnyHttpUrl", "HttpUrl", "FileUrl")),
    _of_pydantic("SecretStr", lambda _: MARKER),
]
BY_NAME = {each.name: each for each in _TYPES}
_BY_CLASS = {name: each for each in _TYPES for name in each.classes.split()}


def text_type_of(value: object) -> TextType | None:
    if type(value) is bytes and as_text(value) is None:
        # Scrubbing would not see a key's shape among other bytes in base64.
        return LATIN_1 if any(shaped_like_keys(value.decode("latin-1"))) else BASE64
    cls = type(value)
    return _BY_CLASS.get(f"{str(cls.__module__).partition('.')[0]}.{cls.__name__}")
