"""Whether a test's cases are written out in its source. If they are computed, another machine may have more."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from .identity import REPETITION


def are_written_out(source: str, names: Sequence[str], cases: Sequence[pytest.Item | pytest.Collector]) -> bool:
    """`names` are those of the test's classes and function."""
    parameters = {name for case in cases for name in getattr(getattr(case, "callspec", None), "params", ())}
    try:
        calls = [*_parametrize_calls(ast.parse(Path(source).read_bytes()), names)]
        written = {name for call in calls for name in _literal_parameters(call)}
    except (OSError, SyntaxError, ValueError, TypeError, LookupError):
        return False
    return parameters <= {*written, REPETITION}


def _parametrize_calls(module: ast.Module, names: Sequence[str]) -> Iterator[ast.Call]:
    """Raises a `ValueError` unless each name has one plain definition, as it has not if it is inherited."""
    body = module.body
    for name in names:
        definitions = (each for each in body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef))
        (definition,) = (each for each in definitions if each.name == name)
        body = definition.body
        yield from (
            each for each in definition.decorator_list if isinstance(each, ast.Call) and _calls(each, "parametrize")
        )


def _literal_parameters(call: ast.Call) -> list[str]:
    """Raises a `ValueError` for anything but literals."""
    given = dict(zip(("argnames", "argvalues", "indirect", "ids"), call.args, strict=False))
    given |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    values = given.pop("argvalues")
    for case in values.elts if isinstance(values, ast.List | ast.Tuple) else [values]:
        for part in _parts(case):
            ast.literal_eval(part)
    names = {name: ast.literal_eval(value) for name, value in given.items()}["argnames"]
    return [name.strip() for name in (names.split(",") if isinstance(names, str) else names)]


def _parts(case: ast.expr) -> list[ast.expr]:
    """Those that make its id."""
    if isinstance(case, ast.Call) and _calls(case, "param"):
        return [keyword.value for keyword in case.keywords if keyword.arg == "id"] or case.args
    return [case]


def _calls(call: ast.Call, name: str) -> bool:
    return ast.unparse(call.func).rpartition(".")[2] == name
