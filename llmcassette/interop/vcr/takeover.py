"""Makes `use_cassette`, where pytest-recording and pytest-vcr both end, open our cassettes.

It waits for the suite to import vcrpy: doing so earlier is an error under `filterwarnings = error`.
"""

import importlib.util
import os
from collections.abc import Callable
from functools import cached_property
from types import ModuleType, SimpleNamespace
from typing import Any

import pytest
import wrapt

from ...stages.hooks.vcrpy_objects import unsupported
from .change import Change


class Takeover:
    def __init__(self, on_changed_body: Callable[[list[Change]], None]) -> None:
        self._on_changed_body = on_changed_body
        self._to_rewrite: set[str] = set()
        self._patches: pytest.MonkeyPatch | None = pytest.MonkeyPatch()
        wrapt.register_post_import_hook(self._take_contexts, "vcr.cassette")
        wrapt.register_post_import_hook(self._check_recording, "pytest_recording")
        wrapt.register_post_import_hook(self._keep_files, "pytest_recording._vcr")

    def undo(self) -> None:
        if self._patches:
            self._patches.undo()
        self._patches = None  # an import hook cannot be taken back

    @cached_property
    def _context(self) -> Any:
        from .suite.context import context_class

        return context_class(self._on_changed_body, self._to_rewrite)

    def _take_contexts(self, module: ModuleType) -> None:
        def use_arg_getter(cls: type, arg_getter: Any) -> Any:
            return self._context(cls, arg_getter)

        def use(cls: type, /, **options: Any) -> Any:
            return self._context.from_args(cls, **options)

        builder = importlib.import_module("vcr.patch").CassettePatcherBuilder
        build_all = builder.build

        def build(builder: Any) -> Any:
            return (getattr(builder._cassette, "patchers", None) or build_all)(builder)

        if self._patches:
            self._patches.setattr(builder, "build", build)
            self._patches.setattr(module.Cassette, "use_arg_getter", classmethod(use_arg_getter))
            self._patches.setattr(module.Cassette, "use", classmethod(use))

    def _check_recording(self, _: ModuleType) -> None:
        if self._patches and not importlib.util.find_spec("pytest_recording._vcr"):
            raise pytest.UsageError(unsupported("pytest-recording", "pytest_recording._vcr"))

    def _keep_files(self, module: ModuleType) -> None:
        """For `--record-mode=rewrite`, pytest-recording deletes the file, and then asks for `new_episodes`."""
        if self._patches:
            called = getattr(getattr(getattr(module, "use_cassette", None), "__code__", None), "co_names", ())
            if not {"os", "remove"} <= set(called):  # an error would stop one test, and the next would lose its file
                pytest.exit(
                    str(unsupported("pytest-recording", "os.remove in use_cassette")), pytest.ExitCode.USAGE_ERROR
                )
            noting = {"remove": lambda path: self._to_rewrite.add(os.path.abspath(path))}
            self._patches.setattr(module, "os", SimpleNamespace(**vars(os) | noting))
