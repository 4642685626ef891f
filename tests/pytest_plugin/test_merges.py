"""Cassettes in which git has marked a conflict."""

import re
import shlex
import subprocess

import pytest
from fake import as_json
from helpers import command, texts

import llmcassette


def conflict(file, tmp_path, *style, word=b"base"):
    """Both branches have changed the word."""
    versions = [tmp_path / name for name in ("ours", "base", "theirs")]
    for version in versions:
        version.write_bytes(file.read_bytes().replace(word, version.name.encode()))
    merged = subprocess.run(["git", "merge-file", "-p", *style, *versions], capture_output=True).stdout
    assert b"<<<<<<<" in merged
    file.write_bytes(merged)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*.json")}


@pytest.mark.parametrize(
    ("path", "mode", "style"),
    [("", "changed", []), ("'cassettes/all/'", "changed", ["--diff3"]), ("'cassettes/all.json'", "all", ["--diff3"])],
    ids=["own file", "folder", "shared file"],
)
def test_a_conflict_is_recorded_anew_and_replaced_only_by_a_test_that_passes(
    suite, server, tmp_path, path, mode, style
):
    source = f"pytestmark = pytest.mark.llmcassette({path})\ndef test_a(): get('a'), {{}}\ndef test_b(): get('b')"
    for name in "ab":
        server.routes[f"/{name}"] = as_json({"say": "base"})
    suite.write(test_a=source.format("0"))
    suite.run("--llm-record=new_episodes", passed=2)
    for file in contents(suite.cassettes):
        conflict(file, tmp_path, *style)
    before = contents(suite.cassettes)
    for name in "ab":
        server.routes[f"/{name}"] = as_json({"say": "new"})

    outputs = [command(verb, "cassettes") for verb in ("check", "show")]
    outputs = [each.stdout + each.stderr for each in outputs] + [suite.run(errors=2).stdout.str()]
    assert len({re.search(r"run (pytest .*test_a.py::test_a.*)", each)[1] for each in outputs}) == 1
    for ending in ("1 / 0", "pytest.skip()"):
        suite.write(test_a=source.format(ending))
        suite.run(f"--llm-record={mode}", "-k", "not test_b").stdout.fnmatch_lines(["*answers not kept*"])
        assert contents(suite.cassettes) == before

    suite.write(test_a=source.format("0"))
    suite.run(f"--llm-record={mode}", "test_a.py::test_a", passed=1)
    left = command("check", "cassettes")  # the other test's conflict is for that test to mend
    suite.run(*shlex.split(re.search(r"run pytest (.*)", left.stdout)[1]))
    held = [each.response.body for file in contents(suite.cassettes) for each in llmcassette.load(file)]
    assert held == [{"say": "new"}] * 2
    assert suite.run("--llm-record=none", "--llm-strict", passed=2).ret == 0


@pytest.mark.parametrize("path", ["cassettes/c.json", "cassettes/c/"])
def test_a_test_that_fails_after_its_block_puts_the_conflict_back(suite, tmp_path, path):
    source = f"def test_it():\n    with llmcassette.use('{path}'): get('base')\n    {{}}"
    suite.write(test_a=source.format("pass"))
    suite.run(passed=1)
    (file,) = contents(suite.cassettes)
    conflict(file, tmp_path)
    before = file.read_bytes()
    suite.write(test_a=source.format("1 / 0"))
    suite.run("--llm-record=changed", failed=1)
    assert file.read_bytes() == before
    suite.write(test_a=source.format("pass"))
    suite.run("--llm-record=changed", passed=1)
    assert [texts(each) for each in contents(suite.cassettes)] == [["GET /base "]]


def test_a_conflict_in_a_vcrpy_cassette_is_never_replaced(tmp_path):
    (path := tmp_path / "a.yaml").write_text(
        "interactions:\n<<<<<<< a\n- request: 1\n=======\n- request: 2\n>>>>>>> b\n"
    )
    with pytest.raises(llmcassette.CassetteError, match="another recorder"), llmcassette.use(path, record_mode="all"):
        pass


def test_a_file_that_both_branches_have_renamed_stops_only_its_own_test(suite, tmp_path):
    marked = "pytestmark = pytest.mark.llmcassette('cassettes/all/')\n"
    suite.write(test_a=marked + "def test_a(): get('base')\ndef test_b(): get('b')")
    suite.run("--llm-record=changed", passed=2)
    (file,) = (file for file, data in contents(suite.cassettes).items() if b"/base" in data)
    conflict(file, tmp_path, "--marker-size=8")
    file.with_name("0001-twin.json").write_bytes(file.read_bytes())
    result = suite.run("--llm-record=none", passed=1, errors=1)
    result.stdout.fnmatch_lines(["*run pytest --llm-record=changed test_a.py::test_a"])
    suite.run("--llm-record=changed", passed=2)
    assert sorted(texts(each) for each in contents(suite.cassettes)) == [["GET /b "], ["GET /base "]]


def test_a_conflict_in_a_fixtures_cassette_names_pytest(suite, tmp_path):
    fixture = "@pytest.fixture(scope='module')\ndef index(): get('base')\n"
    suite.write(test_a=fixture + "@pytest.mark.llmcassette\ndef test_a(index): pass")
    suite.run(passed=1)
    conflict(suite.cassettes / "test_a/index.setup.json", tmp_path)
    suite.run(errors=1).stdout.fnmatch_lines(["*run pytest --llm-record=changed*"])
