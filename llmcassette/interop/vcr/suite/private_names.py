"""Refuses a release of vcrpy that lacks a private name which `--llm-vcr` calls, reads or overrides."""

import inspect
from collections.abc import Iterator
from typing import Any

import vcr.cassette
import vcr.patch
from vcr.request import Request

from ....stages.hooks.vcrpy_objects import unsupported
from ..releases import release


def check() -> None:
    if name := next(_missing(), None):
        raise unsupported("vcrpy", name)


def _missing() -> Iterator[str]:
    called = set()

    class Probe(vcr.cassette.Cassette):  # type: ignore[misc]
        def _load(self) -> None:
            called.add("_load")

        def _responses(self, _: Any) -> Iterator[Any]:
            called.add("_responses")
            return iter(())

    request, cassette = Request("GET", "http://localhost/", None, {}), Probe.load(path="")
    context, builder = vcr.cassette.CassetteContextDecorator(Probe, dict), vcr.patch.CassettePatcherBuilder(cassette)
    options = inspect.signature(vcr.VCR).parameters
    needed: list[tuple[str, Any, str]] = [
        ("Request", request, "_to_dict"),
        ("Cassette", vcr.cassette.Cassette, "_load _responses _save"),
        ("Cassette", cassette, "_path _persister _serializer _match_on"),
        ("Cassette", cassette, "_metadata" if hasattr(cassette, "get_metadata") else ""),
        ("CassetteContextDecorator", context, "_args_getter _non_cassette_arguments _patch_generator"),
        ("CassettePatcherBuilder", builder, "_cassette _build_patchers_from_mock_triples"),
        ("CassettePatcherBuilder", builder, "" if hasattr(builder, "_httpcore") else "_httpx"),
        ("CassettePatcherBuilder", builder, "_httpx2" if release() >= (8, 2) else ""),
        ("vcr.patch", vcr.patch, "reset_connections" if release() >= (10,) else "reset_patchers"),
    ]
    if "before_save_interaction" in options or "filter_sensitive_data" in options:
        needed += [("Cassette", cassette, "_before_save_interaction"), ("vcr.cassette", vcr.cassette, "_run_hooks")]
    for label, owner, names in needed:
        yield from (f"{label}.{name}" for name in names.split() if not hasattr(owner, name))

    # To override what is no longer called would fail in silence.
    request in cassette  # noqa: B015
    yield from (f"Cassette.{name}" for name in ("_load", "_responses") if name not in called)
