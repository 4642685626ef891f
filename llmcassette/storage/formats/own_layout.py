"""Finds the recordings of a file by the way we indent them, which spares a pass of the parser."""

import re

from msgspec import Raw

_START, _END = b"[\n  {", b"\n  }\n]\n"
_BETWEEN = re.compile(rb"\n  \}(,\n  )\{")


def likely_members(data: bytes) -> list[Raw]:
    """If each of these proves to be valid JSON, they are the members of the array that `data` is."""
    if not (data.startswith(_START) and data.endswith(_END)):
        return []
    view, members, start = memoryview(data), [], len(_START) - 1
    for match in _BETWEEN.finditer(data):
        members.append(Raw(view[start : match.start(1)]))
        start = match.end(1)
    return [*members, Raw(view[start : -len(b"\n]\n")])]
