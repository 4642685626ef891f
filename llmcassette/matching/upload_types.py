"""The type of an upload. SDKs guess it from the file's name, by a table that differs between machines."""

import re

from ..json_text import JsonObject

_OTHER_NAMES = {
    **dict.fromkeys(("audio/wave", "audio/vnd.wave"), "audio/wav"),
    "audio/mp3": "audio/mpeg",
    "audio/m4a": "audio/mp4",
    "image/jpg": "image/jpeg",
    "text/xml": "application/xml",
    "text/javascript": "application/javascript",
    "application/zip-compressed": "application/zip",
}
# Those that are not simply the type's last word.
_EXTENSIONS = {
    "audio/mpeg": "mp3 mpga",
    "audio/mp4": "m4a",
    "audio/ogg": "oga opus",
    "image/jpeg": "jpg",
    "text/plain": "txt text md py log",
    "text/markdown": "md",
    "text/python": "py",
    "application/javascript": "js",
    "application/ndjson": "jsonl",
    "application/jsonlines": "jsonl",
    "application/yaml": "yml",
    "application/vnd.ms-excel": "csv xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": "pptx",
}


def usual_name(media_type: str) -> str:
    plain = re.sub("/x-", "/", media_type.lower())
    return _OTHER_NAMES.get(plain, plain)


def with_telling_type(part: JsonObject) -> JsonObject:
    """A multipart's file, without a type that says nothing or only repeats its name's extension."""
    if "filename" not in part or "content_type" not in part:
        return part
    media_type, extension = usual_name(part["content_type"]), part["filename"].rpartition(".")[2].lower()
    extensions = [media_type.partition("/")[2], *_EXTENSIONS.get(media_type, "").split()]
    if media_type == "application/octet-stream" or extension in extensions:
        return {name: value for name, value in part.items() if name != "content_type"}
    return part | {"content_type": media_type}
