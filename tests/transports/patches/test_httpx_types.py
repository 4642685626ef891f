"""A replayed response of httpx skips its decoder and chunkers, and must behave as its own would all the same."""

import copy
import pickle

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from strategies import seeded

import llmcassette
from llmcassette.transports.patches.httpx_types import types_for

USES = {
    "read": lambda response: response.read(),
    "bytes": lambda response: [*response.iter_bytes()],
    "bytes by two": lambda response: [*response.iter_bytes(2)],
    "lines": lambda response: [*response.iter_lines()],
    "raw": lambda response: [*response.iter_raw()],
    "encode": lambda response: response.headers.update({"content-encoding": "gzip"}),
    "close": lambda response: response.close(),
    "pickle": lambda response: repr(pickle.loads(pickle.dumps(response))),
    "copy": lambda response: type(copy.deepcopy(response)).__name__,
}


def outcomes(response, uses):
    for use in uses:
        try:
            result = USES[use](response)
        except Exception as error:
            result = type(error)
        yield result, response.is_closed, response.is_stream_consumed, response.num_bytes_downloaded


@pytest.mark.parametrize("library", ["httpx", "httpx2"])
@settings(seeded, max_examples=100)
@given(st.lists(st.sampled_from([b"", b"a", b"b\n", b"cde"])), st.lists(st.sampled_from([*USES]), max_size=4))
def test_any_use_has_the_same_outcome(library, pieces, uses):
    types = types_for(pytest.importorskip(library).Request)
    ours, theirs = (each(200, stream=types.stream(pieces)) for each in (types.plain_response, types.module.Response))
    assert [*outcomes(ours, uses)] == [*outcomes(theirs, uses)]


def test_headers_of_one_name_are_joined_and_each_counts(path):
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200)))

    def get(last):
        client.get("http://127.0.0.1:9/", headers=[("Prefer", "a"), ("prefer", last), (b"X-City", "Zürich".encode())])

    with llmcassette.use(path) as cassette:
        get("b")
    assert cassette.calls[0].request.headers.items() >= {("prefer", "a, b"), ("x-city", "Zürich")}
    with pytest.raises(llmcassette.CassetteMiss, match="prefer"), llmcassette.use(path):
        get("c")
