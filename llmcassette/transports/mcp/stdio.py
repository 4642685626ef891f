"""The stdio wire: a stand-in for a server's process, which starts the real one for the first call that goes live."""

from collections.abc import AsyncIterable, Awaitable, Callable
from contextlib import suppress
from signal import Signals
from typing import Any, NamedTuple

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, Process

from ...core.exchange import Replay
from ...errors import CassetteMiss
from ...messages import mcp, recording
from ...messages.mcp import Message
from .. import open_cassettes
from .askers import asker_of
from .call import Call, new_id, on_the_wire
from .command import Command
from .link import Link
from .mailbox import TASKS, Mailbox

_GONE = (anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)


class Pipes(NamedTuple):
    write: Callable[[bytes], Awaitable[None]]
    output: AsyncIterable[bytes]


class Wire:
    def __init__(self, command: Command, start: Callable[[Call | None], Awaitable[Pipes]]) -> None:
        """`start` is given the call that needs the server."""
        self._command, self._start, self._link = command, start, Link()
        self._pipes: Pipes | None = None
        self._writing = anyio.Lock()
        self._greeted: dict[object, Mailbox] = {}  # by the id of the greeting whose answer each waits for
        self._has_client = self._has_server = True

    async def start(self, call: Call | None = None) -> None:
        self._pipes = pipes = await self._start(call)
        TASKS.spawn(lambda: self._listen(pipes.output))

    async def read(self) -> bytes | None:
        """The next line for the client, or None at the end."""
        __tracebackhide__ = True
        line = await self._link.unasked.get(TASKS)
        if line is None:
            self._link.unasked.put(None)
            return None
        return line + b"\n"

    async def write(self, line: bytes) -> None:
        """The mcp package writes one message at a time."""
        __tracebackhide__ = True
        message, link = _message_in(line), self._link
        outgoing: Call | Message | None = message
        if message and mcp.is_request(message):
            asker = asker_of(message, open_cassettes.current)
            outgoing = link.ask(message, link.unasked, asker, lambda each: self._command.server(each.terms.path))
        elif message and (outgoing := link.tell(message)) is None:
            return
        if not isinstance(outgoing, Call):
            await self._write(line)
        elif outgoing.is_live:
            await self._send(outgoing, line if outgoing.message is message else on_the_wire(outgoing.message))
        elif isinstance(outgoing.answer, Replay) and outgoing.replaying is None:  # the server had died
            link.unasked.put(None)

    def close(self) -> None:
        self._has_client = False
        self._link.close()
        if self._pipes is None:
            self.end_output()

    def end_output(self) -> None:
        self._link.unasked.put(None)

    async def _send(self, call: Call, line: bytes) -> None:
        __tracebackhide__ = True
        try:
            if self._pipes is None:
                await self._start_for(call)
            while self._link.greetings:
                await self._greet(self._link.greetings.pop(0))
            if not self._has_server:
                raise anyio.BrokenResourceError
            await self._write(line)
        except CassetteMiss as miss:
            self._link.miss(call, miss)
        except _GONE:
            self._lose_server()

    async def _start_for(self, call: Call) -> None:
        try:
            await self.start(call)
        except OSError as error:  # the client is past the place where it expects this
            if call.asker.cassette:
                call.asker.cassette.session.fail(f"this MCP request must go live, but its server cannot start: {error}")
            raise

    async def _greet(self, message: Message) -> None:
        if not mcp.is_request(message):
            return await self._write(on_the_wire(message))
        own_id = new_id()
        answer = self._greeted[own_id] = Mailbox()
        await self._write(on_the_wire(message | {"id": own_id}))
        if self._has_server:
            await answer.get(TASKS)

    async def _write(self, line: bytes) -> None:
        if self._pipes:
            async with self._writing:
                await self._pipes.write(line if line.endswith(b"\n") else line + b"\n")

    async def _listen(self, output: AsyncIterable[bytes]) -> None:
        pending = bytearray()
        try:
            with suppress(*_GONE):
                async for piece in output:
                    pending += piece
                    if b"\n" in piece:
                        *lines, rest = bytes(pending).split(b"\n")
                        pending = bytearray(rest)
                        for line in lines:
                            await self._hear(line)
        except (Exception, CassetteMiss) as error:
            self._link.unasked.put(error)
        except anyio.get_cancelled_exc_class():  # the event loop is ending, and the client must not wait for us
            self.end_output()
            raise
        self._lose_server()

    async def _hear(self, line: bytes) -> None:
        """A line that is no message reaches the client too, but is not recorded."""
        message = _message_in(line)
        if message and mcp.is_outcome(message) and message.get("id") in self._greeted:
            self._greeted.pop(message["id"]).put(line)
        elif message and (reply := self._link.hear(message)):
            await self._write(reply)
        else:
            self._link.unasked.put(line)

    def _lose_server(self) -> None:
        self._has_server = False
        if self._has_client:
            self._link.lose_server(recording.Break("reset", "exit of the server"))
        for mailbox in (self._link.unasked, *self._greeted.values()):
            mailbox.put(None)


def _message_in(line: bytes) -> Message | None:
    return mcp.message_in(line if line.isascii() else line.decode(errors="replace").encode())


class ServerProcess(Process):
    def __init__(self, command: Command, start: Callable[[Call | None], Awaitable[Process]]) -> None:
        self.wire, self._start = Wire(command, self._pipes), start
        self.real: Process | None = None
        self._stdin, self._stdout = _Input(self), _Output(self)
        self.input_closed = anyio.Event()

    async def _pipes(self, call: Call | None) -> Pipes:
        self.real = await self._start(call)
        assert self.real.stdin and self.real.stdout
        return Pipes(self.real.stdin.send, self.real.stdout)

    def __getattr__(self, name: str) -> Any:
        """The mcp package reaches for the real one's transport, to close it."""
        return getattr(vars(self).get("real"), name)

    @property
    def stdin(self) -> ByteSendStream:
        return self._stdin

    @property
    def stdout(self) -> ByteReceiveStream:
        return self._stdout

    @property
    def stderr(self) -> ByteReceiveStream | None:
        return self.real.stderr if self.real else None

    @property
    def pid(self) -> int:
        if self.real is None:
            raise ProcessLookupError("this MCP server is replayed, and has no process")
        return self.real.pid

    @property
    def returncode(self) -> int | None:
        if self.real:
            return self.real.returncode
        return 0 if self.input_closed.is_set() else None

    async def wait(self) -> int:
        if self.real is None:
            await self.input_closed.wait()
        return await self.real.wait() if self.real else 0

    def terminate(self) -> None:
        if self.real:
            self.real.terminate()

    def kill(self) -> None:
        if self.real:
            self.real.kill()

    def send_signal(self, signal: Signals) -> None:
        if self.real:
            self.real.send_signal(signal)

    async def aclose(self) -> None:
        self.wire.close()
        self.input_closed.set()
        if self.real:
            await self.real.aclose()


class _Input(ByteSendStream):
    def __init__(self, process: ServerProcess) -> None:
        self._process = process

    async def send(self, item: bytes) -> None:
        __tracebackhide__ = True
        if self._process.input_closed.is_set():
            raise anyio.ClosedResourceError
        await self._process.wire.write(item)

    async def aclose(self) -> None:
        self._process.wire.close()
        self._process.input_closed.set()
        if (real := self._process.real) and real.stdin:
            await real.stdin.aclose()


class _Output(ByteReceiveStream):
    def __init__(self, process: ServerProcess) -> None:
        self._process = process

    async def receive(self, max_bytes: int = 65536) -> bytes:
        """A whole line, however long."""
        __tracebackhide__ = True
        line = await self._process.wire.read()
        if line is None:
            raise anyio.EndOfStream
        return line

    async def aclose(self) -> None:
        self._process.wire.end_output()
        if (real := self._process.real) and real.stdout:
            await real.stdout.aclose()
