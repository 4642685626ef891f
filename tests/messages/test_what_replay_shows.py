"""What a program reads besides the text: downloads, request ids, durations, and each provider's counts."""

import httpx
import ollama
import pytest
from fake import Reply, as_json, as_sse, event
from helpers import round_trip, user

import llmcassette


@pytest.mark.parametrize("target", ["/batch.jsonl", "/v1/files/f/content", "/v1/messages/batches/b/results"])
@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("application/x-ndjson", b'{"a": 1}\n{"a":2.0}\n'),
        ("application/octet-stream", b"data:\n  name: roses\n\nmeta: 1\n"),
        ("text/event-stream", b"data:a\nevent: b\n\n"),
        (None, b"data:a\nevent: b\n\n"),
        ("application/json", b'{ "a" : 1 }'),
    ],
)
def test_a_download_keeps_its_bytes_and_its_length(server, path, target, kind, content):
    def download():
        reply = httpx.get(server.url + target)
        return reply.content, reply.headers["content-length"], reply.headers.get("content-type")

    server.routes[target] = Reply(content, content_type=kind)
    assert round_trip(server, path, download) == (content, str(len(content)), kind)


def test_a_request_id_and_a_duration_have_stand_ins(server, client, path):
    for mode in ("once", "none"):
        with llmcassette.use(path, record_mode=mode):
            answer = client.chat.completions.create(model="m", messages=user("hi"))
            seconds = ollama.Client(server.url).chat("m", user("hi")).total_duration // 10**9
    assert answer._request_id.startswith("rec-") and answer._request_id != answer.id and seconds > 0


def stream(*chunks):
    return as_sse([*map(event, chunks)])


GEMINI = {"candidates": [{"content": {"parts": [{"text": "hi"}]}}], "usageMetadata": {"promptTokenCount": 7}}
INTERACTION = {"total_input_tokens": 7, "total_output_tokens": 1, "total_thought_tokens": 2}
STEPS = [{"type": kind, "content": [{"type": "text", "text": "so"}]} for kind in ("user_input", "model_output")]


@pytest.mark.parametrize(
    ("target", "reply"),
    [
        (
            "/v1/messages",
            stream(
                {"message": {"usage": {"input_tokens": 2, "cache_read_input_tokens": 5, "output_tokens": 1}}},
                {"delta": {"text": "hi"}},
                {"usage": {"input_tokens": 2, "cache_read_input_tokens": None, "output_tokens": 3}},
            ),
        ),
        (
            "/v1/models/m:streamGenerateContent",
            as_json([GEMINI, {"usageMetadata": {"candidatesTokenCount": 1, "thoughtsTokenCount": 2}}]),
        ),
        (
            "/v1/interactions",
            as_json(
                {
                    "steps": [*STEPS, {"type": "google_search_call"}, {**STEPS[1], "content": [{"text": "hi"}]}],
                    "usage": INTERACTION,
                }
            ),
        ),
        (
            "/v1/interactions",
            stream(
                {"delta": {"type": "thought_summary", "content": {"text": "hm"}}},
                {"delta": {"type": "text", "text": "hi"}},
                {"interaction": {"usage": INTERACTION}},
            ),
        ),
        (
            "/model/m/invoke",
            as_json(
                {"choices": [{"message": {"content": "hi"}}], "usage": {"prompt_tokens": 7, "completion_tokens": 3}}
            ),
        ),
        (
            "/v1/threads/t/runs",
            stream(
                {"delta": {"content": [{"text": {"value": "hi"}}]}},
                {"usage": {"prompt_tokens": 7, "completion_tokens": 3}},
            ),
        ),
    ],
)
def test_text_and_usage(server, path, target, reply):
    server.routes[target] = reply
    with llmcassette.use(path):
        httpx.post(server.url + target, json={})
    (recording,) = llmcassette.load(path)
    assert (recording.text, recording.usage.input_tokens, recording.usage.output_tokens) == ("hi", 7, 3)
