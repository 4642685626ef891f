"""Writes a folder in which OGX finds recordings."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ....messages.recording import Recording
from ... import disk
from . import export, file_names, sdk_arguments
from .classes import NotHeld


@dataclass
class OgxFolder:
    path: str
    dry_run: bool
    check_free: Callable[[str, str], None]  # raises unless this source may replace this file
    _written: dict[str, tuple[bytes, str]] = field(default_factory=dict)  # each name's answer as a digest, and source

    def add(self, source: str, recordings: Sequence[Recording]) -> list[str]:
        """Writes what OGX can hold, and returns a line for each recording that it cannot."""
        files: dict[str, tuple[int, bytes, bytes]] = {}  # position, digest of the answer, content
        causes: dict[int, str] = {}
        for position, recording in enumerate(recordings):
            try:
                document = export.document_of(recording)
            except NotHeld as cause:
                causes[position] = str(cause)
                continue
            name = file_names.name_of(sdk_arguments.with_normalized_ids(document))
            answer = hashlib.sha256(json.dumps(document["response"], sort_keys=True).encode()).digest()
            if name in files and recordings[files[name][0]].response.status >= 400 and files[name][1] != answer:
                causes[files.pop(name)[0]] = "the call was tried again, and OGX holds only its last outcome"
            earlier, its_source = (files[name][1], source) if name in files else self._written.get(name, (None, ""))
            if earlier is None:
                files[name] = position, answer, json.dumps(document, indent=2).encode() + b"\n"
            elif earlier != answer:
                causes[position] = f"OGX holds one answer to a request, and {its_source} has given it another"
        self._write(source, {name: content for name, (_, _, content) in files.items()})
        self._written |= {name: (answer, source) for name, (_, answer, _) in files.items()}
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
