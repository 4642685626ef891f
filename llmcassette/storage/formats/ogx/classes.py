"""OGX rebuilds each result with its SDK class's `model_validate`, which is stricter than the SDK is on a live reply."""

import re
from importlib import import_module
from typing import Any

from .... import json_paths
from ....errors import CassetteError

# Required members that say nothing of the answer, and that compatible servers or earlier API versions leave out.
_FILLERS = {"id": "", "model": "", "owned_by": "", "created": 0, "index": 0, "sequence_number": 0}


class NotHeld(CassetteError):
    """Says why OGX cannot hold a recording."""


def make_valid(result: dict[str, Any], class_name: str) -> None:
    """Mends `result` in place, where that changes nothing of the answer."""
    module, _, name = class_name.rpartition(".")
    try:
        validate = getattr(import_module(module), name).model_validate
    except (ImportError, AttributeError):
        raise NotHeld(f"its reply cannot be checked, because {class_name} is not installed") from None
    for _ in range(3):  # an object that is filled in may lack members in turn
        try:
            validate(result)
        except ValueError as invalid:
            errors = invalid.errors()  # type: ignore[attr-defined]
        except (AttributeError, TypeError) as error:  # google-genai's enums, on a number
            raise NotHeld(f"its reply is not valid as the SDK's {name}: {error}") from None
        else:
            return
        # A text completion has no `finish_reason` until its last chunk, and OGX changes the class to allow that.
        errors = [
            each for each in errors if name != "Completion" or each["loc"][-1] != "finish_reason" or each["input"]
        ]
        if not errors:
            return
        if not [error for error in errors if _mended(result, error)]:
            break
    place = ".".join(map(str, errors[0]["loc"]))
    raise NotHeld(f"its reply is not valid as the SDK's {name}: {place}: {errors[0]['msg']}")


def _mended(result: dict[str, Any], error: dict[str, Any]) -> bool:
    *path, key = error["loc"]
    parent = json_paths.first(result, ".".join(map(str, path))) if path else result
    if not isinstance(parent, dict):
        return False
    only_value = re.fullmatch(r"'([\w.]+)'", str(error.get("ctx", {}).get("expected")))
    if error["type"] == "extra_forbidden" or key == "service_tier":  # what the SDK drops too; another vendor's tier
        parent.pop(key, None)
    elif key == "object":
        parent[key] = only_value[1] if only_value else ""  # the next error names the value that it must have
    elif parent.get(key) is not None:
        return False
    elif key in _FILLERS or str(key).endswith("_tokens"):
        parent[key] = _FILLERS.get(key, 0)
    elif key == "logprobs":
        parent[key] = []
    else:
        return False
    return True
