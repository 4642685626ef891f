"""Tools and MCP calls in `show`, `diff` and the HTML page."""

import httpx
import pytest
from helpers import TOOLS, ask
from mcp_clients import Shop, call

from llmcassette import tool, use
from llmcassette.cli import main


@tool
def book(item):
    return prices.get(item, 1)


prices = {}


def printed(capsys, *arguments):
    main([*map(str, arguments)])
    return capsys.readouterr().out


def test_tools_and_mcp_calls_are_told_in_order_and_handshakes_are_not(path, tmp_path, capsys):
    async def work(session):
        return book("tea"), await call(session, "echo", "a")

    shop = Shop("stdio", tmp_path)
    shop.run(path, work)
    told, page = printed(capsys, "show", path), shop.cassette._repr_html_()
    assert told.startswith('== tool book\ntool call: book(item="tea")\ntool result: 1\n\n== MCP ')
    assert told.endswith(': echo\ntool call: echo(text="a")\ntool result: echo: a\n')
    assert page.index("book(item=&quot;tea&quot;)") < page.index("echo(text=&quot;a&quot;)") < page.index("echo: a")
    assert "initialize" in path.read_text() and "initialize" not in told + page


@pytest.mark.parametrize("has_sub_agent", [False, True])
def test_a_turn_is_told_once(path, server, client, capsys, has_sub_agent):
    respaced = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
    turns = [{"role": "user", "content": "weather?"}, {"role": "assistant", "tool_calls": [respaced]}]
    with use(path):
        ask(client, "weather?", tools=TOOLS)
        if has_sub_agent:
            ask(client, "something else")
        messages = [*turns, {"role": "tool", "tool_call_id": "1", "content": "rain"}]
        httpx.post(f"{server.url}/v1/chat/completions", json={"model": "m", "messages": messages})
    told = printed(capsys, "show", path)
    assert (told.count("user: weather?"), told.count("tool call: weather")) == (1, 1)


def test_a_diff_names_the_tool_and_keeps_its_arguments_apart_from_prompts(tmp_path, capsys, monkeypatch):
    for side, item, price in (("old", "bun", 1), ("new", "cake", 2)):
        monkeypatch.setitem(prices, "tea", price)
        for name, asked in (("result", "tea"), ("arguments", item)):
            with use(tmp_path / side / f"{name}.json"):
                book(asked)
    told = printed(capsys, "diff", tmp_path / "old", tmp_path / "new")
    assert "changed (the result differs) in 1 test:\n  tool book\n" in told
    assert "# Tool arguments\n\n1 edit in 1 test:\n  tool book\n" in told and "# Prompts" not in told
    told = printed(capsys, "diff", tmp_path / "old/result.json", tmp_path / "new/result.json")
    assert told.endswith(", tool book: changed (the result differs)\n")
