"""The sessions of MCP over HTTP that this process knows. They may outlive a cassette."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .sse import Sse
    from .streamable import Streamable

by_id: dict[str, "Streamable"] = {}  # the id that the client knows
by_url: dict[str, "Sse"] = {}  # the URL that the client was told to post to
