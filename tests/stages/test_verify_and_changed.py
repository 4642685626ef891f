"""Modes `changed` and `verify`, budgets, and what the summary says of them."""

import json
import re
import shlex
from contextlib import nullcontext

import httpx
import openai
import pytest
from fake import Reply, as_json
from helpers import TOOLS, ask, record, texts, user

import llmcassette
from llmcassette import CassetteError, CassetteMiss


def test_changed_records_only_what_differs_in_its_old_place(server, client, path):
    record(client, path, "a", "b", "c", "d")
    with pytest.raises(CassetteMiss, match=r"changed; or all"):
        record(client, path, "A")
    with pytest.raises(ZeroDivisionError), llmcassette.use(path, record_mode="changed"):
        raise ZeroDivisionError(ask(client, "b"))
    assert record(client, path, "a", "b", "c", "d").play_count == 4
    record(client, path, "A", "b", "d", record_mode="changed")
    assert texts(path) == ["echo: A", "echo: b", "echo: d"] and len(server.seen) == 5


def test_the_call_past_max_calls_is_a_miss_and_the_others_are_kept(server, client, path):
    with pytest.raises(CassetteMiss, match="max_calls=2"):
        record(client, path, "a", "b", "c", max_calls=2)
    record(client, path, "a", "b", "c", max_calls=1)
    assert len(server.seen) == 3
    with pytest.raises(CassetteError, match="whole number"):
        llmcassette.use(path, max_calls=-1)


def verified(client, path, **options):
    before = path.read_bytes()
    try:
        with llmcassette.use(path, record_mode="verify", **options):
            assert ask(client, "a") == "echo: a"
    finally:
        assert path.read_bytes() == before


def test_verify_accepts_a_rewording_unless_the_judge_refuses_it(server, client, path):
    record(client, path, "a")
    verified(client, path, judge=lambda *_: False)
    server.say = lambda _: "echo: b"
    verified(client, path)
    with pytest.raises(CassetteError, match=r"changed: the judge(.|\n)*\[-a-\]\{\+b\+\}"):
        verified(client, path, judge=lambda old, new: old.text == new.text)
    assert len(server.seen) == 4


def test_verify_fails_on_a_change_and_never_sends_other_traffic(server, client, path):
    def calls():
        httpx.post(f"{server.url}/orders", json={}), httpx.post(f"{server.url}/v1/files", json={})
        return ask(client, "a", tools=TOOLS)

    with llmcassette.use(path):
        calls()
    server.turn = lambda *_: "No tool today."
    with pytest.raises(CassetteError, match=r"is changed(.|\n)*weather"), llmcassette.use(path, record_mode="verify"):
        assert calls() is None
    assert [seen.path for seen in server.seen[3:]] == ["/v1/chat/completions"]


def test_a_call_that_could_not_be_checked_fails_with_the_reason(server, client, path, closed_port):
    record(client, path, "a")
    server.routes["/v1/chat/completions"] = Reply(status=429)
    with pytest.raises(CassetteError, match=r"unchecked: .*429"):
        verified(client, path)
    with pytest.raises(CassetteError, match=r"unchecked: .*ConnectError"):
        verified(client.with_options(base_url=f"{closed_port}/v1"), path)
    with (
        pytest.raises(CassetteError, match=r"unchecked: .*OPENAI_API_KEY"),
        llmcassette.use(path, record_mode="verify"),
    ):
        ask(openai.OpenAI(base_url=f"{server.url}/v1"), "a")


SUITE = """
import json
def ask(text):
    messages = [dict(role="system", content={rule!r}), dict(role="user", content=text)]
    body = json.dumps(dict(model="small", messages=messages)).encode()
    return json.load(urllib.request.urlopen("{url}/v1/chat/completions", body))["choices"][0]["message"]["content"]
@pytest.mark.parametrize("n", range({count}))
@llmcassette.use
def test_asks(n):
    assert ask(f"question {{n}}").startswith("echo")
@llmcassette.use
def test_other(): get({other!r})
"""


@pytest.fixture
def write(suite, server):
    def write(rule="Be polite.", count=4, other="a"):
        suite.write(test_a=SUITE.format(rule=rule, url=server.url, count=count, other=other))

    return write


@pytest.mark.parametrize("workers", [[], ["-p", "xdist", "-n2"]], ids=["plain", "xdist"])
def test_misses_are_grouped_by_cause_with_a_command_that_records_just_those(suite, server, write, workers):
    write(count=40)
    suite.run(passed=41).stdout.fnmatch_lines(["llmcassette: 400 tokens spent: 400 on small"])
    write("Be brief.", 40, other="b")
    output = suite.run(*workers, failed=41).stdout
    output.fnmatch_lines(
        ["llmcassette: 40 tests missed:", "*polite*brief*", "*to record them*", "llmcassette: 1 test missed:"]
    )
    assert len(output.lines) < 800 and "urllib/request.py" not in output.str() and "in ask" in output.str()
    suite.run(*shlex.split(re.search("to record them: pytest (.*)", output.str())[1]), passed=40)
    suite.run("--llm-strict", passed=40, failed=1)
    assert len(server.seen) == 81


def test_the_budget_holds_across_workers(suite, server, write):
    write(count=7)
    suite.run("-p", "xdist", "-n2", "--llm-max-calls=3", passed=3, failed=5).stdout.fnmatch_lines(
        ["*3 recorded, 0 live*"]
    )
    assert len(server.seen) == 3


def test_an_answer_that_all_discards_is_not_counted_and_can_be_read(suite, server, write, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write(count=1)
    server.say = lambda _: "Indeed"
    output = suite.run("--llm-record=all", "-k", "asks", failed=1).stdout
    output.fnmatch_lines(["*10 tokens spent*", "llmcassette: 0 replayed, 0 recorded, 1 live*"])
    assert texts(re.search(r"to read in (\S+)", output.str())[1]) == ["Indeed"]


def test_lists_are_capped_and_whole_with_v(suite, write):
    write(count=15)
    suite.run(passed=16)
    suite.write(test_a="@pytest.mark.parametrize('n', range(15))\n@llmcassette.use\ndef test_asks(n): pass")
    capped, whole = (suite.run(*flags, passed=15).stdout.str() for flags in ([], ["-vv"]))
    assert (capped.count("never played"), whole.count("never played")) == (10, 15) and "and 5 more" in capped


def test_the_summary_counts_the_verdicts_and_comparing_nothing_fails(suite, server, write):
    write()
    suite.run(passed=5)
    answers = iter(["echo: question 0", "echo, in other words", '{"a": 1}'])
    server.say = lambda _: next(answers)
    chat = server.chat
    server.chat = lambda body, path: Reply(status=500) if "question 3" in str(body) else chat(body, path)
    output = suite.run("--llm-record=verify", passed=3, failed=2).stdout
    output.fnmatch_lines(["llmcassette: verified: 1 same, 1 reworded, 1 changed, 1 unchecked"])
    assert suite.run("--llm-record=verify", "-k", "other", passed=1).ret == 1


def test_a_judge_may_ask_a_model_but_not_be_async(server, client, path):
    async def never_run(*_):
        return False

    record(client, path, "a")
    server.say = lambda text: f"so: {text}"
    verified(client, path, judge=lambda *_: ask(client, "alike?") == "so: alike?")
    with pytest.raises(CassetteError, match="cannot be async"):
        verified(client, path, judge=never_run)


def test_verify_compares_the_retry_of_a_stored_429(server, client, path):
    server.routes["/v1/chat/completions"] = Reply(status=429)
    with llmcassette.use(path, record_errors=True):
        with pytest.raises(openai.RateLimitError):
            ask(client.with_options(max_retries=0), "a")
        server.routes.clear()
        ask(client, "a")
    verified(client, path)
    assert len(server.seen) == 3


def test_a_test_keeps_an_answer_that_it_shared_with_one_that_is_recorded_again(suite):
    source = "@llmcassette.use('cassettes/a.json')\ndef test_{}(): get('{}')\n"
    suite.write(test_a=source.format(1, "x") + source.format(2, "x"))
    suite.run("--llm-record=changed", passed=2)
    suite.write(test_a=source.format(1, "y") + source.format(2, "x"))
    suite.run("--llm-record=changed", "-k", "test_1", passed=1, deselected=1)
    suite.run("--llm-record=changed", passed=2).stdout.fnmatch_lines(["*2 replayed, 0 recorded*"])
    assert sorted(texts(suite.cassettes / "a.json")) == ["GET /x ", "GET /y "]


def test_the_command_for_a_miss_runs_from_where_pytest_was_started(suite, pytester, monkeypatch):
    pytester.makeini("[pytest]")
    suite.write(**{"deep/test_a": "@llmcassette.use\ndef test_it(): get('x')"})
    monkeypatch.chdir("deep")
    output = suite.run("--llm-record=none", "test_a.py::test_it", failed=1).stdout
    output.fnmatch_lines(["*to record it: pytest --llm-record=changed test_a.py"])


MCP = {"type": "mcp", "server_label": "shop", "server_url": "https://shop.test/mcp"}
PROMPTS = {"model": "m", "input": "hi", "messages": user("hi"), "contents": [{"parts": [{"text": "hi"}]}]}


@pytest.mark.parametrize(
    ("target", "fields", "answer", "reason"),
    [
        ("/v1/responses", {"tools": [MCP]}, {}, "remote MCP tools"),
        ("/v1/responses", {"prompt": {"id": "pmpt_1"}}, {"tools": [MCP]}, "remote MCP tools"),
        ("/v1/responses", {"input": [{"type": "mcp_approval_response", "approve": True}]}, {}, "approve an action"),
        ("/v1/responses", {"conversation": {"id": "conv_1"}}, {}, "stored conversation"),
        ("/v1/responses", {"prompt": {"id": "pmpt_1"}}, {"output": [{"type": "mcp_call"}]}, "remote MCP tools"),
        ("/v1/responses", {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}, {}, "stored container"),
        ("/v1/messages", {"container": "container_1"}, {}, "stored container"),
        ("/v1/responses", {"background": True}, {"status": "queued"}, "background job"),
        ("/v1/messages", {"mcp_servers": [{"type": "url", "url": "https://shop.test/mcp"}]}, {}, "remote MCP tools"),
        ("/v1/messages", {"thread": {"type": "continue", "previous_message_id": "m"}}, {}, "stored conversation"),
        ("/v1beta/models/m:generateContent", {"tools": [{"mcpServers": [{"name": "shop"}]}]}, {}, "remote MCP tools"),
        ("/v1beta/interactions", {"agent": "researcher"}, {}, "hosted agent"),
    ],
)
def test_verify_does_not_send_a_call_that_can_act_outside(server, path, target, fields, answer, reason):
    server.routes[target] = as_json(answer)
    with llmcassette.use(path):
        httpx.post(server.url + target, json=PROMPTS | fields)
    with pytest.raises(CassetteError, match=f"unchecked: .*{reason}"), llmcassette.use(path, record_mode="verify"):
        httpx.post(server.url + target, json=PROMPTS | fields)
    assert len(server.seen) == 1


def test_an_answer_that_is_still_to_come_is_not_the_same(server, path):
    server.routes["/v1/responses"] = as_json({"object": "response", "status": "queued", "output": []})
    with llmcassette.use(path):
        httpx.post(f"{server.url}/v1/responses", json=PROMPTS | {"background": False})
    with pytest.raises(CassetteError, match=r"unchecked: .*later call"), llmcassette.use(path, record_mode="verify"):
        httpx.post(f"{server.url}/v1/responses", json=PROMPTS | {"background": False})


QUEUES = {"type": "object", "properties": {"queue": {"enum": ["billing", "fraud"]}}}


@pytest.mark.parametrize(
    "asking",
    [
        {"messages": user("hi"), "response_format": {"type": "json_schema", "json_schema": {"schema": QUEUES}}},
        {"messages": user(f"Answer by this schema: {json.dumps(QUEUES)}")},
    ],
)
@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        ('{"queue": "billing"}', '{"queue": "fraud"}', True),
        ('["billing"]', '["billing", "fraud"]', True),
        ("billing", "fraud", True),
        ('"queue": "billing"}', '"queue": "fraud"}', True),
        ('Sure: {"ok": false}. Bye', 'Sure: {"ok": true}. Bye', True),
        ('{"n": 1}\n{"n": 20.0}', '{"n": 1}\n{"n": 200.0}', True),
        ("[[ ## approve ## ]]\nTrue\n\n[[ ## completed ## ]]", "[[ ## approve ## ]]\nFalse", True),
        ('<think>{"ok": 1}?</think>{"ok": true, "p": 0.5}', '<think>Hm.</think> {"ok": true, "p": 0.7}', False),
        ('{"queue": "billing", "why": "late"}', '{"why": "too late", "queue": "billing"}', False),
    ],
)
def test_another_member_of_the_requests_enum_is_a_change(server, client, path, asking, old, new, is_change):
    for mode, said in ("once", old), ("verify", new):
        server.say = lambda _, said=said: said
        fails = pytest.raises(CassetteError, match="a decision") if is_change and said is new else nullcontext()
        with fails, llmcassette.use(path, record_mode=mode):
            client.chat.completions.create(model="m", **asking)
