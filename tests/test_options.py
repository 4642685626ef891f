import os

import pytest
from helpers import ask, record

import llmcassette
from llmcassette import CassetteError


def test_paths(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    record(client, "plain", "a")
    record(client, "gpt-4.1", "a", cassette_library_dir="library")
    record(client, "folder/", "a", "b")
    with llmcassette.use("moved.json"):
        os.chdir("folder")
        ask(client, "a")
    assert sorted(os.listdir(tmp_path)) == ["folder", "library", "moved.json", "plain.json"]
    assert os.listdir(tmp_path / "library") == ["gpt-4.1.json"]
    assert [name[:17] for name in sorted(os.listdir())] == ["0001-completions-", "0002-completions-"]
    assert record(client, tmp_path / "folder", "b", "b").play_count == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recordmode": "none"}, "Did you mean 'record_mode'"),
        ({"record_mode": "new_episode"}, "Did you mean 'new_episodes'"),
        ({"match_on": ["bdy"]}, "Did you mean 'body'"),
        ({"chunk_delay": -1}, "chunk_delay must be a number"),
        ({"ignore": [3]}, "ignore must be a list of dotted paths"),
        ({"normalize": "no"}, "normalize must be True or False"),
    ],
)
def test_a_bad_option_names_the_file_and_the_cause(path, options, message):
    with pytest.raises(CassetteError, match=f"cassette.json: .*{message}"):
        llmcassette.use(path, **options)


def test_keep_headers(server, client, path):
    record(client, path, "a", keep_headers=["X-Request-Id"])
    with llmcassette.use(path):
        answer = client.chat.completions.with_raw_response.create(
            model="m", messages=[{"role": "user", "content": "a"}]
        )
    assert answer.headers["x-request-id"].startswith("req_")


def test_type_checkers_know_each_option_and_no_other():
    from llmcassette import option_types, options

    assert set(option_types.GivenOptions.__annotations__) == {*options._CHECKS, *options._VCRPY_ONLY}
