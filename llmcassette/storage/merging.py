"""How one run's changes to a cassette combine with another's."""

from collections import Counter
from typing import TypeVar

Text = TypeVar("Text", bytes, str)  # of a recording, or its digest


def merged(before: list[Text], after: list[Text], current: list[Text]) -> list[Text]:
    """`current`, with what turned `before` into `after` done to it."""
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
