"""Converts cassettes from other recorders' formats, and to vcrpy's and OGX's, one file at a time."""

import gzip
import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from msgspec.structs import replace

from ..errors import CassetteError, unknown
from ..matching.volatile_fields import Normalizer, with_few_headers
from ..messages.recording import Recording, changed
from ..scrub import environment
from ..scrub.block_secrets import BlockSecrets
from ..scrub.scrubber import Scrubber
from ..storage import conversion_note, disk, file, folder, tree
from ..storage.formats import detect, vcrpy_format, writer
from ..storage.formats.ogx import sdk_arguments, vertex
from ..storage.formats.ogx.export_folder import OgxFolder
from ..storage.formats.reader import NotARecording
from ..storage.formats.whole_file import Layout, data_of, with_shared_body
from ..storage.location import VCRPY_SUFFIX, Location, StrPath
from . import unplayable

FORMATS = ("llmcassette", "vcrpy", "ogx")
_SPLIT_FILE = re.compile(r"\d{4,9}-.*-[0-9a-f]{10}\.json")


@dataclass
class Report:
    converted: list[tuple[str, str]] = field(default_factory=list)  # source and destination
    skipped: list[str] = field(default_factory=list)  # each a path and its cause
    failed: list[str] = field(default_factory=list)
    recordings: int = 0
    secrets: int = 0
    warnings: list[str] = field(default_factory=list)  # of recordings that were written, but could never replay


class _Skipped(CassetteError):
    pass


def convert(
    source: StrPath,
    destination: StrPath,
    to: Literal["llmcassette", "vcrpy", "ogx"] = "llmcassette",
    *,
    split: bool = False,
    normalize: bool = False,
    dry_run: bool = False,
    force: bool = False,
) -> Report:
    """Converts a file, or mirrors a tree. If a file fails, `CassetteError` is raised after the rest are done."""
    report = Conversion(
        os.fsdecode(source),
        os.fsdecode(destination),
        to,
        split=split,
        normalize=normalize,
        dry_run=dry_run,
        force=force,
    ).run()
    for warning in report.warnings:
        warnings.warn(f"llmcassette: {warning}", stacklevel=2)
    if report.failed:
        raise CassetteError("\n".join(report.failed))
    return report


@dataclass
class Conversion:
    source: str
    destination: str
    to: str
    _: KW_ONLY
    split: bool
    normalize: bool
    dry_run: bool
    force: bool

    def run(self, progress: Callable[[int, int, str], None] = lambda *_: None) -> Report:
        if self.to not in FORMATS:
            raise unknown("format", str(self.to), list(FORMATS))
        if self.split and self.to == "vcrpy":
            raise CassetteError("vcrpy has no folder cassettes, so split cannot be combined with it")
        report = Report()
        ogx_folder = OgxFolder(self.destination, self.dry_run, self._check_free)
        if self.to == "ogx":
            ogx_folder.check(split=self.split)
        jobs = list(self._jobs(report.skipped.append))
        sharers = Counter(_place(destination) for _, destination in jobs)
        written: dict[str, str] = {}
        for done, (source, destination) in enumerate(jobs):
            progress(done, len(jobs), source)
            left_out: list[str] = []
            try:
                in_place = self._is_in_place(source, destination) and sharers[_place(destination)] == 1
                recordings, secrets = self._recordings(source, in_place=in_place)
                with disk.naming(source):
                    if self.to == "ogx":
                        left_out = ogx_folder.add(source, recordings)
                    elif other := written.get(_place(destination)):
                        raise CassetteError(f"{destination} is the destination of {other} already")
                    elif in_place and not self._is_another_source(destination):
                        self._write(recordings, destination)
                    else:
                        self._skip_if_recorded_again(source, destination, recordings)
                        self._check_free(source, destination)
                        self._write(recordings, destination)
            except _Skipped as cause:
                report.skipped.append(str(cause))
            except CassetteError as cause:
                report.failed.append(str(cause))
            else:
                written[_place(destination)] = source
                report.skipped += left_out
                if not left_out or len(left_out) < len(recordings):
                    report.converted.append((source, destination))
                report.recordings += len(recordings) - len(left_out)
                report.secrets += secrets
                if self.to != "ogx":
                    report.warnings += unplayable.warnings_for(source, recordings)
        return report

    def _jobs(self, passed_over: Callable[[str], object]) -> Iterator[tuple[str, str]]:
        if self.to == "ogx":  # OGX looks in one folder, so a tree is not mirrored
            yield from ((source, self.destination) for source in tree.files_under(self.source, passed_over))
            return
        suffix = "" if self.split else ".yaml" if self.to == "vcrpy" else ".json"
        is_tree = os.path.isdir(self.source)
        if is_tree and self.to == "vcrpy" and VCRPY_SUFFIX.search(self.destination):  # one folder cassette
            for path in tree.files_under(self.source, passed_over):
                if os.path.dirname(os.path.relpath(path, self.source)) or not folder.is_member(os.path.basename(path)):
                    passed_over(f"{path}: it is no part of the folder cassette")
            yield self.source, self.destination
            return
        if is_tree and os.path.isfile(self.destination):
            raise CassetteError(f"{self.destination}: it is a file, but a tree needs a folder as its destination")
        into_folder = not self.split and (os.path.isdir(self.destination) or self.destination.endswith(("/", os.sep)))
        sources = tree.files_under(self.source, passed_over)
        if is_tree and self.to == "vcrpy":  # what `split` wrote goes back into one file
            sources = iter(dict.fromkeys(map(self._folder_if_split, sources)))
        for source in sources:
            if is_tree or into_folder:
                name = os.path.relpath(
                    source, os.path.join(source, os.pardir) if source == self.source else self.source
                )
                yield source, os.path.join(self.destination, tree.stem(name) + suffix)
            else:
                has_suffix = os.path.splitext(self.destination)[1]
                yield source, self.destination if has_suffix else self.destination + suffix

    def _folder_if_split(self, path: str) -> str:
        parent, name = os.path.split(path)
        if not _SPLIT_FILE.fullmatch(name):
            return path
        return self.source if os.path.samefile(parent, self.source) else parent

    def _is_in_place(self, source: str, destination: str) -> bool:
        return self.to == "llmcassette" and not self.split and os.path.abspath(source) == os.path.abspath(destination)

    def _is_in_source(self, path: str) -> bool:
        root = os.path.realpath(self.source)
        return os.path.realpath(path) == root or os.path.realpath(path).startswith(os.path.join(root, ""))

    def _recordings(self, source: str, *, in_place: bool) -> tuple[list[Recording], int]:
        if os.path.isdir(source):
            recordings = list(folder.read(source, cache=False).recordings)
        else:
            with disk.naming(source):
                recordings = self._read(source, in_place=in_place)
        secrets = 0
        normalizer, variables = Normalizer(), environment.secrets()
        for position, (recording, found) in enumerate(BlockSecrets().all_stored(recordings)):
            has_no_url = not recording.replayable or recording.request.url.startswith(vertex.ANYWHERE)
            if has_no_url and recording.source and self.to == "vcrpy" and recording.request.json:
                raise CassetteError(f"{source}: recording {position + 1} has no HTTP form, so vcrpy cannot hold it")
            scrubber = Scrubber(variables)
            recording = recording if recording.replayable else scrubber.recording(recording)
            if (extra := scrubber.value(recording.extra)) is not recording.extra:
                recording = changed(recording, extra=extra)
            secrets += found + scrubber.secrets
            if (
                recording.source
                and recording.replayable
                and (unread := sdk_arguments.secrets_left_out(bytes(recording.source)))
            ):
                recording, secrets = changed(recording), secrets + unread
            if self.normalize and recording.replayable:
                response = with_few_headers(recording.request, recording.response)
                request = (
                    replace(recording.request, headers={}) if not recording.facts.knows_headers else recording.request
                )
                recording = normalizer(replace(recording, request=request, response=response))
            recordings[position] = recording
        return [*map(normalizer.revised, recordings)] if normalizer.taken_back else recordings, secrets

    def _read(self, source: str, *, in_place: bool) -> list[Recording]:
        in_tree = source != self.source
        try:
            contents = detect.read(disk.read_bytes(source))
        except NotARecording as cause:
            if in_tree and not VCRPY_SUFFIX.search(source):
                raise _Skipped(str(cause)) from None
            raise
        if contents.is_blank:
            raise (_Skipped if in_tree else CassetteError)("it is empty")
        is_alike = self.to != "ogx" and contents.is_foreign == (self.to == "vcrpy")
        if in_place and is_alike:
            if not _would_gain_references(contents.recordings):
                raise _Skipped("it has llmcassette's format already")
            if not self.force:
                raise _Skipped("it has llmcassette's format already; --force writes its repeated parts once, in place")
        elif in_tree and is_alike and self._is_in_source(self.destination):
            raise _Skipped(f"it has {self.to}'s format already")
        if contents.is_foreign and self.to == "llmcassette":
            return conversion_note.noted(contents.recordings, conversion_note.digest_of(source))
        return contents.recordings

    def _skip_if_recorded_again(self, source: str, destination: str, recordings: list[Recording]) -> None:
        """As `--llm-vcr` does, beside the source. The advice to use `--force` would lose those recordings."""
        is_beside = os.path.abspath(destination) == tree.stem(os.path.abspath(source)) + ".json"
        if self.force or not is_beside or not os.path.isfile(destination) or self._is_another_source(destination):
            return
        present = detect.read(disk.read_bytes(destination))
        if not present.recordings or present.is_foreign:
            return
        if why := conversion_note.why_outdated(source, destination, present.recordings):
            raise CassetteError(f"{why.replace(source, 'it', 1)}; use --force to overwrite that, or delete this file")
        calls = [[(each.request, each.response) for each in side] for side in (present.recordings, recordings)]
        if calls[0] != calls[1]:
            raise _Skipped(f"{destination} holds newer recordings, and replays in its place")

    def _check_free(self, source: str, destination: str) -> None:
        if not os.path.lexists(destination) or (
            self.split and os.path.isdir(destination) and not os.listdir(destination)
        ):
            return
        is_file = os.path.isfile(destination)
        if (is_file and os.path.samefile(source, destination)) or (is_file and self._is_another_source(destination)):
            raise CassetteError(f"its destination {destination} is a source, and those are never changed")
        if (
            self.split
            and not is_file
            and not all(map(_SPLIT_FILE.fullmatch, filter(folder.is_member, os.listdir(destination))))
        ):
            raise CassetteError(f"{destination} holds other cassettes, which a folder cassette there would replace")
        if not self.force:
            raise CassetteError(f"{destination} exists already; use --force to overwrite it")

    def _is_another_source(self, path: str) -> bool:
        if not self._is_in_source(path):
            return False
        try:
            contents = detect.read(disk.read_bytes(path))
        except CassetteError:
            return True
        return not contents.is_blank and contents.is_foreign != (self.to == "vcrpy")

    def _write(self, recordings: list[Recording], destination: str) -> None:
        if self.to == "vcrpy":
            self._write_for_vcrpy(recordings, destination)
            return
        recordings = [*map(writer.with_text if self.split else with_shared_body, recordings)]
        if not self.dry_run:
            Location(os.path.abspath(destination), is_folder=self.split).overwrite(recordings)
        elif not self.split:
            data_of(recordings)  # it may be past a limit

    def _write_for_vcrpy(self, recordings: list[Recording], destination: str) -> None:
        from ..storage.formats.yaml_text import dump_yaml

        data = dump_yaml(vcrpy_format.document_of(recordings))
        if not self.dry_run:
            file.overwrite(destination, gzip.compress(data, mtime=0) if destination.lower().endswith(".gz") else data)


def _place(path: str) -> str:
    return os.path.abspath(path).lower()


def _would_gain_references(recordings: list[Recording]) -> bool:
    layout, sharing = Layout(), [*map(with_shared_body, recordings)]
    layout.data(sharing)
    pairs = zip(recordings, sharing, strict=True)
    return layout.has_references and any(new.source != old.source for old, new in pairs)
