"""The patches on the mcp package, which fastmcp and the agent frameworks all use for stdio."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from ...messages import mcp
from ...real_files import real_files
from .. import open_cassettes
from ..cassette_view import OpenCassette
from ..patching import Function, Target
from .askers import waiting_for

if TYPE_CHECKING:
    from anyio.abc import Process

    from .call import Call

# For an environment that holds `cassette.env`, it gives a function that makes the one for a recorded server.
ProxyRule = Callable[[Mapping[str, str], OpenCassette], Callable[[], Mapping[str, str]] | None]
_DISPATCHER = "mcp.shared.jsonrpc_dispatcher"  # of mcp 2, where mcp 1 has `BaseSession`
_behind_stand_ins: WeakSet[object] = WeakSet()  # the inputs of the real processes


def _create_process(proxy_rule: ProxyRule, below: Function) -> Function:
    async def create(*args: Any, **kwargs: Any) -> "Process":
        with real_files():
            from .command import Command
            from .stdio import ServerProcess

        given = inspect.signature(below).bind(*args, **kwargs).arguments
        env, cassette = given.get("env") or {}, open_cassettes.current()
        command = Command(str(given["command"]), [*map(str, given["args"])], env, str(given.get("cwd") or ""))

        env_if_recorded = proxy_rule(env, cassette) if cassette and cassette.terms.takes_tools else None

        async def start(call: "Call | None") -> "Process":
            if env_if_recorded and call and call.is_recorded and call.asker.cassette is cassette:
                given["env"] = env_if_recorded()
            real: Process = await below(**given)
            _behind_stand_ins.add(real.stdin)
            return real

        process = ServerProcess(command, start)
        if _is_sure_to_start(cassette) and not env_if_recorded:  # so that a failure comes where the client expects it
            await process.wire.start()
        return process

    return create


def _is_sure_to_start(cassette: OpenCassette | None) -> bool:
    if cassette is None or not cassette.terms.takes_tools:
        return True
    return cassette.terms.records_all or cassette.terms.live.has_server("mcp")


def _send_request(below: Function) -> Function:
    async def send_request(session: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with waiting_for(partial(request.model_dump, by_alias=True, mode="json", exclude_none=True)):
            return await below(session, request, *args, **kwargs)

    return send_request


def _send_raw_request(below: Function) -> Function:
    async def send_raw_request(dispatcher: Any, method: str, params: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with waiting_for(lambda: {"method": method, "params": dict(params or {})}):
            return await below(dispatcher, method, params, *args, **kwargs)

    return send_raw_request


def _cassette_passed_by(stdin: object, data: bytes) -> OpenCassette | None:
    """The one that should get this, if it is a request to a server that was started before our patches."""
    if "mcp.client.stdio" not in sys.modules or not open_cassettes.is_any_open() or stdin in _behind_stand_ins:
        return None
    message = mcp.message_in(bytes(data))
    cassette = open_cassettes.current() if message and mcp.can_only_be_mcp(message) else None
    return cassette if cassette and cassette.terms.takes_tools else None


def _send_on_asyncio(below: Function) -> Function:
    async def send(stdin: Any, item: bytes) -> None:
        __tracebackhide__ = True
        if "mcp.client.stdio" in sys.modules:
            from . import running_servers

            wire = running_servers.wires.get(stdin)
            if wire is None and _cassette_passed_by(stdin, item):
                wire = await running_servers.adopt(stdin, partial(below, stdin))
            if wire:
                return await wire.write(item)
        await below(stdin, item)

    return send


def _send_on_trio(below: Function) -> Function:
    async def send(stdin: Any, item: bytes) -> None:
        __tracebackhide__ = True
        cassette = _cassette_passed_by(stdin, item)
        if cassette and not cassette.terms.live.has_server("mcp"):
            cassette.session.fail(
                "this MCP server was started under Trio before the first cassette was opened, so its calls cannot be "
                'recorded. Start it within a cassette, or pass live=["mcp"].'
            )
        await below(stdin, item)

    return send


def targets(proxy_rule: ProxyRule) -> list[Target]:
    return [
        Target("mcp.client.stdio", "", "_create_platform_compatible_process", partial(_create_process, proxy_rule)),
        Target("mcp.shared.session", "BaseSession", "send_request", _send_request, is_optional=True),
        Target(_DISPATCHER, "JSONRPCDispatcher", "send_raw_request", _send_raw_request, is_optional=True),
        Target("anyio._backends._asyncio", "StreamWriterWrapper", "send", _send_on_asyncio, is_optional=True),
        Target("anyio._backends._trio", "SendStreamWrapper", "send", _send_on_trio, is_optional=True),
    ]
