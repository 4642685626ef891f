"""Each shortcut for bytes and JSON gives what the general way gives."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw
from msgspec.structs import replace
from strategies import seeded

from llmcassette import json_paths, json_text
from llmcassette.matching import renames, volatile_fields
from llmcassette.messages import model_output, shared_json
from llmcassette.messages.codecs import sse
from llmcassette.messages.recording import Payload
from llmcassette.messages.url import address_of
from llmcassette.storage.formats import writer

few = settings(seeded, max_examples=60)
URL = "https://api.openai.com/v1/chat/completions"
CHAT = address_of(URL).endpoint
names = st.sampled_from(["id", "created", "error", "choices", "a", "0", "*"])
leaves = st.none() | st.integers(0, 2) | st.floats() | st.text('a ,"\\\né\0{[', max_size=4)
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner), max_leaves=6)
objects = st.dictionaries(names, values, max_size=3)
texts = st.builds(json_text.dumps, objects, indent=st.sampled_from([None, None, None, 2]))
rarely = st.sampled_from([None, None, None, None, "", "x"])
chunks = st.builds(
    lambda text, event, id_, before, label: Payload(
        label, Raw(text), "t" * (not text) or None, None, event, id_, before
    ),
    texts | texts | st.just(b""),
    *(rarely, rarely, st.sampled_from(["", "", "", ": hi\n"]), rarely),
)


@few
@given(st.lists(st.sampled_from([b"data: {}", b"data:  x", b"data: ", b"data: \xff", b"event: e", b": c", b"", b""])))
def test_events_decode_alike_with_any_line_ending(lines):
    def gist(response):
        return response and [replace(each, before=each.before.replace("\r", "")) for each in response.payloads]

    assert gist(sse.decode(b"\n".join(lines))) == gist(sse.decode(b"\r\n".join(lines)))


odd_data = [b"{} ", b" {}", b"{}{}", b"{", b"[DONE]", b"[]", b'{"a":NaN}', b'{"a":"\xff"}', b'{"a":"\\ud800"}', b"{}\r"]
odd_data += [b'{"a":%b}' % (b"[" * 190 + b"]" * 190), b'{"a":%b}' % (b"7" * 4400), b"{}\n", b"{}\ndata: {}", b"{}\n\n"]


@settings(seeded, max_examples=200)
@given(
    st.lists(texts | st.sampled_from(odd_data), max_size=3), st.sampled_from([b"", b"data: [DONE]\n\n", b"data: {}"])
)
def test_a_stream_of_plain_events_decodes_as_any_other(documents, end):
    body = b"".join(b"data: %b\n\n" % each for each in [b"{}", *documents]) + end
    assert sse.decode(body) == sse._decode(body)
    assert sse._decode_plain(b"data: {}\n\n" + end) or end == b"data: {}"


@few
@given(
    st.lists(st.sampled_from(["call_Ab3x9Zq71", "resp-1234567", "7", "a%2Fb"])), st.text("call_Ab3x9Zq71 7", max_size=9)
)
def test_a_few_ids_are_found_as_many_are(ids, text):
    many = {f"unused-{number}a": "" for number in range(renames._FEW_IDS + 1)}
    for data in (text.encode(), " ".join([text, *ids[:1]]).encode()):
        names = dict.fromkeys(ids, "new")
        assert renames.Renames(names).found(data) == renames.Renames(names | many).found(data)


@few
@given(values, st.lists(st.lists(names, min_size=1, max_size=2).map(".".join), min_size=1, max_size=3))
def test_lookups_find_what_is_at_the_places(value, paths):
    each = [[parent[key] for parent, key in json_paths.places(value, path)] for path in paths]
    found = [item for items in each for item in items]
    assert [json_paths.values(value, path) for path in paths] == each
    assert json_paths.first(value, *paths) is next((item for item in found if item is not None), None)
    assert [*json_paths.strings(value, *paths)] == [item for item in found if isinstance(item, str)]
    assert json_paths.objects(value, paths[0]) == [item for item in each[0] if isinstance(item, dict)]


@few
@given(st.lists(values, max_size=4))
def test_values_written_together_are_as_when_alone(items):
    assert json_text.raw_each(items) == [*map(json_text.raw, items)]


@few
@given(st.lists(st.booleans(), min_size=1, max_size=12), st.integers(1, 12))
def test_the_depth_of_a_long_flat_text_is_exact(levels, limit):
    text = b'"' + b"x" * 5000 + b'"'
    for is_list in levels:
        text = b"[%b]" % text if is_list else b'{"%b":%b}' % (b"k" * 300, text)
    assert json_text.is_deeper(text, limit) == (len(levels) > limit)
    short = text.replace(b"x" * 4990, b"").replace(b"k" * 290, b"")
    assert json_text.is_deeper(short, limit) == (len(levels) > limit)


@few
@given(chunks.filter(lambda each: each.json))
def test_a_plain_chunk_is_written_as_any_other(chunk):
    general = writer._payload(replace(chunk, extra={}), one_line=True)
    assert writer._payload(chunk, one_line=True) == general


@few
@given(st.lists(values | st.just({"choices": [{"delta": {"tool_calls": [{"id": "c"}]}}], "id": "i"}), max_size=4))
def test_noise_is_taken_from_chunks_together_as_from_each(documents):
    together, singly, asked, expected = json.loads(text := json.dumps(documents)), json.loads(text), [], []
    volatile_fields._take_noise_out(CHAT, together, together, lambda real, _: asked.append(real) or "new")
    for data in singly:
        for parent, key in volatile_fields._id_places(data, (*CHAT.ids, *CHAT.tool_call_ids)):
            parent[key] = expected.append(parent[key]) or "new"
        for path, value in CHAT.constants.items():
            for parent, key in json_paths.places(data, path):
                parent[key] = parent[key] and value
    assert repr(together) == repr(singly) and asked == expected


@few
@given(st.lists(st.tuples(st.sampled_from(["content", "refusal", "reasoning"]), values, st.integers(0, 1)), max_size=3))
def test_a_delta_of_one_field_says_what_it_would_among_others(deltas):
    def said(**others):
        documents = [{"choices": [{"index": index, "delta": {name: value, **others}}]} for name, value, index in deltas]
        return model_output.choices(CHAT, documents)

    assert said() == said(role="assistant")


@few
@given(st.lists(st.tuples(st.lists(values, max_size=3), st.sampled_from([None, 1]), st.text(",] 1", max_size=2))))
def test_an_array_that_continues_an_earlier_one_has_the_tree_of_its_own_text(turns):
    items, trees = ["long " * 300, 1], []
    for more, indent, junk in turns:
        items = items + more
        whole = json_text.dumps(items, indent=indent)
        for text in (whole, whole[:-1] + junk.encode() + b"]", whole + junk.encode(), whole + b",1]"):
            trees.append(tree := shared_json.shared(text))  # which is remembered only while it is in use
            assert (tree and bytes(tree)) == (json_text.reformat(text) if json_text.is_document(text) else None)
