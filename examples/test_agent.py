"""An agent with a clock, a tool with a side effect and an MCP server: `pytest examples/test_agent.py`.

The replay needs no key and no model, starts no server, and writes no order.
"""

import json
import sys
from datetime import datetime
from pathlib import Path

import openai
import pytest

import llmcassette

pytest.importorskip("mcp.client.client", reason="this example is written for mcp 2")
from mcp import Client, StdioServerParameters

HERE = Path(__file__).parent
SHOP = StdioServerParameters(command=sys.executable, args=[str(HERE / "shop_server.py")])
ORDERS = []


@llmcassette.tool
def now() -> datetime:
    return datetime.now()


@llmcassette.tool
def order(item: str) -> str:
    ORDERS.append(item)
    return f"Ordered {item} at {datetime.now():%H:%M:%S}"


def offered(name):
    item = {"type": "object", "properties": {"item": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "parameters": item}}


def worked_example(question, name, item, result):
    """The model is tiny, and calls a tool only after it has seen a few calls."""
    call = {"id": "call_0", "type": "function", "function": {"name": name, "arguments": json.dumps({"item": item})}}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_0", "content": result},
    ]


async def run_agent(*questions):
    """Has the model pick a tool for each question, and gives the tools' results."""
    model = openai.AsyncOpenAI(base_url="http://127.0.0.1:11434/v1")
    messages = [
        {"role": "system", "content": f"It is {now():%Y-%m-%d %H:%M:%S}."},
        *worked_example("Stock of milk?", "stock", "milk", "5 milk in stock"),
        *worked_example("Order milk.", "order", "milk", "Ordered"),
        *worked_example("Stock of rice?", "stock", "rice", "1 rice in stock"),
        *worked_example("Order rice.", "order", "rice", "Ordered"),
    ]
    results = []
    async with model, Client(SHOP) as shop:
        for question in questions:
            messages.append({"role": "user", "content": question})
            tools = [offered("stock"), offered("order")]
            answer = await model.chat.completions.create(model="smol", messages=messages, tools=tools, temperature=0)
            messages.append(answer.choices[0].message)
            for call in answer.choices[0].message.tool_calls:
                arguments = json.loads(call.function.arguments)
                if call.function.name == "order":
                    results.append(order(**arguments))
                else:
                    results.append((await shop.call_tool(call.function.name, arguments)).content[0].text)
                messages.append({"role": "tool", "tool_call_id": call.id, "content": results[-1]})
    return results


async def test_the_agent_checks_the_stock_and_orders():
    with llmcassette.use(HERE.parent / "cassettes/agent.json") as cassette:
        stock, receipt = await run_agent("Stock of tea?", "Order tea.")
    assert stock == "3 tea in stock" and receipt.startswith("Ordered tea at ")
    assert len(ORDERS) == (0 if cassette.play_count else 1)
