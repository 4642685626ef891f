"""A replayed call in which the server has questions: sampling, elicitation or roots. Each reply is compared."""

from collections.abc import Callable

from msgspec.structs import replace

from ...core.cassette_source import CassetteSource
from ...core.exchange import Exchange, Turn
from ...matching.request_key import Matcher
from ...matching.sent_frames import as_request
from ...messages.recording import Payload, Recording, Request, Response, seconds_in


class Questions:
    def __init__(self, source: CassetteSource, exchange: Exchange, recording: Recording, matcher: Matcher) -> None:
        self._source, self._exchange, self._recording, self._matcher = source, exchange, recording, matcher
        self._frames = [*recording.response.payloads]  # each gets this run's values when its turn comes
        self._awaited = {frame.data["id"]: at for at, frame in enumerate(self._frames) if frame.direction == "send"}
        self._given = 0  # of the frames
        self.on_difference: Callable[[Request, Request], object] = lambda _recorded, _new: None
        self.on_whole: Callable[[Response], object] = lambda _: None

    @property
    def response(self) -> Response:
        return replace(self._recording.response, payloads=tuple(self._frames[: self._given]))

    def turn(self, recorded: Request, form: Request) -> Turn:
        """All up to the first reply that has yet to come, now that `form` has matched. Under the source's lock."""
        start, self._given = self._given, min(self._awaited.values(), default=len(self._frames))
        due = [at for at in range(start, self._given) if self._frames[at].direction != "send"]
        stored = self._recording.response
        part = replace(stored, payloads=tuple(self._frames[at] for at in due))
        answer = replace(self._recording, request=recorded, response=part)
        frames = self._source.transforms.replayed(answer, form, self._exchange).response.payloads
        for position, frame in zip(due, frames, strict=True):
            self._frames[position] = frame
        delays = tuple(seconds_in(stored.delays[at + 1 : at + 2]) for at in due)
        return Turn(frames, delays, pause=0, breaks=not self._awaited)

    def hear(self, frame: Payload | None) -> Turn | None:
        assert frame
        position = self._awaited.pop(frame.data["id"], None)
        if position is None:  # the recorded call had ended before this reply
            return Turn((), (), pause=0, breaks=False)
        recorded = as_request(self._frames[position], self._recording.request.url)
        reply, self._frames[position] = as_request(frame, self._exchange.request.url), frame
        with self._source.lock:
            forms = self._source.transforms.forms(reply, self._exchange)
            form = next((each for each in forms if self._fits(each, recorded)), None)
            turn = self.turn(recorded, form) if form else None
        if turn is None:
            self.on_difference(recorded, reply)
        elif not self._awaited:
            self.on_whole(self.response)
        return turn

    def _fits(self, form: Request, recorded: Request) -> bool:
        is_equal = self._matcher.key(form).body == self._matcher.key(recorded).body
        return is_equal and not self._source.transforms.objection(form, recorded)

    def end(self) -> None:
        pass
