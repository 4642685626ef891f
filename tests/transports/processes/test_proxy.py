"""Child processes: `cassette.env`, `llmcassette run`, and `serve` with an upstream."""

import json
import os
import queue
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
import trustme
from fake import as_sse, event
from helpers import KEY, PATIENCE, command, python, stored, texts, user

import llmcassette
from llmcassette import CassetteError, CassetteMiss
from llmcassette.transports.http.stream_capture import Capture
from llmcassette.transports.processes import proxy


@pytest.fixture
def url(server, tmp_path, monkeypatch):
    """A server behind TLS, which only this process's environment trusts."""
    authority = trustme.CA()
    authority.issue_cert("localhost").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return server.with_tls(context).replace("127.0.0.1", "localhost")


def child(cassette, *program):
    return subprocess.run(program, env=os.environ | cassette.env, capture_output=True, text=True, timeout=PATIENCE)


def curl(url, prompt, **more):
    body = json.dumps({"model": "m", "messages": user(prompt), **more})
    return "curl", "-sS", "-d", body, f"{url}/v1/chat/completions"


def by_python(url, prompt):
    script = f"""
import openai
stream = openai.OpenAI(base_url="{url}/v1").chat.completions.create(model="m", messages={user(prompt)}, stream=True)
print("".join(chunk.choices[0].delta.content or "" for chunk in stream))"""
    return sys.executable, "-c", script


def by_node(url, prompt):
    if "LLMCASSETTE_TEST_NODE" not in os.environ:
        pytest.skip("LLMCASSETTE_TEST_NODE names no Node.js 24 that finds the openai package")
    script = f"""
const client = new (require("openai").OpenAI)({{baseURL: "{url}/v1"}});
client.chat.completions.stream({{model: "m", messages: {json.dumps(user(prompt))}}}).finalContent().then(console.log)"""
    return os.environ["LLMCASSETTE_TEST_NODE"], "-e", script


@pytest.mark.parametrize("program", [by_python, curl, pytest.param(by_node, marks=pytest.mark.heavy)])
def test_a_child_is_recorded_and_replays_with_no_key(server, url, path, monkeypatch, program):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with llmcassette.use(path) as cassette:
        assert "echo: a" in child(cassette, *program(url, "a")).stdout
    monkeypatch.delenv("OPENAI_API_KEY")
    with llmcassette.use(path) as cassette:
        assert "echo: a" in child(cassette, *program(url, "a")).stdout
    assert (len(server.seen), cassette.play_count, texts(path)) == (1, 1, ["echo: a"])
    assert stored(path)[0]["request"]["url"] == f"{url}/v1/chat/completions" and KEY not in path.read_text()


def test_a_childs_miss_is_a_400_and_fails_the_block(server, path):
    with llmcassette.use(path) as cassette:
        child(cassette, *curl(server.url, "red"))
    with pytest.raises(CassetteMiss, match=r"\[-red-\]\{\+blue\+\}"), llmcassette.use(path) as cassette:
        done = child(cassette, *curl(server.url, "blue"), "-w", "%{stderr}%{http_code}")
    assert done.stderr == "400" and json.loads(done.stdout)["error"]["type"] == "invalid_request_error"
    assert len(server.seen) == 1


def test_chunks_pass_on_as_they_arrive(server, url, path):
    arrived = threading.Event()
    server.routes["/s"] = lambda _: as_sse(event({"n": n}) for n in (1, 2) if n == 1 or arrived.wait(PATIENCE))
    with (
        llmcassette.use(path) as cassette,
        subprocess.Popen(["curl", "-sSN", f"{url}/s"], env=os.environ | cassette.env, stdout=subprocess.PIPE) as one,
    ):
        assert one.stdout.readline() == b'data: {"n": 1}\n'
        arrived.set()
        assert one.stdout.read() == b'\ndata: {"n": 2}\n\n'
    assert llmcassette.load(path)[0].response.body == [{"n": 1}, {"n": 2}]


def test_a_child_that_made_no_call_is_reported_and_nothing_outlasts_the_block(path):
    with pytest.warns(UserWarning, match="no child process made a call"), llmcassette.use(path) as cassette:
        variables = cassette.env
        bundle = Path(variables["SSL_CERT_FILE"])
        assert list(bundle.parent.iterdir()) == [bundle] and "PRIVATE" not in bundle.read_text()
        # While this stays open, the system gives the proxy's port to no other server.
        holder = socket.create_connection(address := ("127.0.0.1", urlsplit(variables["https_proxy"]).port), PATIENCE)
        holder.sendall(b"nonsense\r\n\r\n")
        assert holder.recv(12) == b"HTTP/1.1 400"
    assert not bundle.parent.exists()
    with holder, pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    with pytest.raises(CassetteError, match="only while the cassette is open"):
        cassette.env  # noqa: B018


def test_a_child_gets_no_session_ticket_which_could_hang_its_websocket(url, path):
    script = f"""
import httpx
with httpx.stream("GET", "{url}/x") as answer:
    tls = answer.extensions["network_stream"].get_extra_info("ssl_object")
    print(tls.version(), tls.session.has_ticket)"""
    assert python("-c", script).stdout == "TLSv1.3 True\n"
    with llmcassette.use(path) as cassette:
        assert child(cassette, sys.executable, "-c", script).stdout == "TLSv1.3 False\n"


def test_an_upstream_that_is_not_trusted_gets_no_request(server, url, path, monkeypatch, one_authority):
    monkeypatch.setenv("SSL_CERT_FILE", one_authority)
    with pytest.warns(UserWarning, match="not stored"), llmcassette.use(path) as cassette:
        assert "CERTIFICATE_VERIFY_FAILED" in child(cassette, *curl(url, "a")).stdout
    assert not server.seen


def test_the_parents_own_proxy_is_used(server, path, closed_port, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    with llmcassette.use(path) as cassette:
        assert child(cassette, "curl", "-sS", f"{closed_port}/x").stdout == f"GET {closed_port}/x "


def test_an_ignored_host_is_tunnelled(server, url, path):
    with llmcassette.use(path, record_mode="none", ignore_hosts=[url.removeprefix("https://")]) as cassette:
        assert child(cassette, "curl", "-sS", f"{url}/x").stdout == "GET /x "
    assert not path.exists()


def test_a_parent_that_sets_the_variables_for_itself_records_once(server, path, monkeypatch):
    with llmcassette.use(path) as cassette, monkeypatch.context() as patched:
        for name, value in cassette.env.items():
            patched.setenv(name, value)
        httpx.post(f"{server.url}/x", content="a")
    assert texts(path) == ["POST /x a"]


def test_bad_requests_are_refused_and_the_proxy_goes_on(server, path):
    with llmcassette.use(path) as cassette:
        proxy = httpx.Proxy(cassette.env["http_proxy"])
        token = next(httpx.BasicAuth(*proxy.auth).auth_flow(httpx.Request("GET", server.url))).headers["authorization"]
        get, own = f"GET {server.url}/x HTTP/1.1\r\nhost: a\r\n", f"proxy-authorization: {token}\r\n"
        requests = {
            f"{get}\r\n": 407,
            f"{get}proxy-authorization: Basic d3Jvbmc=\r\n\r\n": 407,
            f"CONNECT 127.0.0.1 HTTP/1.1\r\nhost: a\r\n{own}\r\n": 400,
            f"GET /x HTTP/1.1\r\nhost: a\r\n{own}\r\n": 400,
            f"GET http://127.0.0.1:x/ HTTP/1.1\r\nhost: a\r\n{own}\r\n": 400,
            f"{get}{own}content-length: 99999999999\r\n\r\n": 413,
            "nonsense\r\n\r\n": 400,
            f"{get}{own}\r\n": 200,
        }
        for request, status in requests.items():
            with socket.create_connection(("127.0.0.1", proxy.url.port), PATIENCE) as connection:
                connection.sendall(request.encode())
                assert connection.makefile("rb").readline().split()[1] == b"%d" % status, request
    assert len(server.seen) == 1


def test_many_streams_at_once_are_neither_crossed_nor_lost(server, path):
    script = f"""
import asyncio, httpx
async def main():
    async with httpx.AsyncClient(timeout={PATIENCE}) as client:
        async def talk(n):
            body = dict(model="m", messages=[dict(role="user", content=str(n))], stream=True)
            async with client.stream("POST", "{server.url}/v1/chat/completions", json=body) as answer:
                await all_open.wait()
                return f'": {{n}}"'.encode() in (await answer.aread()).replace(b'"o: ', b'": ')
        all_open = asyncio.Barrier(50)
        print(sum(await asyncio.gather(*map(talk, range(10, 60)))))
asyncio.run(main())"""
    server.say = lambda text: f"ech_: {text}"
    for _ in range(2):
        with llmcassette.use(path) as cassette:
            assert child(cassette, sys.executable, "-c", script).stdout == "50\n"
    assert len(server.seen) == cassette.play_count == 50


def test_without_the_extra_the_message_names_it(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "trustme", None)
    with llmcassette.use(path) as cassette, pytest.raises(CassetteError, match=r"llmcassette\[proxy\]"):
        cassette.env  # noqa: B018


def test_run_prints_the_summary_and_exits_with_the_commands_status_or_1_after_a_miss(server, url, path):
    done = command("run", path, "--", *curl(url, "on 2026-01-01"))
    assert done.returncode == 0 and "0 replayed, 1 recorded, 0 live" in done.stderr
    done = command("run", path, "--record-mode", "none", "--ignore", "DATE", "--", *curl(url, "on 2027-02-02"))
    assert done.returncode == 0 and "echo: on 2026-01-01" in done.stdout
    done = command("run", path, "--", *curl(url, "other"))
    assert done.returncode == 1 and "no recording" in done.stderr and "--record-mode changed" in done.stderr
    assert command("run", path, "--", "sh", "-c", "exit 7").returncode == 7
    assert "cannot run" in command("run", path, "--", "no-such-program").stderr
    assert len(server.seen) == 1


def started(*arguments):
    program = [sys.executable, "-m", "llmcassette", *map(str, arguments)]
    return subprocess.Popen(program, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_run_passes_signals_on_and_keeps_the_finished_calls(server, path, number, usual_signals):
    with started("run", path, "--", "sh", "-c", f"curl -s {server.url}/x; echo; exec sleep {PATIENCE}") as process:
        process.stdout.readline()
        process.send_signal(number)
        process.wait(PATIENCE)
    assert process.returncode == 128 + number and texts(path) == ["GET /x "]


def test_run_and_its_command_outlive_a_hangup_under_nohup(path, usual_signals):
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    with started("run", path, "--", "sh", "-c", "kill -HUP $PPID $$; exit 7") as process:
        assert process.wait(PATIENCE) == 7


def test_serve_records_from_its_upstream_alone_and_logs_each_miss(server, path):
    def serving(mode, prompt):
        arguments = ["--upstream", f"{server.url}/gateway", "--record-mode", mode, "--ignore", "DATE"]
        with started("serve", path, *arguments) as process:
            address = process.stdout.readline().split()[-1]
            answer = httpx.post(f"{address}/v1/chat/completions", json={"model": "m", "messages": user(prompt)})
            foreign = httpx.get(f"{address}/x", headers={"origin": "https://site.example"})
            logged = process.stderr.readline() if answer.is_error else ""
            process.terminate()
        assert foreign.status_code == 403
        return answer.status_code, logged[:25]

    assert serving("once", "on 2026-01-01") == serving("none", "on 2027-02-02") == (200, "")
    assert serving("none", "other") == (400, "llmcassette: no recording")
    assert [seen.path for seen in server.seen] == ["/gateway/v1/chat/completions"]
    assert "needs --upstream" in command("serve", path, "--record-mode", "all").stderr


@pytest.fixture
def block_waits(monkeypatch):
    """Set once the end of a block waits for a call: to store it, or by looking again at a deadline that it has set."""
    waits, readings, clock, store = threading.Event(), [], proxy.clock, Capture.store
    own = threading.current_thread()

    def noticed_clock():
        readings.append(clock())
        if len(readings) > 2:
            waits.set()
        return readings[-1]

    def noticed_store(capture, **options):
        if threading.current_thread() is own:
            waits.set()
        store(capture, **options)

    monkeypatch.setattr(proxy, "clock", noticed_clock)
    monkeypatch.setattr(Capture, "store", noticed_store)
    yield waits
    waits.set()


@pytest.mark.parametrize("stream", [False, True])
def test_a_child_has_the_whole_of_an_answer_only_once_it_is_stored(url, path, stream):
    def slowly(response):
        time.sleep(0.2)
        return response

    ask = f"""
import httpx
body = {{"model": "m", "stream": {stream}, "messages": [{{"role": "user", "content": "a"}}]}}
with httpx.stream("POST", "{url}/v1/chat/completions", json=body) as answer:
    any("[DONE]" in line for line in answer.iter_lines())
print("answered", flush=True)"""
    cassette = llmcassette.use(path, before_record_response=slowly).start()
    with subprocess.Popen(
        [sys.executable, "-c", ask], env=os.environ | cassette.env, stdout=subprocess.PIPE
    ) as program:
        said, held = program.stdout.readline(), path.exists() and texts(path)
    cassette.stop()
    assert (said, held) == (b"answered\n", ["echo: a"])


def test_the_block_waits_for_a_call_whose_child_has_given_up(server, url, path, block_waits):
    def say(text):
        (program := programs.get(timeout=PATIENCE)).kill()
        program.wait()
        assert block_waits.wait(PATIENCE)
        return text

    server.say, programs = say, queue.Queue()
    with llmcassette.use(path) as cassette:
        programs.put(program := subprocess.Popen(curl(url, "a"), env=os.environ | cassette.env))
        program.wait()
    assert texts(path) == ["a"]


def test_a_childs_call_that_equals_one_which_the_parent_is_sending_is_recorded_too(server, path):
    def say(text):
        if len(server.seen) == 1:  # the parent's call is under way until the child's has ended
            child(cassette, *curl(server.url, "a"))
        return text

    server.say, body = say, curl(server.url, "a")[3]
    with llmcassette.use(path) as cassette:
        httpx.post(f"{server.url}/v1/chat/completions", content=body)
    assert len(server.seen) == len(stored(path)) == 2


def test_each_line_of_a_childs_repeated_header_counts(server, path):
    def send(cassette, *betas):
        lines = [word for beta in betas for word in ("-H", f"anthropic-beta: {beta}")]
        return child(cassette, *curl(server.url, "a"), *lines).stdout

    for _ in range(2):
        with llmcassette.use(path) as cassette:
            assert "echo: a" in send(cassette, "short-context", "tools")
    with pytest.raises(CassetteMiss, match="long"), llmcassette.use(path) as cassette:
        send(cassette, "long-context", "tools")
