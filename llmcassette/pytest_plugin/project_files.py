"""The files of the project, whichever of them this run was asked to collect."""

import os
from collections.abc import Iterator
from glob import glob
from pathlib import Path

import pytest


def test_files(config: pytest.Config) -> Iterator[str]:
    """Those that a bare `pytest` in the root folder would collect."""
    patterns = [str(config.rootpath / each) for each in config.getini("testpaths")]
    for root in [path for pattern in patterns for path in glob(pattern, recursive=True)] or [str(config.rootpath)]:
        if root.endswith(".py"):
            yield root
        for folder, modules in folders_under(root, config):
            yield from (
                os.path.join(folder, name) for name in modules if _is_among(folder, name, "python_files", config)
            )


def folders_under(root: str, config: pytest.Config) -> Iterator[tuple[str, list[str]]]:
    """Each that pytest would enter, with the names of its Python files."""
    for folder, folders, files in os.walk(root):
        if "pyvenv.cfg" in files or "conda-meta" in folders:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not _is_among(folder, name, "norecursedirs", config)]
        yield folder, [name for name in files if name.endswith(".py")]


def _is_among(folder: str, name: str, setting: str, config: pytest.Config) -> bool:
    return any(map(Path(folder, name).match, config.getini(setting)))
