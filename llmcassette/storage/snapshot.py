"""A cassette as it was read, and how one run's changes combine with another's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ..matching.index import Index
from ..matching.request_key import Matcher
from ..messages.recording import Recording


@dataclass
class Snapshot:
    recordings: Sequence[Recording] = ()
    exists: bool = False
    is_vcrpy: bool = False
    oldest_write: float = 0.0  # among a folder's files

    def index(self, matcher: Matcher) -> Index:
        return Index(self.recordings, matcher)


def merged(before: list[bytes], after: list[bytes], current: list[bytes]) -> list[bytes]:
    """`current`, with what turned `before` into `after` done to it. All are texts of recordings."""
    old, new, now = Counter(before), Counter(after), Counter(current)
    if now == old:
        return after
    removed, added = old - new, new - old
    # If the other run has made the same replacement, it is not made twice.
    made_already = (removed - now).total()
    theirs = now - old
    result = []
    for text in current:
        if removed[text] > 0:
            removed[text] -= 1
        else:
            result.append(text)
    for text in after:
        if added[text] > 0:
            added[text] -= 1
            if made_already and theirs[text] > 0:
                made_already, theirs[text] = made_already - 1, theirs[text] - 1
            else:
                result.append(text)
    return result
