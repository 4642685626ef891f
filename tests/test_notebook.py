"""Cells run in a real ipykernel."""

import os
import shutil
import signal
import tempfile
import time
from contextlib import ExitStack

import forked
import nbclient
import nbformat
import pytest
from fake import as_json
from helpers import KEY, PATIENCE, ROOT, ask, python, texts
from jupyter_client import BlockingKernelClient
from traitlets.config import Config

import llmcassette


@pytest.fixture
def jupyter(tmp_path, monkeypatch):
    """Unix sockets, because another process can take the TCP ports that Jupyter picks before the kernel binds them."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket
        yield Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"})


@pytest.fixture
def process(tmp_path, jupyter):
    """A running kernel's client, and what kills that kernel."""
    client = BlockingKernelClient(**jupyter.KernelManager, connection_file=str(tmp_path / "kernel.connection"))
    client.write_connection_file()
    preload = ("ipykernel.kernelapp", "openai.resources.chat")
    arguments = ("ipykernel_launcher", "-f", client.connection_file)
    with ExitStack() as running:
        started = running.enter_context(forked.started(*arguments, preload=preload, timeout=2 * PATIENCE, cwd=tmp_path))
        running.callback(os.kill, started.pid, signal.SIGKILL)
        client.start_channels(hb=False)  # or a kernel that takes a second to answer counts as dead
        running.callback(client.stop_channels)
        client.wait_for_ready(PATIENCE)
        yield client, running.close


@pytest.fixture
def kernel(server, process):
    client, kill = process

    def run(cell, *, fails=False):
        """The cell's last value, or the name of its error."""
        results = []
        reply = client.execute_interactive(
            cell, output_hook=lambda message: results.append(message["content"]), timeout=PATIENCE
        )
        assert reply["content"]["status"] == ("error" if fails else "ok"), results
        return reply["content"]["ename"] if fails else next((each["data"] for each in results if "data" in each), {})

    run.kill = kill
    run(f"""
import llmcassette, openai
%load_ext llmcassette
client = openai.AsyncOpenAI(base_url="{server.url}/v1", api_key="{KEY}")
async def ask(text):
    answer = await client.chat.completions.create(model="m", messages=[dict(role="user", content=text)])
    return answer.choices[0].message.content
""")
    return run


@pytest.mark.parametrize(
    ("first", "cell"),
    [
        ("", "with llmcassette.use('nb.json'):\n    answer = await ask('{}')\nanswer"),
        ("", "%%llmcassette nb.json chunk_delay=0 ignore=DATE,UUID\nawait ask('{}')"),
        ("%llmcassette start nb.json", "await ask('{}')"),
        ("cassette = llmcassette.use('nb.json').start()", "await ask('{}')"),
    ],
    ids=["with", "cell magic", "line magic", "start"],
)
def test_running_again_replays_and_editing_records_only_that_call(kernel, server, tmp_path, first, cell):
    kernel(first)
    for prompt in ("a", "b", "a", "b", "edited", "edited"):
        assert kernel(cell.format(prompt))["text/plain"] == f"'echo: {prompt}'"
    kernel.kill()
    assert texts(tmp_path / "nb.json") == ["echo: a", "echo: b", "echo: edited"] and len(server.seen) == 3


def test_stop_shows_the_transcript_and_ends_recording(kernel, tmp_path):
    kernel("%llmcassette nb.json")
    kernel("await ask('a')")
    assert "echo: a" in kernel("%llmcassette stop")["text/html"]
    kernel("await ask('b')")
    assert texts(tmp_path / "nb.json") == ["echo: a"]
    assert kernel("%llmcassette stop", fails=True) == "CassetteError"


def test_a_miss_fails_the_cell_even_if_swallowed_and_the_kernel_lives_on(kernel, server):
    swallow = "try: await ask('a')\nexcept BaseException: pass"
    for body in ("await ask('a')", swallow):
        assert kernel(f"%%llmcassette nb.json record_mode=none\n{body}", fails=True) == "CassetteMiss"
    kernel("%llmcassette start nb.json record_mode=none")
    assert kernel(swallow, fails=True) == "CassetteMiss"
    kernel("%llmcassette stop")
    assert not server.seen


def test_the_example_notebook_runs_with_no_key_and_no_server(tmp_path, jupyter):
    for folder in ("examples", "cassettes"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    notebook = nbformat.read(tmp_path / "examples/notebook.ipynb", 4)
    nbclient.NotebookClient(notebook, config=jupyter, timeout=PATIENCE).execute(cwd=tmp_path / "examples")
    assert texts(ROOT / "cassettes/notebook.json")[0] in str(notebook.cells[2].outputs)
    assert "text/html" in notebook.cells[-1].outputs[0]["data"]
    assert (tmp_path / "cassettes/notebook.json").read_bytes() == (ROOT / "cassettes/notebook.json").read_bytes()


def test_mode_all_keeps_what_earlier_cells_recorded(kernel, client, tmp_path):
    with llmcassette.use(tmp_path / "nb.json"):
        ask(client, "old")
    for prompt in "ab":
        kernel(f"%%llmcassette nb.json record_mode=all\nawait ask('{prompt}')")
    assert sorted(texts(tmp_path / "nb.json")) == ["echo: a", "echo: b"]


def test_starting_twice_reloading_and_stacked_magics(kernel, server, tmp_path):
    for cell in ["c = llmcassette.use('nb.json').start()"] * 2 + ["c.stop()", "%llmcassette start nb.json"]:
        kernel(cell)
    kernel("%reload_ext llmcassette")
    kernel("%llmcassette stop")
    kernel("await ask('outside')")
    kernel(f"%%llmcassette nb.json\n%%time\n__import__('httpx').get('{server.url}/timed')")
    assert texts(tmp_path / "nb.json") == ["GET /timed "]


def test_with_cell_ids_each_cell_has_its_own_answer_to_one_request(server, tmp_path):
    script = f"""
from IPython import InteractiveShell
shell = InteractiveShell.instance()
shell.run_cell("import httpx, llmcassette; c = llmcassette.use('nb.json').start()")
for cell_id in "abba":
    shell.run_cell("print(httpx.get('{server.url}/poll').text, end='')", cell_id=cell_id)"""
    server.routes["/poll"] = [as_json(1), as_json(2)]
    for _ in range(2):
        assert python("-c", script, cwd=tmp_path, env=os.environ | {"IPYTHONDIR": str(tmp_path)}).stdout == "1221"


def test_neither_a_queued_cell_nor_an_idle_worker_keeps_old_recordings(kernel, process, client, tmp_path):
    with llmcassette.use(tmp_path / "nb.json"):
        ask(client, "old")
    kernel("import anyio, asyncio")
    process[0].execute("""%%llmcassette nb.json record_mode=all
await anyio.to_thread.run_sync(int)
tasks = asyncio.all_tasks()
open("has_begun", "w").close()
with anyio.move_on_after(2):
    while asyncio.all_tasks() <= tasks:  # until the next cell is queued
        await anyio.sleep(0.01)
await ask("a")""")
    deadline = time.monotonic() + PATIENCE
    while not (tmp_path / "has_begun").exists():
        assert time.monotonic() < deadline
        time.sleep(0.005)
    kernel("pass")
    assert texts(tmp_path / "nb.json") == ["echo: a"]
