"""A secret among a test's parameters is in neither its recordings' `test_id` nor its file's name."""

import pytest
from fake import as_json

from llmcassette.storage.disk import short_hash

FIRST, SECOND, OTHER = "Zq8mT3vLx9Rb2NcY7wKd4HfJ6sPa1GuE", "5e1c9a7b3d8f4062a1b9c7d3e5f80246", "h7Qx92LmPz41TkVb83nW"
BY_VARIABLE = """
import os

@pytest.mark.llmcassette
@pytest.mark.parametrize("name, key", [(name, os.environ.get(f"{name}_API_KEY")) for name in ("A", "B")])
def test_it(name, key): get(name)
"""


def on_disk(suite):
    return " ".join(f"{path.name} {path.read_text()}" for path in sorted(suite.cassettes.glob("*/*.json")))


@pytest.mark.parametrize("elsewhere", [OTHER, "dummy", None])
def test_a_case_finds_its_file_with_another_key_or_none(suite, monkeypatch, elsewhere):
    monkeypatch.setenv("A_API_KEY", FIRST)
    monkeypatch.setenv("B_API_KEY", SECOND)
    suite.write(test_a=BY_VARIABLE)
    suite.run(passed=2)
    before = on_disk(suite)
    assert FIRST not in before and SECOND not in before and "test_it[A-llmcassette-redacted(A_API_KEY)]" in before

    monkeypatch.setenv("A_API_KEY", elsewhere) if elsewhere else monkeypatch.delenv("A_API_KEY")
    suite.run("--llm-record=none", "--llm-prune", passed=2)
    assert on_disk(suite) == before


def test_filtered_values_and_the_credentials_of_its_calls_leave_too(suite, server):
    suite.write(
        test_a=f"""
        @pytest.mark.llmcassette(filter_sensitive_data=[("<WHO>", "zoë@shop.test")])
        @pytest.mark.parametrize("who", ["zoë@shop.test"])
        def test_mail(who): get("a")

        @pytest.mark.llmcassette
        @pytest.mark.parametrize("key", ["{FIRST}", "{SECOND}"])
        def test_key(key):
            get("before")
            urllib.request.urlopen(urllib.request.Request("{server.url}/x", headers={{"x-api-key": key}})).read()
        """
    )
    suite.run(passed=3)
    assert [secret for secret in (FIRST, SECOND, "shop.test") if secret in on_disk(suite)] == []
    suite.run("--llm-record=none", passed=3)


def test_cases_that_differ_only_in_a_credential_keep_their_own_answers_in_a_shared_folder(suite, server):
    server.routes["/x"] = lambda _: as_json({"call": len(server.seen)})
    suite.write(
        test_a=f"""
        @pytest.mark.parametrize("key, call", [("{FIRST}", b"1"), ("{SECOND}", b"2")])
        def test_key(key, call):
            with llmcassette.use("cassettes/shared/"):
                request = urllib.request.Request("{server.url}/x", headers={{"x-api-key": key}})
                assert call in urllib.request.urlopen(request).read()
        """
    )
    suite.run("--llm-record=all", passed=2)
    suite.run("-k", SECOND, passed=1)
    assert len(server.seen) == 2 and FIRST not in on_disk(suite)


def test_the_tests_after_such_a_case_still_record_into_a_new_folder(suite, server):
    suite.write(
        test_a=f"""
        @pytest.mark.parametrize("key, name", [("{FIRST}", "a"), ("{SECOND}", "b")])
        def test_key(key, name):
            with llmcassette.use("cassettes/shared/"):
                request = urllib.request.Request("{server.url}/" + name, headers={{"x-api-key": key}})
                urllib.request.urlopen(request).read()
        """
    )
    suite.run(passed=2)


def test_a_file_under_its_former_name_is_still_found(suite, monkeypatch):
    monkeypatch.setenv("A_API_KEY", FIRST)
    suite.write(test_a=BY_VARIABLE)
    suite.run(passed=2)
    (file,), name = suite.cassettes.glob("*/test_it?A*"), f"test_it[A-{FIRST}]"
    file.rename(file.with_name(f"{name}~{short_hash(name)}.json"))
    suite.run("--llm-record=none", passed=2)
