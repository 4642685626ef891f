"""The text of a cassette in which git has marked a merge conflict."""

import json
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress

from ... import lazy_re
from ...core.modes import VARIABLE
from ...errors import CassetteError
from ...scrub.secret_patterns import MARKER

# The part after `|||||||` is the common ancestor's, which the styles diff3 and zdiff3 add.
# Markers are longer in a file that both branches have renamed, and under `conflict-marker-size`.
_HUNK = lazy_re.compile(
    rb"^<{7,}(?: [^\n]*)?\r?\n(?P<ours>.*?)(?:^\|{7}.*?)?^={7,}\r?\n(?P<theirs>.*?)^>{7}[^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)
_TEST_ID = lazy_re.compile(rb'^\s{0,4}"test_id": ("(?:[^"\\\n]|\\.)*")', re.MULTILINE)
_OF_ANOTHER_RECORDER = lazy_re.compile(rb'^ {0,4}(?:"interactions":|\[\[interactions)', re.MULTILINE)
_MOST_TESTS_NAMED = 5


class MergeConflict(CassetteError):
    """In a file of ours, which recording again mends: git's markers, or a reference that no longer holds."""


def conflict_error(cause: str, data: bytes) -> CassetteError:
    if _OF_ANOTHER_RECORDER.search(data) or not re.search(rb'(?m)^\s*"request":', data):
        return CassetteError(f"{cause}. If it is another recorder's cassette, delete it and record it again.")
    return MergeConflict(f"{cause}, and neither side may fit the merged code. {remedy_for(test_ids_in(data))}")


def remedy_for(test_ids: Iterable[str]) -> str:
    # An id that has lost a secret selects nothing, but its function does.
    tests = sorted({test.partition("[")[0] if MARKER in test else test for test in test_ids})
    if len(tests) > _MOST_TESTS_NAMED:
        tests = sorted({test.partition("::")[0] for test in tests})
    command = shlex.join(["pytest", "--llm-record=changed", *tests])
    return f"To record it anew, run {command}" + ("" if tests else f", or else its program with {VARIABLE}=changed")


def test_ids_in(data: bytes) -> set[str]:
    found = set()
    for text in _TEST_ID.findall(data):
        with suppress(ValueError):
            if (test_id := json.loads(text)).isprintable():
                found.add(test_id)
    return found


def sides_of(data: bytes) -> tuple[bytes, bytes]:
    """The file with our part of each conflict, and with theirs."""
    return _HUNK.sub(rb"\g<ours>", data), _HUNK.sub(rb"\g<theirs>", data)


def marked(ours: bytes, theirs: bytes) -> bytes:
    return ours if ours == theirs else b"<<<<<<< ours\n%b=======\n%b>>>>>>> theirs\n" % (ours, theirs)
