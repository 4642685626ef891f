"""An MCP server over stdio, for test_agent.py."""

from mcp.server import MCPServer

server = MCPServer("shop")


@server.tool()
def stock(item: str) -> str:
    """How many of an item the shop has."""
    return f"3 {item} in stock"


if __name__ == "__main__":
    server.run()
