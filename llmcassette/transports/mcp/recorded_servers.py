"""A cassette's recordings as MCP requests are matched against them, grouped by their server."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ... import json_paths
from ...core.playlist import Playlist
from ...matching.request_key import DEFAULT_ASPECTS, Matcher
from ...messages import mcp
from ...messages.groups import positions_by
from ...messages.recording import Recording, Request
from ...messages.url import LOOPBACK
from .link import PLACE
from .old_recordings import PLUMBING, in_new_form


class _ServerKeys(Struct, frozen=True):
    matcher: Matcher

    def __call__(self, recording: Recording) -> list[bytes]:
        return [self.of(recording.request)] if mcp.is_mcp(recording.request) else []

    def of(self, request: Request) -> bytes:
        return self.matcher.key(Request("POST", re.sub(r"^(mcp://[^/]*)[^?]*", r"\1", request.url))).head


class Instance(NamedTuple):
    """What does not count in matching, yet tells two servers of one cassette apart."""

    port: int | None  # on loopback
    place: str  # a digest of the paths that a command has lost

    @classmethod
    def of(cls, request: Request) -> "Instance":
        port = request.address.port if request.address.site == LOOPBACK else None
        return cls(port, request.header_digests.get(PLACE, ""))

    def given_to(self, request: Request) -> Request:
        url = re.sub(r"^(mcp://[^/]*:)\d+", rf"\g<1>{self.port}", request.url) if self.port else request.url
        digests = request.header_digests | ({PLACE: self.place} if self.place else {})
        return replace(request, url=url, header_digests=digests)


class RecordedServers:
    def __init__(self, loaded: Playlist) -> None:
        """`match_on` is about HTTP, and does not apply. A path in `ignore` may start with `params.`, as on the wire."""
        rules, ignored = loaded.rules, loaded.matcher.ignored_paths
        ignored = tuple(dict.fromkeys([*ignored, *(path.removeprefix("params.") for path in ignored)]))
        matcher = replace(loaded.matcher, aspects=DEFAULT_ASPECTS, ignored_paths=ignored)
        self.loaded, self.recordings = loaded, in_new_form(loaded.recordings)
        self.playlist = Playlist(self.recordings, replace(rules, matcher=matcher, accepts=None), loaded.played)
        self._keys = _ServerKeys(matcher)

    def positions_at(self, forms: Iterable[Request]) -> list[int]:
        """Of the recordings of a request's server. If the running test has any of its own, then only those."""
        by_server = positions_by(self._keys, self.recordings)
        positions = next(filter(None, (by_server.get(self._keys.of(form)) for form in forms)), [])
        return [at for at in positions if self.recordings[at].test_id == self.playlist.rules.test_id] or positions

    def is_old(self, position: int) -> bool:
        return self.recordings[position] is not self.loaded.recordings[position]

    def method_at(self, position: int) -> str:
        return mcp.method_of(self.recordings[position].request)

    def calls_among(self, positions: Iterable[int]) -> list[int]:
        return [at for at in positions if self.method_at(at) not in (*mcp.ROUTINE, PLUMBING)]

    def current(self, answers: Sequence[int], at_server: Sequence[int]) -> int:
        """Of the recordings of a handshake or a listing, the one that held at this point of the recorded run.

        A client may ask more or less often than it did then, so the calls that have been played say where we are.
        """
        played, calls = self.playlist.played, self.calls_among(at_server)
        reached = max((at for at in calls if at in played), default=-1)
        next_call = min((at for at in calls if at > reached), default=len(self.recordings))
        now = [at for at in answers if reached < at < next_call]
        if unplayed := [at for at in now if at not in played]:
            return unplayed[0]
        return max((at for at in answers if at < next_call), default=answers[0])

    def replayed_actions(self, at_server: Collection[int]) -> list[str]:
        """The tools whose calls have been replayed, except those that say that they change nothing."""
        listings = [self.recordings[at].response.documents() for at in at_server if self.method_at(at) == "tools/list"]
        tools = json_paths.objects(listings, "*.*.result.tools.*")
        harmless = {tool.get("name") for tool in tools if json_paths.first(tool, "annotations.readOnlyHint") is True}
        played = (at for at in at_server if at in self.playlist.played and self.method_at(at) == "tools/call")
        names = (name for at in played for name in json_paths.strings(self.recordings[at].request.body, "name"))
        return [name for name in dict.fromkeys(names) if name not in harmless]
