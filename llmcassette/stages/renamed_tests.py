"""A test with no cassette takes over the one that it had under its old name, which it knows by its first request."""

import os
import shlex
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ..core.cassette_source import CassetteSource
from ..core.exchange import Answer, Exchange
from ..core.interfaces import Following, Layer
from ..core.orphans import Orphan, OrphanGroup
from ..core.playlist import Playlist
from ..core.problems import Problems
from ..display.miss_message import Cause, explained
from ..errors import CassetteMiss
from ..matching.index import Index
from ..matching.request_key import respelled_key
from ..messages.recording import Recording, Request, changed
from ..real_files import real_files
from ..scrub.names_of_tests import shown_in_file_name
from ..storage import disk
from ..storage.location import Location

_MOST_NAMED = 10


class _Match(NamedTuple):
    orphan: Orphan
    playable: Sequence[Recording]  # as `Transform.loaded` gives them


class TakeOverCassette(Layer):
    def __init__(
        self,
        groups: Sequence[OrphanGroup],
        source: CassetteSource,
        location: Location,
        problems: Problems,
        *,
        shown: Callable[[Request], Request],
        id_to_store: Callable[[], str | None],
        here: str,
    ) -> None:
        """`shown` takes the secrets out of a request. `here` is the folder in which the user types commands."""
        self._groups, self._source, self._location, self._problems = groups, source, location, problems
        self._shown, self._id_to_store, self._here = shown, id_to_store, here
        self._lock = threading.Lock()
        self._is_settled = False
        self.news: list[str] = []  # for the run's summary

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        __tracebackhide__ = True
        if not self._is_settled:
            try:
                self._settle(exchange)
            except Exception as error:  # an SDK would report it as a connection error
                self._problems.fail_with(error)
        return following(exchange)

    def _settle(self, exchange: Exchange) -> None:
        __tracebackhide__ = True
        forms = [*self._source.transforms.forms(exchange.request, exchange)]
        in_each_group = ([*islice(self._matches(group, forms), _MOST_NAMED)] for group in self._groups)
        matches = next(filter(None, in_each_group), [])
        if matches and not self._source.may_record:
            self._problems.fail_with(self._miss(exchange.request, [each.orphan for each in matches]))
        with self._lock, real_files():
            if self._is_settled:  # another thread's request was the first
                return
            if len(matches) == 1:
                self._take(matches[0])
            elif matches:
                paths = ", ".join(self._from_here(each.orphan.path) for each in matches)
                own = self._from_here(self._location.path)
                self.news.append(f"recorded {own} anew and moved nothing, since its old name could be any of {paths}")
            self._is_settled = True

    def _matches(self, group: OrphanGroup, forms: Sequence[Request]) -> Iterator[_Match]:
        seen = set()
        for position in self._with_equal_key(group, forms):
            orphan = group.homes[position]
            if orphan.path not in seen:
                seen.add(orphan.path)
                with real_files():  # again, since another test or worker may have taken it
                    recordings = Location(orphan.path).read().recordings
                playable = self._source.transforms.loaded(recordings)
                if self._would_play(Playlist(playable, self._source.playlist.rules), forms):
                    yield _Match(orphan, playable)

    def _with_equal_key(self, group: OrphanGroup, forms: Sequence[Request]) -> Iterator[int]:
        """The group is searched as it is stored, with placeholders for the values of `filter_sensitive_data`."""
        matcher = self._source.playlist.matcher
        index = Index(group.recordings, matcher, respells=True)
        for form in (*forms, *map(self._shown, forms)):
            yield from index.with_key(respelled_key(matcher.key(form), form))

    def _would_play(self, playlist: Playlist, forms: Sequence[Request]) -> bool:
        is_meant_for = self._source.transforms.is_meant_for
        return any(is_meant_for(form, choice.recording) for form in forms for choice in playlist.choices(form))

    def _take(self, match: _Match) -> None:
        old, new = match.orphan.path, self._location.path
        with disk.naming(old, "move"):
            os.makedirs(os.path.dirname(new), exist_ok=True)
            try:
                (shutil.copy if match.orphan.is_computed else os.rename)(old, new)
            except FileNotFoundError:  # of two workers that rename it, only one succeeds
                return
        disk.remove_if_empty(os.path.dirname(old))
        self._store_own_id()
        self._source.take_over(self._location.read(), match.playable)
        paths = f"{self._from_here(old)} to {self._from_here(new)}"
        if match.orphan.is_computed:
            self.news.append(f"copied {paths}: its test's cases are computed. Delete it if no machine has the old case")
        else:
            self.news.append(f"moved {paths}: its test was renamed")

    def _store_own_id(self) -> None:
        """Unless a parameter could be a credential, which only a later call might reveal."""
        test_id = self._id_to_store()
        if test_id and shown_in_file_name(test_id) == test_id:
            before = self._location.read().recordings
            self._location.save(before, [changed(each, test_id=test_id) for each in before])

    def _miss(self, request: Request, orphans: Sequence[Orphan]) -> CassetteMiss:
        paths = [self._from_here(each.path) for each in orphans]
        details = [f"The cassette does not exist. This request is in {path}, whose test is gone." for path in paths]
        which = "If this test was renamed" if len(paths) == 1 else "If this test was one of those"
        advice = [f"{which}, move its cassette:", *(f"  {self._command(path)}" for path in paths)]
        cause = Cause("renamed", ["They seem to have been renamed. A mode that records moves their old cassettes."])
        if len(paths) > 1:
            cause = Cause("renamed, ambiguous", ["They seem to have been renamed, but several old cassettes fit."])
        return CassetteMiss(explained(self._shown(request), self._location.path, details, advice, cause))

    def _command(self, old: str) -> str:
        new = self._from_here(self._location.path)
        move = shlex.join(["git", "mv", old, new])
        with real_files():
            has_folder = os.path.isdir(os.path.dirname(self._location.path))
        return move if has_folder else f"mkdir -p {shlex.quote(os.path.dirname(new))} && {move}"

    def _from_here(self, path: str) -> str:
        return os.path.relpath(path, self._here)
