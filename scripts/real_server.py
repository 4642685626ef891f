"""Sets up and runs a real model server: Ollama, from conda-forge, with SmolLM2-135M-Instruct.

    python scripts/real_server.py      # serves until interrupted, and prints its URL

It needs `micromamba` and the `huggingface_hub` package. The first run downloads about 300 MB into
`~/.cache/llmcassette-real-server`, or into `LLMCASSETTE_REAL_SERVER_DIR`.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

MODEL = "smol"
HOME = Path(os.environ.get("LLMCASSETTE_REAL_SERVER_DIR", "~/.cache/llmcassette-real-server")).expanduser()
OLLAMA = HOME / "ollama" / "bin" / "ollama"
WEIGHTS = HOME / "weights"

# ChatML, with tools offered in the system turn and called within <tool_call> tags.
MODELFILE = '''FROM ./weights
PARAMETER num_ctx 2048
PARAMETER num_thread 1
PARAMETER stop <|im_end|>
TEMPLATE """{{ if or .Tools .System }}<|im_start|>system
{{ .System }}{{ if .Tools }}
Functions:{{ range .Tools }}
{{ json .Function }}{{ end }}
Answer with <tool_call>{"name": ..., "arguments": {...}}</tool_call> and nothing else.{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}{{ if ne .Role "system" }}<|im_start|>
{{- if eq .Role "assistant" }}assistant{{ else }}user{{ end }}
{{ .Content }}{{ if .ToolCalls }}<tool_call>{{ range .ToolCalls -}}
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""
'''


def set_up() -> None:
    if not OLLAMA.exists():
        if not shutil.which("micromamba"):
            sys.exit("real_server.py installs Ollama with micromamba, which is not on PATH")
        install = ["micromamba", "create", "-qy", "-p", str(HOME / "ollama"), "-c", "conda-forge", "ollama=0.24.0=cpu*"]
        subprocess.run(install, check=True)
    if not (WEIGHTS / "model.safetensors").exists():
        from huggingface_hub import snapshot_download

        files = ["*config.json", "tokenizer.json", "special_tokens_map.json", "model.safetensors"]
        snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=WEIGHTS, allow_patterns=files)
    (HOME / "Modelfile").write_text(MODELFILE)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(port: int = 0) -> Iterator[str]:
    """Gives the server's URL, and stops it afterwards. Port 0 picks a free one."""
    set_up()
    with socket.create_server(("127.0.0.1", port)) as free:
        port = free.getsockname()[1]
    # Without OLLAMA_NO_CLOUD, the server calls out as it starts.
    environment = os.environ | {"HOME": str(HOME), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    with open(HOME / "server.log", "w") as log:
        server = subprocess.Popen([OLLAMA, "serve"], env=environment, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + 60
            while not is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"Ollama did not start; see {log.name}")
                time.sleep(0.1)
            subprocess.run([OLLAMA, "create", MODEL], cwd=HOME, env=environment, stdout=log, stderr=log, check=True)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()
            server.wait(30)


if __name__ == "__main__":
    with running(11434) as url, suppress(KeyboardInterrupt):
        print(f"Serving the model {MODEL!r} at {url}", flush=True)
        while True:
            time.sleep(3600)
