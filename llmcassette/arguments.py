"""The arguments of `use` or `script`, and the session that they mean for a given test."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from . import own_modules
from .assembly import Assembly
from .core import modes
from .core.orphans import OrphanGroup
from .core.proof import Proof, proof_for
from .core.store import Snapshot
from .core.test_context import TestContext, TestName
from .default_paths import default_location, may_exist
from .errors import CassetteError
from .options import Options, checked
from .real_files import real_files
from .scrub.names_of_tests import fingerprint_of, safe_test_id
from .session_setup import Setup
from .stages.steps.responses import Checked
from .storage.conflicts import Conflicted, Whose
from .storage.formats.conflict_markers import MergeConflict
from .storage.location import Location, StrPath, locate

_SCRIPT = Location("<script>")
_REPLAYS_ONLY = "--llm-record=none beats the test's own record_mode. To record, run the test without that flag."


class Arguments(Struct, frozen=True):
    path: StrPath | None
    options: Mapping[str, Any]  # from `checked`
    name: TestName | None = None  # what the cassette is named after, if it has no path
    steps: tuple[Checked, ...] | None = None  # of a script
    is_helper: bool = False  # `name` is that of a function which any test may call

    @classmethod
    def of(cls, path: StrPath | None, options: Mapping[str, object], name: TestName | None = None) -> "Arguments":
        own_modules.put_back_if_unloaded(__name__)
        try:
            return cls(path, checked(options), name)
        except CassetteError as error:
            raise CassetteError(f"{path}: {error}" if path else str(error)) from None

    def assembled(self, test: TestContext, mode: modes.Mode | None = None, *, binds_fixtures: bool = True) -> Assembly:
        """`mode` beats all others. It is for a look at the cassette, with no block."""
        own_modules.put_back_if_unloaded(__name__)
        assembly = self._assembled(test, mode)
        # The suite's `bind` is also for cassettes that are no one test's, which have no fixtures.
        if binds_fixtures and mode is None and (test.fixture_value or "bind" in self.options):
            assembly.bind_fixtures()
        return assembly

    def _assembled(self, test: TestContext, mode: modes.Mode | None) -> Assembly:
        of_suite = checked(test.options)
        suite_mode = of_suite.pop("record_mode", None)
        options = Options(**{**of_suite, **self.options})
        if self.steps is not None:
            with real_files():
                return Assembly(Setup(options=options, mode="none", test=test, location=_SCRIPT, steps=self.steps))
        is_for_a_block = mode is None
        is_overruled = test.run.mode == "none" and options.record_mode not in (None, "none")
        own_mode = None if is_overruled else options.record_mode
        mode = mode or own_mode or test.run.mode or modes.mode_from_environment() or suite_mode
        mode = mode or test.run.other_mode or modes.default_mode()
        with real_files():
            location = self._location(options, test)
            proof = proof_for(test, location.path, self._asked_drop()) if is_for_a_block else Proof()
            has_default_path = self.path is None and not self.is_helper
            try:
                loaded, conflict = _loaded(location, mode), None
            except MergeConflict as error:
                may_mend, whose = mode in ("changed", "all"), _whose(test, options, has_default_path=has_default_path)
                conflict = Conflicted(location, whose) if may_mend or location.is_folder else None
                if conflict is None or (conflict.is_own and not may_mend):
                    raise _with_own_remedy(error, test.test_id if has_default_path else None, own_mode) from None
                loaded = conflict.read()
            orphans: Sequence[OrphanGroup] = ()
            if test.orphans and self.name and has_default_path and not (loaded.exists or conflict or mode == "off"):
                orphans = test.orphans(options.cassette_library_dir).likeliest_first(self.name)
            return Assembly(
                Setup(
                    options=options,
                    mode=mode,
                    test=test,
                    location=location,
                    loaded=loaded,
                    has_default_path=has_default_path,
                    orphans=orphans,
                    conflict=conflict,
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


def _loaded(location: Location, mode: modes.Mode) -> Snapshot:
    """Mode `all` needs every recording before its first call."""
    return Snapshot() if mode == "off" else location.read() if mode == "all" else location.recall()


def _with_own_remedy(conflict: MergeConflict, owner: str | None, own_mode: modes.Mode | None) -> CassetteError:
    """Where the command that the file suggests would not do. `owner` is the test that the file is named after."""
    if own_mode:
        return CassetteError(f"{conflict}\nThis block's record_mode beats that, so set it to 'changed' for that run.")
    if owner and owner.partition("[")[0] not in str(conflict):
        return CassetteError(f"{conflict}\nIf that test has become {owner}, give that name in its place.")
    return CassetteError(str(conflict))


def _whose(test: TestContext, options: Options, *, has_default_path: bool) -> Callable[[str | None], Whose]:
    own = test.test_id and safe_test_id(test.test_id, options.filter_sensitive_data)

    def whose(owner: str | None) -> Whose:
        if has_default_path or (own and owner and (owner == own or owner.endswith(fingerprint_of(own)))):
            return Whose.OWN
        return Whose.OTHERS if owner and may_exist(test.run, owner) else Whose.NOBODYS

    return whose
