"""Each shortcut for bytes and JSON gives what the general way gives."""

import json

import httpx
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec import Raw
from msgspec.structs import replace
from strategies import seeded

from llmcassette import json_paths, json_text
from llmcassette.matching import renames, volatile_fields
from llmcassette.messages import capture, model_output, render, request_headers
from llmcassette.messages.codecs import payload, sse
from llmcassette.messages.recording import Payload, Response
from llmcassette.messages.url import address_of
from llmcassette.scrub import replace_text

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
@given(st.lists(chunks, max_size=3), st.sampled_from([0, 1, 256, 300]), st.sampled_from(["\n", "\r\n"]), st.booleans())
def test_events_framed_together_are_those_framed_singly(odd, plain, newline, space):
    payloads = (*[Payload(json=Raw(b'{"a":"%b"}'))] * plain, *odd)
    response = Response(200, payloads, "sse", newline=newline, space=space)
    singly = [*sse._events(payloads, newline.encode(), b": " if space else b":")]
    assert [*sse.encode(response)] == singly and render.joined(sse.encode(response)) == b"".join(singly)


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
@given(texts | st.binary(max_size=5))
def test_an_event_of_one_line_decodes_as_one_of_several(data):
    general = sse._event([b"event: e", b"data: " + data], [], b"\n")
    assert sse._event([b"data: " + data], [], b"\n") == replace(general, event=None)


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
def test_values_written_and_read_together_are_as_when_alone(items):
    assert json_text.raw_each(items) == [*map(json_text.raw, items)]
    payloads = [Payload(json=each) for each in json_text.raw_each(items)]
    assert repr(replace_text._contents_of(payloads)) == repr([*map(replace_text.content_of, payloads)])


@few
@given(values, st.sampled_from([None, 2, "\t", "\r"]), st.booleans())
@example({"a b": 1}, 2, True)
@example(['"', "a b"], 2, True)
def test_a_long_body_is_minified_as_a_short_one(value, indent, as_ascii):
    text = json.dumps([value, [0.25] * 1200], indent=indent, ensure_ascii=as_ascii).encode()
    assert payload.encode_body(Payload(json=Raw(text))) == json_text.reformat(text)


@few
@given(st.integers(0, 3000), st.integers(4301, 5200), st.integers(0, 1100))
def test_no_huge_number_slips_between_the_samples(before, digits, after):
    assert json_text.may_hold_huge_number(b" " * before + b"7" * digits + b" " * after)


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
@given(st.lists(texts | st.just(b'{"e\\u0072ror":1}'), min_size=1, max_size=3))
def test_chunks_get_the_labels_that_parsing_gives(documents):
    def labels(endpoint):
        response = Response(200, tuple(Payload(json=Raw(each)) for each in documents), "sse")
        return capture._labelled(endpoint, response, 200, tidy=True)

    assert labels(CHAT) == labels(type(CHAT)("", chunk_label=lambda *_: CHAT.chunk_label))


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


header_names = st.sampled_from([b"Accept", b"accept", b"x-mine", b"anthropic-beta", b"user-agent", b"Range"])


@few
@given(
    st.lists(st.tuples(header_names, st.sampled_from([b"a", b"application/json", b"\xc3\xa9", b"\xff"])), max_size=3)
)
def test_remembered_headers_are_those_selected_anew(pairs):
    for url in (URL, URL, "https://other.test/"):
        headers = httpx.Headers(pairs)
        assert request_headers.selected(headers, url) == request_headers.selected(dict(headers.items()), url)


header_lists = st.lists(st.tuples(header_names, st.sampled_from([b"a", b"\xc3\xa9", b"\xff"])), max_size=2)
