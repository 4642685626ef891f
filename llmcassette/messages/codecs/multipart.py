"""multipart/form-data as a JSON array of parts, which holds no boundary."""

import base64
import re

from ... import lazy_re
from .payload import as_text, encode_text

Part = dict[str, str]  # name, filename, content_type, headers, and text or base64
BOUNDARY = "llmcassette-8c1f0e6b52d94a37"

_DISPOSITION = lazy_re.compile(r'(?i:content-disposition): form-data; name="([^"]*)"(?:; filename="([^"]*)")?')


def boundary_of(content_type: str) -> str | None:
    match = re.search(r'boundary="?([^";]+)', content_type, re.IGNORECASE)
    return match.group(1) if match else None


def decode(body: bytes, boundary: str) -> list[Part] | None:
    preamble, *sections = (b"\r\n" + body).split(b"\r\n--" + encode_text(boundary))
    if preamble or not sections or sections.pop().rstrip(b"\r\n") != b"--":
        return None
    parts = []
    for section in sections:
        head, separator, content = section.partition(b"\r\n\r\n")
        head_text = as_text(head)
        if not separator or head_text is None or (head_text and not head_text.startswith("\r\n")):
            return None
        part = _described(head_text.split("\r\n")[1:])
        text = as_text(content)
        parts.append(part | ({"base64": base64.b64encode(content).decode()} if text is None else {"text": text}))
    return parts


def _described(lines: list[str]) -> Part:
    part: Part = {}
    other = []
    for line in lines:
        if "name" not in part and (match := _DISPOSITION.fullmatch(line)):
            part["name"] = match.group(1)
            if match.group(2) is not None:
                part["filename"] = match.group(2)
        elif "content_type" not in part and line.lower().startswith("content-type: "):
            part["content_type"] = line[len("content-type: ") :]
        else:
            other.append(line + "\r\n")
    return part | {"headers": "".join(other)} if other else part


def encode(parts: list[Part], boundary: str) -> bytes:
    pieces = []
    for part in parts:
        head = f"--{boundary}\r\n"
        if "name" in part:
            filename = f'; filename="{part["filename"]}"' if "filename" in part else ""
            head += f'Content-Disposition: form-data; name="{part["name"]}"{filename}\r\n'
        if "content_type" in part:
            head += f"Content-Type: {part['content_type']}\r\n"
        content = base64.b64decode(part["base64"]) if "base64" in part else encode_text(part.get("text", ""))
        pieces += [encode_text(f"{head}{part.get('headers', '')}\r\n"), content, b"\r\n"]
    return b"".join(pieces) + encode_text(f"--{boundary}--\r\n")
