"""Records cassettes/ again from the real server, by running the examples in mode `all`.

Port 11434 must be free, and the `heavy` extra installed.
"""

import os
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import openai
import real_server
import vcr

ROOT = Path(__file__).parent.parent

os.environ.update(LLMCASSETTE_RECORD_MODE="all", OPENAI_API_KEY="ollama")
with real_server.running(11434) as url:
    subprocess.run([sys.executable, "examples/stream_offline.py"], cwd=ROOT, check=True)
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-m", "", "examples"], cwd=ROOT, check=True)
    nbclient.NotebookClient(nbformat.read(ROOT / "examples/notebook.ipynb", 4)).execute(cwd=ROOT / "examples")

    # The conversion example needs a cassette that plain vcrpy wrote.
    options = {"record_mode": "all", "drop_unused_requests": True, "filter_headers": ["authorization"]}
    with vcr.use_cassette(ROOT / "cassettes/vcrpy/greeting.yaml", **options):
        messages = [{"role": "user", "content": "Say hello."}]
        chat = openai.OpenAI(base_url=f"{url}/v1").chat.completions
        list(chat.create(model=real_server.MODEL, messages=messages, temperature=0, max_tokens=12, stream=True))
