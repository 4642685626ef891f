"""A message that a client has sent over a WebSocket, as people get to see it."""

import hashlib
from typing import Any

from ..matching.sent_frames import Message


def shown(message: Message) -> Any:
    if message.audio is None or not isinstance(message.view, dict):
        return message.view
    digest = hashlib.sha256(message.audio).hexdigest()[:12]
    return message.view | {"audio": f"<{len(message.audio):,} bytes, SHA-256 {digest}>"}
