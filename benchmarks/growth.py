"""What ten times the size costs where a real server or a real pytest run is needed."""

import http.server
import json
import os
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import httpx2
import suites
import workloads
from race import median_ratio, milliseconds, row, table
from websockets.sync.client import connect
from websockets.sync.server import ServerConnection, serve

import llmcassette


class _Compressing(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        chunks = json.loads(self.rfile.read(int(self.headers["content-length"])))["max_tokens"]
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("content-encoding", "gzip")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        packer = zlib.compressobj(wbits=31)
        events = next(workloads.one_stream(chunks)).reply.splitlines(keepends=True)[::2]
        pieces = [packer.compress(event + b"\n") + packer.flush(zlib.Z_SYNC_FLUSH) for event in events]
        self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*pieces, packer.flush(), b"")))

    def log_message(self, *_: object) -> None:
        pass


def _echo(connection: ServerConnection) -> None:
    for message in connection:
        connection.send(message)


@contextmanager
def _running(server: object) -> Iterator[None]:
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def compressed_stream(folder: str, chunks: int) -> float:
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Compressing)
    with _running(server), httpx2.Client(base_url=f"http://127.0.0.1:{server.server_port}") as client:
        started = time.thread_time()
        with llmcassette.use(os.path.join(folder, "c.json"), record_mode="once", timing=True):
            client.post("/v1/chat/completions", json={"messages": [], "stream": True, "max_tokens": chunks})
        return time.thread_time() - started


def websockets(folder: str, connections: int) -> float:
    def block(mode: str) -> float:
        started = time.process_time()
        with llmcassette.use(os.path.join(folder, "c.json"), record_mode=mode, record_websockets=True):
            for number in range(connections):
                with connect(url) as connection:
                    connection.send(message := json.dumps({"question": number}))
                    assert connection.recv() == message
        return time.process_time() - started

    server = serve(_echo, "127.0.0.1", 0)
    url = f"ws://127.0.0.1:{server.socket.getsockname()[1]}/chat"
    with _running(server):
        block("once")
    return block("none")


def _on_shared_folder(mode: str, most_edited: int = 0) -> Callable[[str, int], float]:
    def seconds(folder: str, tests: int) -> float:
        suite = suites.SharingSuite(folder, "c/", tests)
        recording = suite.seconds("once")
        return recording if mode == "once" else suite.seconds(mode, edited=most_edited)

    return seconds


def main(scratch: str, *, is_quick: bool) -> None:
    compressed_stream(tempfile.mkdtemp(dir=scratch), 10)  # imports and one-time set-up are not timed
    websockets(tempfile.mkdtemp(dir=scratch), 1)
    table("Ten times the size", "Size", "Time for the most", "Time")
    for title, seconds, size in (
        ("Recording a gzipped stream with `timing`, chunks", compressed_stream, 800),
        ("Replaying WebSockets to one URL", websockets, 50),
        ("Recording tests that share a folder", _on_shared_folder("once"), 50),
        ("`changed` on that folder, no test edited", _on_shared_folder("changed"), 50),
        ("`changed` on that folder, one test edited", _on_shared_folder("changed", most_edited=1), 50),
        ("`changed` on that folder, all tests edited", _on_shared_folder("changed", most_edited=500), 50),
    ):
        size = size // 5 if is_quick else size
        turns = [
            [seconds(tempfile.mkdtemp(dir=scratch), each) for each in (size, size * 10)]
            for _ in range(1 if is_quick else 5)
        ]
        small, large = zip(*turns, strict=True)
        row(title, f"{size:,} to {size * 10:,}", milliseconds(min(large)), f"{median_ratio(large, small):.1f}x")
