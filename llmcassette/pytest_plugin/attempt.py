"""One attempt at a test that uses cassettes. Another plugin may make a second after a failure."""

import os
from typing import TYPE_CHECKING

from ..core.proof import Doubt
from ..core.test_context import Proofs
from ..errors import CassetteError
from ..real_files import real_files
from ..storage import disk

if TYPE_CHECKING:
    from ..assembly import Assembly


class Attempt:
    def __init__(self, proofs: Proofs) -> None:
        self.proofs = proofs
        self.closed: list[Assembly] = []

    def end(self, *, has_passed: bool) -> None:
        for proof in self.proofs.values():
            if not has_passed:
                proof.doubt(Doubt.FAILED)
            elif proof.open_blocks:
                proof.doubt(Doubt.ONLY_A_PART)

    def withdraw(self) -> None:
        """Leaves its cassettes as it found them, or the next attempt would replay the answer that made it fail."""
        for assembly in reversed(self.closed):
            assembly.is_withdrawn = True
            try:
                with real_files():
                    _restore(assembly)
            except CassetteError as error:
                assembly.session.warn(str(error))


def _restore(assembly: "Assembly") -> None:
    source, location = assembly.cassette_source, assembly.setup.location
    if source is None or source.saver.on_disk is source.loaded.recordings:
        return
    if assembly.setup.conflict and not location.is_folder:  # the failure has put it back
        return
    location.save(source.saver.on_disk, source.loaded.recordings)
    is_new_file = not source.loaded.exists and os.path.isfile(location.path)
    if is_new_file and not location.read().recordings:
        with disk.naming(location.path, "delete"):
            os.unlink(location.path)
