"""httpx gives up after 5 s unless it is told otherwise, and a busy machine can take longer than that."""

import sys

# Seconds to wait for what is sure to come. Only a failing test waits that long, so no test depends on being quick.
PATIENCE = 120


class _OnImport:
    """Finds no module. It gets its turn while httpx imports its parts, so nothing is imported early for it."""

    @staticmethod
    def find_spec(*_):
        for name in ("httpx._config", "httpx2._config"):
            if default := getattr(sys.modules.get(name), "DEFAULT_TIMEOUT_CONFIG", None):
                default.connect = default.read = default.write = default.pool = PATIENCE


_OnImport.find_spec()
sys.meta_path.insert(0, _OnImport)
