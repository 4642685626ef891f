"""What the manual's examples test: one question, and a small agent. It knows nothing of llmcassette."""

import inspect
import json

import openai


def ask(question, **arguments):
    messages = [{"role": "user", "content": question}]
    answer = openai.OpenAI().chat.completions.create(model="gpt-4o", messages=messages, **arguments)
    if arguments.get("stream"):
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
    return answer.choices[0].message.content


def run_agent(prompt, tools):
    """Each tool is a function whose parameters are strings."""
    client, by_name = openai.OpenAI(), {tool.__name__: tool for tool in tools}
    messages, offered = [{"role": "user", "content": prompt}], [described(tool) for tool in tools]
    while True:
        message = client.chat.completions.create(model="gpt-4o", messages=messages, tools=offered).choices[0].message
        if not message.tool_calls:
            return message.content
        messages.append(message)
        for call in message.tool_calls:
            result = by_name[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": str(result)})


def described(tool):
    names = list(inspect.signature(tool).parameters)
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    return {"type": "function", "function": {"name": tool.__name__, "parameters": schema}}
