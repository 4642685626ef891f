"""Under `--llm-vcr`, hooks, threads and placeholders fare as on the installed vcrpy, or the flag refuses."""

import pytest
from fake import Reply
from helpers import FOR_VCRPY, needs_vcrpy_10, needs_vcrpy_placeholders, texts

import llmcassette


@pytest.fixture
def suite(suite, server, monkeypatch):
    suite.preload = FOR_VCRPY
    monkeypatch.setenv("SERVER", server.url)
    return suite


def test_a_hook_gets_plain_data_and_what_it_takes_out_stays_out(suite, server, pytester):
    server.routes["/x"] = Reply(b"ok", headers={"X-Served-For": "quillon", "X-Team": "scarlet", "X-Job-ID": "1"})
    suite.write(
        test_a="""
        import asyncio, os, aiohttp, httpx, requests, vcr
        URL = os.environ["SERVER"] + "/x"
        async def by_aiohttp():
            async with aiohttp.ClientSession() as session, session.get(URL) as answer: return await answer.text()
        CLIENTS = {
            "httpx": lambda: httpx.get(URL).text, "requests": lambda: requests.get(URL).text,
            "urllib": lambda: get("x"), "aiohttp": lambda: asyncio.run(by_aiohttp()),
        }
        def hidden(value):
            assert type(value) in (dict, list, str, bytes, int), type(value)
            if type(value) is dict: return {hidden(name): hidden(each) for name, each in value.items()}
            if type(value) is list: return [*map(hidden, value)]
            return value.replace("quillon", "firm") if type(value) is str else value
        @pytest.mark.parametrize("client", CLIENTS)
        def test_it(client):
            case = str.lower if client == "httpx" and tuple(map(int, vcr.__version__.split(".")[:2])) >= (8, 2) else str
            def by_name(response):
                assert response["headers"][case("X-Job-ID")] == ["1"]
                response["headers"].pop(case("X-Team"), None)
                return response
            with vcr.use_cassette(f"cassettes/{client}.yaml", before_record_response=[hidden, by_name]):
                assert CLIENTS[client]() == "ok"
        """
    )
    suite.run(passed=4)
    llmcassette.convert(suite.cassettes, pytester.path / "converted")
    suite.cassettes.rename(pytester.path / "theirs")
    suite.run("--llm-vcr", passed=4)
    written = "".join(file.read_text() for file in suite.cassettes.iterdir())
    assert written.count('"firm"') == 4 and "quillon" not in written and "scarlet" not in written
    suite.run("--llm-vcr", passed=4)
    suite.cassettes.rename(pytester.path / "ours")
    (pytester.path / "converted").rename(suite.cassettes)
    suite.run("--llm-vcr", passed=4)
    assert len(server.seen) == 8


@needs_vcrpy_placeholders
def test_a_placeholder_may_stand_for_the_start_of_a_url(suite, server):
    suite.write(
        test_a="""
        import os, vcr
        URL = os.environ["SERVER"]
        PARTS = {"host": "127.0.0.1", "port": URL.rpartition(":")[2], "base": URL}
        @pytest.mark.parametrize("part", PARTS)
        def test_it(part):
            with vcr.use_cassette(f"cassettes/{part}.yaml", filter_sensitive_data={"<PART>": PARTS[part]}):
                assert get("x") == "GET /x "
        """
    )
    for _ in range(2):
        suite.run("--llm-vcr-strict", passed=3)
    assert len(server.seen) == 3 and not any(server.url in file.read_text() for file in suite.cassettes.iterdir())


@pytest.mark.skipif("not hasattr(__import__('vcr').VCR(), 'skip_patchers')", reason="this vcrpy has no skip_patchers")
def test_what_vcrpys_own_stubs_record_is_new_and_scrubbed(suite, server):
    answers = iter(range(9))
    server.routes["/x"] = lambda seen: Reply(f"{next(answers)} for q7Zp3Lm9Xv2Rt8Kw4Nb6".encode())
    suite.write(
        test_a="""
        import os, requests, vcr
        @pytest.mark.parametrize("name, mode", [("all", "all"), ("all", "all"), ("drops", "once")])
        def test_it(name, mode):
            options = {"skip_patchers": ["tornado"], "filter_headers": ["x-api-key"], "record_mode": mode}
            with vcr.use_cassette(f"cassettes/{name}.yaml", drop_unused_requests=name == "drops", **options):
                requests.get(os.environ["SERVER"] + "/x", headers={"x-api-key": "q7Zp3Lm9Xv2Rt8Kw4Nb6"})
        """
    )
    suite.run("--llm-vcr", passed=3)
    assert texts(suite.cassettes / "all.json") == ["1 for llmcassette-redacted"]
    assert texts(suite.cassettes / "drops.json") == ["2 for llmcassette-redacted"]


@needs_vcrpy_10
@pytest.mark.parametrize("flags", [(), ("--llm-vcr",)], ids=["vcrpy", "the flag"])
def test_each_thread_has_its_own_cassette_and_leaves_it_alone(suite, flags):
    suite.write(
        test_a="""
        from concurrent.futures import ThreadPoolExecutor
        import httpx, vcr
        from vcr.patch import force_reset
        def application(_, start):
            start("200 OK", [])
            return [b"ok"]
        def calls(name):
            get(name)
            httpx.Client(transport=httpx.WSGITransport(application)).get(f"http://localhost/{name}")
        def paths(cassette): return [each.path for each in cassette.requests]
        @pytest.fixture(params=[(), ("tornado",)])
        def use(request, tmp_path): return lambda name: vcr.use_cassette(tmp_path / name, skip_patchers=request.param)

        def test_the_first_to_open_is_the_first_to_close(use):
            before, first, second = httpx.WSGITransport.handle_request, use("a.yaml"), use("b.yaml")
            with ThreadPoolExecutor(1) as other:
                with first as a:
                    b = other.submit(second.__enter__).result()
                    calls("a")
                other.submit(calls, "b").result()
                other.submit(second.__exit__, None, None, None).result()
            assert (paths(a), paths(b)) == (["/a"] * 2, ["/b"] * 2)
            assert httpx.WSGITransport.handle_request is before

        def test_force_reset(use):
            with ThreadPoolExecutor(1) as other, use("a.yaml") as cassette:
                with force_reset():
                    calls("outside")
                    other.submit(calls, "worker").result()
                calls("after")
            assert paths(cassette) == ["/worker"] * 2 + ["/after"] * 2
        """
    )
    suite.run(*flags, passed=4)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("del Cassette._save", "Cassette._save"),
        ("del vcr.cassette.CassetteContextDecorator._patch_generator", "_patch_generator"),
        ("Cassette.load = classmethod(lambda cls, **options: cls(**options))", "Cassette._load"),
        ("Cassette.__contains__ = lambda *_: False", "Cassette._responses"),
    ],
    ids=["called", "inherited", "no longer calls _load", "no longer calls _responses"],
)
def test_a_vcrpy_without_a_private_name_is_refused(suite, server, change, name):
    suite.write(
        test_a=f"""
        import vcr
        from vcr.cassette import Cassette
        {change}
        @pytest.mark.parametrize("attempt", range(2))
        def test_it(attempt):
            with vcr.use_cassette("a.yaml"): get("x")
        """
    )
    suite.run("--llm-vcr", failed=2).stdout.fnmatch_lines([f"*CassetteError: *release of vcrpy*{name}*"])
    assert not server.seen


@pytest.mark.parametrize(
    "files", [{}, {"_vcr": "import os, pathlib\ndef use_cassette(path): pathlib.Path(path).unlink()"}], ids=len
)
def test_a_pytest_recording_that_would_delete_files_unseen_is_refused(suite, pytester, files):
    pytester.makepyfile(**{f"pytest_recording/{name}": text for name, text in ({"__init__": ""} | files).items()})
    suite.write(test_a="def test_it():\n    from pytest_recording._vcr import use_cassette\n    use_cassette('a.yaml')")
    kept = pytester.makefile(".yaml", a="interactions: []")
    result = suite.run("--llm-vcr")
    assert result.ret and kept.exists() and "release of pytest-recording" in result.stdout.str()
