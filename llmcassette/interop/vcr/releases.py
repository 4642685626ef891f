"""What differs between releases of vcrpy and pytest-recording."""

from typing import Any

from ...stages.hooks.vcrpy_objects import unsupported


def release() -> tuple[int, ...]:
    import vcr

    return tuple(map(int, vcr.__version__.split(".")[:2]))


def borrowed_paths(persister: Any) -> list[str]:
    """The other cassettes that pytest-recording's marker names."""
    if type(persister).__module__.startswith("pytest_recording") and not hasattr(persister, "extra_paths"):
        raise unsupported("pytest-recording", f"{type(persister).__name__}.extra_paths")
    return list(getattr(persister, "extra_paths", ()))
