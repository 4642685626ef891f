"""How a miss shows in pytest's output."""

import pytest

WAYS = """
import threading
pytestmark = pytest.mark.llmcassette
def test_raised(): get("raised?{0}")
def test_swallowed():
    try: get("swallowed?{0}{0}")
    except BaseException: pass
def test_thread():
    (worker := threading.Thread(target=get, args=["thread?{0}{0}{0}"])).start()
    worker.join()
"""


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n1"]], ids=["plain", "xdist"])
def test_a_miss_is_printed_once(suite, monkeypatch, workers):
    suite.write(test_a=WAYS.format("a"))
    suite.run(passed=3)
    suite.write(test_a=WAYS.format("b"))
    monkeypatch.setenv("CI", "1")  # where pytest's short summary has whole messages
    output = suite.run(*workers, failed=3).stdout.str()
    assert output.count("nearest:") == output.count("To record what has changed") == 3
    assert output.count("URL query.bb (added)") == 1
