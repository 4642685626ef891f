"""app.py runs under uvicorn, in a process of its own, and its model calls are replayed.

It needs fastapi, uvicorn and the `proxy` extra: `pytest -m heavy examples`.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

import llmcassette

HERE = Path(__file__).parent


@pytest.mark.heavy
def test_the_app_names_the_capital():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-m", "uvicorn", "app:app", "--fd", str(listener.fileno())]
        # Our calls to the app are what is being tested, so they pass. The app's calls to the model are recorded.
        with llmcassette.use(HERE.parent / "cassettes/app_server.json", ignore_hosts=[address]) as cassette:
            app = subprocess.Popen(command, cwd=HERE, env=os.environ | cassette.env, pass_fds=[listener.fileno()])
            try:
                assert "Paris" in httpx.get(f"http://{address}/capital/France", timeout=120).json()
            finally:
                app.terminate()
                app.wait()
