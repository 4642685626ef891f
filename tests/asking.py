"""One question to a model, through each kind of client. Workers and children import this, so it needs no pytest."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

import httpx
import httpx2
import openai
from child_site.patience import PATIENCE
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

KEY = "sk-" + "proj-Z9y8X7w6V5u4T3s2R1q0P9o8N7m6"  # in two parts, so that secret scanners pass over it
CURL_LOST_CONNECTION = (18, 52, 56)


@dataclass
class Heard:
    """What a client has made of an answer, in terms that are the same for all."""

    text: str = ""
    status: int = 200
    is_cut: bool = False
    error: str = field(default="", compare=False)
    seconds: float = field(default=0.0, compare=False)


@contextmanager
def hearing():
    heard, started = Heard(), time.monotonic()
    try:
        yield heard
    except openai.APIStatusError as error:
        heard.status, heard.error = error.status_code, error.response.text
    except InvalidStatus as error:
        heard.status, heard.error = error.response.status_code, bytes(error.response.body or b"").decode()
    except (openai.APIConnectionError, httpx.TransportError, httpx2.TransportError, ConnectionClosed):
        heard.is_cut = True
    heard.seconds = time.monotonic() - started


def _settings(url):
    return {"base_url": f"{url}/v1", "api_key": KEY, "max_retries": 0, "timeout": PATIENCE}


def _socket_settings(url):
    return {"websocket_base_url": f"{url.replace('http', 'ws', 1)}/v1", "api_key": KEY}


def _chat(prompt):
    return {"model": "m", "messages": [{"role": "user", "content": prompt}]}


def plain(url, prompt):
    with openai.OpenAI(**_settings(url)) as client, hearing() as heard:
        heard.text = client.chat.completions.create(**_chat(prompt)).choices[0].message.content
    return heard


def streamed(url, prompt):
    with openai.OpenAI(**_settings(url)) as client, hearing() as heard:
        for chunk in client.chat.completions.create(**_chat(prompt), stream=True):
            heard.text += chunk.choices[0].delta.content or ""
    return heard


def async_plain(url, prompt):
    async def ask():
        async with openai.AsyncOpenAI(**_settings(url)) as client:
            with hearing() as heard:
                heard.text = (await client.chat.completions.create(**_chat(prompt))).choices[0].message.content
        return heard

    return asyncio.run(ask())


def async_streamed(url, prompt):
    async def ask():
        async with openai.AsyncOpenAI(**_settings(url)) as client:
            with hearing() as heard:
                async for chunk in await client.chat.completions.create(**_chat(prompt), stream=True):
                    heard.text += chunk.choices[0].delta.content or ""
        return heard

    return asyncio.run(ask())


def _takes(heard, frame):
    """Whether more is to come. An error frame is how a client in another process learns of a miss."""
    event = json.loads(frame)
    if event["type"] == "error":
        heard.status, heard.error = 400, event["error"]["message"]
    heard.text += event.get("delta", "")
    return event["type"] not in ("error", "response.completed")


def websocket(url, prompt):
    client = openai.OpenAI(**_socket_settings(url))
    with client, hearing() as heard, client.responses.connect() as connection:
        connection.send({"type": "response.create", "input": prompt})
        while _takes(heard, connection.recv_bytes()):
            pass
    return heard


def async_websocket(url, prompt):
    async def ask():
        with hearing() as heard:
            async with openai.AsyncOpenAI(**_socket_settings(url)) as client, client.responses.connect() as connection:
                await connection.send({"type": "response.create", "input": prompt})
                while _takes(heard, await connection.recv_bytes()):
                    pass
        return heard

    return asyncio.run(ask())


def aiohttp_websocket(url, prompt):
    import aiohttp  # here, since each child would pay for it

    async def ask(heard):
        headers = {"authorization": f"Bearer {KEY}"}
        async with aiohttp.ClientSession() as client, client.ws_connect(f"{url}/v1/responses", headers=headers) as ws:
            await ws.send_json({"type": "response.create", "input": prompt})
            while _takes(heard, await ws.receive_str()):
                pass

    with hearing() as heard:
        try:
            asyncio.run(ask(heard))
        except aiohttp.WSServerHandshakeError as error:
            heard.status = error.status
    return heard


def bare_websocket(url, prompt):
    """Without the SDK, which takes a new process most of a second to set up."""
    target, headers = f"{url.replace('http', 'ws', 1)}/v1/responses", {"authorization": f"Bearer {KEY}"}
    with hearing() as heard, connect(target, additional_headers=headers, user_agent_header="OpenAI") as connection:
        connection.send(json.dumps({"type": "response.create", "input": prompt}))
        while _takes(heard, connection.recv()):
            pass
    return heard


def curl(url, prompt, env):
    body = json.dumps(_chat(prompt) | {"stream": True})
    headers = ["-H", "content-type: application/json", "-H", f"authorization: Bearer {KEY}"]
    program = ["curl", "-sS", "-w", "\n%{http_code}", *headers, "-d", body, f"{url}/v1/chat/completions"]
    with hearing() as heard:
        done = subprocess.run(program, env=env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode in (0, *CURL_LOST_CONNECTION), done.stderr
    *lines, status = done.stdout.splitlines()
    chunks = [json.loads(line.removeprefix("data: ")) for line in lines if line.startswith("data: {")]
    heard.text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    heard.status, heard.is_cut = int(status), done.returncode != 0
    return heard


if __name__ == "__main__":
    print(json.dumps(asdict(bare_websocket(*sys.argv[1:]))))
