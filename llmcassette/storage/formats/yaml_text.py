"""YAML as vcrpy writes it. Nothing that a file names is imported or called."""

import itertools
import re
from typing import Any, ClassVar

import yaml

from ... import limits
from ...errors import CassetteError
from .decoding import TOO_DEEP, refuse_conflict

_PYTHON = "tag:yaml.org,2002:python/"
_CASSETTER = re.compile(rb" response:\s+status: \W?\d{3}\W")
_TYPED_BODY = re.compile(rb" body:\s+type: (?:json|text|binary|none)\s")


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


def _first_of(member: str) -> Any:
    """For the objects that vcrpy pickles, all of which hold their content first."""

    def construct(loader: Any, node: yaml.Node) -> Any:
        if isinstance(node, yaml.SequenceNode):
            members = loader.construct_sequence(node, deep=True)
        else:
            members = loader.construct_mapping(node, deep=True).get(member)
        content = members[0] if members else b""
        if not isinstance(content, list):
            return content
        if all(isinstance(piece, int) for piece in content):
            return bytes(content)
        return b"".join(piece.encode() if isinstance(piece, str) else piece for piece in content)

    return construct


for _tag in (f"{_PYTHON}str", f"{_PYTHON}unicode", "tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value"):
    _Loader.add_constructor(_tag, _Loader.construct_yaml_str)
_Loader.add_constructor(f"{_PYTHON}tuple", _Loader.construct_yaml_seq)
_Loader.add_constructor(f"{_PYTHON}object/new:_io.BytesIO", _first_of("state"))
_Loader.add_constructor(f"{_PYTHON}object/apply:builtins.iter", _first_of("args"))
_Loader.add_constructor(f"{_PYTHON}object/apply:http.HTTPStatus", _first_of("args"))
for _how, _module in itertools.product(("apply", "new"), ("", "._multidict", "._multidict_py", "._istr")):
    _Loader.add_constructor(f"{_PYTHON}object/{_how}:multidict{_module}.istr", _first_of("args"))  # aiohttp's headers


class _CassetterLoader(_Loader):
    """cassetter writes YAML 1.2, in which `12:30` and `no` are text and `1e-7` is a number."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(?:0|[1-9][0-9]*)",
    "float": r"[-+]?(?:\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?",
}.items():
    _CassetterLoader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def parse_yaml(data: bytes) -> Any:
    try:
        _check_limits(data)
        is_cassetter = _CASSETTER.search(data) and _TYPED_BODY.search(data)
        return yaml.load(data, Loader=_CassetterLoader if is_cassetter else _Loader)
    except yaml.MarkedYAMLError as error:
        refuse_conflict(data)
        if "nesting depth" in str(error.problem):  # libyaml's own limit, which it may reach while looking ahead
            raise CassetteError(TOO_DEEP) from None
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        if isinstance(error, yaml.constructor.ConstructorError):
            raise CassetteError(f"{line}unsupported YAML: {error.problem}") from None
        cut = "it is truncated: " if "end of stream" in str(error.problem) else ""
        raise CassetteError(f"{line}{cut}invalid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise CassetteError(f"invalid YAML: {' '.join(str(error).split())}") from None


def _check_limits(data: bytes) -> None:
    """On the events alone, since building a deep document overflows the C stack."""
    anchored: dict[str, tuple[int, int, int]] = {}  # nodes, characters, height
    opened: list[tuple[str | None, int, int]] = []
    heights = [0]
    nodes = characters = added_nodes = added_characters = 0
    for event in yaml.parse(data, Loader=_Loader):
        if isinstance(event, yaml.ScalarEvent):
            nodes, characters = nodes + 1, characters + len(event.value)
            if event.anchor:
                anchored[event.anchor] = (1, len(event.value), 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, nodes, characters))
            heights.append(0)
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, nodes_before, characters_before = opened.pop()
            height = heights.pop() + 1
            heights[-1] = max(heights[-1], height)
            if anchor:
                anchored[anchor] = (nodes - nodes_before, characters - characters_before, height)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchored:
                raise CassetteError(f"the YAML alias *{event.anchor} is undefined, or within its own anchor")
            more_nodes, more_characters, height = anchored[event.anchor]
            nodes, added_nodes = nodes + more_nodes, added_nodes + more_nodes
            characters, added_characters = characters + more_characters, added_characters + more_characters
            heights[-1] = max(heights[-1], height)
            if added_nodes > limits.ALIAS_NODES or added_characters > limits.ALIAS_BYTES:
                limit = f"{limits.ALIAS_NODES:,} nodes or {limits.ALIAS_BYTES // limits.MIB} MiB"
                raise CassetteError(f"its YAML aliases expand past the limit of {limit}")
        if len(opened) + heights[-1] > limits.NESTING:
            raise CassetteError(TOO_DEEP)


def dump_yaml(document: Any) -> bytes:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    try:
        return yaml.dump(document, Dumper=dumper).encode()
    except UnicodeEncodeError:  # a lone surrogate, which libyaml can neither write nor read
        raise CassetteError("a URL or header is not valid Unicode, so YAML cannot hold it") from None
