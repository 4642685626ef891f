"""Agent loops. The `loopback_only` fixture fails each of them if its side traffic tries to leave the machine."""

import asyncio

import pytest
from helpers import KEY, TOOLS, round_trip, user

import llmcassette

pytestmark = pytest.mark.recent_clients


def weather(city: str) -> str:
    """The weather in a city."""
    return f"rain in {city}"


@pytest.mark.parametrize("is_async", [False, True])
def test_langchain(server, path, is_async):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    url, models = f"{server.url}/{is_async}/v1", []  # LangChain keeps a client for each URL, even a closed one

    def call():
        models.append(ChatOpenAI(model="m", base_url=url, api_key=KEY, streaming=is_async))
        agent = create_agent(models[-1], [weather])
        question = {"messages": user("weather?")}
        return (loop.run(agent.ainvoke(question)) if is_async else agent.invoke(question))["messages"][-1].content

    with asyncio.Runner() as loop:  # LangChain shares one async client, which is bound to one loop
        assert round_trip(server, path, call) == "echo: rain in Oslo"
        for model in models:
            model.root_client.close(), loop.run(model.root_async_client.close())
    assert len(llmcassette.load(path)) == 2


@pytest.mark.heavy
@pytest.mark.parametrize("is_async", [False, True])
def test_litellm(server, path, is_async):
    import litellm

    async def streamed(arguments):
        chunks = [chunk async for chunk in await litellm.acompletion(**arguments, stream=True)]
        return litellm.stream_chunk_builder(chunks)

    def turn(messages):
        arguments = {"model": "openai/m", "api_base": f"{server.url}/v1", "api_key": KEY, "tools": TOOLS}
        arguments["messages"] = messages
        return (loop.run(streamed(arguments)) if is_async else litellm.completion(**arguments)).choices[0].message

    def call():
        first = turn(user("weather?"))
        result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "rain"}
        return turn([*user("weather?"), first, result]).content

    with asyncio.Runner() as loop:
        assert round_trip(server, path, call) == "echo: rain"
    assert len(llmcassette.load(path)) == 2


@pytest.mark.parametrize("stream", [False, True])
def test_pydantic_ai(server, path, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async def call():
        model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=f"{server.url}/v1", api_key=KEY))
        async with Agent(model, tools=[weather]) as agent:
            if not stream:
                return (await agent.run("weather?")).output
            async with agent.run_stream("weather?") as result:
                return await result.get_output()

    assert round_trip(server, path, lambda: asyncio.run(call())) == "echo: rain in Oslo"
    assert len(llmcassette.load(path)) == 2
