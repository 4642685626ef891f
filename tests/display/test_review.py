"""`diff` and `show` on trees and commits."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT

import llmcassette
from llmcassette.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    return lambda *arguments: (main(arguments), *capsys.readouterr())


def call(test, *prompts, answer="Fine.", ending="stop"):
    body = {"model": "m", "messages": [{"role": "user", "content": prompt} for prompt in prompts]}
    data = {"choices": [{"message": {"content": answer}, "finish_reason": ending}]}
    request = {"method": "POST", "url": "http://localhost/v1/chat/completions", "body": body}
    return {"test_id": test, "request": request, "response": {"body": {"__data__": data}, "is_streaming": False}}


def write(path, *calls):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(calls))


def suite(root, word, count=5, **answer):
    for n in range(count):
        write(f"{root}/bot/t{n}.json", call(f"t{n}", *["Hi"] * n, "\n" * n + f"Be {word}. Case {n}", **answer))


def git(*arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@localhost", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], text=True)


def commit():
    git("init", "-q"), git("add", "."), git("commit", "-qm", "a")


def test_a_tree_shows_each_change_once_and_the_gravest_first(run):
    suite("old", "terse", 3), suite("new", "kind", 3, answer="Good.")
    write("old/bot/cut.json", call("cut", "a")), write("new/bot/cut.json", call("cut", "a", ending="length"))
    write("old/gone.json", call("gone", "a")), write("new/bot/fresh.json", call("fresh", "b"))
    Path("new/package.json").write_text("{}")
    tests = "".join(f"  in t{n} (bot/t{n}.json recording 1)\n" for n in range(3))
    assert run("diff", "old", "new") == (
        1,
        "# Changed answers\n\nchanged (the finish reason differs) in 1 test:\n"
        "  answer.ending.0: [-stop-]{+length+}\n  in cut (bot/cut.json recording 1)\n\n"
        "# Prompts\n\n1 edit in 3 tests:\n"
        f"  request.messages.0.content: Be [-terse-]{{+kind+}}. Case 0 (the text around it varies)\n{tests}\n"
        "# Cassettes\n\n1 cassette removed:\n  gone.json (1 recording of gone)\n\n"
        "1 cassette added:\n  bot/fresh.json (1 recording of fresh)\n\n"
        "# Reworded answers\n\nreworded (the prose differs) in 3 tests:\n"
        f"  answer.text: [-Fine-]{{+Good+}}.\n{tests}\n"
        "Differences in 6 of 6 cassettes. Answers: 1 changed, 3 reworded.\n",
        "",
    )
    assert run("diff", "old", "old") == (0, "", "")


def test_an_answer_that_a_later_prompt_repeats_is_no_edit(run):
    for side in "old", "new":
        write(f"{side}/m/t.json", call("t", "a", answer=side), call("t", "a", side, "b"))
    assert "Prompts" not in run("diff", "old", "new")[1]


def test_answers_leaves_the_prompts_out(run):
    suite("old", "terse"), suite("new", "kind")
    assert run("diff", "old", "new", "--answers") == (0, "", "")
    write("new/bot/t0.json", call("t0", "private"), call("t0", "private too", answer="More."))
    status, out, _ = run("diff", "old", "new", "--answers")
    assert (status, "private" in out, "assistant: More." in out) == (1, False, True)


def test_a_single_cassette_ends_with_its_verdicts(run):
    write("a.json", call("t", "a")), write("b.json", call("t", "a", answer="Good."))
    assert run("diff", "a.json", "b.json")[1].endswith("\n\nrecording 1 of t: reworded (the prose differs)\n")


def test_the_files_of_a_folder_cassette_may_have_any_names(run):
    write("a/one.json", call("t", "x")), write("b/two.json", call("t", "x"))
    assert run("diff", "a", "b") == run("diff", "a", "b/two.json") == (0, "", "")
    write("old/shared/0001-a.json", call("t", "red")), write("new/shared/0002-b.json", call("t", "white"))
    assert "[-red-]{+white+}\n  in t (shared/ recording 1)" in run("diff", "old", "new")[1]


@pytest.mark.parametrize("split", [False, True])
def test_a_tree_equals_its_conversion(run, split):
    shutil.copytree(ROOT / "cassettes" / "vcrpy", "old/module")
    llmcassette.convert("old", "new", split=split)
    assert run("diff", "old", "new") == (0, "", "")


def test_comparing_nothing_is_an_error(run):
    Path("a/b").mkdir(parents=True), Path("blank.json").touch()
    for sides in ("a", "a"), ("blank.json", "blank.json"):
        status, out, error = run("diff", *sides)
        assert (status, out, "nothing to compare" in error) == (2, "", True)
    assert run("show", "a")[0] == 1
    assert run("show", "blank.json") == (0, "", "")


def test_a_broken_file_is_trouble_and_hides_nothing_else(run):
    suite("old", "terse"), suite("new", "kind")
    Path("new/bot/t0.json").write_text('[{"test_id": "t0", "requ')
    status, out, error = run("diff", "old", "new")
    assert (status, "in 4 tests" in out, "removed" in out, "t0.json" in error) == (2, True, False, True)
    status, out, error = run("show", "new")
    assert (status, "t0.json" in error) == (1, True)
    assert re.findall("(?m)^# .*", out) == [f"# bot/t{n}.json (t{n})" for n in range(1, 5)]


def test_git_compares_the_working_tree_with_a_commit(run, monkeypatch):
    suite("tests/cassettes", "terse")
    write("tests/cassettes/gone/ü [1].json", call("gone", "a"))
    Path(".gitignore").write_text("build"), Path("tsconfig.json").write_text("{ // comment\n}")
    commit()
    assert run("diff", "--git", "HEAD") == (0, "", "")
    suite("tests/cassettes", "kind", 3), suite("build", "other"), write("tests/cassettes/new.json", call("new", "b"))
    shutil.rmtree("tests/cassettes/gone")
    Path("tsconfig.json").write_text("{ // another\n}")
    before = git("status", "--short")
    status, out, error = run("diff", "--git", "HEAD")
    assert (status, error, git("status", "--short")) == (1, "", before)
    assert "1 edit in 3 tests" in out and "5 of 7 cassettes" in out
    assert "removed:\n  tests/cassettes/gone/ü [1].json" in out and "added:\n  tests/cassettes/new.json" in out
    monkeypatch.chdir("tests")
    assert run("diff", "--git", "HEAD", "cassettes")[1] == out
    assert run("diff", "--git", "HEAD", "cassettes/bot/t0.json")[1].startswith("recording 1, POST")
    assert run("diff", "--git", "HEAD", "cassettes/gone")[0] == 1


def test_git_names_its_trouble(run):
    suite("cassettes", "terse", 1)
    assert "not a git repository" in run("diff", "--git", "HEAD")[2]
    commit()
    assert "no commit 'nope'" in run("diff", "--git", "nope")[2]
    assert "nothing to compare" in run("diff", "--git", "HEAD", "typo")[2]
    Path("cassettes/bot/t0.json").write_text("[{")
    assert run("diff", "--git", "HEAD")[0] == 2
    commit(), suite("cassettes", "terse", 1)
    assert "HEAD:cassettes/bot/t0.json" in run("diff", "--git", "HEAD")[2]


def outside_code(markdown):
    return re.sub(r"(?ms)^(`{3,})text\n.*?^ {0,3}\1`*$", "", markdown)


def test_markdown_keeps_recorded_text_as_text(run):
    text = "```\n@mark </details>\r````\n# mark <img src=mark> [mark](x)\n```"
    write("old/m/t.json", call(text, "a")), write("new/m/@mark.json", call(text, "a"))
    write("new/m/t.json", call(text, text, answer=text), call(text, text, text, answer=text))
    status, out, _ = run("diff", "old", "new", "--markdown")
    assert (status, "@mark" in out, "mark" in outside_code(out), "`" in outside_code(out)) == (1, True, False, False)
    assert "Differences in none of 1 cassette." in run("diff", "old", "old", "--markdown")[1]


def test_markdown_fits_in_a_comment_with_every_section(run):
    for side, letter in ("old", "é"), ("new", "ü"):
        for n in range(200):
            text, ending = f"{letter * 300}{n}", side if n % 2 else "stop"
            write(f"{side}/m/t{n}.json", call(f"t{n}", text, answer=text, ending=ending))
    out = run("diff", "old", "new", "--markdown")[1]
    assert len(out.encode()) < 65_536 and "Answers: 100 changed, 100 reworded." in out
    assert outside_code(out).count("more, which `llmcassette diff` prints") == 3
    assert out.count("<details>") == out.count("</details>") > 0


def test_a_moved_cassette_is_shown_as_moved_with_what_has_changed_in_it(run):
    for name in "ab":
        write(f"old/bot/{name}.json", call(name, "Hi", answer=name))
        write(f"new/chat/{name}2.json", call(f"{name}2", "Hi", answer=name))
    write("old/bot/c.json", call("c", "Start"), call("c", "Be polite."))
    write("new/bot/d.json", call("d", "Start"), call("d", "Be brief."))
    write("new/bot/e.json", call("e", "New"))
    status, shown, _ = run("diff", "old", "new")
    moves = "  bot/c.json -> bot/d.json\n  bot/a.json -> chat/a2.json\n  bot/b.json -> chat/b2.json\n"
    assert status == 1 and f"3 cassettes moved:\n{moves}" in shown and "1 cassette added" in shown
    assert "[-polite-]{+brief+}" in shown and "removed" not in shown and "in 4 of 4 cassettes" in shown
