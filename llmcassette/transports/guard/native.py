"""Checks for libraries whose sockets Python never sees: gRPC, pycurl and uvloop. They are guarded, not recorded."""

import os
import sys
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary, WeakSet

from ..patching import Function, Target
from . import vetting

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443}
_on_unix_sockets: WeakSet[Any] = WeakSet()
_curl_urls: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def _check(target: str, library: str, scheme: str) -> None:
    with suppress(ValueError):  # the library reports a bad address itself
        parts = urlsplit(target if "://" in target else f"{scheme}://{target}")
        if parts.hostname:
            vetting.check(parts.hostname, parts.port or _PORTS.get(parts.scheme), library)


def _check_grpc(target: str) -> None:
    """A channel connects when it likes, and may be older than the cassette, so each call is checked."""
    if not target.startswith(("unix:", "unix-abstract:")):
        target = target.rpartition("/")[2].removeprefix("dns:").removeprefix("ipv4:").removeprefix("ipv6:")
        _check(target.partition(",")[0], "grpc", "https")


def _grpc_call(below: Function) -> Function:
    def call(method: Any, *args: Any, **kwargs: Any) -> Any:
        target = getattr(method, "_target", None) or method._channel.target  # the latter for grpc.aio
        _check_grpc((target() if callable(target) else target).decode())
        return below(method, *args, **kwargs)

    return call


def _check_curl(handle: Any) -> None:
    url = _curl_urls.get(handle)
    with suppress(Exception):  # for a URL that was set before our patch. This raises if it has no scheme.
        url = url or handle.getinfo(handle.EFFECTIVE_URL)
    if url and handle not in _on_unix_sockets:
        _check(url, "pycurl", "http")


def _curl_setopt(below: Function) -> Function:
    def setopt(handle: Any, option: int, *args: Any, **kwargs: Any) -> Any:
        if option == getattr(handle, "UNIX_SOCKET_PATH", None):
            (_on_unix_sockets.add if any(args) else _on_unix_sockets.discard)(handle)
        elif option == handle.URL and args:
            _curl_urls[handle] = os.fsdecode(args[0] or "")
        return below(handle, option, *args, **kwargs)

    return setopt


def _curl_perform(below: Function) -> Function:
    def perform(*args: Any) -> Any:
        _check_curl(args[-1])  # a `Curl` itself, or the one that is added to a `CurlMulti`
        return below(*args)

    return perform


def _curl_in_proxy(below: Function) -> Function:
    """pytest-recording's stand-in would make its handle from the class as it was before ours."""

    def init(proxy: object, *args: Any, **kwargs: Any) -> None:
        if not args and "handle" not in kwargs:
            kwargs["handle"] = sys.modules["pytest_recording.network"].pycurl.Curl()
        below(proxy, *args, **kwargs)

    return init


def _uvloop_connect(below: Function) -> Function:
    def create_connection(loop: Any, factory: Any, host: Any = None, port: Any = None, **options: Any) -> Any:
        if host:
            vetting.check(host, int(port))
        return below(loop, factory, host, port, **options)

    return create_connection


_KINDS = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
TARGETS = [
    *(Target("grpc._channel", f"_{kind}MultiCallable", "__call__", _grpc_call) for kind in _KINDS),
    *(
        Target("grpc._channel", f"_{kind}MultiCallable", name, _grpc_call)
        for kind in ("UnaryUnary", "StreamUnary")
        for name in ("with_call", "future")
    ),
    *(Target("grpc.aio._channel", f"{kind}MultiCallable", "__call__", _grpc_call) for kind in _KINDS),
    *(Target("pycurl", "Curl", name, _curl_perform) for name in ("perform", "perform_rb", "perform_rs")),
    Target("pycurl", "Curl", "setopt", _curl_setopt),
    Target("pycurl", "CurlMulti", "add_handle", _curl_perform),
    Target("pytest_recording.network", "Curl", "__init__", _curl_in_proxy, is_optional=True),
    Target("uvloop", "Loop", "create_connection", _uvloop_connect),
]
