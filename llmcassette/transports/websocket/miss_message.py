"""Why a WebSocket cannot go on as it was recorded."""

from ...display.frames import shown
from ...display.json_diff import as_text, listing
from ...display.word_diff import common_prefix, one_line
from ...matching.sent_frames import Message, is_alike
from ...messages.recording import Recording


def _title(recording: Recording) -> str:
    return f"the WebSocket {one_line(recording.request.url, 160)}"


def changed(recording: Recording, number: int, expected: Message | None, sent: Message, *, is_used_up: bool) -> str:
    lines = [f"no recording for sent frame {number} of {_title(recording)}"]
    if is_used_up:
        lines.append("  Another recording has this frame, but it is used up, or has answered otherwise before it.")
    if expected is None:
        lines.append(f"  The recording has no more sent frames. This one is {one_line(as_text(shown(sent)), 200)}")
    elif is_alike(expected, sent) and sent.audio is not None:
        same = common_prefix(expected.audio or b"", sent.audio)
        lines.append(
            f"  Its audio differs from the recorded audio, or goes past its end, after {same:,} bytes or more."
        )
    else:
        lines.append("  differences, as [-recorded-]{+requested+}:")
        lines += [f"    {line}" for line in listing(shown(expected), shown(sent), "frame").lines]
    return "\n".join(lines)


def ruled_out(recording: Recording, number: int, objection: str) -> str:
    rule, _, instance = objection.partition("\n")
    return f"no recording for sent frame {number} of {_title(recording)}\n  {rule}\n  {one_line(instance, 400)}"


def stalled(recording: Recording, expected: Message | None) -> str:
    start = f"the client waits for a frame from {_title(recording)}"
    if expected is None:
        return f"{start}, but the recording is used up."
    return f"{start}, but in the recording it first sent {one_line(as_text(shown(expected)), 200)}"
