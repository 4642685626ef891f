"""The three ways in which a feature attaches to a session. `assembly.py` lists the features, in their order.

Each is a base class whose methods do nothing, so a feature overrides only those that it needs. They are called from
any thread. Those that may run a user's function are never called under a lock; the others say so.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, repeat

from ..messages.recording import Recording, Request
from .exchange import Answer, Exchange

Following = Callable[[Exchange], Answer]
Revision = Callable[[Recording], Recording]


class Layer:
    """Stands between the client and the source. It may answer a request itself, or change the answer that follows."""

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        return following(exchange)

    def check_end(self) -> None:
        """For a block that has ended well: reports what it should have done, and has not."""


class Source:
    """Answers the requests that no layer has. A session has one: a cassette's recordings, a script, or the like."""

    def __init__(self) -> None:
        self.replayed: dict[int, Recording] = {}  # what each exchange was answered from, by its number

    def answer(self, exchange: Exchange) -> Answer:
        raise NotImplementedError

    def begin_live(self, exchange: Exchange) -> None:
        """No layer has refused this live call, so it is about to be sent."""

    def end_live(self, exchange: Exchange) -> None:
        """`exchange.received` says how it has ended."""

    def put_back(self, positions: Sequence[int]) -> None:
        """Lets these recordings play once more."""

    def check_end(self) -> None:
        """As for a layer."""

    def save(self, succeeded: bool | None) -> None:
        """`succeeded` is None while the block is still running."""

    def recordings(self) -> list[Recording]:
        """What the cassette holds, or will hold if the block ends well."""
        return []

    def new_recordings(self) -> list[Recording]:
        """Those that this block has made."""
        return []

    def unplayed(self) -> list[Recording]:
        """Those that were there to be replayed, and were not, or not to their end."""
        return []

    @property
    def all_played(self) -> bool:
        return not self.unplayed()


class NotStored(Exception):
    """From `Transform.stored`, for a failure that the next run may not meet. Its message names it."""


class Transform:
    """Translates between this run's values and the file's."""

    # From the file to the client.

    def loaded(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        """Stored recordings as requests are to be matched against them, in the same order."""
        return recordings

    def forms(self, request: Request, exchange: Exchange) -> Iterable[Request]:
        """The ways in which a recording may hold this request, the likeliest first. They are tried until one plays.

        A transform whose `stored` changes requests must give that change here. For a frame, it is called under a lock.
        """
        return (request,)

    def is_meant_for(self, form: Request, recording: Recording) -> bool:
        """False if the form stands for the request only in other recordings. It may be called under a lock."""
        return True

    def objection(self, form: Request, recorded: Request) -> str | None:
        """Why a recording may not answer, although its key matches: a line with the rule, and one with this case.

        It may be called under a lock.
        """
        return None

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        """A loaded recording as the client is to get it. `form` has matched it, unless it is only being looked at.

        It runs in the same hold of the lock as the `objection` that allowed it, so it may note what rules others out.
        """
        return recording

    def rewind(self) -> None:
        """Forgets what has been replayed, since the recordings are to play from their start again."""

    # From the server to the file.

    def stored(self, recording: Recording, exchange: Exchange) -> Recording | None:
        """A live call that has just ended, as the file is to hold it. None leaves it out."""
        return recording

    def revision(self) -> Revision | None:
        """What to do once to the calls stored so far, if later calls have taught it something. Under a lock."""
        return None

    def saved(self, recording: Recording) -> Recording:
        """A stored call as it is written, worked out anew for each save. Under a lock."""
        return recording


class Transforms(Transform):
    """Several as one. The first is nearest to the client and the server, and the last to the file.

    So `forms` and `stored` go through them forwards, and `loaded` and `replayed` backwards.
    """

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self._all = transforms
        # For each request, only those that have something to say are asked.
        self._forming = [each for each in transforms if type(each).forms is not Transform.forms]
        self._choosing = [each for each in transforms if type(each).is_meant_for is not Transform.is_meant_for]
        self._objecting = [each for each in transforms if type(each).objection is not Transform.objection]
        self._replaying = [each for each in transforms if type(each).replayed is not Transform.replayed]

    def loaded(self, recordings: Sequence[Recording]) -> Sequence[Recording]:
        for transform in reversed(self._all):
            recordings = transform.loaded(recordings)
        return recordings

    def forms(self, request: Request, exchange: Exchange) -> Iterable[Request]:
        forms: Iterable[Request] = (request,)
        for transform in self._forming:
            forms = chain.from_iterable(map(transform.forms, forms, repeat(exchange)))
        return forms

    def is_meant_for(self, form: Request, recording: Recording) -> bool:
        return all(transform.is_meant_for(form, recording) for transform in self._choosing)

    def objection(self, form: Request, recorded: Request) -> str | None:
        for transform in self._objecting:
            if objection := transform.objection(form, recorded):
                return objection
        return None

    def replayed(self, recording: Recording, form: Request | None, exchange: Exchange) -> Recording:
        for transform in reversed(self._replaying):
            recording = transform.replayed(recording, form, exchange)
        return recording

    def rewind(self) -> None:
        for transform in self._all:
            transform.rewind()

    def stored(self, recording: Recording, exchange: Exchange) -> Recording | None:
        for transform in self._all:
            result = transform.stored(recording, exchange)
            if result is None:
                return None
            recording = result
        return recording

    def revision(self) -> Revision | None:
        revisions = [revision for transform in self._all if (revision := transform.revision())]

        def revise(recording: Recording) -> Recording:
            for revision in revisions:
                recording = revision(recording)
            return recording

        return revise if revisions else None

    def saved(self, recording: Recording) -> Recording:
        """Backwards, so that a transform gets to see what one that is nearer to the file has put in."""
        for transform in reversed(self._all):
            recording = transform.saved(recording)
        return recording
