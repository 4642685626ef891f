"""Recordings as a conversation, for people to read."""

import base64
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from msgspec.structs import replace

from .. import json_paths, json_text
from ..matching.request_key import Matcher
from ..matching.sent_frames import FrameMatcher
from ..messages import mcp, model_output
from ..messages.model_output import Choice, Usage
from ..messages.recording import Recording, Request
from ..messages.render import reason_of
from ..providers import DISPLAY
from ..providers.base import Endpoint
from . import binary, tool_calls
from .frames import shown
from .passages import ROLES, Passage, data_text, of_messages, of_request
from .word_diff import one_line, printable

_COLOURS = {"user": "36", "assistant": "32", "tool call": "33", "tool result": "33", "error": "31"}
_MOST_CONVERSATIONS = 32  # the latest calls, of which another may be the next turn


class ShownCall(NamedTuple):
    title: str
    settings: str
    repeated: int  # passages left out at the start, because an earlier call shows them
    passages: list[Passage]
    usage: Usage


class _Said(NamedTuple):
    """In one call to a model."""

    asked: int  # how many of the passages
    passages: list[Passage]


def shown_calls(recordings: Sequence[Recording], *, prompts: bool = True) -> Iterator[ShownCall]:
    earlier = deque[_Said](maxlen=_MOST_CONVERSATIONS)
    for recording in recordings:
        if mcp.is_routine(recording.request):
            continue
        if tool_calls.is_tool_or_mcp(recording.request):
            yield _shown_tool_call(recording, prompts=prompts)
            continue
        asked, settings = _asked(recording) if prompts else ([], "")
        is_socket = recording.response.framing == "websocket"
        answered = list(_socket_passages(recording, prompts) if is_socket else _answered(recording))
        question = [*map(_respaced, asked)]
        repeated = _repeated(question, earlier)
        request = recording.request
        if request.address.endpoint:
            answer = [_respaced(passage) for passage in answered if passage.role != "reasoning"]
            earlier.append(_Said(len(question), question + answer))
        title = f"{request.method} {request.url}".strip() or "a call without a URL"
        if not recording.replayable:
            title += " (not replayable)"
        if recording.unfinished:
            title += " (unfinished)"
        yield ShownCall(title, settings, repeated, asked[repeated:] + answered, recording.usage)


def _respaced(passage: Passage) -> Passage:
    """A framework may write a call's arguments anew when it sends them back."""
    if passage.role == "tool call":
        name, _, arguments = passage.text.removesuffix(")").partition("(")
        with suppress(ValueError):
            return Passage(passage.role, f"{name}({json_text.canonical(json_text.loads(arguments.encode()))!r})")
    return passage


def _repeated(question: list[Passage], earlier: Sequence[_Said]) -> int:
    """What it shares with the call before it, or with one that it goes on from, as after a sub-agent's calls."""
    most = 0
    for said in earlier:
        shared = 0
        while shared < min(len(said.passages), len(question) - 1) and said.passages[shared] == question[shared]:
            shared += 1
        if said is earlier[-1] or shared > said.asked:
            most = max(most, shared)
    return most


def short_title(request: Request) -> str:
    return tool_calls.title(request) if tool_calls.is_tool_or_mcp(request) else f"{request.method} {request.endpoint}"


def _shown_tool_call(recording: Recording, *, prompts: bool) -> ShownCall:
    asked = tool_calls.asked(recording.request) if prompts else []
    failures = (Passage("error", message) for message in errors(recording))
    title = tool_calls.title(recording.request) + " (unfinished)" * recording.unfinished
    return ShownCall(title, "", 0, [*asked, *tool_calls.answered(recording), *failures], Usage())


def _asked(recording: Recording) -> tuple[list[Passage], str]:
    request, body = recording.request, recording.request.body
    if request.encoding == "multipart":
        parts = ((part.get("name"), _upload(part)) for part in body)
        return [Passage("upload", f"{name}: {value}") for name, value in parts], ""
    if not request.address.endpoint or not isinstance(body, dict):
        if body is None:
            return [], ""
        return [Passage("request", data_text(binary.without_base64(body, is_base64=request.encoding == "base64")))], ""
    body = {name: value for name, value in body.items() if name not in ROLES}
    if tools := list(json_paths.strings(body, *DISPLAY.tool_names)):
        body = {name: value for name, value in body.items() if name != "toolConfig"} | {"tools": tools}
    settings = {"model": request.model or None} | dict(sorted(body.items()))
    return of_request(request), "  ".join(
        f"{name}={data_text(value)}" for name, value in settings.items() if value is not None
    )


def _upload(part: dict[str, str]) -> str:
    if "base64" not in part:
        return part.get("filename") or data_text(part.get("text", ""))
    content = binary.described(base64.b64decode(part["base64"]), part.get("content_type", ""))
    return f"{part.get('filename', '')} {content}".strip()


def errors(recording: Recording) -> Iterator[str]:
    response = recording.response
    paths = ("error.message", "error", "response.error.message")
    if response.status >= 400 or not response.status:
        detail = next(json_paths.strings(response.body, *paths, "message"), None) or data_text(response.body or "")
        yield f"{response.status or 'failed'} {reason_of(response)}: {detail}"
    elif recording.request.address.endpoint:
        for payload in response.payloads:
            data = payload.data if payload.json else None
            is_error = payload.event == "error" or ":exception-type" in (payload.headers or ())
            message_paths = (*paths, "message") if is_error else paths
            if message := next(json_paths.strings(data, *message_paths), None):
                yield message
    if error := response.error:
        yield f"the response ended early ({error.kind}) {error.message}".strip()


def _attachments(recording: Recording) -> list[dict[str, Any]]:
    """What an answer holds beside text and tool calls, each once."""
    found = {}
    for document in recording.response.documents():
        for path in DISPLAY.attachments:
            for parent, name in json_paths.places(document, path):
                for item in parent[name] if isinstance(parent[name], list) else filter(None, [parent[name]]):
                    found[json_text.canonical([name, item])] = {name: item}
    return list(found.values())


def _answered(recording: Recording) -> Iterator[Passage]:
    choices, failures = recording.choices, list(errors(recording))
    for choice in choices:
        yield from _choice_passages(choice)
    if choices:
        yield from (Passage("attachment", data_text(each)) for each in _attachments(recording))
    body = recording.response.body
    if not choices and 0 < recording.response.status < 400 and not (failures and recording.request.address.endpoint):
        vectors = json_paths.values(body, "data.*.embedding") or json_paths.values(body, "embeddings.*")
        if vectors:
            yield Passage("response", f"<{len(vectors)} embeddings>")
        elif recording.response.is_streaming:
            yield Passage("response", "\n".join(map(data_text, body)))
        else:
            yield Passage("response", f"{recording.response.status} {'' if body is None else data_text(body)}".strip())
    yield from (Passage("error", message) for message in failures)


def _socket_passages(recording: Recording, prompts: bool) -> Iterator[Passage]:
    """A WebSocket's frames in their order. Those that the model's words come in are shown as these words."""
    request, response, endpoint = recording.request, recording.response, recording.request.address.endpoint
    socket = endpoint.socket if endpoint else None
    said: list[Any] = []
    for direction, run in groupby(response.payloads, lambda frame: frame.direction):
        frames = [*run]
        messages = [frame for frame in frames if frame.event != "close"]
        if direction == "send":
            for message in FrameMatcher(Matcher()).joined(messages, request.url) if prompts else ():
                view = shown(message)
                passages = [*of_messages(json_paths.first(view, *socket.prompts), "user")] if socket else []
                yield from passages or [Passage("sent", data_text(view))]
        elif endpoint and socket:
            part = replace(recording, response=replace(response, payloads=tuple(messages), error=None))
            said += part.response.documents()
            # An answer stays in one piece, though the client may send while it comes.
            if any(each.tool_calls for each in part.choices) or any(map(socket.ends_turn, said)):
                yield from _spoken(endpoint, said)
                said = []
            yield from (Passage("error", message) for message in errors(part))
        else:
            yield from (Passage("received", data_text(frame.data)) for frame in messages)
        if frames[-1].event == "close":
            if endpoint:
                yield from _spoken(endpoint, said)
            said = []
            side = "client" if direction == "send" else "server"
            code, reason = (json_paths.first(frames[-1].data, name) for name in ("code", "reason"))
            yield Passage("closed", f"by the {side}: {code} {reason or ''}".strip())
    if endpoint:
        yield from _spoken(endpoint, said)
    if response.error:
        yield Passage("error", response.error.message or response.error.kind)


def _spoken(endpoint: Endpoint, documents: list[Any]) -> Iterator[Passage]:
    for choice in model_output.choices(endpoint, documents):
        yield from _choice_passages(choice)
    count = sum(len(endpoint.socket.audio(each)) for each in documents) if endpoint.socket else 0
    if count:
        yield Passage("attachment", f"<audio in {count:,} frames>")


def _choice_passages(choice: Choice) -> Iterator[Passage]:
    if choice.reasoning:
        yield Passage("reasoning", choice.reasoning)
    if choice.text:
        yield Passage("assistant", choice.text)
    yield from (Passage("tool call", call) for call in choice.tool_calls)


def tokens(usage: Usage) -> str:
    return f"{usage.input_tokens:,} in, {usage.output_tokens:,} out, {usage.total_tokens:,} total"


def lines(recordings: Sequence[Recording], *, colour: bool = False, prompts: bool = True) -> Iterator[str]:
    def painted(text: str, code: str) -> str:
        return f"\x1b[{code}m{printable(text)}\x1b[0m" if colour else printable(text)

    for position, call in enumerate(shown_calls(recordings, prompts=prompts)):
        if position:
            yield ""
        yield painted(f"== {call.title}", "1")
        if call.settings:
            yield painted(call.settings, "2")
        if call.repeated:
            yield painted(f"(earlier turns, as above: {call.repeated})", "2")
        for role, text in call.passages:
            yield painted(f"{role}:", _COLOURS.get(role, "35")) + " " + printable(text).replace("\n", "\n    ")
        if call.usage.total_tokens:
            yield painted(f"tokens: {tokens(call.usage)}", "2")


def tree_lines(cassettes: Mapping[str, Sequence[Recording]], *, colour: bool = False) -> Iterator[str]:
    """Each cassette under its name, and its test's. A lone cassette without a name has no heading."""
    for position, (name, recordings) in enumerate(cassettes.items()):
        if name or len(cassettes) > 1:
            test, *others = {recording.test_id for recording in recordings}
            heading = one_line(f"# {name or './'}" + (f" ({test})" if test and not others else ""), 400)
            if position:
                yield ""
            yield f"\x1b[1;4m{heading}\x1b[0m" if colour else heading
        yield from lines(recordings, colour=colour)
