"""Each test runs a real pytest in a subprocess."""

import re

import pytest
from fake import as_json
from helpers import FOR_VCRPY, KEY, command, python, stored, texts


def test_decorator_marker_and_fixture(suite, server):
    suite.write(
        test_a="""
        @pytest.fixture
        def prepared():
            yield get("setup")
            get("teardown")

        @llmcassette.use
        @pytest.mark.parametrize("n", [1, 2])
        def test_above(n, tmp_path): get(n)

        @pytest.mark.parametrize("n", [1])
        @llmcassette.use(normalize=False)
        def test_below(n, llm_cassette):
            get(n)
            assert len(llm_cassette.recordings) == 1

        @pytest.mark.llmcassette
        class TestMarked:
            def test_it(self, prepared): get("call")

        @llmcassette.use
        class TestDecorated:
            def test_it(self): get("call")

        class TestHeir(TestDecorated): pass

        @pytest.mark.llmcassette("given.json", ignore=["t"])
        def test_path(): get(f"x?t={__import__('time').time()}")
        """,
        test_b="""
        pytestmark = pytest.mark.llmcassette
        def test_it(): get("b")
        """,
    )
    suite.run(passed=8).stdout.fnmatch_lines(["llmcassette: 0 replayed, 10 recorded, 0 live; 0 tokens replayed"])
    suite.run("--llm-record=none", "--llm-strict", passed=8).stdout.fnmatch_lines(["llmcassette: 10 replayed, 0 rec*"])
    names = [
        "TestDecorated.test_it",
        "TestHeir.test_it",
        "TestMarked.test_it",
        "test_above[1]",
        "test_above[2]",
        "test_below[1]",
    ]
    assert suite.files() == [*(f"test_a/{name}.json" for name in names), "test_b/test_it.json"]
    assert texts(suite.cassettes / "test_a/TestMarked.test_it.json") == ["GET /setup ", "GET /call ", "GET /teardown "]
    assert stored(suite.cassettes / "test_a/test_above[2].json")[0]["test_id"] == "test_a.py::test_above[2]"
    assert len(server.seen) == 10


def test_a_shared_fixture_replays_whichever_test_runs(suite, server):
    suite.write(
        test_a="""
        pytestmark = pytest.mark.llmcassette
        @pytest.fixture(scope="module")
        def index():
            yield get("create")
            get("delete")
        def test_one(index): get(1)
        def test_two(index): get(2)
        """
    )
    suite.run(passed=2)
    for name in ("one", "two"):
        assert suite.run("-k", name, "--llm-record=none", "--llm-strict", passed=1).ret == 0
    assert len(server.seen) == 4


def test_names_are_distinct_short_portable_and_inside_the_folder(suite):
    cases = ["a/b", "a-b", "a:b", "../x", "A", "a", "é", "x" * 400, "x" * 401, "a b.", "a::b[", KEY]
    suite.write(
        test_a=f"""
        @pytest.mark.parametrize("case", {cases!r})
        @llmcassette.use
        def test_it(case): get(len(case))
        @llmcassette.use
        def test_twin(): get(1)
        @llmcassette.use
        def test_Twin(): get(2)
        """
    )
    suite.run(passed=14)
    files = suite.files()
    assert len({file.lower() for file in files}) == 14
    assert all(re.fullmatch(r"test_a/[\w.,=+~\[\]-]{1,95}\.json", file, re.ASCII) for file in files)
    assert KEY not in "".join(file + (suite.cassettes / file).read_text() for file in files)
    suite.run("--llm-record=none", "--llm-prune", passed=14)
    assert suite.files() == files


def test_suite_options_come_from_the_ini_file_and_the_fixture(suite, pytester):
    pytester.makeini("[pytest]\nllmcassette_cassette_library_dir = tapes\nllmcassette_ignore =\n  UUID\n  re:\\d+x")
    suite.write(
        test_a="""
        import uuid
        @pytest.fixture
        def llmcassette_config(): return {"keep_headers": ["date"]}
        @llmcassette.use
        def test_it(): get(f"{uuid.uuid4()}/{uuid.uuid4().int}x")
        """
    )
    suite.run(passed=1)
    suite.run("--llm-record=none", passed=1)
    assert "date" in stored(pytester.path / "tapes/test_a/test_it.json")[0]["response"]["headers"]
    suite.run("--llm-record=nome").stderr.fnmatch_lines(["*Did you mean 'none'?"])


def test_a_miss_fails_the_test_even_if_swallowed(suite, server):
    suite.write(
        test_a="""
        def swallow():
            try: get(1)
            except BaseException: pass
        @llmcassette.use
        def test_decorated(): swallow()
        @pytest.mark.llmcassette
        def test_marked(): swallow()
        @pytest.mark.llmcassette
        def test_plain(): get(1)
        """
    )
    suite.run("--llm-record=none", failed=3).stdout.fnmatch_lines(["*CassetteMiss: no recording for GET*"])
    assert not server.seen


def test_a_failed_marked_test_does_not_replace_its_cassette(suite):
    source = "@pytest.mark.llmcassette\ndef test_it(): assert get({}) == 'GET /1 '"
    suite.write(test_a=source.format(1))
    suite.run(passed=1)
    suite.write(test_a=source.format(22))
    suite.run("--llm-record=all", failed=1)
    assert texts(suite.cassettes / "test_a/test_it.json") == ["GET /1 "]


def test_clients_built_on_import_or_in_fixtures_need_no_key(suite, server, monkeypatch):
    suite.write(
        conftest=f"import openai\nopenai.OpenAI(base_url='{server.url}/v1')",
        test_a=f"""
        import openai
        @pytest.fixture
        def client(): return openai.OpenAI(base_url="{server.url}/v1")
        imported = openai.OpenAI(base_url="{server.url}/v1")
        @llmcassette.use
        def test_it(client):
            for each in (client, imported):
                each.chat.completions.create(model="m", messages=[{{"role": "user", "content": "a"}}])
        """,
    )
    with monkeypatch.context() as keyed:
        keyed.setenv("OPENAI_API_KEY", KEY)
        suite.run(passed=1)
    result = suite.run("--llm-record=none", passed=1)
    result.stdout.fnmatch_lines(["llmcassette: 2 replayed, 0 recorded, 0 live; 20 tokens replayed"])
    monkeypatch.setenv("CI", "1")
    suite.run(passed=1)


def test_a_suite_that_does_not_use_it_is_left_alone(pytester, monkeypatch):
    monkeypatch.setenv("CI", "true")
    pytester.makepyfile(
        """
        import os, sys
        key = os.environ.get("OPENAI_API_KEY")
        def test_it(): assert key is None and not {"vcr", "msgspec"} & set(sys.modules)
        """
    )
    result = pytester.runpytest_subprocess("-q")
    result.assert_outcomes(passed=1)
    result.stdout.no_fnmatch_line("llmcassette:*")


def test_beside_xdist_asyncio_anyio_and_pytest_recording(suite, server, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p xdist -p asyncio -p anyio -p recording")
    suite.preload = FOR_VCRPY
    suite.write(
        conftest="def pytest_recording_configure(config, vcr): llmcassette.register(vcr)",
        test_a=f"""
        import httpx
        async def get_async():
            async with httpx.AsyncClient() as client: await client.get("{server.url}/async")
        @pytest.mark.asyncio
        @llmcassette.use
        async def test_asyncio(): await get_async()
        @pytest.mark.anyio
        @pytest.mark.llmcassette
        async def test_anyio(): await get_async()
        @pytest.mark.vcr
        def test_recording(): httpx.get("{server.url}/vcr")
        @pytest.mark.parametrize("n", range(4))
        @llmcassette.use("folder/")
        def test_shared(n): get(n)
        """,
    )
    suite.run("-n2", "--record-mode=once", passed=8).stdout.fnmatch_lines(["llmcassette: 0 replayed, 7 recorded*"])
    suite.run("-n2", "--llm-record=none", passed=8).stdout.fnmatch_lines(["llmcassette: 7 replayed, 0 recorded*"])
    assert stored(suite.cassettes / "test_a/test_recording.json")[0]["test_id"] == "test_a.py::test_recording"
    assert len(server.seen) == 8
    suite.run("-k", "recording", "--record-mode=rewrite", passed=1)
    assert len(server.seen) == 9


def test_cassettes_named_by_pytest_recording_are_found(suite, server, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p recording")
    suite.preload = FOR_VCRPY
    source = "@pytest.mark.parametrize('case', ['GPT/4'])\n@pytest.mark.{}\ndef test_it(case): get(1)"
    suite.write(test_a=source.format("vcr"))
    suite.run("--record-mode=once", passed=1)
    suite.write(test_a=source.format("llmcassette"))
    suite.run(passed=1)
    command("convert", suite.cassettes, suite.cassettes).check_returncode()
    next(suite.cassettes.rglob("*.yaml")).unlink()
    suite.run(passed=1)
    assert len(server.seen) == 1


def test_tests_that_share_a_folder_replace_only_their_own(suite, pytester):
    source = "@llmcassette.use('folder/')\ndef test_a(): get('{}')\n@llmcassette.use('folder/')\ndef test_b(): get('b')"
    suite.write(test_a=source.format("a"))
    suite.run(passed=2)
    suite.write(test_a=source.format("changed"))
    suite.run(passed=1, failed=1)
    suite.run("--llm-record=all", "test_a.py::test_a", passed=1)
    assert sorted(texts(pytester.path / "folder")) == ["GET /b ", "GET /changed "]


BEFORE = """
@llmcassette.use
def test_shrinks(): get(1), get(2)
@llmcassette.use
def test_deselected(): get(1), get(2)
@llmcassette.use
def test_skipped(): get(1), get(2)
@llmcassette.use
def test_fails(): get(1), get(2)
@llmcassette.use
def test_conditional(): get(1)
@llmcassette.use
def test_removed(): get(1)
@pytest.mark.parametrize("n", [1, 2])
@llmcassette.use
def test_cases(n): get(n)
@llmcassette.use("cassettes/test_a/chosen.json")
def test_chosen(): get(1), get(2)
"""
AFTER = """
@llmcassette.use
def test_shrinks(): get(1)
@llmcassette.use
def test_deselected(): get(1)
@llmcassette.use
def test_skipped(): get(1), pytest.skip()
@llmcassette.use
def test_fails(): get(1), 1 / 0
if False:
    def test_conditional(): pass
@pytest.mark.parametrize("n", [1])
@llmcassette.use
def test_cases(n): get(n)
@llmcassette.use("cassettes/test_a/chosen.json")
def test_chosen(): get(1)
"""


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n2"]], ids=["plain", "xdist"])
def test_strict_and_prune(suite, pytester, workers):
    one = "@llmcassette.use\ndef test_it(): get(1)"
    suite.write(test_a=BEFORE, test_gone=one, test_broken=one, test_ignored=one)
    suite.run(passed=12)
    suite.write(test_a=AFTER, test_broken="import missing")
    (pytester.path / "test_gone.py").unlink()
    (suite.cassettes / "test_a/copy.json").write_bytes((suite.cassettes / "test_a/test_removed.json").read_bytes())
    before = {file: (suite.cassettes / file).read_bytes() for file in suite.files()}

    result = suite.run(*workers, "test_a.py::test_shrinks")
    result.stdout.fnmatch_lines(["llmcassette: never played: cassettes/test_a/test_shrinks.json: GET /2 *"])
    assert (result.ret, suite.run(*workers, "test_a.py::test_shrinks", "--llm-strict").ret) == (0, 1)

    selection = ["-k", "not deselected", "--ignore=test_ignored.py", "--continue-on-collection-errors"]
    result = suite.run(*workers, *selection, "--llm-prune")
    after = {file: (suite.cassettes / file).read_bytes() for file in suite.files()}
    deleted = {"test_a/test_removed.json", "test_a/test_cases[2].json", "test_gone/test_it.json"}
    assert before.keys() - after.keys() == deleted
    assert [file for file in after if after[file] != before[file]] == ["test_a/test_shrinks.json"]
    assert texts(suite.cassettes / "test_a/test_shrinks.json") == ["GET /1 "]
    assert len(re.findall("llmcassette: deleted", result.stdout.str())) == 4


def test_the_decorator_in_plain_unittest(suite, server, pytester):
    suite.write(
        test_a="""
        import unittest
        @llmcassette.use
        class Case(unittest.IsolatedAsyncioTestCase):
            def test_sync(self): get(1)
            async def test_async(self): get(2)
        """
    )
    for _ in range(2):
        script = "import sys, unittest, test_a; del sys.modules['pytest']; unittest.main('test_a')"
        assert python("-c", script, cwd=pytester.path).returncode == 0
    assert stored(suite.cassettes / "test_a/Case.test_sync.json")[0]["test_id"] == "test_a.py::Case::test_sync"
    suite.run(passed=2)
    assert len(server.seen) == 2


def test_prune_leaves_what_is_in_doubt(suite, pytester):
    cases = "@pytest.mark.parametrize('n', {})\n@llmcassette.use\ndef test_cases(n): get(n)\n"
    suite.write(
        test_a=cases.format("[1]") + "".join(f"@llmcassette.use\ndef test_{n}(): get(1)\n" for n in ("old", "base"))
    )
    suite.run(passed=3)
    before = suite.files()
    renamed = "@llmcassette.use('cassettes/test_a/test_old.json')\ndef test_renamed(): get(1)\n"
    skipped = cases.format("[pytest.param(0, marks=pytest.mark.skip)]")
    suite.write(test_a=skipped + renamed + "if False:\n    from base import test_base")
    suite.run("--llm-prune", "-k", "not renamed", skipped=1)
    assert suite.files() == before


def test_modules_of_one_name_do_not_share_files_in_a_library(suite, pytester, server):
    pytester.makeini("[pytest]\nllmcassette_cassette_library_dir = cassettes\naddopts = --import-mode=importlib")
    suite.write(**{f"{name}/test_a": f"@llmcassette.use\ndef test_it(): get('{name}')" for name in "ab"})
    suite.run("--llm-record=all", passed=2)
    suite.run("--llm-record=none", "--llm-prune", passed=2)
    assert len(suite.files()) == len(server.seen) == 2


def test_a_failed_subtest_or_teardown_does_not_replace_a_cassette(suite, monkeypatch):
    suite.write(
        test_a="""
        import os, unittest
        def step(): assert not os.environ.get("BREAK"); get(1)
        class Case(unittest.TestCase):
            @llmcassette.use
            def test_sub(self):
                with self.subTest(): step()
        @pytest.fixture
        def last(): yield; step()
        @pytest.mark.llmcassette
        def test_teardown(last): pass
        """
    )
    suite.run(passed=2)
    monkeypatch.setenv("BREAK", "1")
    assert suite.run("--llm-record=all").ret == 1
    assert [texts(suite.cassettes / file) for file in suite.files()] == [["GET /1 "]] * 2


def test_a_shared_fixture_is_covered_even_if_an_unmarked_test_sets_it_up(suite):
    suite.write(
        test_a="""
        @pytest.fixture(scope="session")
        def index(): get("create")
        def test_unmarked(index): pass
        @pytest.mark.llmcassette
        def test_marked(index): get(1)
        """
    )
    suite.run(passed=2)
    suite.run("--llm-record=none", "test_a.py::test_marked", passed=1)


def test_a_live_test_still_skips_for_want_of_a_key(suite):
    suite.write(
        test_a="import os\n@pytest.mark.skipif(not os.getenv('OPENAI_API_KEY'), reason='live')\ndef test_it(): 1 / 0"
    )
    suite.run("--llm-record=none", skipped=1)


def test_tests_that_share_a_folder_and_a_first_turn_both_replay_after_all(suite, server):
    numbers = iter(range(99))
    server.routes["/first"] = lambda _: as_json(next(numbers))
    suite.write(
        test_a="@pytest.mark.parametrize('n', 'ab')\n@llmcassette.use('folder/')\ndef test_it(n): get(get('first'))"
    )
    for mode in ("all", "all", "none"):
        suite.run(f"--llm-record={mode}", passed=2)
