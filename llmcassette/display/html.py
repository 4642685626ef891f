"""A transcript as HTML that needs nothing from outside, on light and dark pages."""

import html
from collections.abc import Sequence

from ..messages.model_output import Usage
from ..messages.recording import Recording
from . import transcript
from .word_diff import counted, printable

_MOST_SHOWN = 200
_MOST_OPEN = 10
_COLOURS = {"user": "#2f7fd1", "assistant": "#2a9461", "error": "#d9453d"}
_COLOURS |= dict.fromkeys(("tool call", "tool result"), "#b97a0f")
_FAINT = "opacity:.7;font-size:12px;overflow-wrap:anywhere"


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def page(name: str, recordings: Sequence[Recording]) -> str:
    total = sum((recording.usage for recording in recordings), Usage())
    count = counted(len(recordings), "recording")
    # These classes keep Jupyter from reading dollar signs as mathematics.
    parts = [
        '<div class="llmcassette tex2jax_ignore mathjax_ignore" '
        'style="font:14px/1.45 system-ui,sans-serif;max-width:900px">',
        f'<div><b>{_escaped(name)}</b> <span style="{_FAINT}">{count}; tokens: {transcript.tokens(total)}</span></div>',
        *(_details(each, len(recordings) <= _MOST_OPEN) for each in transcript.shown_calls(recordings[:_MOST_SHOWN])),
    ]
    more = len(recordings) - _MOST_SHOWN
    if more > 0:
        parts.append(f'<div style="{_FAINT}">and {more:,} more, which `llmcassette show` prints</div>')
    return "".join([*parts, "</div>"])


def _details(call: transcript.ShownCall, is_open: bool) -> str:
    notes = [call.settings, f"earlier turns, as above: {call.repeated}" if call.repeated else ""]
    tag = "details open" if is_open else "details"
    parts = [
        f'<{tag} style="border:1px solid #8884;border-radius:6px;margin:8px 0;padding:6px 10px">',
        f'<summary style="cursor:pointer;font-family:monospace">{_escaped(call.title)}</summary>',
        *(f'<div style="{_FAINT}">{_escaped(note)}</div>' for note in notes if note),
    ]
    for role, text in call.passages:
        colour = _COLOURS.get(role, "#888888")
        parts.append(
            f'<div style="display:flex;gap:10px;margin:5px 0;padding:3px 8px;border-left:3px solid {colour};'
            f'background:{colour}14"><b style="flex:0 0 90px;color:{colour}">{_escaped(role)}</b>'
            f'<span style="white-space:pre-wrap;overflow-wrap:anywhere">{_escaped(text)}</span></div>'
        )
    if call.usage.total_tokens:
        parts.append(f'<div style="{_FAINT}">tokens: {transcript.tokens(call.usage)}</div>')
    return "".join([*parts, "</details>"])
