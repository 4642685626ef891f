"""Frameworks and SDKs that only `.ci/run` installs, and LiteLLM's routes that are sent from Rust."""

import asyncio
import os

import pytest
from fake import as_json
from helpers import KEY, round_trip, texts, user

import llmcassette

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]
each_form = pytest.mark.parametrize("stream", [False, True])


def weather(city: str) -> str:
    """The weather in a city."""
    return "sunny"


def replays_or_misses(server, path, call):
    """Returns what `call` gives for one prompt, both live and replayed. Another prompt must reach no server."""
    answer = round_trip(server, path, lambda: call("a"))
    seen = len(server.seen)
    with pytest.raises(llmcassette.CassetteMiss, match="no recording"), llmcassette.use(path):
        call("other")
    assert len(server.seen) == seen
    return answer


@pytest.mark.parametrize("form", ["sync", "async", "streamed"])
def test_dspys_default_engine(server, path, form):
    import dspy

    lm = dspy.LM("openai/gpt-4o", api_base=f"{server.url}/v1", api_key=KEY, cache=False)
    server.say = lambda _: "<answer>yes</answer>"
    program = dspy.Predict("question -> answer")

    async def streamed(prompt):
        return [each async for each in dspy.streamify(program)(question=prompt)][-1]

    def call(prompt):
        with dspy.context(lm=lm):
            if form == "sync":
                return program(question=prompt).answer
            return asyncio.run(program.acall(question=prompt) if form == "async" else streamed(prompt)).answer

    assert round_trip(server, path, lambda: call("a")) == "yes"
    assert llmcassette.load(path)[0].response.is_streaming == (form == "streamed")


def test_dspys_cache_hides_no_call_and_keeps_no_replay(server, path, tmp_path, monkeypatch):
    import dspy
    from dspy.clients.cache import Cache

    monkeypatch.setitem(vars(dspy), "cache", Cache(True, True, str(tmp_path / "cache")))
    lm = dspy.LM("openai/gpt-4o", api_base=f"{server.url}/v1", api_key=KEY)
    lm("warm")
    round_trip(server, path, lambda: [lm("warm"), lm("warm"), lm("cold")])
    assert len(llmcassette.load(path)) == 2
    lm("warm"), lm("cold")
    assert len(server.seen) == 4


@each_form
def test_litellms_messages_route(server, path, stream):
    import litellm

    async def call(prompt):
        given = {"api_base": server.url, "api_key": KEY, "max_tokens": 9, "stream": stream}
        model = "anthropic/" + min(litellm.anthropic_models)  # it logs a traceback for one that it cannot price
        answer = await litellm.anthropic_messages(model=model, messages=user(prompt), **given)
        return (
            b"".join([each async for each in answer]).count(b"text_delta") if stream else answer["content"][0]["text"]
        )

    assert replays_or_misses(server, path, lambda prompt: asyncio.run(call(prompt))) == (2 if stream else "echo: a")


@pytest.mark.parametrize("is_async", [False, True])
def test_litellms_ocr_route(server, path, is_async):
    import litellm

    page = {"index": 0, "markdown": "read"}
    server.routes["/v1/ocr"] = as_json({"pages": [page], "model": "m", "usage_info": {"pages_processed": 1}})

    def call(prompt):
        document = {"type": "document_url", "document_url": f"data:application/pdf;base64,{prompt:A<8}"}
        given = {"model": "mistral/mistral-ocr-latest", "document": document, "api_base": server.url, "api_key": KEY}
        return (asyncio.run(litellm.aocr(**given)) if is_async else litellm.ocr(**given)).pages[0].markdown

    before = dict(os.environ)
    assert replays_or_misses(server, path, call) == "read" and os.environ == before


def test_litellms_other_routes(server, path):
    import litellm

    given = {"model": "openai/m", "api_base": f"{server.url}/v1", "api_key": KEY}

    async def async_calls():
        events = [each async for each in await litellm.aresponses(input="b", stream=True, **given)]
        return len(events), len((await litellm.aembedding(input=["b"], **given)).data)

    def calls():
        answers = litellm.responses(input="a", **given).output_text, len(litellm.embedding(input=["a"], **given).data)
        return *answers, asyncio.run(async_calls())

    assert round_trip(server, path, calls)[:2] == ("echo: a", 1) and len(server.seen) == 4


@each_form
def test_openai_agents(server, path, stream):
    import agents
    import openai

    agents.set_tracing_disabled(True)

    async def call(prompt):
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key=KEY) as client:
            model = agents.OpenAIResponsesModel("m", client)
            agent = agents.Agent("a", model=model, tools=[agents.function_tool(weather)])
            if not stream:
                return (await agents.Runner.run(agent, prompt)).final_output
            result = agents.Runner.run_streamed(agent, prompt)
            async for _ in result.stream_events():
                pass
            return result.final_output

    assert replays_or_misses(server, path, lambda prompt: asyncio.run(call(prompt))) == "echo: sunny"


def test_langgraph_with_nodes_side_by_side(server, path):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph

    model, graph = ChatOpenAI(model="m", base_url=f"{server.url}/v1", api_key=KEY), StateGraph(MessagesState)
    for name in "xy":
        graph.add_node(name, lambda state, name=name: {"messages": [model.invoke(name + state["messages"][0].content)]})
        graph.add_edge(START, name)

    def call(prompt):
        return sorted(each.content for each in graph.compile().invoke({"messages": user(prompt)})["messages"][1:])

    assert replays_or_misses(server, path, call) == ["echo: xa", "echo: ya"]


@each_form
def test_mistralai(server, path, stream):
    from mistralai.client import Mistral

    async def streamed(prompt):
        events = await Mistral(KEY, server_url=server.url).chat.stream_async(model="m", messages=user(prompt))
        return "".join([each.data.choices[0].delta.content or "" async for each in events])

    def call(prompt):
        if stream:
            return asyncio.run(streamed(prompt))
        return (
            Mistral(KEY, server_url=server.url)
            .chat.complete(model="m", messages=user(prompt))
            .choices[0]
            .message.content
        )

    assert replays_or_misses(server, path, call) == "echo: a"


@each_form
def test_aiobotocore(server, path, stream):
    from aiobotocore.session import get_session

    async def call(prompt):
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
        async with get_session().create_client("bedrock-runtime", endpoint_url=server.url, **keys) as client:
            given = {"modelId": "m", "messages": user([{"text": prompt}])}
            if not stream:
                return (await client.converse(**given))["output"]["message"]["content"][0]["text"]
            events = [each async for each in (await client.converse_stream(**given))["stream"]]
            return "".join(each["contentBlockDelta"]["delta"]["text"] for each in events if "contentBlockDelta" in each)

    assert replays_or_misses(server, path, lambda prompt: asyncio.run(call(prompt))) == texts(path)[0] == "echo: a"
