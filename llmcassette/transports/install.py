"""Patches on HTTP clients. They are installed once, and pass straight through while no cassette is open."""

from .patches import aiohttp, http_client, httpx, process_pools, tornado, urllib3, vcrpy
from .patching import Patches

_patches: Patches = Patches(
    [
        *http_client.TARGETS,
        *httpx.TARGETS,
        *urllib3.TARGETS,
        *aiohttp.TARGETS,
        *tornado.TARGETS,
        *process_pools.TARGETS,
        *vcrpy.targets(lambda: _patches.install()),
    ]
)
install = _patches.install
