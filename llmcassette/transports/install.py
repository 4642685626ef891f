"""All patches. They are installed once, and pass straight through while no cassette is open."""

from . import guard
from .patches import (
    aiohttp,
    dspy,
    event_loops,
    google_auth,
    http_client,
    httpcore,
    httpx,
    litellm,
    native,
    process_pools,
    sockets,
    threads,
    tornado,
    urllib3,
    vcrpy,
    websockets,
)
from .patching import Patches

_CLIENTS = (http_client, httpx, httpcore, urllib3, aiohttp, tornado, dspy, litellm, google_auth, websockets)
_TARGETS = [
    each for patch in (*_CLIENTS, native, sockets, event_loops, process_pools, threads) for each in patch.TARGETS
]
_patches: Patches = Patches([*_TARGETS, *vcrpy.targets(lambda: _patches.patched)])


def install() -> None:
    guard.install()
    _patches.install()
    vcrpy.get_past_stubs(_patches.patched)
