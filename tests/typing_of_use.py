"""For mypy, which fails on an `ignore` that nothing needs. The gate's `lint` step runs it."""

from pathlib import Path

import llmcassette
from llmcassette import steps

llmcassette.use("a.json", record_mode="none", ignore=["a.b", llmcassette.DATE], timing=True, live="models")
llmcassette.use(bind=[llmcassette.UUID, {"tmp": Path()}], faults={1: steps.error(429), 2: "Sunny."})
llmcassette.use(filter_sensitive_data=[("<A>", "a")], filter_headers=["a", ("b", None)], judge=lambda old, new: True)

llmcassette.use("a.json", record_mod="none")  # type: ignore[call-overload]
llmcassette.use("a.json", max_calls="3")  # type: ignore[call-overload]
llmcassette.script("Sunny.", ignor=["a"])  # type: ignore[call-arg]
