"""Finds the recordings of a file by the way we indent them, which spares a pass of the parser."""

from msgspec import Raw

_START, _END = b"[\n  {", b"\n  }\n]\n"
STARTS = (b'{\n  "', _START)  # of a file with one recording, and with several
_CLOSE, _COMMA = b"\n  }", b",\n  "
_BETWEEN = _CLOSE + _COMMA + b'{\n    "test_id": '  # the longer, the faster it is found


def likely_members(data: bytes) -> list[Raw]:
    """If each of these proves to be valid JSON, they are the members of the array that `data` is."""
    if not (data.startswith(_START) and data.endswith(_END)):
        return []
    view, members, start = memoryview(data), [], len(_START) - 1
    while (end := data.find(_BETWEEN, start) + len(_CLOSE)) >= len(_CLOSE):
        members.append(Raw(view[start:end]))
        start = end + len(_COMMA)
    return [*members, Raw(view[start : -len(b"\n]\n")])]
