"""Keeps our modules from being loaded twice. This imports nothing of ours.

`mock.patch.dict(sys.modules)` unloads all that was first imported within it. What we import later would then get second
copies of our modules, which know of no open cassette, and so would let calls go live.
"""

import sys
from types import ModuleType

_PACKAGE = sys.modules[__name__.rpartition(".")[0]]


def put_back_if_unloaded(name: str) -> None:
    """For code that runs often. Its own module's name tells whether there is anything to do."""
    if name not in sys.modules:
        put_back()


def put_back(module: ModuleType = _PACKAGE) -> None:
    """A package still has its modules as attributes."""
    sys.modules.setdefault(module.__name__, module)
    for name, member in [*vars(module).items()]:
        if type(member) is ModuleType and member.__name__ == f"{module.__name__}.{name}":
            put_back(member)
