"""Tools within real frameworks. Annotations are text here, and the frameworks are imported late."""

from __future__ import annotations

import asyncio
import importlib
import uuid
from typing import Annotated

import openai
import pytest
from helpers import KEY, stored

from llmcassette import CassetteError, CassetteMiss, tool, use

pytestmark = pytest.mark.heavy
ran = []


@pytest.fixture(autouse=True)
def names_for_annotations(monkeypatch):
    from agents import RunContextWrapper
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import InjectedToolCallId
    from langgraph.prebuilt import InjectedState, ToolRuntime
    from pydantic_ai import RunContext

    for each in (RunContextWrapper, RunnableConfig, InjectedToolCallId, InjectedState, ToolRuntime, RunContext):
        monkeypatch.setitem(globals(), each.__name__, each)
    ran.clear()


def forecast(city):
    ran.append(city)
    return f"{city} {uuid.uuid4()}"


def assert_replays_or_misses(server, path, run, **options):
    with use(path, **options):
        live = run()
    calls, runs = len(server.seen), len(ran)
    with use(path, **options) as cassette:
        assert run() == live
    assert cassette.all_played and (len(server.seen), len(ran)) == (calls, runs)
    assert stored(path)[1]["request"]["body"] == {"city": "Oslo"}
    path.write_text(path.read_text().replace('"city": "Oslo"', '"city": "Rome"'))
    with pytest.raises(CassetteMiss, match=r"\[-Rome-\]"), use(path, **options):
        run()
    assert len(ran) == runs
    path.unlink()


@pytest.mark.parametrize("is_marked", [True, False])
def test_openai_agents(server, path, is_marked):
    import agents

    agents.set_tracing_disabled(True)

    def weather(context: RunContextWrapper, city: str) -> str:  # noqa: F821
        """Gives the weather."""
        return forecast(city)

    bare = agents.function_tool(weather)
    given = agents.function_tool(tool(weather)) if is_marked else bare
    assert (given.params_json_schema, given.description) == (bare.params_json_schema, bare.description)
    with pytest.raises(CassetteError, match="below any other decorator"):
        tool(bare)

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
            agent = agents.Agent("a", model=agents.OpenAIResponsesModel("m", client), tools=[given])
            return (await agents.Runner.run(agent, "Weather?", context=object())).final_output

    assert_replays_or_misses(server, path, lambda: asyncio.run(run()), tools=[given])


@pytest.mark.parametrize("retries", [False, True])
def test_pydantic_ai(server, path, retries):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def weather(context: RunContext[object], city: str) -> str:  # noqa: F821
        if retries:
            raise ModelRetry(forecast(city))
        return forecast(city)

    async def run():
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
            model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
            agent = Agent(model, tools=[tool(weather) if retries else weather])
            return (await agent.run("Weather?", deps=object())).output

    assert_replays_or_misses(server, path, lambda: asyncio.run(run()), tools=[] if retries else [weather])


def graph_with(server, weather, **options):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    return create_agent(ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key=KEY), [weather], **options)


def test_langgraph(server, path):
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import tool as langchain_tool
    from langgraph.types import Command

    @langchain_tool
    def weather(
        city: str,
        config: RunnableConfig,  # noqa: F821
        runtime: ToolRuntime,  # noqa: F821
        state: Annotated[dict, InjectedState],  # noqa: F821
        call_id: Annotated[str, InjectedToolCallId],  # noqa: F821
    ):
        """Gives the weather."""
        return Command(update={"messages": [ToolMessage(forecast(city), tool_call_id=call_id)]})

    graph = graph_with(server, weather)
    assert_replays_or_misses(
        server, path, lambda: graph.invoke({"messages": ["Weather?"]})["messages"][-1].content, tools=weather
    )


def by_config(config: RunnableConfig):  # noqa: F821
    return config["configurable"]["user"]


def by_state(state: Annotated[dict, InjectedState]):  # noqa: F821
    return state["messages"][0].content


def by_runtime(runtime: ToolRuntime):  # noqa: F821
    return runtime.config["configurable"]["user"]


def by_chance(config: RunnableConfig, runtime: ToolRuntime):  # noqa: F821
    return str(uuid.uuid4())


@pytest.mark.parametrize("function", [by_config, by_state, by_runtime, by_chance])
async def test_parallel_graphs_each_get_their_own_users_result(path, function):
    from langchain_core.messages import AIMessage
    from langchain_core.tools import tool as langchain_tool
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    node = ToolNode([langchain_tool("whoami", description="Says who asks.")(tool(function))])
    graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile()

    async def ask(user):
        call = AIMessage("", tool_calls=[{"name": "whoami", "args": {}, "id": str(uuid.uuid4())}])
        first = user if function is by_state else "Hello"
        config = {"configurable": {"user": None if function is by_state else user, "thread_id": str(uuid.uuid4())}}
        return (await graph.ainvoke({"messages": [first, call]}, config))["messages"][-1].content

    users = ["ann", "ann"] if function is by_chance else ["ann", "bob"]
    with use(path):
        live = await asyncio.gather(*map(ask, users))
    with use(path) as cassette:
        replayed = [await ask(user) for user in reversed(users)]
    assert cassette.play_count == 2
    assert sorted(replayed) == sorted(live) if function is by_chance else replayed == ["bob", "ann"]


def test_a_replayed_result_answers_this_runs_call(path):
    from langchain_core.messages import ToolMessage

    @tool
    def injected(call_id: Annotated[str, InjectedToolCallId]):  # noqa: F821
        return ToolMessage(forecast("Oslo"), tool_call_id=call_id)

    @tool
    def from_runtime(runtime):
        return ToolMessage(forecast("Rome"), tool_call_id=runtime.tool_call_id)

    for call_id in ("call_first", "call_second"):
        runtime = ToolRuntime(state={}, context=None, config={}, stream_writer=None, tool_call_id=call_id, store=None)  # noqa: F821
        with use(path):
            assert [injected(call_id).tool_call_id, from_runtime(runtime).tool_call_id] == [call_id] * 2
    assert ran == ["Oslo", "Rome"]


def test_the_answer_to_an_interrupt_counts_as_an_argument(server, path):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.types import Command, interrupt

    @tool
    def weather(city: str):
        """Gives the weather."""
        return forecast(city) if interrupt("May I?") == "yes" else "refused"

    def run(answer):
        graph, config = graph_with(server, weather, checkpointer=InMemorySaver()), {"configurable": {"thread_id": "1"}}
        with use(path):
            assert graph.invoke({"messages": ["Weather?"]}, config)["__interrupt__"][0].value == "May I?"
            return graph.invoke(Command(resume=answer), config)["messages"][-1].content

    assert run("yes") == run("yes") and ran == ["Oslo"]
    with pytest.raises(CassetteMiss, match=r"\[-yes-\]"):
        run("no")
    path.unlink()


def test_the_context_of_an_mcp_server(path):
    from mcp_clients import MCP

    Context = importlib.import_module("mcp.server.mcpserver" if MCP > 1 else "mcp.server.fastmcp").Context
    with use(path, record_mode="all"):
        tool(lambda context, city: city)(Context(), "Oslo")
    assert stored(path)[0]["request"]["body"] == {"city": "Oslo"}
    path.unlink()
