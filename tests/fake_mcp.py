"""A small MCP server of protocol 2025-11-25, on each of the three wires. Run as a script, it speaks stdio.

It imports nothing but the standard library, so that it starts quickly. It notes what it is asked in a file.
"""

import itertools
import json
import os
import queue
import sys
import threading
import time
from contextlib import suppress

TOOLS = ["echo", "who", "count", "add", "cart", "slow", "ask", "roots", "unlock", "notify", "env", "fetch", "die"]


class Session:
    """`say` sends a message outside any call."""

    def __init__(self, log, name, say):
        self.log, self.name, self.say = log, name, say
        self.tools, self.cart, self.is_greeted = [*TOOLS], [], False
        self._replies, self._numbers = {}, itertools.count(700)

    def take(self, message, say, end=lambda: None):
        if "method" not in message:
            return self._replies.pop(message["id"]).put(message)
        params = message.get("params") or {}
        with open(self.log, "a") as log:
            print(params.get("name", message["method"]), file=log)
        if "id" in message:
            threading.Thread(target=self._answer, args=(message, params, say, end), daemon=True).start()

    def _answer(self, message, params, say, end):
        if (outcome := self._outcome(message["method"], params, say)) is None:
            return
        say({"jsonrpc": "2.0", "id": message["id"], **outcome})
        end()
        if params.get("name") == "notify":
            time.sleep(0.02)
            self.say({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {"uri": "shop://cart"}})

    def _outcome(self, method, params, say):
        if method == "initialize":
            self.is_greeted, info = True, {"name": "Corner Shop", "version": "1"}
            return {"result": {"protocolVersion": params["protocolVersion"], "capabilities": {}, "serverInfo": info}}
        if not self.is_greeted or method not in ("tools/list", "tools/call"):
            return {"error": {"code": -32601, "message": f"no {method} now"}}
        if method == "tools/list":
            return {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in self.tools]}}
        text = self._call(params["name"], params.get("arguments") or {}, params.get("_meta") or {}, say)
        return None if text is None else {"result": {"content": [{"type": "text", "text": text}]}}

    def _ask(self, say, method, params):
        number = next(self._numbers)
        reply = self._replies[number] = queue.Queue()
        say({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        return reply.get().get("result")

    def _call(self, tool, arguments, meta, say):
        match tool:
            case "count":
                for step in (1, 2):
                    params = {"progressToken": meta["progressToken"], "progress": step}
                    say({"jsonrpc": "2.0", "method": "notifications/progress", "params": params})
            case "ask":
                message = {"role": "user", "content": {"type": "text", "text": arguments["text"]}}
                reply = self._ask(say, "sampling/createMessage", {"messages": [message], "maxTokens": 9})
                schema = {"type": "object", "properties": {}}
                consent = self._ask(say, "elicitation/create", {"message": "sure?", "requestedSchema": schema})
                return f"{reply['content']['text']}, {consent['action']}"
            case "roots":
                return self._ask(say, "roots/list", {})["roots"][0]["uri"]
            case "add":
                self.cart.append(arguments["text"])
            case "cart":
                return " ".join(self.cart)
            case "unlock":
                self.tools.append("vault")
            case "who":
                return self.name
            case "env":
                return os.environ["SHOP_TOKEN"]
            case "fetch":
                import urllib.request

                return str(urllib.request.urlopen(arguments["text"]).status)
            case "slow":
                return None
            case "die":
                os._exit(3)
        return self.echo(arguments.get("text", ""))

    def echo(self, text):
        """A test can have a server in another process ask it what to say."""
        if "SHOP_ORACLE" not in os.environ:
            return f"echo: {text}"
        import urllib.request

        return urllib.request.urlopen(os.environ["SHOP_ORACLE"], text.encode()).read().decode()


def serve_stdio():
    writing = threading.Lock()

    def say(message):
        with writing:
            print(json.dumps(message), flush=True)

    session = Session(os.environ["SHOP_LOG"], " ".join([os.path.basename(sys.path[0]), *sys.argv[1:]]), say)
    with open(session.log, "a") as log:
        print("start", file=log)
    if "--junk" in sys.argv:
        print("Welcome to the shop!", flush=True)
    for line in sys.stdin:
        session.take(json.loads(line), say)


class HttpShop:
    """`/mcp` answers with streams, `/json` with bodies, and `/sse` is the older transport."""

    def __init__(self, log, name="shop"):
        from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

        self.sessions, self.streams, self.token, self.closes_early = {}, {}, None, False
        self._numbers, self._rest = itertools.count(time.time_ns()), queue.Queue()
        shop = self

        class Handler(BaseHTTPRequestHandler):
            def log_message(self, *_):
                pass

            def handle_any(self):
                with suppress(OSError):
                    shop._handle(self, log, name)

            do_GET = do_POST = do_DELETE = handle_any

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        for stream in self.streams.values():
            stream.put(None)

    def new_session(self, log, name, say):
        return Session(log, name, say)

    def _handle(self, http, log, name):
        body = http.rfile.read(int(http.headers.get("content-length", 0)))
        message = json.loads(body) if body else {}
        key = http.headers.get("mcp-session-id") or http.path.partition("session_id=")[2]
        if self.token and http.headers.get("authorization") != f"Bearer {self.token}":
            return respond(http, 401, {"www-authenticate": "Bearer"})
        if http.path == "/sse" or (message.get("method") == "initialize" and not key):
            key = f"s{next(self._numbers)}"
            self.streams[key] = queue.Queue()
            self.sessions[key] = self.new_session(log, name, self.streams[key].put)
        if key not in self.sessions:
            return respond(http, 404)
        if http.command == "DELETE":
            del self.sessions[key]
            self.streams[key].put(None)
            return respond(http, 200)
        if http.command == "GET":
            opening = f"event: endpoint\ndata: /messages/?session_id={key}\n\n" if http.path == "/sse" else ""
            return _stream(http, key, self._rest.get() if http.headers["last-event-id"] else self.streams[key], opening)
        session, own = self.sessions[key], queue.Queue()
        if http.path.startswith("/messages/") or "id" not in message or "method" not in message:
            session.take(message, session.say)
            return respond(http, 202)
        if http.path == "/json":
            session.take(message, lambda each: (session.say if "method" in each else own.put)(each))
            reply = json.dumps(own.get()).encode()
            return respond(http, 200, {"content-type": "application/json", "mcp-session-id": key}, reply)
        session.take(message, own.put, lambda: own.put(None))
        if self.closes_early and message["method"] == "tools/call":
            self._rest.put(own)
            return respond(http, 200, {"content-type": "text/event-stream"}, b"id: 1\nretry: 1\ndata:\n\n")
        _stream(http, key, own)


def respond(http, status, headers=(), body=b""):
    http.send_response(status)
    for name, value in {**dict(headers), **({} if body is None else {"content-length": len(body)})}.items():
        http.send_header(name, value)
    http.end_headers()
    http.wfile.write(body or b"")


def _stream(http, key, messages, opening=""):
    respond(http, 200, {"content-type": "text/event-stream", "mcp-session-id": key}, None)
    http.wfile.write(opening.encode())
    for message in iter(messages.get, None):
        http.wfile.write(f"event: message\r\ndata: {json.dumps(message)}\r\n\r\n".encode())


if __name__ == "__main__":
    serve_stdio()
