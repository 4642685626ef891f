"""Record an LLM client's calls once and replay them in tests and notebooks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import own_modules
from .errors import CassetteError, CassetteMiss
from .real_files import real_files

if TYPE_CHECKING:
    from . import steps
    from .cassette import Cassette, script, use
    from .interop.convert import convert
    from .interop.vcr.register import register
    from .marked_tools import tool
    from .matching.ignore_patterns import DATE, TIME, UUID
    from .messages.model_output import Usage
    from .messages.recording import Recording, Request, Response
    from .storage.location import load

__all__ = ["DATE", "TIME", "UUID", "Cassette", "CassetteError", "CassetteMiss", "Recording", "Request", "Response"]
__all__ += ["Usage", "convert", "load", "register", "script", "steps", "tool", "use"]

# pytest imports this package in every run, so each name is loaded on first use.
_HOMES = {
    **dict.fromkeys(("DATE", "TIME", "UUID"), "matching.ignore_patterns"),
    **dict.fromkeys(("Recording", "Request", "Response"), "messages.recording"),
    **dict.fromkeys(("Cassette", "script", "use"), "cassette"),
    "Usage": "messages.model_output",
    "convert": "interop.convert",
    "load": "storage.location",
    "register": "interop.vcr.register",
    "tool": "marked_tools",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        own_modules.put_back()
        if name == "steps":
            with real_files():
                return import_module(".steps", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with real_files():
            value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def __dir__() -> list[str]:
        return list(__all__)


def load_ipython_extension(shell: Any) -> None:
    """Called by `%load_ext llmcassette`."""
    from .notebook import install

    install(shell)
