"""The arguments with which pytest runs just some tests."""

import os
from collections import Counter
from collections.abc import Collection, Iterable

from ..core.test_context import Run


def collects_parts_of_files(options: object, arguments: Iterable[str]) -> bool:
    return getattr(options, "lf", False) or any("::" in argument for argument in arguments)


def selecting(tests: Collection[str], known: Iterable[str], run: Run, *, has_parts_of_files: bool) -> list[str]:
    """A file or function whose tests are all among these is named as a whole. `known` holds the ids of all tests."""

    def selectors(test: str) -> list[str]:
        file, function = test.partition("::")[0], test.partition("[")[0]
        return list(dict.fromkeys([function, test] if has_parts_of_files else [file, function, test]))

    in_suite = Counter(name for test in known for name in selectors(test))
    in_group = Counter(name for test in tests for name in selectors(test))
    widest = (
        next((name for name in selectors(test) if in_suite[name] == in_group[name]), test) for test in sorted(tests)
    )
    return [_from_here(name, run) for name in dict.fromkeys(widest)]


def _from_here(selector: str, run: Run) -> str:
    file, separator, names = selector.partition("::")
    return os.path.relpath(os.path.join(run.root, file), run.here) + separator + names
