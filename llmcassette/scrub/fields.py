"""The fields of a JSON body that hold credentials, by their names and by what they are part of."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from .. import json_paths, lazy_re, providers
from ..json_paths import Slot
from ..messages.recording import Payload
from ..providers.concerns import SecretField
from . import secret_patterns as patterns
from .secret_patterns import plain_name

# "setup" tells a server how to reach a tool or a data source. "auth" and "headers" are parts of that.
Scope = Literal["plain", "content", "setup", "auth", "headers"]
Rule = Callable[[str, str], bool]  # from a field's name and value

# All names are compared in lower case, and without `_` and `-`.
_SETUP = lazy_re.compile(
    r"tools?|tool(?:config|resources|sets?)|mcp\w*|datasources?|connect(?:or|ion)s?|env|\w*headers"
)
_AUTH = lazy_re.compile(r"\w*(?:auth(?:entication|orization|config)?|credentials?|secrets|apikeyconfig)")
_CONTENT = lazy_re.compile(
    r"messages|contents|choices|candidates|documents|filters|inputexamples|logprobs(?:result)?|chathistory"
    r"|tool(?:use|results?|calls)|function(?:calls?|responses?|declarations)|\w*schema"
    f"|{'|'.join(patterns.DECLARED_CONTENT)}"
)
_CONTENT_TYPE = lazy_re.compile(r"\w*(?:tool_use|_result|_call|_call_output|approval_request)|object")
_ROLES = ("user", "assistant", "system", "developer", "tool", "model")
_SECRET = lazy_re.compile(
    r"\w*(?:apikey(?:string)?s?|secret(?:value|key)?|password|passphrase|connectionstring|(?:private|access)key)"
    r"|(?:proxy)?authorization|cookie"
)
_MAYBE_SECRET = lazy_re.compile(
    r"(?!\w*(?:page|next|continuation|cache|idempotency))\w*(key|token|jwt|credentials?|auth)"
)
_REFERENCE = lazy_re.compile(r"projects/|arn:")  # the name of a secret in a cloud's store
_ISSUED = lazy_re.compile(r"(?:access|refresh|id|session)token|secret(?:access)?key|clientsecret")
_ISSUED_IF_LONG = lazy_re.compile(
    r"\w*(?:access|auth|api|bearer|client)token|apikey|(?:signing|webhook)secret|privatekey"
)
# Every name above, and so the JSON of any such field, holds one of these.
_SIGNS = b"token key secret pass pwd connection auth cookie jwt credential header assertion verifier -signature".split()
_SIGN_IN_NAME = lazy_re.compile(rb'(?:%b)[^"]{0,80}+"\s*+:' % b"|".join(_SIGNS))
_DECLARED = [(lazy_re.compile(f"(?:{each.url_path})/?$"), each) for each in providers.CREDENTIALS.secret_fields]


def declared_at(url_path: str) -> list[SecretField]:
    return [field for pattern, field in _DECLARED if pattern.search(url_path)]


def declared_secrets(body: Any, field: SecretField) -> list[Slot]:
    return [(parent, key) for parent, key in json_paths.places(body, field.path) if isinstance(parent[key], str)]


def secrets_in_store(entry: Any) -> Iterator[Slot]:
    """For a secret that is itself a JSON object, with names that are anyone's choice."""
    return _places([entry], 0, "", "headers", _is_sent)


def sent_secrets(body: Any) -> Iterator[Slot]:
    """Below the top level too, but not in messages and schemas."""
    return _places([body], 0, "", "plain", _is_sent)


def keys_among_arguments(arguments: Any) -> list[Slot]:
    """A tool's arguments are content, a `password` too, unless both the name and the value are those of a key."""

    def is_key(name: str, value: str) -> bool:
        is_named = patterns.ALWAYS.fullmatch(name) or patterns.OF_A_VENDOR.fullmatch(name)
        return bool(is_named) and "passw" not in name.lower() and patterns.could_be_credential(name, value)

    return list(_places([arguments], 0, "", "plain", is_key))


def may_issue(payload: Payload) -> bool:
    """Whether it is worth parsing for `issued_secrets`."""
    return not payload.json or _SIGN_IN_NAME.search(bytes(payload.json).lower()) is not None


def issued_secrets(body: Any, *, at_login: bool) -> Iterator[Slot]:
    def is_issued(name: str, value: str) -> bool:
        if patterns.is_secret_field(name, value):  # under `password`, a reply may also have a label or a complaint
            return not (patterns.is_password(name) and (" " in value or value.lower() == name.lower()))
        name = plain_name(name)
        if _ISSUED.fullmatch(name) or (at_login and name in ("token", "jwt") and len(value) > 5):
            return True
        return _ISSUED_IF_LONG.fullmatch(name) is not None and patterns.could_be_credential(name, value)

    return _places([body], 0, "", "plain", is_issued)


def _is_sent(name: str, value: str) -> bool:
    if patterns.ALWAYS.fullmatch(name) and patterns.could_be_credential(name, value):
        return True
    return patterns.is_secret_field(name, value) and not _REFERENCE.match(value)


def _is_secret_in(scope: Scope, name: str, value: str) -> bool:
    if _REFERENCE.match(value):
        return False
    if patterns.ALWAYS.fullmatch(name) or _SECRET.fullmatch(plain_name(name)):
        return True
    if scope == "headers":  # whose names are anyone's choice
        is_opaque = not name.lower().endswith("id") and patterns.could_be_credential("key", value)
        return is_opaque or patterns.is_secret_header(name.lower(), value)
    match = _MAYBE_SECRET.fullmatch(plain_name(name))
    return match is not None and (scope == "auth" or patterns.could_be_credential(match[1], value))


def _scope_of(name: str, node: dict[str, Any], outer: Scope) -> Scope:
    kind = node.get("type")
    if kind in ("mcp", "mcp_server") or "server_url" in node:  # a message may bring a server along
        return "setup"
    is_schema = name == "parameters" and "properties" in node
    if outer == "content" or is_schema or _CONTENT.fullmatch(name):
        return "content"
    if isinstance(kind, str) and _CONTENT_TYPE.fullmatch(kind) and (kind != "object" or "properties" in node):
        return "content"
    if name.endswith("headers") and outer != "plain":
        return "headers"
    if _AUTH.fullmatch(name):
        return "auth"
    return "setup" if outer == "plain" and _SETUP.fullmatch(name) else outer


def _places(parent: Any, key: str | int, name: str, scope: Scope, rule: Rule) -> Iterator[Slot]:
    node = parent[key]
    if isinstance(node, str):
        if scope != "content" and (rule(name, node) or (scope != "plain" and _is_secret_in(scope, name, node))):
            yield parent, key
    elif isinstance(node, list):
        for index in [index for index, item in enumerate(node) if type(item) is not float]:
            yield from _places(node, index, name, scope, rule)
    elif isinstance(node, dict):
        scope = _scope_of(plain_name(name), node, scope)
        said = ("content", "parts") if node.get("role") in _ROLES else ()
        passed = ("input", "args", "arguments") if "name" in node else ()  # to a tool
        is_pair = "value" in node and scope == "headers"
        for field in ["value"] if is_pair else node:
            is_content = field in said or field in passed
            label = _name_of_value(name, node) if field == "value" else field
            yield from _places(node, field, label, "content" if is_content else scope, rule)


def _name_of_value(outer: str, node: dict[str, Any]) -> str:
    """For `{"name": "Authorization", "value": ...}` and `"client_secret": {"value": ...}`."""
    if plain_name(outer).endswith(("secret", "secrets")):
        return "client_secret"
    return str(node.get("name") or node.get("key") or "value")
