"""The mcp package's client, of release 1 or 2, for the server in fake_mcp.py."""

import importlib.metadata
import sys
from contextlib import asynccontextmanager
from datetime import timedelta

import anyio
import fake_mcp
from helpers import PATIENCE
from mcp import ClientSession, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

import llmcassette

MCP = int(importlib.metadata.version("mcp").partition(".")[0])
WIRES = ("stdio", "mcp", "json", "sse")


class Shop:
    def __init__(self, wire, folder, name="shop"):
        self.wire, self.log = wire, folder / f"{name}.log"
        self.log.touch()
        self.http = None if wire == "stdio" else fake_mcp.HttpShop(self.log, name)
        self.url = self.http and f"{self.http.url}/{wire}"
        self.script, self.arguments, self.env = fake_mcp.__file__, [], {}

    def stop(self):
        if self.http:
            self.http.stop()

    def asked(self):
        """What the server has been asked since the last time."""
        lines = self.log.read_text().split()
        self.log.write_text("")
        return lines

    def calls(self):
        return [line for line in self.asked() if line in fake_mcp.TOOLS]

    @property
    def parameters(self):
        arguments, env = ["-S", str(self.script), *self.arguments], {"SHOP_LOG": str(self.log), **self.env}
        return StdioServerParameters(command=sys.executable, args=arguments, env=env)

    def transport(self, **options):
        if self.wire == "stdio":
            return stdio_client(self.parameters, errlog=sys.__stderr__)
        return (sse_client if self.wire == "sse" else streamable_http_client)(self.url, **options)

    @asynccontextmanager
    async def session(self, **callbacks):
        async with self.transport() as streams, ClientSession(*streams[:2], **callbacks) as session:
            await session.initialize()
            yield session

    def run(self, path, work, callbacks=(), backend="asyncio", **options):
        """What `work` makes of a session, within one opening of the cassette."""

        async def main():
            with anyio.fail_after(PATIENCE):
                async with self.session(**dict(callbacks)) as session:
                    return await work(session)

        with llmcassette.use(path, **options) as self.cassette:
            return anyio.run(main, backend=backend)


async def call(session, tool, text=None, seconds=None, **options):
    timeout = timedelta(seconds=seconds) if seconds and MCP == 1 else seconds
    result = await session.call_tool(tool, None if text is None else {"text": text}, timeout, **options)
    return result.content[0].text


def calling(*steps):
    """Each step is a tool's name, and perhaps its argument after a space."""

    async def work(session):
        return [await call(session, *step.split(" ", 1)) for step in steps]

    return work


def answering(say, action="accept"):
    """The callbacks of a client that answers a server's questions."""

    async def sample(_context, params):
        content = types.TextContent(type="text", text=say(params.messages[0].content.text))
        return types.CreateMessageResult(role="assistant", content=content, model="m")

    async def elicit(_context, _params):
        return types.ElicitResult(action=action)

    async def roots(_context):
        return types.ListRootsResult(roots=[types.Root(uri=f"file:///{say('root')}")])

    return {"sampling_callback": sample, "elicitation_callback": elicit, "list_roots_callback": roots}
