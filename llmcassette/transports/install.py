"""All patches. They are installed once, and pass straight through while no cassette is open."""

from .guard import native, sockets, vetting
from .patches import (
    aiohttp,
    dspy,
    event_loops,
    google_auth,
    http_client,
    httpcore,
    httpx,
    litellm,
    login_files,
    openai_agents,
    threads,
    tornado,
    urllib3,
    vcrpy,
)
from .patching import Patches
from .processes import forks, pools
from .tools import routing
from .websocket import websockets_patch

_CLIENTS = (http_client, httpx, httpcore, urllib3, aiohttp, tornado, dspy, litellm, google_auth, websockets_patch)
_OTHERS = (login_files, native, sockets, event_loops, pools, threads, openai_agents)
_TARGETS = [each for patch in (*_CLIENTS, *_OTHERS) for each in patch.TARGETS]
_patches: Patches = Patches([*_TARGETS, *vcrpy.targets(lambda: _patches.patched)])


def install() -> None:
    vetting.install()
    forks.install()
    routing.install()
    _patches.install()
    vcrpy.get_past_stubs(_patches.patched)
