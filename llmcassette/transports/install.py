"""Patches on HTTP clients. They are installed once, and pass straight through while no cassette is open."""

from .patches import aiohttp, http_client, httpx, process_pools, tornado, urllib3, vcrpy
from .patching import Patches

_TARGETS = [each for patch in (http_client, httpx, urllib3, aiohttp, tornado, process_pools) for each in patch.TARGETS]
_patches: Patches = Patches([*_TARGETS, *vcrpy.targets(lambda: _patches.install())])
install = _patches.install
