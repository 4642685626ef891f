import pytest
from helpers import ROOT, command, python, texts


def test_the_streamed_example_replays_offline():
    done = python(ROOT / "examples/stream_offline.py")
    assert done.stdout == f"{texts(ROOT / 'cassettes/poem.json')[0]}\n\n1 call replayed from poem.json\n"


def test_the_conversion_example():
    assert repr(texts(ROOT / "cassettes/vcrpy/greeting.yaml")[0]) in python(ROOT / "examples/convert_vcrpy.py").stdout


@pytest.mark.parametrize("folder", ["cassettes", "tests/formats"])
def test_our_own_cassettes_pass_the_check(folder):
    files = [file for file in (ROOT / folder).rglob("*") if file.suffix in (".json", ".yaml")]
    done = command("check", ROOT / folder)
    assert len(files) > 1 and (done.returncode, done.stdout) == (0, f"Checked {len(files)} files: 0 problems.\n")
