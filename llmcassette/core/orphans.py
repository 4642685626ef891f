"""The cassettes whose tests no longer exist, and which of them a test may have had under another name."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec import Struct

from ..messages.groups import Recordings
from ..messages.recording import Recording
from .test_context import TestName

FIXTURE_PHASES = ("setup", "teardown", "setUpClass", "tearDownClass")  # how the name of a fixture's cassette ends


class Orphan(Struct, frozen=True):
    path: str
    test: TestName  # that it is named after
    recordings: Sequence[Recording]
    is_computed: bool  # its test's cases are, so another machine may have this one


class OrphanGroup:
    """Their recordings are in one list, so that one index serves all the tests that search them."""

    def __init__(self) -> None:
        self.recordings = Recordings()
        self.homes: list[Orphan] = []  # of each recording

    def add(self, orphan: Orphan) -> None:
        self.recordings += orphan.recordings
        self.homes += [orphan] * len(orphan.recordings)


class Orphans:
    def __init__(self, orphans: Iterable[Orphan]) -> None:
        self._groups: defaultdict[Hashable, OrphanGroup] = defaultdict(OrphanGroup)
        for orphan in orphans:
            for trait in _traits(orphan.test):
                self._groups[trait].add(orphan)

    def likeliest_first(self, test: TestName) -> list[OrphanGroup]:
        """The last group holds all that could be this test's."""
        return [self._groups[trait] for trait in _traits(test) if trait in self._groups]


def _traits(test: TestName) -> Iterator[Hashable]:
    """What a rename may have left as it was, from the most to the least."""
    source, names, parameters = test
    yield "name", *names, parameters
    if names[-1] in FIXTURE_PHASES:
        yield "phase", names[-1]
        return
    yield "function", names[-1], parameters
    yield "place", source, *names
    if parameters:
        yield "case", parameters
    yield "test"
