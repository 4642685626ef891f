"""The arguments of `use` or `script`, and the session that they mean for a given test."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .assembly import Assembly
from .core import modes
from .core.store import Snapshot
from .core.test_context import TestContext, TestName
from .default_paths import default_location
from .errors import CassetteError
from .options import Options, checked
from .real_files import real_files
from .session_setup import Setup
from .stages.steps.responses import Checked
from .storage.location import Location, StrPath, locate

_SCRIPT = Location("<script>")


class Arguments(NamedTuple):
    path: StrPath | None
    options: Mapping[str, Any]  # from `checked`
    name: TestName | None = None  # what the cassette is named after, if it has no path
    steps: tuple[Checked, ...] | None = None  # of a script

    @classmethod
    def of(cls, path: StrPath | None, options: Mapping[str, object], name: TestName | None = None) -> "Arguments":
        try:
            return cls(path, checked(options), name)
        except CassetteError as error:
            raise CassetteError(f"{path}: {error}" if path else str(error)) from None

    def assembled(self, test: TestContext, mode: modes.Mode | None = None) -> Assembly:
        """`mode` beats all others."""
        of_suite = checked(test.options)
        suite_mode = of_suite.pop("record_mode", None)
        options = Options(**{**of_suite, **self.options})
        if self.steps is not None:
            return Assembly(Setup(options=options, mode="none", test=test, location=_SCRIPT, steps=self.steps))
        mode = mode or options.record_mode or test.run.mode or modes.mode_from_environment() or suite_mode
        mode = mode or test.run.other_mode or modes.default_mode()
        with real_files():
            location = self._location(options, test)
            # Mode `all` needs every recording before its first call.
            loaded = Snapshot() if mode == "off" else location.read() if mode == "all" else location.recall()
            return Assembly(
                Setup(
                    options=options,
                    mode=mode,
                    test=test,
                    location=location,
                    loaded=loaded,
                    has_default_path=self.path is None,
                )
            )

    def _location(self, options: Options, test: TestContext) -> Location:
        if self.path is not None:
            return locate(self.path, options.cassette_library_dir)
        if self.name is None:
            raise CassetteError("use() needs a path, unless it decorates a function or class")
        return default_location(self.name, options.cassette_library_dir, test.run.root)
