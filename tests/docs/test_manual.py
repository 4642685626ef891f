import dataclasses
import importlib.metadata
import importlib.util
import inspect
import os
import re
import runpy
import shutil
import sys
import threading
from http.server import ThreadingHTTPServer

import pytest
from helpers import ROOT
from reader import Reader

import llmcassette
from llmcassette.options import Options

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NEEDS = {
    "docs/guides/agents.md": ["mcp"],
    "docs/reference/mcp.md": ["mcp"],
    "docs/guides/frameworks.md": ["agents", "fastapi", "langchain", "langchain_openai", "pydantic_ai"],
}
MARKS = {"docs/guides/frameworks.md": pytest.mark.heavy, "docs/guides/voice.md": pytest.mark.recent_clients}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def model_address(page):
    if page.name == "voice.md":
        from fake_websockets import FakeSockets

        sockets = FakeSockets()
        yield sockets.url.removeprefix("ws://")
        sockets.stop()
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), runpy.run_path(ROOT / "examples/stand_in.py")["StandIn"]) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def folder(tmp_path, monkeypatch, page):
    """Only the plugins that a page needs are loaded, which keeps it quick."""
    plugins = "-p llmcassette -p no:cacheprovider" + (" -p recording" if page.name == "vcrpy.md" else "")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", f"{plugins} --basetemp={tmp_path / 'temporary'}")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # a page may write one file twice within a second
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    (tmp_path / "gitconfig").write_text("[user]\nname = Reader\nemail = reader@example.com\n")
    (project := tmp_path / "project").mkdir()
    for name in ("bot.py", "shop_server.py"):
        shutil.copy(ROOT / "examples" / name, project)
    return project


@pytest.mark.parametrize("page", [pytest.param(p, id=name_of(p), marks=MARKS.get(name_of(p), ())) for p in PAGES])
def test_a_page_does_what_it_shows(page, folder, model_address):
    for module in NEEDS.get(name_of(page), ()):
        if importlib.util.find_spec(module) is None:
            pytest.skip(f"{module} is not installed")
        if module == "mcp" and importlib.metadata.version("mcp").startswith("1."):
            pytest.skip("the page is written for mcp 2")
    Reader(folder, model_address).follow(page)


def test_links_lead_to_a_file_and_a_heading():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{name_of(page)}: {path}#{anchor}")
    assert not broken


def test_the_pages_that_the_source_names_exist():
    sources = (file.read_text() for file in (ROOT / "llmcassette").rglob("*.py"))
    named = {name for source in sources for name in re.findall(r"docs/[\w/-]+\.md", source)}
    assert named and named <= set(map(name_of, PAGES))


def test_the_readme_links_each_page():
    assert {"README.md", *re.findall(r"\((docs/[\w/-]+\.md)", prose_of(PAGES[0]))} == set(map(name_of, PAGES))


def test_the_reference_names_each_option_and_public_name():
    words = set(re.findall(r"`(\w+)", prose_of(ROOT / "docs/reference/api.md")))
    assert {*llmcassette.__all__, *(option.name for option in dataclasses.fields(Options))} <= words


def test_each_public_name_has_a_docstring_of_its_own():
    public = [getattr(llmcassette, name) for name in llmcassette.__all__]
    public += [getattr(llmcassette.steps, name) for name in llmcassette.steps.__all__]
    public += [member for name, member in vars(llmcassette.Cassette).items() if not name.startswith("_")]
    assert not [each for each in public if not inspect.getdoc(each) or inspect.getdoc(each).startswith("Usage(")]
