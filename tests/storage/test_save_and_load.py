from hypothesis import given
from hypothesis import strategies as st
from strategies import CHAT, bodies, captured, documents, seeded

from llmcassette.matching.request_key import DEFAULT
from llmcassette.messages import capture, render
from llmcassette.storage.formats import reader, writer

urls = st.sampled_from(
    [CHAT, *(f"http://a{path}" for path in ("/x?b=c", "/v1/v1/models", "/v1/embeddings", "/api/chat"))]
)


@seeded
@given(urls, documents | st.binary(), bodies)
def test_load_after_save_is_the_identity(url, sent, typed_body):
    recording = captured(url, sent, *typed_body)
    for copies in (1, 2):
        data = writer.file_of([writer.text_of(recording)] * copies)
        loaded = reader.read(data)
        assert writer.file_of([*map(writer.text_of, loaded)]) == data
        assert (loaded[0].request.url, loaded[0].request.method, loaded[0].aliases) == (url, "POST", ())
        assert DEFAULT.key(loaded[0].request) == DEFAULT.key(recording.request)
        assert render.render_whole(loaded[0].response) == capture.render_whole(recording.response)
