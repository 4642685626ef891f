"""An upload's type is guessed by a table that differs between machines."""

import httpx
import pytest

import llmcassette


@pytest.mark.parametrize(
    ("name", "alike", "other"),
    [
        ("a.wav", ["audio/x-wav", "audio/wav", "audio/vnd.wave", "application/octet-stream"], "audio/ogg"),
        ("notes.MD", ["text/markdown", "text/x-markdown", "application/octet-stream"], "text/html"),
        ("rows.csv", ["text/csv", "application/vnd.ms-excel"], "text/html"),
        ("upload", ["image/jpeg", "image/jpg"], "image/png"),
    ],
)
def test_the_names_of_one_type_match_and_another_type_does_not(server, path, name, alike, other):
    def upload(media_type):
        with llmcassette.use(path):
            httpx.post(f"{server.url}/upload", files={"file": (name, b"\xff\0", media_type)})

    for media_type in alike:
        upload(media_type)
    assert len(server.seen) == 1
    with pytest.raises(llmcassette.CassetteMiss, match=other):
        upload(other)
