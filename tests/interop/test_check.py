"""`llmcassette check`."""

import json
import os
import re
import subprocess
import sys

import yaml
from helpers import KEY, ROOT, command, recorded, stored, texts

import llmcassette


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


def test_check_names_each_file_that_it_did_not_read(client, tmp_path, path):
    recorded(client, path, "a")
    for name in ("package.json", "calls.har", ".old.yaml"):
        (tmp_path / name).write_text("{}")
    done = command("check", tmp_path)
    assert done.returncode == 0 and done.stdout.endswith("Checked 1 file: 0 problems; 3 not read.\n")
    assert sorted(re.findall(r"skipped .*/(.*?):", done.stdout)) == [".old.yaml", "calls.har", "package.json"]
    for document in {"http_interactions": [{"request": {}, "response": {}}]}, {"key": KEY}:
        (tmp_path / "package.json").write_text(json.dumps(document))
        assert command("check", tmp_path).returncode == 1


def test_what_was_masked_already_is_not_counted(tmp_path):
    def secrets(*values):
        calls = [
            {
                "request": {
                    "method": "POST",
                    "uri": f"https://bob:{value}@llm.test/x?api_key={value}",
                    "headers": {"authorization": [f"Bearer {value}"], "cookie": [f"session={value}"]},
                    "body": json.dumps({"password": value}),
                },
                "response": {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": ""}},
            }
            for value in values
        ]
        (source := tmp_path / "a.yaml").write_text(yaml.safe_dump({"interactions": calls, "version": 1}))
        return command("check", source).returncode, llmcassette.convert(source, tmp_path / "a.json", force=True).secrets

    assert secrets("REDACTED", "DUMMY_API_KEY", "sk-***", "test_openai_api_key", "sk-proj-" + "X" * 48) == (0, 0)
    assert secrets("hunter2") == (1, 5)
