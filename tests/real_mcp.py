"""A server made with the mcp package, of release 1 or 2. Run as a script, it speaks stdio."""

import os
from typing import Annotated

from pydantic import BaseModel

try:
    from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer

    Resolve = None


class Consent(BaseModel):
    is_sure: bool


def note(what):
    with open(os.environ["SHOP_LOG"], "a") as log:
        print(what, file=log)


def made():
    server = MCPServer("Weather", log_level="ERROR")

    @server.tool()
    async def weather(city: str, context: Context) -> str:
        """Tells the weather."""
        note("weather")
        await context.report_progress(1, 2)
        return f"sunny in {city}"

    if Resolve:

        def consent() -> Elicit[Consent]:
            return Elicit("sure?", Consent)

        @server.tool()
        async def repaint(answer: Annotated[Consent, Resolve(consent)], context: Context) -> bool:
            note("repaint")
            await context.notify_tools_changed()
            return answer.is_sure

    return server


if __name__ == "__main__":
    note("start")
    made().run()
