"""The text of a recording with a large request, whose body is kept apart so that it can be shared."""

from msgspec import Raw, Struct

from ... import json_text
from ...errors import CassetteError
from ...messages.recording import FORMAT
from ...messages.shared_json import SharedJson, quoted

# The keys that a recording has only for the sake of references.
KNOWN_AS = "known_as"
REFERENCE_KEY = "reference_key"
BORROWED = "borrowed_sha256"
RECORDED_IN = "recorded_in_format"
_KEYS = (KNOWN_AS, REFERENCE_KEY, BORROWED, RECORDED_IN)


class Sharing(Struct, frozen=True):
    """What a recording's text says of its part in references. A string that it lacks is empty."""

    name: str
    reference_key: str
    borrowed_sha256: str
    test_id: object
    body: bytes  # of its request, as it is stored


def is_sharing(source: Raw) -> bool:
    try:
        is_object = json_text.opening_of(source) == b'{"'
        return is_object and not json_text.members_of(source).keys().isdisjoint(_KEYS)
    except (ValueError, RecursionError):
        return False


def sharing_of(source: Raw) -> Sharing:
    members = json_text.members_of(source)

    def string(key: str) -> str:
        if not isinstance(value := json_text.loads(members.get(key, b'""')), str):
            raise CassetteError(f"{key}: expected a string")
        return value

    request = members.get("request", b"")
    body = json_text.members_of(request).get("body") if json_text.opening_of(request) == b'{"' else None
    return Sharing(
        name=string(KNOWN_AS),
        reference_key=string(REFERENCE_KEY),
        borrowed_sha256=string(BORROWED),
        test_id=json_text.loads(members.get("test_id", b"null")),
        body=bytes(body or b""),
    )


class SplitText(Struct, frozen=True):
    """A `Recording.source`. Its `bytes` are those of the whole recording, with no trace of references."""

    stored: Raw  # whatever it has as its request's body does not count
    body: SharedJson

    def __bytes__(self) -> bytes:
        return self.with_body(bytes(self.body))

    def with_body(self, body: bytes, keys: dict[str, str] | None = None) -> bytes:
        """All else keeps its text. With `keys`, it is of the format that has references."""
        return _rebuilt(dedented(self.stored), body, keys)

    def without_body(self) -> bytes:
        """And without white space."""
        return json_text.reformat(_rebuilt(self.stored, b"null"))


def _rebuilt(stored: json_text.Text, body: bytes, keys: dict[str, str] | None = None) -> bytes:
    members = {name: bytes(value) for name, value in json_text.members_of(stored).items()}
    format_ = members.get(RECORDED_IN, members.get("format", b"1"))
    head = {"format": format_}
    if keys:
        head = {"format": b"%d" % FORMAT} | ({} if format_ == b"%d" % FORMAT else {RECORDED_IN: format_})
        head |= {name: json_text.dumps(value) for name, value in keys.items()}
    elif format_ == b"1":
        head = {}
    first = {"test_id": members["test_id"]} if "test_id" in members else {}
    rest = {name: value for name, value in members.items() if name not in (*_KEYS, "format")}
    request = {name: bytes(value) for name, value in json_text.members_of(members["request"]).items()}
    rest["request"] = _object(request | {"body": body.replace(b"\n", b"\n    ")}, b"\n  ")
    return _object(first | head | rest, b"\n")


def _object(members: dict[str, bytes], margin: bytes) -> bytes:
    lines = (b"%b  %b: %b" % (margin, quoted(name), value) for name, value in members.items())
    return b"{%b%b}" % (b",".join(lines), margin)


def dedented(source: Raw) -> bytes:
    """A recording's text as it would stand alone in a file."""
    text = bytes(source).strip()
    if b"\r" in text:
        text = text.replace(b"\r\n", b"\n")
    last_line = text.rfind(b"\n")
    if last_line < 0:
        return json_text.pretty(text)
    return text.replace(text[last_line:-1], b"\n") if text[last_line + 1 : -1].isspace() else text
