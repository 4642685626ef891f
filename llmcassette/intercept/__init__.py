"""Patches on HTTP clients. They are installed once, and pass straight through while no cassette is open."""

from . import for_aiohttp, for_http_client, for_httpx, for_tornado, for_urllib3
from .patching import Patches

_patches = Patches(
    [
        *for_http_client.TARGETS,
        *for_httpx.TARGETS,
        *for_urllib3.TARGETS,
        *for_aiohttp.TARGETS,
        *for_tornado.TARGETS,
    ]
)
install = _patches.install
