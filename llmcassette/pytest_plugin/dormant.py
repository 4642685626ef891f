"""Hooks that would slow each test of a suite that does not use us, and so wait until it does."""

import threading

import pytest


class DormantPlugins:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._waiting: list[object] = []
        self._lock = threading.RLock()

    def add(self, plugin: object) -> None:
        self._waiting.append(plugin)

    def wake(self) -> None:
        """For when the suite is seen to use us, which may be within a test, and on any thread."""
        with self._lock:
            waiting, self._waiting = self._waiting, []
            for plugin in waiting:
                self._config.pluginmanager.register(plugin)


DORMANT = pytest.StashKey[DormantPlugins]()
