"""Under `--llm-vcr`, which file answers, and what a suite's persister may write."""

import os

import pytest
from helpers import FOR_VCRPY, KEY

import llmcassette

FLAG = ("--llm-vcr", "--llm-record=all")


@pytest.fixture
def suite(suite):
    suite.preload = FOR_VCRPY
    return suite


def test_a_persister_that_chooses_its_own_file_writes_nothing_and_still_scrubs(suite, pytester):
    suite.write(
        test_a=f"""
        import vcr
        from vcr.persisters.filesystem import FilesystemPersister as Files

        class One:
            def load_cassette(self, path, serializer): return Files.load_cassette("one.yaml", serializer)
            def save_cassette(self, path, cassette, serializer):
                for each in cassette["responses"]:
                    each["body"]["string"] = each["body"]["string"].replace(b"GET", b"HIDDEN")
                Files.save_cassette("one.yaml", cassette, serializer)

        def test_it():
            (recorder := vcr.VCR()).register_persister(One())
            with recorder.use_cassette("one.yaml"):
                get("a?api_key={KEY}"), get("b")
        """
    )
    suite.run("--llm-vcr", passed=1).stdout.fnmatch_lines(["*its persister chooses its own file*"])
    stored = (pytester.path / "one.json").read_text()
    assert stored.count("HIDDEN /") == 2 and KEY not in stored and not list(pytester.path.glob("*.yaml"))


def test_the_newer_of_the_two_files_is_never_hidden_or_replaced_in_silence(suite, pytester):
    source = "import vcr\ndef test_it():\n    with vcr.use_cassette('cassettes/a.yaml'): get({!r})"
    suite.write(test_a=source.format("old"))
    suite.run(passed=1)
    suite.write(test_a=source.format("new"))
    assert "has changed since" not in suite.run(*FLAG, passed=1).stdout.str()
    (skipped,) = (each for each in llmcassette.convert(suite.cassettes, suite.cassettes).skipped if "a.yaml" in each)
    assert "holds newer recordings" in skipped and "/new" in (suite.cassettes / "a.json").read_text()

    os.utime(suite.cassettes / "a.json", (0, 0))
    suite.run("--llm-vcr", passed=1).stdout.fnmatch_lines(["*a.yaml has changed since*a.json*"])
    with pytest.raises(llmcassette.CassetteError, match="use --force"):
        llmcassette.convert(suite.cassettes, suite.cassettes)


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
