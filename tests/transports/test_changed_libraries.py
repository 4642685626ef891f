"""A release of a library that lacks a name which we rely on. Each case changes the library in a process of its own."""

import pytest
from helpers import python

AIOHTTP = """
import asyncio, aiohttp
async def get():
    async with aiohttp.ClientSession() as session, session.get(URL) as answer: await answer.read()
def call(): asyncio.run(get())
"""
RENAMED = """
import inspect
def renamed(module, old, new): exec(inspect.getsource(module).replace(old, new), vars(module))
"""
CHANGES = {
    "aiohttp.client.ClientSession._request": f"""{AIOHTTP}{RENAMED}
renamed(aiohttp.client, "def _request(", "def _other(")
session = aiohttp.ClientSession = aiohttp.client.ClientSession
session.get = lambda self, url: aiohttp.client._RequestContextManager(self._other("GET", url))""",
    "aiohttp.streams.StreamReader._wait": f"""{AIOHTTP}
wait = aiohttp.StreamReader._wait
del aiohttp.StreamReader._wait
aiohttp.StreamReader.__getattr__ = lambda self, name: wait.__get__(self)""",
    "tornado.simple_httpclient.SimpleAsyncHTTPClient.fetch_impl": f"""{RENAMED}
import tornado.httpclient, tornado.simple_httpclient
for module in tornado.httpclient, tornado.simple_httpclient: renamed(module, "fetch_impl", "other")
def call(): tornado.httpclient.HTTPClient().fetch(URL)""",
    "lm15.transports._sync.StdlibTransport.stream": """
import pathlib
pathlib.Path("lm15/transports").mkdir(parents=True)
pathlib.Path("lm15/transports/_async.py").touch()
pathlib.Path("lm15/transports/_sync.py").write_text(
    "import urllib.request\\nclass Other:\\n    def stream(self, url): urllib.request.urlopen(url).read()")
def call():
    from lm15.transports._sync import Other
    Other().stream(URL)""",
    "lm15.transports._sync": """
import pathlib
pathlib.Path("lm15/transports").mkdir(parents=True)
pathlib.Path("lm15/transports/_async.py").touch()
pathlib.Path("lm15/transports/__init__.py").write_text("from .moved import send")
pathlib.Path("lm15/transports/moved.py").write_text(
    "import urllib.request\\ndef send(url): urllib.request.urlopen(url).read()")
from lm15.transports import send
def call(): send(URL)""",
}


@pytest.mark.parametrize("missing", CHANGES)
def test_only_its_use_within_a_cassette_is_refused_and_the_name_is_given(server, tmp_path, missing):
    script = f"""
import httpx, llmcassette
URL = "{server.url}/changed"
{CHANGES[missing]}
with llmcassette.use("other.json"): httpx.get("{server.url}/other")
for mode in "once", "none":
    try:
        with llmcassette.use("c.json", record_mode=mode): call()
    except llmcassette.CassetteMiss as miss: print("has no {missing}" in str(miss))
call()"""
    done = python("-c", script, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "True\nTrue\n"), done.stderr
    assert [seen.path for seen in server.seen] == ["/other", "/changed"]


@pytest.mark.heavy
def test_a_changed_grpc_is_refused_under_the_flag_too(suite, server):
    suite.write(
        changed="""
        import grpc._channel
        del grpc._channel._UnaryUnaryMultiCallable.future, grpc.UnaryUnaryMultiCallable.future
        """,
        test_a=f"""
        import grpc
        def test_it():
            with grpc.insecure_channel("{server.url.removeprefix("http://")}") as channel:
                channel.unary_unary("/a/b")._blocking(b"", timeout=1)
        """,
    )
    result = suite.run("-p", "changed", "--llm-block-network", failed=1)
    result.stdout.fnmatch_lines(["*grpc, which has no grpc._channel._UnaryUnaryMultiCallable.future*"])
