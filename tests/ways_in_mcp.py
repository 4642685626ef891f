"""MCP's ways into a cassette, for the table of options. The server's `echo` tool takes the place of a model."""

import json
import os
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

import anyio
import fake_mcp
import forked
from asking import Heard
from helpers import PATIENCE, ROOT

import llmcassette
from llmcassette.messages import mcp


class McpModel(fake_mcp.HttpShop):
    """A call of the tool counts as one call. It also tells a stdio server what to say."""

    def __init__(self):
        super().__init__(os.devnull)
        self.calls, self.is_busy, self.thinks = 0, False, 0.0
        self.say = lambda prompt: f"echo: {prompt}"

    def _answer(self, prompt):
        self.calls += 1
        time.sleep(self.thinks)
        return self.say(prompt)

    def new_session(self, *arguments):
        session = super().new_session(*arguments)
        session.echo = self._answer
        return session

    def _handle(self, http, *arguments):
        if not self.is_busy and http.path != "/oracle":
            return super()._handle(http, *arguments)
        body = http.rfile.read(int(http.headers["content-length"]))
        if self.is_busy:
            self.calls += 1
            return fake_mcp.respond(http, 429)
        fake_mcp.respond(http, 200, body=self._answer(body.decode()).encode())


async def _echo(transport, prompt):
    """Without `call_tool`, which would list the tools too."""
    # Only here, since the table also runs where mcp is not installed.
    from mcp import ClientSession, types
    from mcp_clients import MCP

    params = types.CallToolRequestParams(name="echo", arguments={"text": prompt})
    request = types.CallToolRequest(method="tools/call", params=params)
    async with transport as streams, ClientSession(*streams[:2]) as session:
        await session.initialize()
        started = time.monotonic()
        result = await session.send_request(request if MCP > 1 else types.ClientRequest(request), types.CallToolResult)
        return Heard(result.content[0].text, seconds=time.monotonic() - started)


def _ungrouped(function, *arguments):
    """A pool's worker, like a test, wants a miss and not a group that holds one."""
    try:
        return anyio.run(function, *arguments)
    except BaseExceptionGroup as group:
        error = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None


def over_stdio(url, prompt):
    from mcp_clients import Shop

    with tempfile.TemporaryDirectory() as folder:
        shop = Shop("stdio", Path(folder))
        shop.env = {"SHOP_ORACLE": f"{url}/oracle"}
        return _ungrouped(_echo, shop.transport(), prompt)


def over_http(url, prompt):
    from mcp_clients import MCP, streamable_http_client

    refusals = []

    async def note(response):
        if response.status_code >= 400:
            refusals.append(Heard(status=response.status_code, error=(await response.aread()).decode()))

    async def main():
        library = __import__("httpx2" if MCP > 1 else "httpx")
        async with library.AsyncClient(timeout=PATIENCE, event_hooks={"response": [note]}) as client:
            return await _echo(streamable_http_client(f"{url}/mcp", http_client=client), prompt)

    try:
        return _ungrouped(main)
    except Exception:
        if not refusals:
            raise
        return refusals[0]


def from_child(url, prompt, env):
    done = forked.run(
        "ways_in_mcp", url, prompt, preload=("mcp", "openai"), timeout=PATIENCE, cwd=ROOT / "tests", env=env
    )
    assert done.returncode == 0, done.stderr
    return Heard(**json.loads(done.stdout))


def texts(path):
    """Of the answers that a cassette holds. Handshakes have none."""
    calls = [each for each in llmcassette.load(path) if not mcp.is_routine(each.request)]
    return [
        each.response.body["result"]["content"][0]["text"] if mcp.is_mcp(each.request) else each.text for each in calls
    ]


if __name__ == "__main__":
    print(json.dumps(asdict(over_http(*sys.argv[1:]))))
