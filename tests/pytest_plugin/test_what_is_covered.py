"""No part of a test, and no kind of test, calls a model in a replay."""

import os

import pytest
from helpers import python, texts

import llmcassette


def test_the_decorator_covers_fixtures_and_leaves_them_their_own_cassettes(suite, server):
    suite.write(
        test_a="""
        @pytest.fixture(scope="module")
        def shared(): get("shared")
        @pytest.fixture
        def around(): yield get("before"); get("after")
        @pytest.fixture
        def inner():
            with llmcassette.use("cassettes/inner.json"): yield get("inner")
        @llmcassette.use
        def test_it(shared, around, inner): get("test")
        """
    )
    for mode in ("once", "none"):
        suite.run(f"--llm-record={mode}", "--llm-strict", passed=1)
    assert texts(suite.cassettes / "test_a/test_it.json") == ["GET /before ", "GET /test ", "GET /after "]
    assert len(server.seen) == 5


def test_an_interrupted_test_keeps_its_finished_calls(suite):
    suite.write(test_a="@llmcassette.use\ndef test_it(): get(1); raise KeyboardInterrupt")
    suite.run()
    assert [each.unfinished for each in llmcassette.load(suite.cassettes / "test_a/test_it.json")] == [True]


CASES = """
import os, unittest
def step(name):
    assert os.environ.get("BREAK") != name
    if os.environ.get("LEAVE") != name: get(name)
@llmcassette.use
class Whole(unittest.TestCase):
    @classmethod
    def setUpClass(cls): get("class")
    def setUp(self): step("up"), self.addCleanup(step, "cleanup")
    def tearDown(self): step("down")
    def test_it(self):
        with self.subTest(): step("sub")
class OneMethod(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self): step("up")
    async def asyncTearDown(self): step("down")
    @llmcassette.use
    async def test_it(self): step("sub")
class Spanning(unittest.TestCase):
    @classmethod
    def setUpClass(cls): cls.enterClassContext(llmcassette.use("cassettes/spanning.json"))
    def test_up(self): step("up")
    def test_sub(self): step("sub")
"""


def test_the_decorator_covers_all_of_a_unittest_and_a_failed_one_drops_nothing(suite, server, pytester):
    def run(mode, **variables):
        env = os.environ | variables | {"LLMCASSETTE_RECORD_MODE": mode}
        del env["PYTEST_CURRENT_TEST"]
        done = python("-m", "unittest", cwd=pytester.path, env=env)
        return done.returncode, {file: len(texts(suite.cassettes / file)) for file in suite.files()}

    suite.write(test_a=CASES)
    whole, one = "test_a/Whole.test_it.json", "test_a/OneMethod.test_it.json"
    held = {"spanning.json": 2, one: 3, "test_a/Whole.setUpClass.json": 1, whole: 4}
    assert run("once") == (0, held)
    suite.run("--llm-record=none", "--llm-strict", passed=4)
    for broken in ("sub", "down"):
        assert run("changed", BREAK=broken, LEAVE="up") == (1, held)
    assert run("changed", LEAVE="up") == (0, held | {one: 2, whole: 3})
    assert len(server.seen) == 10


def test_doctests_and_other_kinds_of_test_get_cassettes(suite, server, pytester):
    suite.write(
        conftest="""
        class Line(pytest.Item):
            def runtest(self): get(self.name)
        class Lines(pytest.File):
            def collect(self): return [Line.from_parent(self, name=name) for name in self.path.read_text().split()]
        def pytest_collect_file(file_path, parent):
            if file_path.suffix == ".lines": return Lines.from_parent(parent, path=file_path)
        def pytest_itemcollected(item): item.add_marker("llmcassette")
        """,
        test_a="def helper():\n    '''\n    >>> _ = get('doc')\n    '''\ndef test_it(): get('it')",
    )
    pytester.makefile(".lines", checks="one two")
    for mode in ("once", "none"):
        suite.run("--doctest-modules", f"--llm-record={mode}", "--llm-prune", passed=4)
    suite.run("--llm-prune", passed=3)
    assert suite.files() == ["checks/one.json", "checks/two.json", "test_a/test_a.helper.json", "test_a/test_it.json"]
    assert len(server.seen) == 4


def test_the_flag_for_mode_none_beats_a_tests_own_mode(suite, server):
    source = "@llmcassette.use(record_mode='all')\ndef test_a(): get(1)\n"
    suite.write(test_a=source + "@pytest.mark.llmcassette(record_mode='off')\ndef test_b(): get(2)")
    suite.run("--llm-record=none", failed=2).stdout.fnmatch_lines(["*run the test without that flag*"])
    assert not server.seen


def test_the_flag_for_mode_none_refuses_a_providers_host_with_no_cassette(suite):
    suite.write(
        test_a="""
        import httpx, socket
        def test_it(monkeypatch):
            monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("it went live"))
            httpx.post("https://api.openai.com/v1/chat/completions", json={})
        """
    )
    suite.run("--llm-record=none", failed=1).stdout.fnmatch_lines(
        ["*CassetteMiss*api.openai.com:443 with no cassette*"]
    )


@pytest.mark.parametrize(
    ("options", "is_hidden"),
    [
        ({"record_mode": "none"}, True),
        ({"record_mode": "none", "ignore_hosts": ["127.0.0.1:9"]}, True),
        ({"record_mode": "none", "placeholder_keys": False}, False),
        ({"record_mode": "new_episodes"}, False),
    ],
)
def test_a_child_gets_no_real_key_in_a_replay(path, monkeypatch, options, is_hidden):
    keys = ("OPENAI_API_KEY", "GEMINI_API_KEY", "ANTHROPIC_AUTH_TOKEN", "GROQ_API_KEY", "AWS_BEARER_TOKEN_BEDROCK")
    for name in (*keys, "AWS_PROFILE"):
        monkeypatch.setenv(name, "real")
    with pytest.warns(UserWarning, match="no child"), llmcassette.use(path, **options) as cassette:
        env = os.environ | cassette.env
    assert [env[name] != "real" for name in keys] == [is_hidden] * len(keys) and env["AWS_PROFILE"] == "real"
