"""Real servers, and the frameworks' own clients. Each runs live, and then from the cassette."""

import socket
import sys
import threading

import anyio
import pytest
import real_mcp
from helpers import KEY, PATIENCE
from mcp_clients import MCP

import llmcassette
from llmcassette import CassetteMiss

pytestmark = pytest.mark.heavy
needs_mcp_2 = pytest.mark.skipif(MCP < 2, reason="it needs mcp 2")


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_LOG", str(file := tmp_path / "log"))
    file.touch()
    return file


@pytest.fixture
def stdio(log):
    return {"command": sys.executable, "args": [real_mcp.__file__], "env": {"SHOP_LOG": str(log)}}


@pytest.fixture(params=["stdio", "mcp", "sse"])
def url(request, log):
    """None for stdio."""
    if request.param == "stdio":
        yield None
        return
    import uvicorn

    made = real_mcp.made()
    app = made.sse_app() if request.param == "sse" else made.streamable_http_app()
    server = uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        yield f"http://127.0.0.1:{listening.getsockname()[1]}/{request.param}"
        server.should_exit = True
        thread.join()


def run(path, main, *arguments, **options):
    async def in_time():
        with anyio.fail_after(PATIENCE):
            return await main(*arguments)

    with llmcassette.use(path, **options) as cassette:
        result = anyio.run(in_time)
    return result, cassette


def twice(path, log, main, *arguments):
    live, _ = run(path, main, *arguments)
    asked = log.read_text()
    replayed, cassette = run(path, main, *arguments, block_network=True)
    assert (replayed, log.read_text(), cassette.all_played) == (live, asked, True) and "weather" in asked
    return live


@needs_mcp_2
@pytest.mark.filterwarnings("ignore:.*has not seen the replayed calls")
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_mcp_2_in_both_eras(path, log, stdio, url, mode):
    from mcp import Client, StdioServerParameters, stdio_client, types
    from mcp.client.sse import sse_client

    async def agree(_context, _params):
        return types.ElicitResult(action="accept", content={"is_sure": True})

    async def main(city):
        heard = []

        async def progress(done, *_):
            heard.append(done)

        server = url or stdio_client(StdioServerParameters(**stdio), sys.__stderr__)
        server = sse_client(url) if url and url.endswith("sse") else server
        async with Client(server, mode=mode, elicitation_callback=agree) as client:
            if client.protocol_version >= "2026":
                async with client.listen(tools_list_changed=True) as changes:
                    heard.append((await client.call_tool("repaint")).content[0].text)
                    assert "Tools" in type(await anext(changes)).__name__
            else:
                heard.append((await client.call_tool("repaint")).content[0].text)
            result = await client.call_tool("weather", {"city": city}, progress_callback=progress)
            return [*heard, result.content[0].text]

    assert twice(path, log, main, "Ayr") == ["true", 1, "sunny in Ayr"]
    with pytest.raises(CassetteMiss, match="Ely"):
        run(path, main, "Ely")
    assert run(path, main, "Ely", record_mode="changed")[0] == run(path, main, "Ely")[0] == ["true", 1, "sunny in Ely"]
    assert log.read_text().count("repaint") == 1


@needs_mcp_2
def test_a_server_in_the_same_process_just_runs(path, log):
    from mcp import Client

    async def main():
        async with Client(real_mcp.made()) as client:
            return (await client.call_tool("weather", {"city": "Ayr"})).content[0].text

    assert run(path, main, record_mode="none")[0] == "sunny in Ayr" and not path.exists()


@needs_mcp_2
def test_fastmcp(path, log, stdio, url):
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    async def main(city):
        async with Client(url or StdioTransport(**stdio, keep_alive=False, log_file=sys.__stderr__)) as client:
            return (await client.call_tool("weather", {"city": city})).content[0].text

    assert twice(path, log, main, "Ayr") == "sunny in Ayr"
    with pytest.raises(CassetteMiss, match="Ely"):
        run(path, main, "Ely")
    with pytest.raises(CassetteMiss):
        run(path.with_name("none.json"), main, "Ayr", record_mode="none")
    run(path, main, "Ayr")


@needs_mcp_2
def test_fastmcp_keeps_its_process_from_one_cassette_to_the_next(tmp_path, log, stdio):
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    async def main(cities):
        client = Client(StdioTransport(**stdio, log_file=sys.__stderr__))
        for city in cities:
            with llmcassette.use(tmp_path / f"{city}.json") as cassette:
                async with client:
                    assert (await client.call_tool("weather", {"city": city})).content[0].text == f"sunny in {city}"
            assert cassette.all_played
        await client.close()

    for cities in (["Ayr", "Ely"], ["Ely", "Ayr"]):
        anyio.run(main, cities)
    assert log.read_text().split() == ["start", "weather", "weather"]


def test_openai_agents(path, log, stdio, url, server):
    import agents
    import agents.mcp
    import openai

    async def main():
        kind = agents.mcp.MCPServerSse if url and url.endswith("sse") else agents.mcp.MCPServerStreamableHttp
        tools = kind({"url": url}) if url else agents.mcp.MCPServerStdio(stdio, client_session_timeout_seconds=PATIENCE)
        async with tools, openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
            agent = agents.Agent("a", model=agents.OpenAIChatCompletionsModel("m", client), mcp_servers=[tools])
            return (
                await agents.Runner.run(agent, "Ayr", run_config=agents.RunConfig(tracing_disabled=True))
            ).final_output

    twice(path, log, main)


@needs_mcp_2
def test_pydantic_ai(path, log, stdio, url, server):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai import Agent
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def main():
        model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key=KEY))
        transport = url or StdioTransport(**stdio, keep_alive=False, log_file=sys.__stderr__)
        async with Agent(model, toolsets=[MCPToolset(transport, init_timeout=PATIENCE)]) as agent:
            return (await agent.run("Ayr")).output

    assert "sunny" in twice(path, log, main)


@pytest.mark.skipif(MCP > 1, reason="LangChain's adapters need mcp 1")
def test_langgraph(path, log, stdio, url, server):
    from langchain.agents import create_agent
    from langchain_mcp_adapters.client import MultiServerMCPClient
    from langchain_openai import ChatOpenAI

    async def main():
        remote = url and {"url": url, "transport": "sse" if url.endswith("sse") else "streamable_http"}
        tools = await MultiServerMCPClient({"weather": remote or stdio | {"transport": "stdio"}}).get_tools()
        model = ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key=KEY, default_headers={"connection": "close"})
        return (await create_agent(model, tools).ainvoke({"messages": ["Ayr"]}))["messages"][-2].text

    assert "sunny" in twice(path, log, main)
    assert [each.request.endpoint for each in llmcassette.load(path)].count("/initialize") == 1
