"""A renamed test keeps its cassette."""

import re
import subprocess

import pytest
from helpers import KEY, stored, texts

XDIST = ["-p", "xdist", "-n2"]
MARKED = "pytestmark = pytest.mark.llmcassette\n"


def all_files(pytester):
    return sorted(str(file.relative_to(pytester.path)) for file in pytester.path.rglob("*.json"))


@pytest.mark.parametrize("workers", [[], XDIST], ids=["plain", "xdist"])
def test_each_kind_of_rename_moves_the_cassette_and_pays_nothing(suite, pytester, server, workers):
    source = """
    def test_{0}(): get("function"), get("more")
    class Test_{0}:
        def test_it(self): get("class")
    @pytest.mark.parametrize("n", [pytest.param(1, id="{0}")])
    def test_case(n): get("case")
    """.replace("\n    ", "\n")
    module = "@pytest.fixture(scope='module')\ndef index(): get('index')\n"
    module += "def test_one(index): get('equal')\ndef test_two(): get('equal')"
    suite.write(test_a=MARKED + source.format("old"), **{"old/test_b": MARKED + module})
    suite.run(passed=5)
    seen = len(server.seen)
    (pytester.path / "old/test_b.py").unlink()
    suite.write(test_a=MARKED + source.format("new"), **{"new/test_c": MARKED + module})
    result = suite.run(*workers, "--llm-strict", "--llm-prune", passed=5)
    result.stdout.fnmatch_lines(["*moved cassettes/test_a/test_old.json to cassettes/test_a/test_new.json*"])
    assert (result.ret, len(server.seen)) == (0, seen)
    assert all_files(pytester) == [
        *(f"cassettes/test_a/{name}.json" for name in ("Test_new.test_it", "test_case[new]", "test_new")),
        *(f"new/cassettes/test_c/{name}.json" for name in ("index.setup", "test_one", "test_two")),
    ]
    assert {each["test_id"] for each in stored(suite.cassettes / "test_a/test_new.json")} == {"test_a.py::test_new"}


@pytest.mark.parametrize("library", ["", "llmcassette_cassette_library_dir = tapes"], ids=["beside", "library"])
def test_mode_none_names_the_command_and_needs_no_key(suite, pytester, server, monkeypatch, library):
    source = "import os\n@llmcassette.use\ndef test_{}(): os.environ['CO_API_KEY'], get('v2/chat')"
    pytester.makeini(f"[pytest]\n{library}")
    suite.write(test_a=source.format("old"))
    with monkeypatch.context() as keyed:
        keyed.setenv("CO_API_KEY", KEY)
        suite.run(passed=1)
    before = all_files(pytester)
    subprocess.run("git init -q && git add .", shell=True, check=True)
    suite.write(test_a="def test_other(): pass", test_b=source.format("new"))
    result = suite.run("--llm-record=none", "--llm-prune", failed=1, passed=1)
    assert all_files(pytester) == before
    (command,) = re.findall(r"mkdir -p .* git mv .*", result.stdout.str())
    subprocess.run(command, shell=True, check=True)
    assert suite.run("--llm-record=none", "--llm-strict", "--llm-prune", passed=2).ret == 0

    suite.write(test_b=source.format("newer"))  # its file still holds the first id
    suite.run("test_b.py::test_newer", passed=1)
    assert (len(server.seen), [file.rpartition("/")[2] for file in all_files(pytester)]) == (1, ["test_newer.json"])


def test_of_several_cassettes_none_is_moved(suite):
    source = MARKED + "def test_{}(): get(0), get(1)\ndef test_{}(): get(0), get(2)"
    suite.write(test_a=source.format("a", "b"))
    suite.run(passed=2)
    suite.write(test_a=source.format("c", "d"))
    moves = [f"*git mv cassettes/test_a/test_{name}.json cassettes/test_a/test_c.json" for name in "ab"]
    suite.run("--llm-record=none", failed=2).stdout.fnmatch_lines(moves)
    suite.run(passed=2).stdout.fnmatch_lines(["*moved nothing*test_a.json, *test_b.json"])
    assert suite.files() == [f"test_a/test_{name}.json" for name in "abcd"]


def test_one_cassette_goes_to_one_of_the_workers(suite, server):
    suite.write(test_a=MARKED + "def test_old(): get(0)")
    suite.run(passed=1)
    suite.write(test_a=MARKED + "def test_a(): get(0)\ndef test_b(): get(0)")
    suite.run(*XDIST, passed=2)
    assert ([texts(suite.cassettes / file) for file in suite.files()], len(server.seen)) == ([["GET /0 "]] * 2, 2)


def test_a_test_that_exists_keeps_its_cassette_in_any_selection(suite, pytester, server):
    base = "class Base:\n    def test_it(self): get(0)\n"
    suite.write(
        test_a=MARKED + base + "class TestHeir(Base): pass\ndef test_it(): get(0)",
        test_broken=MARKED + "def test_it(): get(0)",
    )
    suite.run(passed=3)
    before = suite.files()
    suite.write(test_b=MARKED + "def test_new(): get(0)", test_broken="def (")
    suite.run("test_b.py", passed=1)
    assert ({*suite.files()}, len(server.seen)) == ({*before, "test_b/test_new.json"}, 4)


def test_the_first_request_matches_under_the_tests_options_and_a_failure_loses_nothing(suite, server):
    source = """
    import uuid
    @llmcassette.use(ignore=["t"], bind=[llmcassette.UUID, "tmp_path"], filter_sensitive_data=[("<WHO>", "Annabel")])
    def test_{}(tmp_path): get(f"Annabel/{{uuid.uuid4()}}{{tmp_path}}?t={{uuid.uuid4().int}}"), {}, get(2)
    """
    suite.write(test_a=source.format("old", 1))
    suite.run(passed=1)
    suite.write(test_a=source.format("new", "1 / 0"))
    suite.run("--llm-record=changed", failed=1)
    suite.write(test_a=source.format("new", 1))
    suite.run("--llm-record=none", passed=1)
    assert (suite.files(), len(server.seen)) == (["test_a/test_new.json"], 2)


def test_the_cassette_of_a_computed_case_is_copied(suite, server):
    source = MARKED + "CASES = [{}]\n@pytest.mark.parametrize('n', CASES)\ndef test_it(n): get(0)"
    for case in (1, 2):
        suite.write(test_a=source.format(case))
        result = suite.run("--llm-strict", passed=1)
    assert (result.ret, len(suite.files()), len(server.seen)) == (0, 2, 1)


@pytest.mark.parametrize("workers", [[], XDIST], ids=["plain", "xdist"])
def test_strict_reports_what_prune_deletes_only_when_no_test_may_need_it(suite, workers):
    suite.write(test_a=MARKED + "def test_gone(): get(0)\ndef test_stays(): get(1), get(2)\ndef test_it(): get(3)")
    suite.run(passed=3)
    before = {file: texts(suite.cassettes / file) for file in suite.files()}
    suite.write(test_a=MARKED + "def test_stays(): get(1)\ndef test_it(): get(4)")
    suite.run(*workers, "--llm-prune", failed=1, passed=1).stdout.fnmatch_lines(
        ["*deletes nothing in a run with a miss"]
    )
    suite.write(test_a=MARKED + "def test_stays(): get(1), get(2)\ndef test_it(): get(3)\ndef test_new(): pass")
    suite.run(*workers, "--llm-prune", "-k", "not new").stdout.fnmatch_lines(["*kept*test_gone.json*::test_new*"])
    result = suite.run(*workers, "--llm-strict", passed=3)
    result.stdout.fnmatch_lines(["*test_gone.json: its test no longer exists"])
    assert (result.ret, {file: texts(suite.cassettes / file) for file in suite.files()}) == (1, before)
    assert (suite.run(*workers, "--llm-strict", "--llm-prune").ret, len(suite.files())) == (0, 2)


def test_a_module_that_imports_a_star_has_its_renames_too(suite, pytester, server):
    source = "from math import *\n" + MARKED + "def test_{}(): get('a')"
    suite.write(test_a=source.format("old"))
    suite.run(passed=1)
    suite.write(test_a=source.format("new"))
    suite.run(passed=1)
    assert (all_files(pytester), len(server.seen)) == (["cassettes/test_a/test_new.json"], 1)
