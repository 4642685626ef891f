"""Stdio servers that a program has started before its first cassette, and so before any patch of ours was there.

Such a server is noticed when a request is written to it. From then on its pipes pass through a wire like any other's.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import CassetteMiss
from .call import Call
from .command import Command
from .mailbox import TASKS
from .stdio import Pipes, Wire

_READ_BYTES = 65536
wires: WeakKeyDictionary[object, Wire] = WeakKeyDictionary()  # by anyio's stream for the server's input


async def adopt(stdin: Any, write: Callable[[bytes], Awaitable[None]]) -> Wire:
    """The client is already waiting on asyncio's reader, so that one is fed by us, and the process gets a new one."""
    protocol = stdin._stream._protocol
    clients_reader, own_reader = protocol.stdout, asyncio.StreamReader()
    program, *arguments = map(os.fsdecode, protocol._transport.get_extra_info("subprocess").args)
    protocol.stdout = own_reader

    async def output() -> AsyncIterator[bytes]:
        while piece := await own_reader.read(_READ_BYTES):
            yield piece
        wires.pop(stdin, None)

    async def pipes(_call: Call | None) -> Pipes:
        return Pipes(write, output())

    async def feed_client() -> None:
        try:
            while line := await wire.read():
                clients_reader.feed_data(line)
            clients_reader.feed_eof()
        except (Exception, CassetteMiss) as error:
            clients_reader.set_exception(error)

    # Its own environment cannot be read any more. Its keys have most likely come from ours.
    wire = wires[stdin] = Wire(Command(program, arguments, dict(os.environ)), pipes)
    await wire.start()
    TASKS.spawn(feed_client)
    return wire
