"""`--llm-vcr`, on suites that run in a subprocess, each on plain vcrpy first."""

import gzip
import importlib.metadata
import json
import shlex
import shutil
import socket
import textwrap
from pathlib import Path

import pytest
import yaml
from fake import COOKIE, Reply
from helpers import DATA, FOR_VCRPY, KEY, run_pytest, shared, texts

import llmcassette

SUITES = Path(__file__).parent / "vcr_suites"
PLUGINS = {each.name for each in importlib.metadata.entry_points(group="pytest11")}
needs_pytest_recording = pytest.mark.skipif("recording" not in PLUGINS, reason="pytest-recording is not installed")
HEAD = """
import json, os, urllib.request, pytest
def post(path, body, kind="text/plain"):
    return urllib.request.urlopen(urllib.request.Request(os.environ["SERVER"] + path, body, {"Content-Type": kind}))
def ask(text, model="m"):
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": text}]}).encode()
    with post("/v1/chat/completions", body, "application/json") as answer:
        return json.load(answer)["choices"][0]["message"]["content"]
"""


@pytest.fixture
def suite(pytester, server, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("SERVER", server.url)
    monkeypatch.setenv("KEY", KEY)

    class Suite:
        cassettes = pytester.path / "cassettes"
        plugins = ("recording",)

        def write(self, **modules):
            shutil.rmtree(pytester.path / "__pycache__", ignore_errors=True)
            pytester.makepyfile(**{name: HEAD + textwrap.dedent(source) for name, source in modules.items()})

        def copy(self, *names):
            for name in names:
                shutil.copy(SUITES / f"{name}.py", pytester.path / f"test_{name}.py")

        def run(self, *arguments, failed=0):
            plugins = (word for name in (*self.plugins, "llmcassette", "no:cacheprovider") for word in ("-p", name))
            result = run_pytest(pytester, *plugins, "-q", *arguments, preload=FOR_VCRPY if self.plugins else ())
            outcomes = result.parseoutcomes()
            assert (result.ret, outcomes.get("failed", 0), outcomes.get("errors", 0)) == (bool(failed), failed, 0)
            return result

        def files(self):
            return {file: file.read_bytes() for file in self.cassettes.rglob("*") if file.is_file()}

    return Suite()


@pytest.fixture
def whole_suite(suite, server, pytester, monkeypatch):
    suite.copy("clients", "extended")
    pytester.makeini("[pytest]\nfilterwarnings =\n  error\n  ignore::ResourceWarning\n  ignore::DeprecationWarning")
    server.routes["/gzip"] = Reply(gzip.compress(b"packed"), headers={"content-encoding": "gzip"})
    server.routes["/busy"] = Reply(status=429)
    server.routes["/flaky"] = [Reply(status=503), Reply(b"at last")]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("CLOSED", f"http://127.0.0.1:{unheard.getsockname()[1]}")

        def record(*arguments):
            with monkeypatch.context() as patch:
                patch.setenv("RECORDING", "1")
                suite.run("--record-mode=once", *arguments)
            server.seen.clear()

        suite.record = record
        yield suite
    assert {each.path.split("/")[1] for each in server.seen} == {"ignored"}


@needs_pytest_recording
def test_an_unchanged_suite_passes_from_its_yaml_and_once_converted(whole_suite):
    suite = whole_suite
    suite.record()
    control, files = suite.run().parseoutcomes(), suite.files()
    result = suite.run("--llm-vcr-strict")
    assert result.parseoutcomes() == control
    result.stdout.fnmatch_lines(["llmcassette: ?? replayed, 0 recorded, ? live; 1?0 tokens replayed"])
    assert suite.files() == files
    for file in files:
        if file.suffix in ("", ".yaml") and file.stem != "serializer":
            llmcassette.convert(file, file.with_suffix(".json"))
            file.unlink()
    assert suite.run("--llm-vcr-strict").parseoutcomes() == control


@needs_pytest_recording
def test_recording_writes_json_without_secrets_that_replays(whole_suite):
    suite = whole_suite
    suite.record("--llm-vcr")
    files = suite.files()
    assert {file.suffix for file in files} == {".json"}
    assert suite.cassettes / "theirs.llmcassette.json" in files
    assert texts(suite.cassettes / "test_clients/test_the_cassette.json") == ["echo: a", "echo: b"]
    for secret in (KEY, COOKIE, "private-value"):
        assert [file.name for file, content in files.items() if secret.encode() in content] == []
    suite.run("--llm-vcr-strict")
    assert suite.files() == files


@pytest.mark.parametrize("recorded_with", [(), ("--llm-vcr",)], ids=["vcrpy", "the flag"])
def test_hooks_and_matchers_see_a_request_as_on_vcrpy(suite, server, recorded_with):
    suite.plugins, server.routes["/x/body"] = (), Reply(b"done")
    suite.copy("what_hooks_see")
    suite.run(*recorded_with)
    files = suite.files()
    assert len(files) == 5 and [file.name for file, content in files.items() if b"private-value" in content] == []
    suite.run("--llm-vcr-strict")
    if not recorded_with:
        suite.run()
        llmcassette.convert(suite.cassettes, suite.cassettes)
        suite.run("--llm-vcr-strict")
    assert len(server.seen) == 5


@needs_pytest_recording
def test_changed_bodies_are_grouped_by_cause_and_strict_fails_them(suite, pytester):
    source = """
        pytestmark = pytest.mark.vcr
        @pytest.fixture
        def prepared(): ask("Prepare.", MODEL)
        def test_fixture(prepared): pass
        def test_model(): ask("Hello.", MODEL)
        def test_prompt(): assert ask(f"With {os.environ['KEY']}: the capital of {LAND}?").endswith("France?")
        def test_same(): ask("Hello.")
        def test_ignored(): ask(f"Today is {DAY}.")
        """
    suite.write(test_a=f"{source}MODEL, LAND, DAY = 'old', 'France', '2025-01-01'")
    suite.run("--record-mode=once")
    suite.write(test_a=f"{source}MODEL, LAND, DAY = 'new', 'Spain', '2026-02-02'")
    pytester.makeini("[pytest]\nllmcassette_vcr = true\nllmcassette_ignore = DATE")
    summary = [
        "llmcassette: 3 tests got an answer recorded for a different body, shown as [-recorded-]{+sent+}",
        "  model: [-old-]{+new+}",
        "      test_a.py::test_fixture",
        "      test_a.py::test_model",
    ]
    xdist = ("-p", "xdist", "-n", "1") if "xdist" in PLUGINS else ()
    for result in (suite.run(*xdist), suite.run("--llm-vcr-strict", failed=3)):
        start = result.outlines.index(summary[0])
        assert result.outlines[start : start + 4] == summary
        assert result.outlines[start + 4].endswith("the capital of [-France-]{+Spain+}?")
        assert result.outlines[start + 5] == "      test_a.py::test_prompt"
        assert KEY[-12:] not in result.stdout.str()


@needs_pytest_recording
@pytest.mark.parametrize("file", ["pytest.ini", "pyproject.toml"])
def test_the_summary_is_short_and_its_command_and_ini_line_work(suite, pytester, server, file):
    source = """
        import uuid
        pytestmark = pytest.mark.vcr
        def send(**more):
            body = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]} | more
            post("/v1/chat/completions", json.dumps(body).encode(), "application/json").read()
        @pytest.mark.parametrize("n", range(20))
        def test_options(n): send(**{f"option_{n}": NEW})
        def test_prompt(): ask(f"Say {NEW}.")
        def test_snapshot(): send(model=f"m-2024-0{1 + NEW}-01")
        def test_varies(tmp_path): ask(f"Read {tmp_path.parent.parent}/pytest-of-a/pytest-{NEW}, {uuid.uuid4()}")
        def test_trace(): send(metadata={"trace": uuid.uuid4().hex})
        def test_same(): send()
        """
    suite.write(test_a=f"{source}NEW = 0")
    suite.run("--record-mode=once")
    suite.write(test_a=f"{source}NEW = 1")
    head = "[pytest]\n" if file.endswith("ini") else "[tool.pytest.ini_options]\n"
    (pytester.path / file).write_text(head)
    lines = suite.run("--llm-vcr").outlines
    lines = lines[next(at for at, line in enumerate(lines) if line.startswith("llmcassette:")) : -1]
    changes = [line for line in lines if "[-" in line][1:]
    assert len(lines) <= 30 and changes[0].startswith("  model:") and "Say" in changes[1]

    start = next(at for at, line in enumerate(lines) if line.startswith("llmcassette_ignore"))
    (pytester.path / file).write_text(head + "\n".join(lines[start:]))
    suite.run("--llm-vcr-strict", failed=22)
    seen = len(server.seen)
    suite.run(*shlex.split(lines[start - 2].partition("again: pytest")[2]), "--block-network")
    assert len(server.seen) == seen + 24
    suite.run("--llm-vcr-strict")


@needs_pytest_recording
def test_each_record_mode_writes_json_and_leaves_the_yaml(suite, server):
    source = """
        import vcr as vcrpy
        @pytest.fixture
        def vcr_config(): return {"match_on": ["body"]}
        @pytest.mark.parametrize("mode", [
            pytest.param(mode, marks=pytest.mark.vcr(record_mode=mode)) for mode in ("new_episodes", "all", "rewrite")
        ])
        def test_it(mode): [*map(ask, PROMPTS)]
        @pytest.mark.vcr(record_mode="new_episodes")
        def test_answers_that_are_read_late_keep_their_order():
            first = post("/late", PROMPTS[1].encode())
            post("/late", PROMPTS[1].encode() * 2).read()
            first.read()
        """
    suite.write(test_a=f"{source}PROMPTS = 'ab'")
    suite.run()
    files, server.say = suite.files(), lambda text: f"new: {text}"
    suite.write(test_a=f"{source}PROMPTS = 'bc'")
    suite.run("--llm-vcr").stdout.fnmatch_lines(["llmcassette: 1 replayed, 7 recorded, 0 live*"])
    assert {file: file.read_bytes() for file in files} == files
    assert {file.stem: texts(file) for file in suite.cassettes.rglob("*.json")} == {
        "test_it[new_episodes]": ["echo: a", "echo: b", "new: c"],
        "test_it[all]": ["echo: a", "new: b", "new: c"],
        "test_it[rewrite]": ["new: b", "new: c"],
        "test_answers_that_are_read_late_keep_their_order": [f"POST /late {each}" for each in ("b", "bb", "c", "cc")],
    }


@needs_pytest_recording
def test_our_json_comes_first_and_our_mode_overrides(suite, server, client):
    suite.write(
        conftest="""
        import vcr
        @vcr.use_cassette("cassettes/early.yaml")
        def early(): return ask("a")
        """,
        test_a="""
        import http.client, llmcassette, vcr
        from conftest import early
        def test_json_first(): assert early() == "echo: ours"
        def test_damaged_json():
            with pytest.raises(llmcassette.CassetteError, match="damaged.json"):
                vcr.use_cassette("cassettes/damaged.yaml").__enter__()
        def test_other_json():
            with vcr.use_cassette("cassettes/other.yaml"):
                assert ask("a") == "yaml"
                assert not hasattr(http.client.HTTPConnection, "cassette")
        def test_nothing_goes_live():
            with vcr.use_cassette("cassettes/absent.yaml", record_mode="all"):
                with pytest.raises(vcr.errors.CannotOverwriteExistingCassetteException): ask("a")
        def test_registered():
            with llmcassette.register(vcr.VCR()).use_cassette("cassettes/early.json"):
                assert ask("ours") == "echo: ours"
        """,
    )
    with llmcassette.use(suite.cassettes / "early.json"):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "ours"}])
    for name in ("early", "damaged", "other"):
        write_yaml(suite.cassettes / f"{name}.yaml", server)
    (suite.cassettes / "damaged.json").write_text('{"request": {')
    (suite.cassettes / "other.json").write_text('{"expected": 1}')
    suite.run("--llm-vcr", "--llm-record=none").stdout.fnmatch_lines(["*content: ?-ours-?{+a+}", "*test_json_first"])
    assert len(server.seen) == 1


def write_yaml(file, server):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "a"}]})
    request = {"method": "POST", "uri": f"{server.url}/v1/chat/completions", "body": body, "headers": {}}
    answer = json.dumps({"choices": [{"message": {"content": "yaml"}}]})
    response = {"status": {"code": 200, "message": "OK"}, "headers": {}, "body": {"string": answer}}
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(yaml.safe_dump({"version": 1, "interactions": [{"request": request, "response": response}]}))


@needs_pytest_recording
@pytest.mark.parametrize("step", [8, pytest.param(1, marks=pytest.mark.heavy)])
@pytest.mark.parametrize("folder", shared("vcrpy"))
def test_public_cassettes_give_the_same_bytes_as_on_vcrpy(suite, pytester, monkeypatch, folder, step):
    suite.copy("public")
    monkeypatch.setenv("DATA", str(DATA))
    monkeypatch.setenv("STEP", str(step))
    runs = []
    for number, flags in enumerate([(), ("--llm-vcr-strict",)]):
        monkeypatch.setenv("NOTES", str(notes := pytester.path / f"{number}.txt"))
        runs.append((suite.run("--block-network", *flags).parseoutcomes(), notes.read_text()))
    assert runs[0] == runs[1]
    assert runs[0][0]["passed"] > 100 // step


@pytest.mark.skipif("vcr" not in PLUGINS, reason="pytest-vcr is not installed")
@pytest.mark.heavy
def test_pytest_vcr(suite, server):
    suite.plugins = ("vcr",)
    source = """
        @pytest.fixture(scope="module")
        def vcr_config(): return {"filter_headers": ["user-agent"]}
        class TestGroup:
            @pytest.mark.vcr
            def test_marked(self): assert ask(PROMPT).startswith("echo")
        def test_fixtures(vcr, vcr_cassette):
            ask("a")
            assert len(vcr_cassette) == 1 and "user-agent" not in vcr_cassette.requests[0].headers
            with vcr.use_cassette("named"): ask("a")
        """
    suite.write(test_a=f"{source}PROMPT = 'old'")
    suite.run()
    files = suite.files()
    suite.write(test_a=f"{source}PROMPT = 'new'")
    suite.run("--vcr-record=none")
    suite.run("--llm-vcr").stdout.fnmatch_lines(["*?-old-?{+new+}", "*TestGroup::test_marked"])
    assert (len(server.seen), suite.files()) == (3, files)
    suite.run("--llm-vcr", "--vcr-record=all", "-k", "marked")
    assert texts(suite.cassettes / "TestGroup.test_marked.json") == ["echo: new"]
    suite.run("--llm-vcr-strict", "--vcr-record=none")
    assert len(server.seen) == 4


def test_the_flag_imports_no_vcrpy_of_its_own(suite):
    suite.plugins = ()
    suite.write(test_a="def test_it(): assert 'vcr' not in __import__('sys').modules")
    suite.run("--llm-vcr", "-W", "error")


def test_our_marker_finds_what_the_other_plugins_left(suite, server):
    suite.plugins = ()
    suite.write(
        test_a="""
        @pytest.fixture(scope="module")
        def llmcassette_config(): return {"decode_compressed_response": True, "record_on_exception": True}
        pytestmark = pytest.mark.llmcassette
        class TestFlat:
            @pytest.mark.parametrize("case", ["a:b"])
            def test_it(self, case): assert ask("a") == "yaml"
        @pytest.mark.llmcassette("shared.yaml")
        def test_beside_the_module(): assert ask("a") == "yaml"
        @pytest.mark.llmcassette("deleted.yaml")
        def test_converted(): assert ask("a") == "yaml"
        @pytest.mark.llmcassette(record_mode=os.environ.get("MODE", "all"))
        def test_recorded_again(): assert ask("a") == "echo: a"
        def test_a(llm_cassette): assert not llm_cassette.recordings
        """
    )
    for name in ("TestFlat.test_it[a:b]", "test_a/shared", "test_a/deleted", "test_recorded_again"):
        write_yaml(suite.cassettes / f"{name}.yaml", server)
    for file in (suite.cassettes / "test_a/deleted.yaml", suite.cassettes / "test_recorded_again.yaml"):
        llmcassette.convert(file, file.with_suffix(".json"))
        file.unlink()
    suite.run()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODE", "none")
        suite.run()
    assert len(server.seen) == 1


@pytest.mark.parametrize("options", [{"decode_compressed_response": False}, {"serializer": "yaml"}])
def test_a_vcrpy_option_that_asks_for_something_else_is_refused(path, options):
    with pytest.raises(llmcassette.CassetteError, match=f"the option {next(iter(options))} can only be"):
        llmcassette.use(path, **options)
