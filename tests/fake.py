"""A loopback server that speaks each provider's API, with fresh ids and times in every answer.

It answers "echo: " plus the last user text. Offered a tool, it calls it first, and then repeats the tool's result.
"""

import base64
import itertools
import json
import struct
import threading
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ARGUMENTS = '{"city": "Oslo"}'
COOKIE = "c00kie0123456789abcdef"
ORGANIZATION = "org-AbCdEfGhIjKlMnOpQrStUvWx"
PROJECT = "proj_AbCdEfGhIjKlMnOpQrStUvWx"
_clock = itertools.count(1_700_000_000)


@dataclass
class Reply:
    """A body that is not bytes is an iterable of pieces, sent with chunked encoding."""

    body: object = b""
    status: int = 200
    content_type: str | None = "application/json"
    headers: dict = field(default_factory=dict)
    broken: bool = False


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


def as_json(value, status=200, **headers):
    return Reply(json.dumps(value).encode(), status, headers=headers)


def as_sse(pieces, **options):
    return Reply(pieces, content_type="text/event-stream", **options)


def event(data, name=None, newline="\n"):
    text = data if isinstance(data, str) else json.dumps(data)
    return ((f"event: {name}{newline}" if name else "") + f"data: {text}{newline}{newline}").encode()


def aws_event(name, data):
    headers = b""
    for key, value in ((":event-type", name), (":content-type", "application/json"), (":message-type", "event")):
        headers += struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
    payload = json.dumps(data, separators=(",", ":")).encode()
    message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def fresh(prefix):
    return prefix + uuid.uuid4().hex[:24]


def pieces_of(text):
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def last_text(node):
    if isinstance(node, list):
        return last_text(node[-1])
    if isinstance(node, dict):
        keys = ("toolResult", "functionResponse", "response", "result", "output", "content", "parts", "text")
        return last_text(next(node[key] for key in keys if key in node))
    return str(node)


class Fake:
    def __init__(self):
        self.seen = []
        self.routes = {}  # a path, and a Reply, a list of them or a function
        self.say = lambda text: f"echo: {text}"
        self.stopped = threading.Event()  # a reply that waits for it is silent for the rest of the test
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.request_queue_size, self._server.fake = 128, self
        self._server.server_bind()
        self._server.server_activate()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def with_tls(self, context):
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        return self.url.replace("http", "https")

    def stop(self):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()

    def reply(self, seen):
        path = seen.path.partition("?")[0]
        if route := self.routes.get(path):
            return route(seen) if callable(route) else route.pop(0) if isinstance(route, list) else route
        endings = {
            "/chat/completions": self.chat,
            "/completions": self.completion,
            "/embeddings": self.embeddings,
            "/responses": self.response,
            "/v1/messages": self.message,
            "enerateContent": self.gemini,
            "/api/chat": self.ollama,
            "/converse": self.converse,
            "/converse-stream": self.converse,
            "/invoke-with-response-stream": self.invoke,
        }
        if path.endswith("/models"):
            return as_json({"object": "list", "data": [{"id": "m", "object": "model", "created": 1, "owned_by": "us"}]})
        for ending, answer in endings.items():
            if path.endswith(ending):
                return answer(seen.json, path)
        return Reply(f"{seen.method} {seen.path} ".encode() + seen.content, content_type="text/plain")

    def turn(self, messages, tool):
        """The text to say, or None to call the tool."""
        answered = any(mark in json.dumps(messages) for mark in ('"tool"', "esult", "functionResponse", "_output"))
        return None if tool and not answered else self.say(last_text(messages))

    def chat(self, body, path):
        tool = body.get("tools") and body["tools"][0]["function"]["name"]
        text = self.turn(body["messages"], tool)
        head = {"id": fresh("chatcmpl-"), "created": next(_clock), "model": body["model"]}
        usage = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
        call = {"id": fresh("call_"), "type": "function", "function": {"name": tool, "arguments": ARGUMENTS}}
        ending = "tool_calls" if text is None else "stop"
        if not body.get("stream"):
            message = {"role": "assistant", "content": text} | ({"tool_calls": [call]} if text is None else {})
            choices = [{"index": 0, "message": message, "finish_reason": ending}]
            return as_json(head | {"object": "chat.completion", "choices": choices, "usage": usage})
        if text is None:
            deltas = [{"tool_calls": [call | {"index": 0, "function": {"name": tool, "arguments": ""}}]}]
            deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": p}}]} for p in pieces_of(ARGUMENTS)]
        else:
            deltas = [{"content": piece} for piece in pieces_of(text)]
        deltas[0]["role"] = "assistant"
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": ending}], "usage": usage})
        head["object"] = "chat.completion.chunk"
        return as_sse([*(event(head | chunk | {"obfuscation": fresh("")}) for chunk in chunks), event("[DONE]")])

    def completion(self, body, path):
        head = {"id": fresh("cmpl-"), "object": "text_completion", "created": next(_clock), "model": body["model"]}
        text = self.say(body["prompt"])
        texts = pieces_of(text) if body.get("stream") else [text]
        chunks = [head | {"choices": [{"index": 0, "text": each, "finish_reason": "stop"}]} for each in texts]
        return as_sse([*map(event, chunks), event("[DONE]")]) if body.get("stream") else as_json(chunks[0])

    def embeddings(self, body, path):
        vector = [0.5, -0.25, 1.0]
        if body.get("encoding_format") == "base64":
            vector = base64.b64encode(struct.pack("3f", *vector)).decode()
        data = [{"object": "embedding", "index": 0, "embedding": vector}]
        return as_json({"object": "list", "data": data, "model": "e", "usage": {"prompt_tokens": 2, "total_tokens": 2}})

    def response(self, body, path):
        tool = body.get("tools") and body["tools"][0]["name"]
        text = self.turn(body["input"], tool)
        if text is None:
            item = {"type": "function_call", "id": fresh("fc_"), "call_id": fresh("call_"), "name": tool}
            item["arguments"] = ARGUMENTS
        else:
            item = {"type": "message", "id": fresh("msg_"), "role": "assistant", "status": "completed"}
            item["content"] = [{"type": "output_text", "text": text, "annotations": []}]
        whole = {"id": fresh("resp_"), "object": "response", "created_at": next(_clock), "model": body["model"]}
        whole |= {"output": [item], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        whole |= {"status": "completed", "previous_response_id": body.get("previous_response_id")}
        whole["usage"] = {"input_tokens": 7, "output_tokens": 3, "total_tokens": 10}
        whole["usage"]["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        whole["usage"]["output_tokens_details"] = {"reasoning_tokens": 0}
        if not body.get("stream"):
            return as_json(whole)
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0, "logprobs": []}
        events = [
            {"type": "response.created", "response": whole | {"output": [], "usage": None}},
            *({"type": "response.output_text.delta", "delta": piece, **place} for piece in pieces_of(text or "")),
            {"type": "response.output_item.done", "item": item, "output_index": 0},
            {"type": "response.completed", "response": whole},
        ]
        return as_sse([event(each | {"sequence_number": n}, each["type"]) for n, each in enumerate(events)])

    def _message_events(self, body):
        tool = body.get("tools") and body["tools"][0]["name"]
        text = self.turn(body["messages"], tool)
        if text is None:
            block = {"type": "tool_use", "id": fresh("toolu_"), "name": tool, "input": json.loads(ARGUMENTS)}
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces_of(ARGUMENTS)]
        else:
            block, start = {"type": "text", "text": text}, {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces_of(text)]
        ending = {"stop_reason": "tool_use" if text is None else "end_turn", "stop_sequence": None}
        whole = {"id": fresh("msg_"), "type": "message", "role": "assistant", "model": "m", "content": [block]}
        whole |= ending | {"usage": {"input_tokens": 7, "output_tokens": 3}}
        return whole, [
            {
                "type": "message_start",
                "message": whole | {"content": [], "usage": {"input_tokens": 7, "output_tokens": 1}},
            },
            {"type": "content_block_start", "index": 0, "content_block": start},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 3}},
            {"type": "message_stop"},
        ]

    def message(self, body, path):
        whole, events = self._message_events(body)
        return as_sse([event(each, each["type"]) for each in events]) if body.get("stream") else as_json(whole)

    def gemini(self, body, path):
        tool = body.get("tools") and body["tools"][0]["functionDeclarations"][0]["name"]
        text = self.turn(body["contents"], tool)
        if text is None:
            parts = [{"functionCall": {"id": fresh(""), "name": tool, "args": json.loads(ARGUMENTS)}}]
        else:
            parts = [{"text": piece} for piece in (pieces_of(text) if "stream" in path else [text])]
        rest = {"responseId": fresh(""), "usageMetadata": {"promptTokenCount": 7, "candidatesTokenCount": 3}}
        chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} | rest for part in parts]
        return as_sse([event(chunk, newline="\r\n") for chunk in chunks]) if "stream" in path else as_json(chunks[0])

    def ollama(self, body, path):
        tool = body.get("tools") and body["tools"][0]["function"]["name"]
        text, streams = self.turn(body["messages"], tool), body.get("stream", True)
        if text is None:
            call = {"id": fresh("call_"), "function": {"name": tool, "arguments": json.loads(ARGUMENTS)}}
            messages = [{"content": "", "tool_calls": [call]}]
        else:
            messages = [{"content": piece} for piece in (pieces_of(text) if streams else [text])]
        head = {"model": body["model"], "created_at": f"2026-01-01T00:00:00.{next(_clock)}Z", "done": False}
        chunks = [head | {"message": message | {"role": "assistant"}} for message in messages]
        chunks[-1] |= {"done": True, "total_duration": next(_clock), "prompt_eval_count": 7, "eval_count": 3}
        lines = [json.dumps(chunk).encode() + b"\n" for chunk in chunks]
        return Reply(lines, content_type="application/x-ndjson") if streams else as_json(chunks[0])

    def converse(self, body, path):
        tool = body.get("toolConfig") and body["toolConfig"]["tools"][0]["toolSpec"]["name"]
        text = self.turn(body["messages"], tool)
        call = {"toolUseId": fresh("tooluse_"), "name": tool}
        ending = {"stopReason": "tool_use" if text is None else "end_turn"}
        counts = {
            "usage": {"inputTokens": 7, "outputTokens": 3, "totalTokens": 10},
            "metrics": {"latencyMs": next(_clock)},
        }
        if not path.endswith("stream"):
            block = {"toolUse": call | {"input": json.loads(ARGUMENTS)}} if text is None else {"text": text}
            return as_json({"output": {"message": {"role": "assistant", "content": [block]}}} | ending | counts)
        events = [("messageStart", {"role": "assistant"})]
        if text is None:
            events.append(("contentBlockStart", {"contentBlockIndex": 0, "start": {"toolUse": call}}))
        deltas = [{"text": p} if text else {"toolUse": {"input": p}} for p in pieces_of(text or ARGUMENTS)]
        events += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": delta}) for delta in deltas]
        events += [("messageStop", ending), ("metadata", counts)]
        pieces = [aws_event(name, data | {"p": fresh("")}) for name, data in events]
        return Reply(pieces, content_type="application/vnd.amazon.eventstream")

    def invoke(self, body, path):
        encoded = [base64.b64encode(json.dumps(each).encode()).decode() for each in self._message_events(body)[1]]
        pieces = [aws_event("chunk", {"bytes": each, "p": fresh("")}) for each in encoded]
        return Reply(pieces, content_type="application/vnd.amazon.eventstream")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def content(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        content = b""
        while size := int(self.rfile.readline(), 16):
            content += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return content

    def answer(self):
        fake = self.server.fake
        seen = Seen(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, self.content())
        fake.seen.append(seen)
        reply = fake.reply(seen)
        self.send_response(reply.status)
        whole = isinstance(reply.body, bytes)
        headers = {"content-type": reply.content_type, "x-request-id": fresh("req_"), "set-cookie": f"s={COOKIE}"}
        headers |= {"openai-organization": ORGANIZATION, "openai-project": PROJECT}
        headers |= {"content-length": len(reply.body)} if whole else {"transfer-encoding": "chunked"}
        for name, value in (headers | reply.headers).items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.close_connection = reply.broken
        if self.command == "HEAD":
            return
        for piece in [reply.body] if whole else reply.body:
            self.wfile.write(piece if whole else b"%x\r\n%b\r\n" % (len(piece), piece))
        if not whole and not reply.broken:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = answer
