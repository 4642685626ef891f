import pytest
from helpers import ROOT, command, python, texts


def test_the_streamed_example_replays_offline():
    done = python(ROOT / "examples/stream_offline.py")
    assert done.stdout == f"{texts(ROOT / 'cassettes/poem.json')[0]}\n\n1 call replayed from poem.json\n"


def test_the_conversion_example():
    assert repr(texts(ROOT / "cassettes/vcrpy/greeting.yaml")[0]) in python(ROOT / "examples/convert_vcrpy.py").stdout


# That one's echo of a form holds a password, which format 1 did not look for there.
@pytest.mark.parametrize(("folder", "secrets"), [("cassettes", []), ("tests/formats", ["1/array.json: recording 20"])])
def test_the_check_finds_only_what_is_known_in_our_own_cassettes(folder, secrets):
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".json", ".yaml")]
    done = command("check", ROOT / folder)
    *found, total = done.stdout.splitlines()
    assert [line for line in found if ".expected: it has neither" not in line] == [
        f"{ROOT / folder}/{place}: 1 secret" for place in secrets
    ]
    assert len(files) > 1 and total.startswith(f"Checked {len(files)} files") and done.returncode == len(secrets)
