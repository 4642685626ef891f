"""The Agents SDK's upload of traces, with its endpoint on loopback."""

import os
import threading

import httpx
import pytest
from helpers import KEY, PATIENCE, record

from llmcassette import use


def test_an_upload_is_neither_sent_nor_stored(server, path):
    for number in range(2):
        with use(path):
            assert httpx.post(f"{server.url}/v1/traces/ingest", json={"id": number}).status_code == 204
    assert not server.seen and not path.exists()


@pytest.fixture
def processor(server):
    from agents.tracing.processors import BackendSpanExporter, BatchTraceProcessor

    made = BatchTraceProcessor(BackendSpanExporter(endpoint=f"{server.url}/v1/traces/ingest"), schedule_delay=3600)
    yield made
    made.shutdown(PATIENCE)


def trace(processor):
    from agents.tracing.provider import DefaultTraceProvider

    provider = DefaultTraceProvider()
    provider.set_processors([processor])
    with provider.create_trace("run") as made, provider.create_span(_span_data(), parent=made):
        pass


def _span_data():
    from agents.tracing import CustomSpanData

    return CustomSpanData("step", {})


def uploads(server):
    return [each.headers["authorization"] for each in server.seen if each.path.endswith("ingest")]


@pytest.mark.heavy
@pytest.mark.parametrize(("mode", "count"), [("none", 0), ("once", 0), ("off", 1)])
def test_a_trace_that_is_made_within_a_cassette_is_not_uploaded_at_exit(
    server, path, processor, monkeypatch, mode, count
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with use(path, record_mode=mode):
        trace(processor)
    processor.shutdown(PATIENCE)
    assert len(uploads(server)) == count


@pytest.mark.heavy
def test_older_traces_break_no_open_cassette_and_take_no_placeholder_key(server, client, path, processor, monkeypatch):
    record(client, path, "a")
    trace(processor)
    opened, flushed = threading.Event(), threading.Event()

    def other_block():
        with use(path.with_name("other.json"), record_mode="none"):
            opened.set()
            flushed.wait(PATIENCE)

    other = threading.Thread(target=other_block)
    with use(path, record_mode="none"):
        other.start()
        opened.wait(PATIENCE)
        assert "placeholder" in os.environ["OPENAI_API_KEY"]
        flush = threading.Thread(target=processor.force_flush)
        flush.start()
        flush.join(PATIENCE)
        flushed.set()
        other.join(PATIENCE)
    assert not uploads(server)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    trace(processor)
    processor.force_flush()
    assert uploads(server) == [f"Bearer {KEY}"]
    record(client, path, "a")
