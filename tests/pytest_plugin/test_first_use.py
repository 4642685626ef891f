"""Until a suite uses us, its tests run without most of our hooks. The test that does so first is like any other."""

import pytest

import llmcassette

OUR_HOOKS = """
def our_hooks(config):
    hooks = [hook for name, hook in vars(config.hook).items() if name.startswith("pytest_runtest_")]
    owners = [(hook.name, each.function.__module__) for hook in hooks for each in hook.get_hookimpls()]
    return [name for name, module in owners if module.startswith("llmcassette")]
"""
WAYS = {
    "in the test": ("", "def test_second(): use()", "test_it.py::test_second"),
    "in a thread": (
        "",
        "import threading\ndef test_second(): (thread := threading.Thread(target=use)).start(); thread.join()",
        "test_it.py::test_second",
    ),
    "in a shared fixture": (
        "",
        "@pytest.fixture(scope='module')\ndef shared(): use()\ndef test_second(shared): pass",
        None,
    ),
    "in a hook": (
        "@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_protocol(item):\n"
        "    if item.name == 'test_second': item.module.use()\n    yield",
        "def test_second(): pass",
        "test_it.py::test_second",
    ),
    "after the tests": (
        "def pytest_sessionfinish(session): session.items[0].module.use()",
        "def test_second(): pass",
        None,
    ),
}
USE = """
def use():
    with llmcassette.use("c.json", record_mode="new_episodes"): get("a")
def test_first(): pass
"""


@pytest.mark.parametrize("ci", ["", "true"])
def test_a_suite_that_does_not_use_us_gets_three_hooks_and_no_fixture(suite, monkeypatch, ci):
    monkeypatch.setenv("CI", ci)
    test = """
@pytest.mark.filterwarnings("error")
def test_it(request):
    always = ["pytest_runtest_logreport", "pytest_runtest_protocol", "pytest_runtest_setup"]
    assert sorted(our_hooks(request.config)) == always
    assert request.fixturenames == ["request"]
    llmcassette.script().__enter__().stop()
    assert "pytest_runtest_makereport" in our_hooks(request.config)
"""
    suite.write(test_it=OUR_HOOKS + test)
    suite.run(passed=1)


@pytest.mark.parametrize(("conftest", "test", "test_id"), WAYS.values(), ids=WAYS)
def test_the_first_cassette_knows_its_test(suite, pytester, conftest, test, test_id):
    suite.write(conftest=conftest, test_it=USE + test)
    suite.run(passed=2).stdout.fnmatch_lines(["llmcassette: 0 replayed, 1 recorded*"])
    assert [each.test_id for each in llmcassette.load(pytester.path / "c.json")] == [test_id]


def test_the_first_cassette_is_judged_and_its_miss_is_explained(suite):
    test = "def test_first(): pass\ndef test_it():\n    with llmcassette.use('c.json'): [*map(get, {!r})]"
    suite.write(test_it=test.format("ab"))
    suite.run(passed=2)
    suite.write(test_it=test.format("a"))
    suite.run(passed=2).stdout.fnmatch_lines(["*never played: c.json: GET /b (test_it.py::test_it)"])
    suite.write(test_it=test.format("ac"))
    suite.run(passed=1, failed=1).stdout.fnmatch_lines(["*1 test missed:", "*--llm-record=changed test_it.py::test_it"])


@pytest.mark.parametrize("mode", ["changed", "all"])
@pytest.mark.parametrize(
    "test",
    [
        "def test_it(later): pytest.fail()",
        "def test_it(later): pytest.skip()",
        "def test_it(subtests):\n    with subtests.test(): assert False\n    use()",
    ],
)
def test_a_test_that_has_failed_before_the_first_cassette_drops_nothing(suite, pytester, test, mode):
    head = "def use():\n    with llmcassette.use('c.json'): [*map(get, {!r})]\n"
    head += "@pytest.fixture\ndef later(): yield; use()\n"
    suite.write(test_it=head.format("ab") + "def test_it(): use()")
    suite.run(passed=1)
    suite.write(test_it=head.format("a") + test)
    suite.run(f"--llm-record={mode}").stdout.fnmatch_lines(["llmcassette: * replayed, 0 recorded*"])
    assert [each.request.endpoint for each in llmcassette.load(pytester.path / "c.json")] == ["/a", "/b"]


def test_a_cassette_that_a_hook_opens_around_the_first_test_is_judged(suite):
    hook = (
        "@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_protocol():\n    with llmcassette.use('c.json'): yield"
    )
    suite.write(conftest=hook, test_it="def test_it(): get('a'), get('b')")
    suite.run(passed=1)
    suite.write(test_it="def test_it(): get('a')")
    suite.run(passed=1).stdout.fnmatch_lines(["*never played: c.json: GET /b (test_it.py::test_it)"])


def test_a_miss_that_is_swallowed_fails_a_test_that_asks_for_the_fixture_late(suite, monkeypatch):
    monkeypatch.setenv("CI", "true")
    suite.write(
        test_it="""
        def test_it(request):
            request.getfixturevalue("llm_cassette")
            with pytest.raises(llmcassette.CassetteMiss): get("a")
        """
    )
    result = suite.run()
    assert result.ret == 1 and "CassetteMiss" in result.stdout.str()


def test_a_marker_that_a_fixture_adds_covers_what_follows(suite, server):
    source = """
        @pytest.fixture
        def marking(request): request.applymarker(pytest.mark.llmcassette)
        @pytest.fixture
        def prepared(marking):
            yield get("before")
            get("after")
        def test_it(prepared): get(WORD)
        """
    suite.write(test_a=f"{source}WORD = 'a'")
    for _ in range(2):
        suite.run(passed=1)
    suite.write(test_a=f"{source}WORD = 'b'")
    suite.run(failed=1)
    assert [seen.path for seen in server.seen] == ["/before", "/a", "/after"]
