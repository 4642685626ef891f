"""`--llm-max-calls`, counted in a file that xdist's workers share."""

import os
import tempfile
from typing import Any

import pytest


class RunBudget:
    def __init__(self, config: pytest.Config, most: int) -> None:
        if most < 0:
            raise pytest.UsageError("--llm-max-calls must be 0 or more")
        self._most = most
        self._path: str = getattr(config, "workerinput", {}).get("llmcassette_budget", "")
        if not self._path:
            descriptor, self._path = tempfile.mkstemp(prefix="llmcassette-budget-")
            os.close(descriptor)
            config.add_cleanup(lambda: os.unlink(self._path))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["llmcassette_budget"] = self._path

    def spend(self) -> str | None:
        with open(self._path, "ab", buffering=0) as file:  # an append is atomic, so its position is this call's number
            file.write(b".")
            is_within = file.tell() <= self._most
        return None if is_within else f"this live call would pass the budget of --llm-max-calls={self._most}."
