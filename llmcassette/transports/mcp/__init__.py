"""MCP, over stdio, streamable HTTP and SSE. One request, with all that the server says to it, is one exchange."""
