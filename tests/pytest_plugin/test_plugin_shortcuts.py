"""What spares the plugin work in each test gives what the whole work gives."""

import copy
import json
from collections import Counter
from types import SimpleNamespace

import httpx
import vcr.request
from hypothesis import example, given, settings
from hypothesis import strategies as st
from strategies import seeded

import llmcassette
from llmcassette.arguments import Arguments
from llmcassette.block import Block
from llmcassette.core import test_context
from llmcassette.interop.vcr.suite import translation
from llmcassette.interop.vcr.suite.source import _for_its_usage
from llmcassette.messages.recording import Recording, Request
from llmcassette.pytest_plugin import cassette_use
from llmcassette.storage.formats import vcrpy_format

counts = st.builds(lambda i, o: {"prompt_tokens": i, "completion_tokens": o}, st.integers(0, 9), st.integers(0, 9))
chunks = st.builds(lambda usage: {"choices": [], **({"usage": usage} if usage else {})}, st.none() | counts)
URL = "http://127.0.0.1:9/v1/chat/completions"


@settings(seeded, max_examples=100)
@given(st.lists(chunks, min_size=1, max_size=16), st.sampled_from(["\n\n", "\r\n\r\n", None]), st.booleans())
def test_the_flag_counts_the_tokens_that_a_converted_cassette_has(documents, blank, done):
    texts = [*map(json.dumps, documents), *["[DONE]"] * done]
    body = "".join(f"data: {text}{blank}" for text in texts) if blank else texts[0]
    response = {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": body.encode()}}
    whole = Recording(request := Request("POST", URL), vcrpy_format.response_from(request, response))
    assert _for_its_usage(SimpleNamespace(method="POST", uri=URL), response).usage == whole.usage


def digests(identities):
    """Equal recordings differ only in the number that ends their identity."""
    return Counter(identity.partition("-")[0] for identity in identities)


def contents(recordings):
    return digests(identity for identity, _ in cassette_use.identities(recordings))


blocks = st.tuples(
    st.sampled_from("ab"), st.sampled_from(["new_episodes", "changed", "all"]), st.text("xyz", max_size=3)
)


@settings(seeded, max_examples=40)
@example(runs=[("a", "new_episodes", "xx"), ("a", "new_episodes", "x"), ("a", "changed", "x")])
@given(runs=st.lists(blocks, min_size=1, max_size=4))
def test_a_test_in_a_folder_reports_its_own_recordings_and_those_that_it_played(tmp_path_factory, runs):
    folder = f"{tmp_path_factory.mktemp('folder')}/"
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200, json={})))
    for test_id, mode, prompts in runs:
        test = test_context.TestContext(test_context.Run(), test_id)
        with Block(Arguments.of(folder, {"record_mode": mode}).assembled(test)) as block:
            for prompt in prompts:
                client.post(URL, json={"prompt": prompt})
        source = block.assembly.source
        use = cassette_use.use_of(block.assembly, None, {})
        replayed = {id(each): each for each in source.replayed.values()}.values()
        own = contents(each for each in llmcassette.load(folder) if each.test_id == test_id)
        concerned = own + contents(each for each in replayed if each.test_id != test_id)
        idle = (concerned - contents(replayed)) & contents(source.unplayed())
        assert digests(each["identity"] for each in use["unplayed"]) == idle
        assert digests(use["played"]) == concerned - idle


@settings(seeded, max_examples=50)
@given(st.dictionaries(st.text("aA", min_size=1), st.text()), st.none() | st.binary() | chunks)
def test_the_flags_copy_of_a_request_is_as_deep_as_vcrpys(headers, body):
    ours, theirs = (kind("POST", URL, body, headers) for kind in (translation._Request, vcr.request.Request))
    twin = copy.deepcopy(ours)
    assert vars(twin) == vars(copy.deepcopy(theirs)) and [*twin.headers] == [*theirs.headers]
    twin.headers["new"] = twin.uri = "x"
    if isinstance(body, dict):
        twin.body["choices"].append(1)
        assert ours.body["choices"] == []
    assert vars(ours) == vars(theirs)
