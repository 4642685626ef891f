"""LiteLLM's routes that are sent from Rust, beneath Python's sockets."""

from typing import Any

from .. import open_cassettes, outside
from ..patching import Function, Target


def _is_watched() -> bool:
    return bool(open_cassettes.candidates() or open_cassettes.outlived() or outside.watch())


def _sends_through_python(below: Function) -> Function:
    def sends_through_python(*args: Any, **kwargs: Any) -> Any:
        return _is_watched() or below(*args, **kwargs)

    return sends_through_python


TARGETS = [Target("litellm.rust_bridge.host.http_transport", "", "sends_through_python", _sends_through_python)]
