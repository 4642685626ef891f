"""What spares a long stream the work gives what the whole work gives."""

import json

from fake import event
from hypothesis import given
from hypothesis import strategies as st
from strategies import CHAT, captured, seeded

from llmcassette.messages.recording import Payload, Response
from llmcassette.scrub import fields
from llmcassette.scrub.replace_text import Rewriter, Span

NAME_PARTS = ["access", "Token", "_", "API", "Key", "secret", "password", "JWT", "cookie", "Credentials", "x"]
words = st.sampled_from(["se", "cr", "et", "secret", "cret", "é", ""])
names = st.sampled_from(["index", "content_index", "a", "b", "secret"])
values = st.recursive(
    words | st.integers(0, 2) | st.booleans() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3),
    max_leaves=6,
)
deltas = st.builds(lambda index, text: {"a": [{"index": index, "b": text}]}, st.integers(0, 1), words)
chunks = st.lists(st.tuples(deltas | values | words, st.sampled_from([None, "e", "secret"])), max_size=8)


def stream(pairs):
    return captured(CHAT, b"{}", "text/event-stream", b"".join(event(*pair) for pair in pairs)).response


def find(text):
    return [Span(at, at + 6, "X") for at in range(len(text)) if text.startswith("secret", at)]


class Thorough(Rewriter):
    def _may_change(self, _contents):
        return True


@seeded
@given(chunks, st.sampled_from([0, 125, 127]))
def test_a_stream_is_passed_over_only_if_nothing_in_it_would_change(pairs, before):
    response = stream([({}, None)] * before + pairs)  # it is searched in batches of 128
    assert Rewriter(find).response(response) == Thorough(find).response(response)


@seeded
@given(chunks)
def test_a_chunk_is_passed_over_only_if_it_holds_no_placeholder(pairs):
    response = stream(pairs)
    some, every = (Rewriter(find).response(response, only_with=[sign]) for sign in (b"secret", b""))
    assert some == every and "secret" not in json.dumps([(each.data, each.event) for each in some.payloads])


@seeded
@given(st.sampled_from(["", "tools.", "auth.", "mcp.headers."]), st.lists(st.sampled_from(NAME_PARTS), max_size=3))
def test_chunks_are_searched_for_tokens_whenever_they_hold_one(within, parts):
    chunk = "9f8e7d6c5b4a39281706f5e4"
    for name in reversed((within + "".join(parts)).split(".")):
        chunk = {name: chunk}
    is_found = any(fields.issued_secrets(chunk, at_login=True))
    assert any(map(fields.may_issue, stream([(chunk, None)]).payloads)) >= is_found


@seeded
@given(st.lists(st.tuples(words, st.none() | words, st.none() | words, st.none() | st.dictionaries(names, words))))
def test_labels_are_passed_over_only_if_none_would_change(labels):
    payloads = [
        Payload(text="", before=text, id=id_, event=name, headers=headers) for text, id_, name, headers in labels
    ]
    rewritten = Rewriter(find).response(Response(200, tuple(payloads), "sse"))
    assert [*rewritten.payloads] == [*map(Rewriter(find)._labels, payloads)]
