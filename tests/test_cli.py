import json
import os
import pty
import re
import shlex
import subprocess
import sys

import httpx
import pytest
import yaml
from fake import as_json, as_sse, event
from helpers import KEY, ROOT, TOOLS, ask, command, shared, stored, texts

import llmcassette
from llmcassette.cli import main


def record(client, path, *prompts, **options):
    with llmcassette.use(path, normalize=False):
        for prompt in prompts:
            ask(client, prompt, **options)
    return path


def test_show_prints_roles_text_tool_calls_errors_and_usage(server, client, path):
    server.routes["/x"] = as_json({"error": {"message": "not here"}}, 404)
    with llmcassette.use(path):
        ask(client, "weather?", tools=TOOLS, stream=True)
        ask(client, "a\x1b[2J\nb\x9b")
        httpx.get(f"{server.url}/x")
    assert command("show", path).stdout.replace(server.url, "") == (
        "== POST /v1/chat/completions\n"
        'model=m  stream=true  tools=["weather"]\n'
        "user: weather?\n"
        'tool call: weather({"city": "Oslo"})\n'
        "tokens: 7 in, 3 out, 10 total\n\n"
        "== POST /v1/chat/completions\nmodel=m\n"
        "user: a\\x1b[2J\n    b\\x9b\n"
        "assistant: echo: a\\x1b[2J\n    b\\x9b\n"
        "tokens: 7 in, 3 out, 10 total\n\n"
        "== GET /x\nerror: 404 Not Found: not here\n"
    )


@pytest.mark.parametrize("folder", shared("recordings") + shared("samples") + shared("vcrpy/*-*"))
def test_every_public_file_can_be_shown_and_equals_itself(folder, capsys):
    for file in sorted(folder.glob("*.*")):
        shown, printed = main(["show", str(file)]), capsys.readouterr()
        assert (
            "not HTTP" in printed.err
            if shown
            else printed.out.startswith("== ") and main(["diff", str(file), str(file)]) == 0
        )


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(client, path, variables, coloured):
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "llmcassette", "show", record(client, path, "a")]
    subprocess.run(arguments, stdout=terminal, env=os.environ | {"TERM": "xterm"} | variables, check=True)
    assert (b"\x1b[" in os.read(screen, 5000)) == coloured
    os.close(screen), os.close(terminal)


def test_show_as_a_git_textconv(server, client, tmp_path, path):
    def git(*arguments):
        textconv = f"diff.llmcassette.textconv={shlex.quote(sys.executable)} -m llmcassette show"
        return subprocess.check_output(["git", "-c", textconv, *arguments], cwd=tmp_path, text=True)

    (tmp_path / ".gitattributes").write_text("*.json diff=llmcassette")
    record(client, path, "a", stream=True)
    git("init", "-q"), git("add", ".")
    path.unlink()
    server.say = lambda _: "something else"
    record(client, path, "a", stream=True)
    assert re.findall(r"(?m)^[-+]\w.*", git("diff")) == ["-assistant: echo: a", "+assistant: something else"]


def test_diff_ignores_volatile_fields_chunk_boundaries_and_order(server, client, tmp_path):
    a = record(client, tmp_path / "a.json", "one", "two", stream=True)

    def in_one_chunk(seen):
        delta = {"content": "echo: " + seen.json["messages"][0]["content"]}
        return as_sse([event({"id": "other", "choices": [{"delta": delta, "finish_reason": "stop"}]})])

    server.routes["/v1/chat/completions"] = in_one_chunk
    done = command("diff", a, record(client, tmp_path / "b.json", "two", "one", stream=True))
    assert (done.returncode, done.stdout) == (0, "")


def test_diff_shows_changed_words_and_added_recordings(client, tmp_path):
    a = record(client, tmp_path / "a.json", "same", "the red rose")
    done = command("diff", a, record(client, tmp_path / "b.json", "same", "the white rose", "more"))
    assert done.returncode == 1
    assert done.stdout.splitlines()[:4] == [
        "recording 2, POST /v1/chat/completions",
        "  request.messages.0.content: the [-red-]{+white+} rose",
        "  answer.text: echo: the [-red-]{+white+} rose",
        "recording 3 added",
    ]


def test_check_finds_and_fixes(client, tmp_path, path):
    record(client, path, "one", "two", "three", stream=True)
    assert command("check", tmp_path).returncode == 0
    first, second, third = stored(path)
    first["response"]["preview"] = "out of date"
    second |= {"note": f"made with {KEY}", "reviewed": True}
    second["request"]["headers"] = {"Authorization": "Bearer opaque-credential"}
    for chunk, piece in zip(second["response"]["body"], (f" {KEY[:9]}", KEY[9:], "."), strict=False):
        chunk["__data__"]["choices"][0]["delta"]["content"] = piece
    del second["response"]["preview"]
    path.write_text(json.dumps([first, second, third]))
    (tmp_path / "broken.json").write_text('{"request": {')
    (tmp_path / "package.json").write_text("{}")

    found = command("check", tmp_path)
    assert found.returncode == 1 and KEY not in found.stdout
    assert re.findall(r"truncated|recording 1: stale preview|recording 2: 3 secrets|3 problems", found.stdout) == [
        "truncated",
        "recording 1: stale preview",
        "recording 2: 3 secrets",
        "3 problems",
    ]
    assert command("check", path, "--fix").returncode == command("check", path).returncode == 0
    assert texts(path) == ["echo: one", " llmcassette-redacted.", "echo: three"]
    assert stored(path)[1]["reviewed"] and stored(path)[2] == third
    assert KEY[9:] not in path.read_text() and "opaque" not in path.read_text()


def test_the_pre_commit_hook_runs_check_on_cassettes(path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    assert re.search(hook["files"], "tests/cassettes/test_a/test_b.json") and not re.search(hook["files"], "a.json")
    program, *arguments = hook["entry"].split()
    path.write_text("{")
    done = subprocess.run(
        [os.path.join(os.path.dirname(sys.executable), program), *arguments, path], capture_output=True
    )
    assert done.returncode == 1 and b"truncated" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["show", "missing.json"], 1),
        (["diff", "missing.json", "missing.json"], 2),
        (["convert", "missing", "out"], 1),
        (["convert", "a", "b", "--to", "toml"], 2),
        (["convert", ".", "b", "--to", "vcrpy", "--split"], 1),
        (["serve", "."], 1),
        ([], 2),
    ],
)
def test_a_user_error_gets_one_line(tmp_path, arguments, status):
    done = command(*arguments, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines()), done.stdout) == (status, 1, "")


def test_diff_sees_attachments_and_swapped_answers(server, client, tmp_path):
    for name, answers in ("a", "12"), ("b", "21"), ("c", "12"):
        messages = [{"content": answer, "annotations": [{"url": name == "c"}]} for answer in answers]
        server.routes["/v1/chat/completions"] = [as_json({"choices": [{"message": each}]}) for each in messages]
        record(client, tmp_path / name, "same", "same")
    assert "[-1-]{+2+}" in command("diff", tmp_path / "a", tmp_path / "b").stdout
    assert "annotations" in command("diff", tmp_path / "a", tmp_path / "c").stdout


def test_check_does_not_take_a_damaged_array_for_a_stray_file(client, tmp_path, path):
    path.write_text(json.dumps([{}, *stored(record(client, path, "a"))]))
    assert command("check", tmp_path).returncode == 1
