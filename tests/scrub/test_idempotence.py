import json
import re

from helpers import KEY
from hypothesis import given
from hypothesis import strategies as st
from strategies import CHAT, captured, seeded

from llmcassette.matching.volatile_fields import Normalizer
from llmcassette.scrub.scrubber import Scrubber
from llmcassette.storage.formats import writer


@seeded
@given(st.lists(st.sampled_from([KEY, KEY[:9], KEY[9:], " ", "\n", "a"]) | st.text(max_size=4), max_size=8))
def test_scrubbing_and_normalizing_are_idempotent(pieces):
    deltas = [{"content": piece, "tool_calls": [{"index": 0, "id": "call_abc"}]} for piece in pieces]
    chunks = [{"id": "chatcmpl-1", "created": 5, "choices": [{"delta": delta}]} for delta in deltas]
    body = b"".join(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks)
    recording = captured(f"{CHAT}?key=abc", json.dumps({"messages": pieces}).encode(), "text/event-stream", body)
    scrubbed = Scrubber().recording(recording)
    assert not re.search(rf"(?<![A-Za-z0-9]){KEY}", scrubbed.text)
    again = Scrubber()
    assert again.recording(scrubbed) is scrubbed and again.count == 0
    normalized = Normalizer()(scrubbed)
    assert writer.text_of(Normalizer()(normalized)) == writer.text_of(normalized)
