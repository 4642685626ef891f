"""The Agents SDK uploads its traces from a thread of its own, seconds later or at exit, when their cassette is closed.

So a trace that is made within a cassette is never queued for that upload. Nor does the upload of older ones begin while
a cassette is open: its thread belongs to none, and the exporter would keep a placeholder key for good.
"""

import sys
from collections.abc import Iterable
from typing import Any

from .. import open_cassettes
from ..cassette_view import OpenCassette
from ..patching import Function, Target

_MODULE = "agents.tracing.processors"


def _is_held_back(exporter: Any, cassettes: Iterable[OpenCassette]) -> bool:
    is_upload = isinstance(exporter, sys.modules[_MODULE].BackendSpanExporter)
    return is_upload and not all(each.terms.leaves_alone(exporter.endpoint) for each in cassettes)


def _queueing(below: Function) -> Function:
    def queue(processor: Any, *args: Any, **kwargs: Any) -> None:
        cassettes = open_cassettes.candidates() or filter(None, [open_cassettes.outlived()])
        if not _is_held_back(getattr(processor, "_exporter", None), cassettes):
            below(processor, *args, **kwargs)

    return queue


def _exporting(below: Function) -> Function:
    def export(exporter: Any, *args: Any, **kwargs: Any) -> None:
        if not _is_held_back(exporter, open_cassettes.all_open()):
            below(exporter, *args, **kwargs)

    return export


TARGETS = [
    Target(_MODULE, "BatchTraceProcessor", "on_trace_start", _queueing, is_optional=True),
    Target(_MODULE, "BatchTraceProcessor", "on_span_end", _queueing, is_optional=True),
    Target(_MODULE, "BackendSpanExporter", "export", _exporting, is_optional=True),
    Target(_MODULE, "BackendSpanExporter", "_export_with_deadline", _exporting, is_optional=True),
]
