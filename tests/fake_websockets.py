"""A loopback server that speaks enough of OpenAI's Realtime and Responses APIs, and of Gemini Live."""

import json
import socket
import threading
import time
import uuid
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


class FakeSockets:
    def __init__(self, context=None):
        self.connections, self.received, self.headers = 0, [], None
        self._server = serve(self._handle, "127.0.0.1", 0, ssl=context, process_request=self._refuse, max_size=None)
        self.url = f"ws{'s' * bool(context)}://127.0.0.1:{self._server.socket.getsockname()[1]}"
        self.http_url = self.url.replace("ws", "http", 1)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self._server.shutdown()

    def _refuse(self, connection, request):
        return connection.respond(404, "no such model") if "missing" in request.path else None

    def _handle(self, connection):
        self.connections, self.headers, path = self.connections + 1, connection.request.headers, connection.request.path
        api = realtime if "realtime" in path else responses if "responses" in path else live if "Bidi" in path else echo
        api = openai_live if "/live/sessions" in path else live_interaction if "/interactions/" in path else api

        def messages():
            for message in connection:
                self.received.append(message)
                yield message

        with suppress(ConnectionClosed):
            api(connection, messages())


def echo(connection, messages):
    for message in messages:
        if message == "close":
            return connection.close(4321, "that is all")
        if message == "break":
            connection.send("last words")
            return connection.socket.shutdown(socket.SHUT_RDWR)
        connection.send(message)


def realtime(connection, messages):
    def send(kind, **fields):
        connection.send(json.dumps({"type": kind, "event_id": new_id("event"), **fields}))

    send("session.created", session={"id": new_id("sess"), "expires_at": int(time.time())})
    said = ""
    for event in map(json.loads, messages):
        if event["type"] == "session.update":
            send("session.updated", session=event["session"])
        elif event["type"] == "conversation.item.create":
            said = event["item"].get("output") or event["item"]["content"][0]["text"]
            send("conversation.item.added", item={"id": new_id("item")} | event["item"])
        elif event["type"] == "response.create":
            if said == "weather":
                call = {"type": "function_call", "name": "weather", "arguments": "{}", "call_id": new_id("call")}
                send("response.output_item.done", item=call)
            for start in range(0, len(text := f"echo: {said}"), 4):
                send("response.output_audio_transcript.delta", delta=text[start : start + 4])
                send("response.output_audio.delta", delta="AAAA")
            send("response.done", response={"id": new_id("resp"), "usage": {"input_tokens": 7, "output_tokens": 3}})
        elif event["type"] == "input_audio_buffer.commit":
            send("input_audio_buffer.committed", item_id=new_id("item"))
        elif event["type"] != "input_audio_buffer.append":
            send("error", error={"message": "unknown event", "event_id": event.get("event_id")})


def openai_live(connection, messages):
    def send(kind, **fields):
        connection.send(json.dumps({"type": kind, "event_id": new_id("event"), **fields}))

    for event in map(json.loads, messages):
        if event["type"] == "session.start":
            send("session.started", session={"id": "live_0123456789abcdef"}, client_event_id=event["event_id"])
        elif event["type"] == "response.create":
            for word in "Good ", "day":
                send("session.output_transcript.delta", delta=word)
            response = {"id": new_id("resp"), "usage": {"input_tokens": 7, "output_tokens": 3}}
            send("response.event", event={"type": "response.completed", "response": response})


def live_interaction(connection, messages):
    for event in map(json.loads, messages):
        if event["event_type"] == "input":
            delta = {"type": "text", "text": f"echo: {event['content'][0]['text']}"}
            connection.send(json.dumps({"event_type": "step.delta", "index": 0, "delta": delta}))
            whole = {"id": "i", "status": "completed", "usage": {"total_input_tokens": 7, "total_output_tokens": 3}}
            connection.send(json.dumps({"event_type": "interaction.completed", "interaction": whole}))


def responses(connection, messages):
    for event in map(json.loads, messages):
        response = {"id": new_id("resp"), "usage": {"input_tokens": 7, "output_tokens": 3}}
        connection.send(json.dumps({"type": "response.output_text.delta", "delta": f"echo: {event['input']}"}))
        connection.send(json.dumps({"type": "response.completed", "response": response}))


def live(connection, messages):
    def send(**fields):
        connection.send(json.dumps(fields, indent=2).encode() + b"\n")

    for event in map(json.loads, messages):
        if "setup" in event:
            send(setupComplete={"sessionId": new_id("s")})
        elif "audio" not in event.get("realtime_input", ()):
            said = event["client_content"]["turns"][0]["parts"][0]["text"] if "client_content" in event else "sound"
            send(serverContent={"modelTurn": {"parts": [{"text": f"echo: {said}"}]}})
            send(serverContent={"turnComplete": True}, usageMetadata={"promptTokenCount": 7, "responseTokenCount": 3})
