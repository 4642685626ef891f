"""An uploaded archive is stored as its digest, since no rule for text can see the secrets in it."""

import base64

from msgspec.structs import replace

from .. import json_text
from ..messages.codecs.multipart import Part
from ..messages.recording import Payload, Recording, Request, changed
from ..real_files import real_files
from .archive_kinds import kind_of
from .encodings import base64_runs
from .replace_text import PureFinder, Rewriter, Span, content_of, with_content

_PREFIX = "llmcassette-archive-sha256-"
_HEAD = 356  # digits of base64, which reach past the signature of a tar file
_SHORTEST = 24  # likewise, for the smallest gzip file


def _stand_in_for(archive: bytes) -> str:
    with real_files():
        from .archive_digest import digest_of
    return _PREFIX + digest_of(archive)


@PureFinder
def _in_base64(text: str) -> list[Span]:
    runs = (run for run in base64_runs(text) if len(run.digits) >= _SHORTEST) if len(text) >= _SHORTEST else ()
    return [Span(run.start, run.end, _stand_in_for(run.decoded())) for run in runs if kind_of(run.decoded(_HEAD))]


class Digester:
    """Each method returns its argument itself if that holds no archive."""

    def __init__(self) -> None:
        self._in_text = Rewriter(_in_base64)
        self._whole = 0

    @property
    def count(self) -> int:
        return self._whole + self._in_text.count

    def _stand_in(self, data: bytes) -> str | None:
        if not kind_of(data):
            return None
        self._whole += 1
        return _stand_in_for(data)

    def _part(self, part: Part) -> Part:
        if "text" in part:
            return part | {"text": self._in_text.text(part["text"])}
        if text := self._stand_in(base64.b64decode(part.get("base64", ""))):
            return {name: value for name, value in part.items() if name != "base64"} | {"text": text}
        return part

    def request(self, request: Request) -> Request:
        count = self.count
        if request.encoding == "base64":
            text = self._stand_in(base64.b64decode(request.body))
            return replace(request, json=json_text.raw(text), encoding="text") if text else request
        if request.encoding == "multipart":
            parts = [*map(self._part, request.body)]
            return replace(request, json=json_text.raw(parts)) if self.count > count else request
        body = self._in_text.json(request.json)
        return replace(request, json=body) if self.count > count else request

    def _frame(self, frame: Payload) -> Payload:
        if frame.binary is not None:
            text = self._stand_in(frame.binary)
            return replace(frame, binary=None, text=text) if text else frame
        content = content_of(frame)
        return frame if (new := self._in_text.value(content)) is content else with_content(frame, new)

    def recording(self, recording: Recording) -> Recording:
        count, response = self.count, recording.response
        request, aliases = self.request(recording.request), tuple(map(Digester().request, recording.aliases))
        if response.framing == "websocket":
            frames = (self._frame(each) if each.is_sent_message else each for each in response.payloads)
            response = replace(response, payloads=tuple(frames))
        if self.count == count:
            return recording
        return changed(recording, request=request, response=response, aliases=aliases)
