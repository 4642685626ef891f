"""The arguments of `use` or `script`, and the session that they mean for a given test."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .assembly import Assembly
from .core import modes
from .core.proof import Proof, proof_for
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
_REPLAYS_ONLY = "--llm-record=none beats the test's own record_mode. To record, run the test without that flag."


class Arguments(NamedTuple):
    path: StrPath | None
    options: Mapping[str, Any]  # from `checked`
    name: TestName | None = None  # what the cassette is named after, if it has no path
    steps: tuple[Checked, ...] | None = None  # of a script
    is_helper: bool = False  # `name` is that of a function which any test may call

    @classmethod
    def of(cls, path: StrPath | None, options: Mapping[str, object], name: TestName | None = None) -> "Arguments":
        try:
            return cls(path, checked(options), name)
        except CassetteError as error:
            raise CassetteError(f"{path}: {error}" if path else str(error)) from None

    def assembled(self, test: TestContext, mode: modes.Mode | None = None) -> Assembly:
        """`mode` beats all others. It is for a look at the cassette, with no block."""
        of_suite = checked(test.options)
        suite_mode = of_suite.pop("record_mode", None)
        options = Options(**{**of_suite, **self.options})
        if self.steps is not None:
            return Assembly(Setup(options=options, mode="none", test=test, location=_SCRIPT, steps=self.steps))
        is_for_a_block = mode is None
        is_overruled = test.run.mode == "none" and options.record_mode not in (None, "none")
        own_mode = None if is_overruled else options.record_mode
        mode = mode or own_mode or test.run.mode or modes.mode_from_environment() or suite_mode
        mode = mode or test.run.other_mode or modes.default_mode()
        with real_files():
            location = self._location(options, test)
            proof = proof_for(test, location.path, self._asked_drop()) if is_for_a_block else Proof()
            # Mode `all` needs every recording before its first call.
            loaded = Snapshot() if mode == "off" else location.read() if mode == "all" else location.recall()
            return Assembly(
                Setup(
                    options=options,
                    mode=mode,
                    test=test,
                    location=location,
                    loaded=loaded,
                    has_default_path=self.path is None and not self.is_helper,
                    own_remedy=_REPLAYS_ONLY if is_overruled else "",
                    proof=proof,
                )
            )

    def _asked_drop(self) -> str | None:
        """The argument that asks for recordings to be dropped. Each cell of a notebook may give its own."""
        if modes.ipython_shell():
            return None
        if (mode := self.options.get("record_mode")) in ("changed", "all"):
            return str(mode)
        return "drop_unused_requests" if self.options.get("drop_unused_requests") else None

    def _location(self, options: Options, test: TestContext) -> Location:
        if self.path is not None:
            return locate(self.path, options.cassette_library_dir)
        if self.name is None:
            raise CassetteError("use() needs a path, unless it decorates a function or class")
        return default_location(self.name, options.cassette_library_dir, test.run.root, options.filter_sensitive_data)
