"""A stand-in for a model, with which to follow the manual without a key: `python examples/stand_in.py`.

It speaks OpenAI's chat completions. It knows two capitals, calls each tool that it is offered, and repeats all else.
"""

import json
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CAPITALS = {"France": "Paris", "Japan": "Tokyo"}


def reply_to(messages, tools):
    if messages[-1]["role"] == "tool":
        return {"content": " ".join(text_of(each) for each in messages if each["role"] == "tool")}
    prompt = text_of(messages[-1])
    last_word = prompt.split()[-1].strip(".?!")
    if tools:
        return {"content": None, "tool_calls": [call_of(tool["function"], last_word) for tool in tools]}
    if capital := CAPITALS.get(last_word):
        is_terse = any("one word" in str(each["content"]) for each in messages)
        return {"content": f"{capital}." if is_terse else f"The capital of {last_word} is {capital}."}
    return {"content": f"You said: {prompt}"}


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)


def call_of(function, word):
    arguments = json.dumps(dict.fromkeys(function["parameters"].get("required", []), word))
    call = {"name": function["name"], "arguments": arguments}
    return {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": call}


def completion(request):
    """The content type and the text of the answer."""
    message = {"role": "assistant", **reply_to(request["messages"], request.get("tools"))}
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request["model"]}
    ending = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    if not request.get("stream"):
        usage = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
        whole = head | {"object": "chat.completion", "choices": [ending | {"message": message}], "usage": usage}
        return "application/json", json.dumps(whole)
    choices = [{"index": 0, "delta": {"content": f"{word} "}} for word in message["content"].split()]
    chunks = [
        head | {"object": "chat.completion.chunk", "choices": [each]} for each in [*choices, ending | {"delta": {}}]
    ]
    return "text/event-stream", "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])


class StandIn(BaseHTTPRequestHandler):
    def do_POST(self):
        content_type, text = completion(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 8765), StandIn) as server:
        print("A stand-in model is at http://127.0.0.1:8765/v1")
        server.serve_forever()
