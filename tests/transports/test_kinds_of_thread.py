"""Greenlets, and threads that inherit their context. Each needs a process of its own."""

import importlib.util
import sys

import pytest
from helpers import python, texts

needs_gevent = pytest.mark.skipif(not importlib.util.find_spec("gevent"), reason="gevent is not installed")
PATCH = "from gevent import monkey; monkey.patch_all()"
each_order = pytest.mark.parametrize(
    "start",
    [
        f"{PATCH}\nimport llmcassette",
        f"import llmcassette; llmcassette.use\n{PATCH}",
        f"import llmcassette\nwith llmcassette.script(): pass\n{PATCH}",
    ],
    ids=["before our import", "after our import", "after a cassette"],
)


def output(script, folder, *flags):
    done = python(*flags, "-c", script, cwd=folder)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.splitlines()


@needs_gevent
@each_order
def test_greenlets_each_get_their_own_answer_and_may_have_their_own_cassette(server, tmp_path, start):
    script = f"""{start}
import gevent, httpx, requests, urllib.request
URL = "{server.url.replace("127.0.0.1", "localhost")}/"
def get(name):
    url = URL + name
    return requests.get(url).text + httpx.get(url).text + urllib.request.urlopen(url).read().decode()
def within_own(name):
    with llmcassette.use(name + ".json", record_mode=mode):
        gevent.sleep(0)
        return get(name)
for mode, names in ("once", "abc"), ("none", "cba"):
    with llmcassette.use("shared.json", record_mode=mode):
        answers = [each.get() for each in [gevent.spawn(get, name) for name in names]]
    answers += [each.get() for each in [gevent.spawn(within_own, name) for name in names]]
    print(answers == [f"GET /{{name}} " * 3 for name in names * 2])"""
    assert output(script, tmp_path) == ["True", "True"] and len(server.seen) == 18
    assert [texts(tmp_path / f"{name}.json") for name in "abc"] == [[f"GET /{name} "] * 3 for name in "abc"]


@needs_gevent
@each_order
def test_the_guard_sees_a_greenlets_connection(server, tmp_path, start):
    script = f"""{start}
import gevent, socket
def connect(host):
    try: socket.create_connection((host, {server.url.rpartition(":")[2]})).close()
    except llmcassette.CassetteMiss as miss: print(str(miss).count("would connect to " + host))
for host in "127.0.0.1", "localhost":
    try:
        with llmcassette.use("c.json", block_network=True): gevent.spawn(connect, host).join()
    except llmcassette.CassetteMiss: print("failed")
with llmcassette.use("c.json", block_network=True, ignore_localhost=True): connect("localhost")"""
    assert output(script, tmp_path) == ["1", "failed"] * 2


@needs_gevent
def test_a_greenlets_look_up_is_judged_before_any_resolver_is_asked(tmp_path):
    script = f"""{PATCH}
import gevent, llmcassette, socket, types
gevent.get_hub().resolver = types.SimpleNamespace(getaddrinfo=lambda host, *_: print("asked for", host) or [])
try:
    with llmcassette.use("c.json", block_network=True, ignore_hosts=["db.example"]):
        socket.getaddrinfo("db.example", 1), socket.getaddrinfo("other.example", 1)
except llmcassette.CassetteMiss as miss: print("connect to other.example" in str(miss))"""
    assert output(script, tmp_path) == ["asked for db.example", "True"]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="threads inherit no context")
def test_a_pools_worker_does_not_stay_in_the_cassette_in_which_it_started(server, tmp_path):
    script = f"""
import contextlib, contextvars, httpx, llmcassette
from concurrent.futures import ThreadPoolExecutor
def ask(text): return httpx.post("{server.url}/v1/completions", json=dict(model="m", prompt=text)).status_code
(theirs := contextvars.ContextVar("theirs")).set("inherited")
pool, other = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
other.submit(int).result()
def within_b():
    with contextlib.suppress(llmcassette.CassetteMiss), llmcassette.use("b.json"):
        print("several cassettes" in str(pool.submit(ask, "b").exception()))
        pool.submit(contextvars.copy_context().run, ask, "in b's context").result()
with contextlib.suppress(llmcassette.CassetteMiss), llmcassette.use("a.json"):
    pool.submit(ask, "a").result()
    other.submit(within_b).result()
pool = ThreadPoolExecutor(1)
with llmcassette.use("a.json", record_mode="none"): pool.submit(ask, "a").result()
print(pool.submit(ask, "later").result(), pool.submit(theirs.get).result())"""
    assert output(script, tmp_path, "-X", "thread_inherit_context=1") == ["True", "200 inherited"]
    assert [seen.json["prompt"] for seen in server.seen] == ["a", "in b's context", "later"]
    assert [len(texts(tmp_path / f"{name}.json")) for name in "ab"] == [1, 1]
