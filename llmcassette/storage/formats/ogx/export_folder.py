"""Writes a folder in which OGX finds recordings."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ....errors import CassetteError
from ....messages.recording import Recording
from ... import disk
from . import export, file_names, sdk_arguments
from .classes import NotHeld


class _File(NamedTuple):
    position: int  # of its recording in the source
    source: str
    answer: bytes  # a digest


@dataclass
class OgxFolder:
    path: str
    dry_run: bool
    check_free: Callable[[str, str], None]  # raises unless this source may replace this file
    _written: dict[str, _File] = field(default_factory=dict)  # by name

    def check(self, *, split: bool) -> None:
        if split:
            raise CassetteError("OGX's files hold one recording each already, so split cannot be combined with it")
        if os.path.isfile(self.path):
            raise CassetteError(f"{self.path}: it is a file, but OGX's recordings need a folder")

    def add(self, source: str, recordings: Sequence[Recording]) -> list[str]:
        """Writes what OGX can hold, and returns a line for each recording that it cannot."""
        files: dict[str, _File] = {}
        contents: dict[str, bytes] = {}
        causes: dict[int, str] = {}
        for position, recording in enumerate(recordings):
            try:
                document = export.document_of(recording)
            except NotHeld as cause:
                causes[position] = str(cause)
                continue
            name = file_names.name_of(sdk_arguments.with_normalized_ids(document))
            answer = hashlib.sha256(json.dumps(document["response"], sort_keys=True).encode()).digest()
            own = files.get(name)
            if own and recordings[own.position].response.status >= 400 and own.answer != answer:
                causes[own.position] = "the call was tried again, and OGX holds only its last outcome"
                del files[name], contents[name]
            earlier = files.get(name) or self._written.get(name)
            if earlier is None:
                files[name] = _File(position=position, source=source, answer=answer)
                contents[name] = json.dumps(document, indent=2).encode() + b"\n"
            elif earlier.answer != answer:
                causes[position] = f"OGX holds one answer to a request, and {earlier.source} has given it another"
        self._write(source, contents)
        self._written |= files
        return [
            f"{source}: recording {at + 1}{_call(recordings[at])}: OGX cannot hold it: {causes[at]}"
            for at in sorted(causes)
        ]

    def _write(self, source: str, files: dict[str, bytes]) -> None:
        paths = {os.path.join(self.path, name): content for name, content in files.items()}
        new = {path: data for path, data in paths.items() if not os.path.isfile(path) or disk.read_bytes(path) != data}
        for path in new:
            self.check_free(source, path)
        if self.dry_run or not new:
            return
        with disk.naming(self.path, "write"):
            os.makedirs(self.path, exist_ok=True)
            with disk.locked(self.path):
                for path, content in new.items():
                    disk.write_atomically(path, content)


def _call(recording: Recording) -> str:
    return f", {recording.request.method} {recording.request.endpoint}" if recording.request.url else ""
