"""`llmcassette check`."""

import json
import os
import re
import subprocess
import sys

import yaml
from helpers import KEY, ROOT, command, recorded, stored, texts


def test_check_finds_and_fixes(client, tmp_path, path):
    recorded(client, path, "one", "two", "three", stream=True)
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


def test_check_does_not_take_a_damaged_array_for_a_stray_file(client, tmp_path, path):
    path.write_text(json.dumps([{}, *stored(recorded(client, path, "a"))]))
    assert command("check", tmp_path).returncode == 1


def test_check_finds_a_credential_of_one_recording_in_another(client, path):
    first, second = stored(recorded(client, path, "use 9f8e7d6c5b4a39281706f5e4", "b"))
    second["request"]["body"]["tools"] = [{"type": "mcp", "authorization": "9f8e7d6c5b4a39281706f5e4"}]
    no_http = {"url": "vertexai:///", "body": {"config": {"tools": [{"search": {"api_key": "short"}}]}}}
    path.write_text(json.dumps([first, second, second | {"request": second["request"] | no_http}]))
    found = re.findall(r"recording (\d): (\d) secret", command("check", path, "--fix").stdout)
    assert found == [("1", "2"), ("2", "1"), ("3", "1")]
    assert "9f8e7d" not in path.read_text() and "short" not in path.read_text()
