"""`llmcassette show`."""

import os
import re
import shlex
import subprocess
import sys

import httpx
import pytest
from fake import as_json
from helpers import TOOLS, ask, command, on_a_terminal, recorded, shared

import llmcassette
from llmcassette.cli import main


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
def test_every_public_file_can_be_shown(folder, capsys):
    files = sorted(folder.glob("*.*"))
    assert files
    for file in files:
        failed, printed = main(["show", str(file)]), capsys.readouterr()
        assert "not HTTP" in printed.err if failed else printed.out.startswith("== ")


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(client, path, variables, coloured):
    shown = on_a_terminal("stdout", "show", recorded(client, path, "a"), env=os.environ | {"TERM": "xterm"} | variables)
    assert b"echo: a" in shown and (b"\x1b[" in shown) == coloured


def test_show_as_a_git_textconv(server, client, tmp_path, path):
    def git(*arguments):
        textconv = f"diff.llmcassette.textconv={shlex.quote(sys.executable)} -m llmcassette show"
        return subprocess.check_output(["git", "-c", textconv, *arguments], cwd=tmp_path, text=True)

    (tmp_path / ".gitattributes").write_text("*.json diff=llmcassette")
    recorded(client, path, "a", stream=True)
    git("init", "-q"), git("add", ".")
    path.unlink()
    server.say = lambda _: "something else"
    recorded(client, path, "a", stream=True)
    assert re.findall(r"(?m)^[-+]\w.*", git("diff")) == ["-assistant: echo: a", "+assistant: something else"]
