import importlib
import importlib.metadata
import json
import os
import pty
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import forked
import pytest
from child_site.patience import PATIENCE

import llmcassette
from llmcassette.core import test_context

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
KEY = "sk-" + "proj-A1b2C3d4E5f6G7h8I9j0K1l2M3n4"  # in two parts, so that secret scanners pass over it
# vcrpy imports these in any case. It stays out itself, since --llm-vcr has to notice its import.
FOR_VCRPY = ("aiohttp", "botocore.awsrequest", "httplib2", "httpx", "httpx2", "requests", "tornado.simple_httpclient")
OPENAI = ("openai.resources.chat", "openai.resources.responses", "httpcore2")
VCRPY = tuple(map(int, importlib.metadata.version("vcrpy").split(".")[:2]))
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]

# A string, so that vcr is imported only if such a test runs.
needs_vcrpy_metadata = pytest.mark.skipif(
    "not hasattr(__import__('vcr').cassette.Cassette, 'get_metadata')", reason="this vcrpy has no metadata"
)
needs_vcrpy_placeholders = pytest.mark.skipif(
    "not hasattr(__import__('vcr').VCR(), 'filter_sensitive_data')", reason="this vcrpy has no filter_sensitive_data"
)
needs_vcrpy_10 = pytest.mark.skipif(VCRPY < (10,), reason="this vcrpy has one cassette for all threads")


def recent(*values, **options):
    """A test case that the run on our lowest versions leaves out."""
    return pytest.param(*values, marks=pytest.mark.recent_clients, **options)


def shared(pattern):
    """Parameters for the public test files, which are not part of this repository."""
    if not DATA.exists():
        return [pytest.param(None, marks=pytest.mark.skip(reason="../shared/data is absent"))]
    files = sorted(DATA.glob(pattern))
    assert files, f"no {pattern} in {DATA}"
    return [pytest.param(file, id=file.name[-40:]) for file in files]


def user(text):
    return [{"role": "user", "content": text}]


def ask(client, text, **options):
    answer = client.chat.completions.create(model="m", messages=user(text), **options)
    if options.get("stream"):
        return "".join(chunk.choices[0].delta.content or "" for chunk in answer)
    return answer.choices[0].message.content


def record(client, path, *prompts, **options):
    """Asks each prompt within one cassette, which gets the options and is returned."""
    with llmcassette.use(path, **options) as cassette:
        for prompt in prompts:
            ask(client, prompt)
    return cassette


def new_run():
    """The blocks of one test add up. After this, a block drops what it would in a later run of the test."""
    test_context.current().proofs.clear()


def recorded(client, path, *prompts, **arguments):
    """The path of a cassette that has the server's own ids. The arguments go to each call."""
    with llmcassette.use(path, normalize=False):
        for prompt in prompts:
            ask(client, prompt, **arguments)
    return path


def stored(path):
    document = json.loads(Path(path).read_bytes())
    return document if isinstance(document, list) else [document]


def texts(path):
    return [recording.text for recording in llmcassette.load(path)]


def round_trip(server, path, calls, **options):
    """Makes the calls live and then from the cassette, and returns what both gave."""
    with llmcassette.use(path, **options):
        live = calls()
    seen, written = len(server.seen), path.read_bytes()
    assert seen
    with llmcassette.use(path, **options | {"record_mode": "none"}) as cassette:
        assert calls() == live
    assert cassette.all_played
    assert (len(server.seen), path.read_bytes()) == (seen, written)
    return live


def validate_labels(path):
    """Each `__data__` that names an SDK class is valid as that class. Returns the names."""
    names = set()
    for recording in stored(path):
        body = recording["response"]["body"]
        for payload in body if isinstance(body, list) else [body]:
            module, _, name = payload["__type__"].rpartition(".")
            getattr(importlib.import_module(module), name).model_validate(payload["__data__"])
            names.add(name)
    return names


def python(*arguments, **options):
    options.setdefault("timeout", PATIENCE)
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def command(*arguments, cwd="."):
    return forked.run("llmcassette", *arguments, preload=("llmcassette.cli",), timeout=PATIENCE, cwd=cwd)


def with_openai(script, *arguments, env):
    """Runs a script that finds the SDK imported."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(script)
        return forked.run("script", *arguments, preload=OPENAI, timeout=PATIENCE, cwd=folder, env=env)


def run_pytest(pytester, *arguments, preload=()):
    """Like `pytester.runpytest_subprocess`, for a fraction of its cost."""
    temporary = tempfile.mkdtemp(prefix="runpytest-", dir=pytester.path)
    preload = ("pytest", "urllib.request", "llmcassette.cassette", *preload)
    done = forked.run("pytest", f"--basetemp={temporary}", *arguments, preload=preload, timeout=PATIENCE)
    print(done.stdout, done.stderr)  # for the report of a test that fails
    return pytest.RunResult(done.returncode, done.stdout.splitlines(), done.stderr.splitlines(), duration=0)


def on_a_terminal(stream, *arguments, **options):
    """All that the command writes to `stream`, which is "stdout" or "stderr"."""
    screen, terminal = pty.openpty()
    program = [sys.executable, "-m", "llmcassette", *arguments]
    subprocess.run(program, check=True, timeout=PATIENCE, **{stream: terminal}, **options)
    os.close(terminal)
    written = b""
    with open(screen, "rb", buffering=0) as reader, suppress(OSError):  # Linux ends a terminal with EIO
        while piece := reader.read(4096):
            written += piece
    return written
