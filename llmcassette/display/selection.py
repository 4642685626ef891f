"""The arguments with which pytest runs just some tests."""

import os
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from ..core.test_context import Run


def collects_parts_of_files(options: object, arguments: Iterable[str]) -> bool:
    return getattr(options, "lf", False) or any("::" in argument for argument in arguments)


def selecting(tests: Collection[str], known: Iterable[str], run: Run, *, has_parts_of_files: bool) -> list[str]:
    """A file or function whose tests are all among these is named as a whole. `known` holds the ids of all tests."""

    @cache
    def is_known_whole(file: str) -> bool:
        """Of a part of a file, pytest sees the functions, but does not look into the other classes."""
        with suppress(OSError):
            return not has_parts_of_files or b"class " not in Path(run.root, file).read_bytes()
        return False

    def selectors(test: str) -> list[str]:
        file, function = test.partition("::")[0], test.partition("[")[0]
        return list(dict.fromkeys([file, function, test] if is_known_whole(file) else [function, test]))

    in_suite = Counter(name for test in known for name in selectors(test))
    in_group = Counter(name for test in tests for name in selectors(test))
    widest = (
        next((name for name in selectors(test) if in_suite[name] == in_group[name]), test) for test in sorted(tests)
    )
    return [_from_here(name, run) for name in dict.fromkeys(widest)]


def _from_here(selector: str, run: Run) -> str:
    file, separator, names = selector.partition("::")
    return os.path.relpath(os.path.join(run.root, file), run.here) + separator + names
