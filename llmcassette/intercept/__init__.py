"""Patches on HTTP clients. They are installed once, and pass straight through while no cassette is open."""

from . import for_aiohttp, for_http_client, for_httpx, for_pools, for_tornado, for_urllib3, for_vcrpy
from .patching import Patches

_patches: Patches = Patches(
    [
        *for_http_client.TARGETS,
        *for_httpx.TARGETS,
        *for_urllib3.TARGETS,
        *for_aiohttp.TARGETS,
        *for_tornado.TARGETS,
        *for_pools.TARGETS,
        *for_vcrpy.targets(lambda: _patches.install()),
    ]
)
install = _patches.install
