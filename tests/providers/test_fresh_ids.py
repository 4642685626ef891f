"""Ids that are new in every reply are no change."""

import json
import uuid

import httpx
import pytest
from fake import as_json

import llmcassette

CODE = {"type": "code_interpreter_call", "container_id": "NEW", "caller": {"caller_id": "NEW"}, "code": "WORD"}
CITED = {"type": "output_text", "text": "4", "annotations": [{"container_id": "NEW", "filename": "WORD"}]}
STOP = {"type": "refusal", "category": "WORD", "fallback_credit_token": "NEW", "resumption": {"token": "NEW"}}
PART = {"executableCode": {"id": "NEW", "code": "WORD"}}
REPLIES = [
    ("/v1/responses", {"object": "response", "output": [CODE]}),
    ("/v1/responses", {"object": "response", "output": [{"type": "message", "content": [CITED]}]}),
    ("/v1/messages", {"type": "message", "content": [], "stop_reason": "refusal", "stop_details": STOP}),
    ("/v1beta/models/m:generateContent", {"candidates": [{"content": {"parts": [PART]}, "continuationToken": "NEW"}]}),
    ("/v1beta/interactions", {"model": "m", "status": "WORD", "environment_id": "NEW", "continuation_token": "NEW"}),
]


@pytest.mark.parametrize(("url_path", "reply"), REPLIES)
def test_verify_looks_past_them_and_not_past_their_neighbours(server, path, url_path, reply):
    def call(mode, word):
        text = json.dumps(reply).replace("NEW", uuid.uuid4().hex).replace("WORD", word)
        server.routes[url_path] = as_json(json.loads(text))
        with llmcassette.use(path, record_mode=mode):
            httpx.post(server.url + url_path, json={"model": "m", "input": "a", "messages": [], "contents": []})

    call("once", "one")
    assert "redacted" not in path.read_text()
    call("verify", "one")
    with pytest.raises(llmcassette.CassetteError, match="changed"):
        call("verify", "two")
