"""Under `--llm-vcr`, which file answers, and what a suite's persister may write."""

import json

import httpx
import pytest
from fake import as_json
from helpers import FOR_VCRPY, KEY

import llmcassette

FLAG = ("--llm-vcr", "--llm-record=all")


@pytest.fixture
def suite(suite):
    suite.preload = FOR_VCRPY
    return suite


@pytest.mark.parametrize("recorded", [False, True])
def test_a_persister_that_chooses_its_own_file_is_refused_before_the_call(suite, pytester, server, recorded):
    suite.write(
        test_a=f"""
        import vcr
        from vcr.persisters.filesystem import FilesystemPersister as Files

        class One:
            def load_cassette(self, path, serializer): return Files.load_cassette("one.yaml", serializer)
            def save_cassette(self, path, cassette, serializer):
                open("one.yaml", "w").close()
                Files.save_cassette("one.yaml", cassette, serializer)

        def test_it():
            (recorder := vcr.VCR()).register_persister(One())
            with recorder.use_cassette("one.yaml", record_mode="all"):
                get("a?api_key={KEY}"), get("b")
        """
    )
    if recorded:
        suite.run(passed=1)
    before, seen = {each: each.read_bytes() for each in pytester.path.glob("one.*")}, len(server.seen)
    suite.run("--llm-vcr", failed=1).stdout.fnmatch_lines(["*its persister chooses its own file*"])
    assert {each: each.read_bytes() for each in pytester.path.glob("one.*")} == before and len(server.seen) == seen


def test_what_a_persister_with_a_format_of_its_own_takes_out_stays_out(suite, pytester):
    suite.write(
        test_a="""
        import gzip, os, vcr
        from vcr.persisters.filesystem import CassetteNotFoundError
        from vcr.serialize import deserialize, serialize

        class Zipped:
            def load_cassette(self, path, serializer):
                if not os.path.exists(path): raise CassetteNotFoundError
                with gzip.open(path, "rt") as file: return deserialize(file.read(), serializer)
            def save_cassette(self, path, cassette, serializer):
                with gzip.open(path, "wt") as file: file.write(serialize(cassette, serializer).replace("GET /", "NO /"))

        def test_it():
            (recorder := vcr.VCR()).register_persister(Zipped())
            with recorder.use_cassette("one.yaml"): get("a")
        """
    )
    suite.run("--llm-vcr", passed=1)
    assert "NO /a" in (pytester.path / "one.json").read_text() and not list(pytester.path.glob("*.yaml"))


def test_the_newer_of_the_two_files_is_never_hidden_or_replaced_in_silence(suite, pytester):
    source = "import vcr\ndef test_it():\n    with vcr.use_cassette('cassettes/a.yaml'): get({!r})"
    suite.write(test_a=source.format("old"))
    suite.run(passed=1)
    suite.write(test_a=source.format("new"))
    suite.run(*FLAG, passed=1)
    (skipped,) = (each for each in llmcassette.convert(suite.cassettes, suite.cassettes).skipped if "a.yaml" in each)
    assert "holds newer recordings" in skipped and "/new" in (suite.cassettes / "a.json").read_text()

    theirs = suite.cassettes / "a.yaml"
    theirs.write_bytes(theirs.read_bytes().replace(b"\n", b"\r\n"))
    suite.run("--llm-vcr", passed=1)

    theirs.unlink()
    suite.run(passed=1)
    suite.run("--llm-vcr", failed=1).stdout.fnmatch_lines(["*a.yaml has changed since*a.json*--llm-record=all*"])
    with pytest.raises(llmcassette.CassetteError, match="use --force"):
        llmcassette.convert(suite.cassettes, suite.cassettes)
    suite.run(*FLAG, passed=1)
    suite.run("--llm-vcr", passed=1)
    assert "/old" not in (suite.cassettes / "a.json").read_text()


@pytest.mark.parametrize("normalize", [False, True])
def test_a_json_without_a_note_of_its_yaml_must_have_all_its_calls(suite, pytester, server, normalize):
    call = f"urllib.request.urlopen('{server.url}/v1/chat/completions?api_key={KEY}', BODY).read()"
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]}).encode()
    suite.write(test_a=f"import vcr\n@vcr.use_cassette('a.yaml')\ndef test_it(): {call.replace('BODY', repr(body))}")
    suite.run(passed=1)
    theirs, ours = pytester.path / "a.yaml", pytester.path / "a.json"
    llmcassette.convert(theirs, ours, normalize=normalize)
    recording = json.loads(ours.read_text())
    del recording["source_sha256"]
    ours.write_text(json.dumps(recording))
    suite.run("--llm-vcr", passed=1)
    theirs.write_text(theirs.read_text().replace("echo", "ohce"))
    suite.run("--llm-vcr", failed=1).stdout.fnmatch_lines(["*a.yaml has calls that*a.json lacks*"])


def test_a_json_that_use_has_recorded_may_not_contradict_the_yaml(suite, server):
    suite.write(test_a="import vcr\n@vcr.use_cassette('a.yaml')\ndef test_it(): get('x')")
    suite.run(passed=1)
    server.routes["/x"] = as_json({"other": "answer"})
    with llmcassette.use("a.json"):
        httpx.get(f"{server.url}/x")
    suite.run("--llm-vcr", failed=1).stdout.fnmatch_lines(["*a.yaml has calls that*a.json lacks*"])


def test_two_cassettes_never_share_a_file(suite):
    suite.write(
        test_a="""
        import vcr
        @pytest.mark.parametrize("name", ["a.yaml", "a.yml"])
        def test_it(name):
            with vcr.use_cassette(name): get("x")
        """
    )
    suite.run("--llm-vcr", passed=1, failed=1).stdout.fnmatch_lines(["*would both be stored in*a.json*"])


def test_a_changed_body_on_import_counts_against_that_module_alone(suite, server):
    source = f"import vcr\nwith vcr.use_cassette('a.yaml'): urllib.request.urlopen('{server.url}/x', b'WORD').read()\n"
    suite.write(test_a="def test_it(): pass", test_b=source + "def test_it(): pass")
    suite.run(passed=2)
    suite.write(test_b=source.replace("WORD", "other") + "def test_it(): pass")
    suite.run("--llm-vcr-strict", passed=1, failed=1).stdout.fnmatch_lines(["*on import:*WORD*", "FAILED test_b.py*"])


def test_recording_one_test_again_keeps_the_calls_of_another_that_shares_its_file(suite, pytester):
    suite.write(
        test_a="""
        import vcr
        recorder = vcr.VCR(record_mode="new_episodes", match_on=["method"])
        def test_a():
            with recorder.use_cassette("both.yaml"): get("one")
        def test_b():
            with recorder.use_cassette("both.yaml"): get("one"), get("two")
        """
    )
    suite.run(passed=2)
    for _ in range(2):  # from the suite's file, and from ours
        suite.run(*FLAG, "test_a.py::test_a", passed=1)
        assert [each.request.endpoint for each in llmcassette.load(pytester.path / "both.json")] == ["/one", "/two"]
