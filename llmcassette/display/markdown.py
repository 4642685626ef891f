"""A review as a pull-request comment.

Whatever comes from a recording, its test's name included, stands in a code block, where Markdown, HTML, links and
@mentions do nothing.
"""

import re
import textwrap
from collections.abc import Sequence

from .review import Entry, Review, Section

LONGEST_QUOTE = 300
_MOST_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters
_SECTION_BYTES = 8_000  # kept free for each section that is still to come
_BLOCK_BYTES = 3_000
_WIDTH = 120  # code blocks do not wrap
_MOST_TESTS_OPEN = 3


def comment(review: Review) -> str:
    text = f"### Recorded LLM calls\n\n{review.summary}\n"
    for position, section in enumerate(review.sections, 1):
        text += _section(section, _MOST_BYTES - len(text.encode()) - _SECTION_BYTES * (len(review.sections) - position))
    return text


def _section(section: Section, room: int) -> str:
    text = ""
    for position, entry in enumerate(section.entries):
        part = _entry(entry)
        room -= len(part.encode())
        if room < 0:
            text += f"\nAnd {len(section.entries) - position:,} more, which `llmcassette diff` prints.\n"
            break
        text += part
    return _folded(section.title, text) if section.is_minor else f"\n#### {section.title}\n{text}"


def _entry(entry: Entry) -> str:
    if len(entry.tests) <= _MOST_TESTS_OPEN:
        return f"\n**{entry.title}**\n" + _block([*(f"in {test}" for test in entry.tests), *entry.lines], _BLOCK_BYTES)
    return (
        f"\n**{entry.title}**\n" + _block(entry.lines, _BLOCK_BYTES) + _folded("The tests", _block(entry.tests, 4500))
    )


def _folded(title: str, text: str) -> str:
    return f"\n<details><summary>{title}</summary>\n{text}\n</details>\n"


def _block(lines: Sequence[str], room: int) -> str:
    rows = [row for line in lines for row in line.split("\n")]
    shown: list[str] = []
    for position, row in enumerate(rows):
        row = row if len(row) <= 1000 else f"{row[:1000]}…"
        room -= len(row.encode()) + 1
        if room < 0 and shown:
            shown.append(f"… and {len(rows) - position:,} more")
            break
        shown += textwrap.wrap(row, _WIDTH, subsequent_indent="    ", break_on_hyphens=False)
    text = "\n".join(shown)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"\n{fence}text\n{text}\n{fence}\n"
