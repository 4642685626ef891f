import pytest
from helpers import command


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["show", "missing.json"], 1),
        (["diff", "missing.json", "missing.json"], 2),
        (["diff", ".", "."], 2),
        (["diff", "."], 2),
        (["diff", "--git", "HEAD", ".", "."], 2),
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
