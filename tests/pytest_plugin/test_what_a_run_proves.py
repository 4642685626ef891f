"""Which runs may drop recordings: selections, shared cassettes, reruns, repeats and computed cases."""

import pytest
from fake import as_json
from helpers import texts

import llmcassette

XDIST = ["-p", "xdist", "-n2"]
TESTS = """
import os
def test_one(): get(os.environ.get("WORD", "old"))
def test_two():
    if os.environ.get("SKIP"): pytest.skip()
    get("two")
"""
SHARING = {
    "fixture": '@pytest.fixture(scope="session", autouse=True)\ndef held():\n    with llmcassette.use("c.json"): yield',
    "marker": 'pytestmark = pytest.mark.llmcassette("c.json")',
    "helper": 'get = llmcassette.use("c.json")(get)',
}


def names(path):
    return sorted(each.request.endpoint[1:] for each in llmcassette.load(path))


@pytest.mark.parametrize(
    ("sharing", "mode", "workers"),
    [("fixture", "changed", []), ("fixture", "all", XDIST), ("marker", "changed", XDIST), ("helper", "all", [])],
)
def test_only_a_whole_run_drops_from_a_shared_cassette(suite, pytester, monkeypatch, sharing, mode, workers):
    suite.write(test_a=SHARING[sharing] + TESTS, test_b="def test_other(): pass")
    suite.run("--llm-record=new_episodes", passed=3)
    monkeypatch.setenv("WORD", "new")
    for selection in (["test_a.py::test_one"], ["-k", "one"], ["test_a.py"]):
        assert suite.run(f"--llm-record={mode}", "--llm-strict", "--llm-prune", *selection).ret == 0
    with monkeypatch.context() as skipping:
        skipping.setenv("SKIP", "1")
        suite.run(f"--llm-record={mode}", passed=2, skipped=1)
    assert names(pytester.path / "c.json") == ["new", "old", "two"]
    suite.run(f"--llm-record={mode}", *workers, passed=3).stdout.fnmatch_lines(["*deleted from c.json: GET /old"])
    assert {*names(pytester.path / "c.json")} == {"new", "two"}


def test_tests_that_call_one_helper_keep_each_others_recordings(suite):
    suite.write(test_a="@llmcassette.use\ndef ask(word): get(word)\ndef test_a(): ask('a')\ndef test_b(): ask('b')")
    for selection in ([], ["-k", "test_b"]):
        suite.run("--llm-record=changed", *selection)
        assert names(suite.cassettes / "test_a/ask.json") == ["a", "b"]


def test_a_test_that_fails_after_its_block_or_makes_no_call_drops_nothing(suite):
    source = "def test_late():\n    with llmcassette.use('cassettes/c.json'): {}\n    {}\n"
    source += "@llmcassette.use\ndef test_cached(): {}"
    suite.write(test_a=source.format("get(1), get(2)", "pass", "get(1)"))
    suite.run(passed=2)
    suite.write(test_a=source.format("get(1)", "1 / 0", "pass"))
    result = suite.run("--llm-record=changed", "--llm-prune", passed=1, failed=1)
    result.stdout.fnmatch_lines(["*never played*GET /1, which is kept since the test made no call at all*"])
    assert [names(suite.cassettes / file) for file in suite.files()] == [["1", "2"], ["1"]]


FORMS = """
@llmcassette.use
def test_decorator(): check("decorator")
@pytest.mark.llmcassette
def test_marker(): check("marker")
def test_fixture(llm_cassette): check("fixture")
def test_block():
    with llmcassette.use("cassettes/block.json"): answer = get("block")
    assert answer == "1"
def check(name): assert get(name) == "1"
"""


@pytest.mark.parametrize("mode", ["once", "new_episodes", "changed", "all"])
def test_the_attempt_that_passed_is_the_one_that_is_kept(suite, server, mode):
    pytest.importorskip("pytest_rerunfailures")
    for name in ("decorator", "marker", "fixture", "block"):
        server.routes[f"/{name}"] = lambda _, answers=iter(range(9)): as_json(next(answers))  # noqa: B008
    suite.write(test_a=FORMS)
    assert suite.run("-p", "rerunfailures", "--reruns=1", f"--llm-record={mode}", "--llm-strict").ret == 0
    held = [llmcassette.load(suite.cassettes / file) for file in suite.files()]
    assert [[(each.text, each.unfinished) for each in file] for file in held] == [[("1", False)]] * 4


def test_repetitions_of_a_test_use_its_cassette(suite, server):
    pytest.importorskip("pytest_repeat")
    source = "@pytest.mark.parametrize('n', [1, '1-2'])\n@llmcassette.use\ndef test_cases(n): get(n){}\n"
    source += "@pytest.mark.llmcassette\ndef test_plain(): get(0)"
    suite.write(test_a=source.format(", get('more')"))
    suite.run("-p", "repeat", "--count=2", passed=6)
    files = ["test_a/test_cases[1-2].json", "test_a/test_cases[1].json", "test_a/test_plain.json"]
    assert (suite.files(), len(server.seen)) == (files, 5)
    suite.write(test_a=source.format(""))
    suite.run("-p", "repeat", "--count=2", "--llm-record=none", "--llm-prune", *XDIST, passed=6)
    assert [texts(suite.cassettes / file) for file in files] == [["GET /1-2 "], ["GET /1 "], ["GET /0 "]]


def test_prune_names_and_leaves_computed_cases(suite):
    source = """
    CASES = {0}
    @pytest.fixture(params=CASES)
    def given(request): return request.param
    pytestmark = pytest.mark.llmcassette
    def test_fixture(given): get(given)
    @pytest.mark.parametrize("n", [*CASES])
    def test_computed(n): get(n)
    @pytest.mark.parametrize("n", {0})
    class TestWritten:
        @pytest.mark.parametrize(["m"], [pytest.param(len, id="x")])
        def test_it(self, n, m): get(n)
    """
    suite.write(test_a=source.format([1, 2]))
    suite.run(passed=6)
    before = suite.files()
    suite.write(test_a=source.format([1]))
    lines = [r".*kept cassettes/test_a/test_computed\[2\].json: .*computed", r".*kept .*test_fixture\[2\]"]
    suite.run("--llm-prune", passed=3).stdout.re_match_lines(lines)
    assert {*before} - {*suite.files()} == {"test_a/TestWritten.test_it[x-2].json"}


def test_what_one_repetition_has_played_stays(suite):
    pytest.importorskip("pytest_repeat")
    suite.write(
        test_a="""
        import functools
        index = functools.cache(lambda: get("index"))
        @pytest.mark.repeat(2)
        @llmcassette.use
        def test_it(): index(), get("question")
        """
    )
    for mode in ("once", "changed", "all", "none"):
        suite.run("-p", "repeat", f"--llm-record={mode}", passed=2)


def test_tests_that_share_a_file_report_what_those_that_share_a_folder_do(suite):
    source = "@pytest.mark.llmcassette({!r})\nclass Test:\n"
    before = "".join(f"    def test_{n}(self): get({n}), get({n + 10})\n" for n in range(3))
    for path in ("one.json", "folder/"):
        suite.write(test_a=source.format(path) + before)
        suite.run("--llm-record=new_episodes", passed=3)
        suite.write(test_a=source.format(path) + before.replace("get(10)", "0").replace("get(12)", "0"))
        lines = [line for line in suite.run(passed=3).outlines if "never played" in line]
        assert [line.split()[5] for line in lines] == ["/10", "/12"]
