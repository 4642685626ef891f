"""The arguments of `use`, and the session that they mean for a given test."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .core import modes
from .core.session import Session
from .core.test_context import Place, TestContext
from .default_paths import default_location
from .errors import CassetteError
from .options import checked, options_from
from .real_files import real_files
from .stages.steps.responses import Checked
from .stages.steps.script import ScriptSession
from .storage.location import StrPath, locate
from .storage.snapshot import Snapshot


class Template(NamedTuple):
    path: StrPath | None
    options: Mapping[str, Any]  # from `checked`
    place: Place | None = None  # what the cassette is named after, if it has no path
    steps: tuple[Checked, ...] | None = None  # of a script

    @classmethod
    def of(cls, path: StrPath | None, options: Mapping[str, Any], place: Place | None = None) -> "Template":
        try:
            return cls(path, checked(options), place)
        except CassetteError as error:
            raise CassetteError(f"{path}: {error}" if path else str(error)) from None

    def session(self, test: TestContext, mode: modes.Mode | None = None) -> Session:
        suite = checked(test.options) if test.options else {}
        suite_mode = suite.pop("record_mode", None)
        options = options_from({**suite, **self.options})
        if self.steps is not None:
            return ScriptSession(self.steps, options, test)
        mode = mode or options.record_mode or test.run.mode or modes.mode_from_environment() or suite_mode
        mode = mode or test.run.other_mode or modes.default_mode()
        with real_files():
            if self.path is not None:
                location = locate(self.path, options.cassette_library_dir)
            elif self.place:
                location = default_location(self.place, options.cassette_library_dir, test.run.root)
            else:
                raise CassetteError("use() needs a path, unless it decorates a function or class")
            return Session(
                location, Snapshot() if mode == "off" else location.read(), options, mode, test, self.path is not None
            )
