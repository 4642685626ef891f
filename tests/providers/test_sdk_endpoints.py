"""Reads the source of the installed SDKs, and names each POST and each WebSocket that has not been classed."""

import ast
import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from llmcassette.messages.call_kinds import kind_of
from llmcassette.messages.recording import Request
from llmcassette.providers.base import CallKind

OPENAI = "https://api.openai.com/v1"
GOOGLE = "https://generativelanguage.googleapis.com"
# Under what each SDK and its cloud clients put the paths of their resources.
BASES = {
    "openai": [
        OPENAI,
        "https://mine.openai.azure.com/openai",
        "https://bedrock-mantle.us-east-1.api.aws/openai/v1",
        "https://aiplatform.googleapis.com/v1/projects/p/locations/l/publishers/openai/v1",
    ],
    "anthropic": [
        "https://api.anthropic.com",
        "https://mine.services.ai.azure.com/anthropic",
        "https://bedrock-mantle.us-east-1.api.aws/anthropic",
        "https://aws-external-anthropic.us-east-1.api.aws",
        "https://claude.googleapis.com/v1/projects/p/locations/l/workspaces/w/invoke",
    ],
    "google.genai": [
        f"{GOOGLE}/v1",
        f"{GOOGLE}/v1beta",
        "https://aiplatform.googleapis.com/v1beta1/projects/p/locations/l",
    ],
}
# Google's paths hold whole resource names.
RESOURCE_NAMES = {
    "{name}:cancel": "tuningJobs/x:cancel",
    "{model}": "models/x",
    "{resourceName}": "models/x",
    "{file_search_store_name}": "fileSearchStores/x",
    "{parent}/": "",
}


def folder_of(package):
    return Path(find_spec(package).origin).parent


def nodes(tree, kind):
    return [node for node in ast.walk(tree) if isinstance(node, kind)]


def sources(folder, pattern="**/*.py"):
    return [ast.parse(file.read_bytes()) for file in folder.glob(pattern)]


def template(node):
    """The string that an expression starts from, as in `path_template("/files/{id}", ...)` or `"files".format(...)`."""
    if isinstance(node, ast.JoinedStr):
        return "".join(part.value if isinstance(part, ast.Constant) else "{x}" for part in node.values)
    if isinstance(node, ast.Constant):
        return node.value.decode() if isinstance(node.value, bytes) else node.value
    if isinstance(node, ast.Call):
        return template(getattr(node.func, "value", None)) or (template(node.args[0]) if node.args else None)
    return None


def posts_of_resources(trees):
    """As openai and anthropic write them. A path that cannot be read is given as its code, and so is named too."""
    for call in (call for tree in trees for call in nodes(tree, ast.Call)):
        name, options = getattr(call.func, "attr", ""), {each.arg: template(each.value) for each in call.keywords}
        if name == "_post" or (name == "_get_api_list" and options.get("method") == "post"):
            yield template(call.args[0]) or f"/{ast.unparse(call.args[0])}"


def sockets_of_resources(trees):
    for function in (each for tree in trees for each in nodes(tree, ast.FunctionDef) if each.name == "_prepare_url"):
        texts = (template(each) for each in nodes(function, ast.Constant))
        yield from (text for text in texts if isinstance(text, str) and re.match(r"/\w", text))


def posts_of_google(folder):
    for call in (call for tree in sources(folder, "_gaos/*.py") for call in nodes(tree, ast.Call)):
        options = {each.arg: template(each.value) for each in call.keywords}
        if options.get("method") == "POST":
            yield options["path"].rpartition("{api_version}")[2]
    for function in (each for tree in sources(folder, "*.py") for each in nodes(tree, ast.FunctionDef)):
        calls = (each for each in nodes(function, ast.Call) if getattr(each.func, "attr", "").startswith("request"))
        if any(each.args and template(each.args[0]) == "post" for each in calls):
            for assignment in nodes(function, ast.Assign):
                path = ast.unparse(assignment.targets[0]) in ("path", "endpoint_url") and template(assignment.value)
                if path and not path.startswith("{x}"):  # not where the query is added
                    yield "/" + re.sub(r"^upload/\{+api_version\}+/", "", path)


def sockets_of_google(folder):
    for text in (file.read_text("utf-8") for file in folder.glob("*.py")):
        if "ws_connect(" in text:
            paths = re.findall(r"(/ws/[^'\"]+)|_PATH = ['\"]([^'\"]+)", text)
            assert paths, "a module opens a WebSocket whose path cannot be read"
            yield from (whole.replace("{method}", "BidiGenerateContent") or f"/{tail}" for whole, tail in paths)


def posts_of_anthropics_clouds(folder):
    """The paths that the Bedrock and Vertex clients put in the place of /v1/messages."""
    for cloud, base in (
        ("bedrock", "bedrock-runtime.us-east-1.amazonaws.com"),
        ("vertex", "aiplatform.googleapis.com/v1"),
    ):
        for text in (file.read_text("utf-8") for file in folder.glob(f"**/{cloud}/*.py")):
            yield from (
                f"https://{base}{path}" for path in re.findall(r'"(/model/[^"]+|/projects/[^"]+Predict)"', text)
            )


def urls_of(package, folder):
    if package == "google.genai":
        posts, sockets = {*posts_of_google(folder)}, {*sockets_of_google(folder)}
    else:
        trees = sources(folder / "resources")
        posts, sockets = {*posts_of_resources(trees)}, {*sockets_of_resources(trees)}
    urls = {base + path for base in BASES[package] for path in posts}
    urls |= {base.replace("https", "wss") + path for base in BASES[package] for path in sockets}
    return urls | {*posts_of_anthropics_clouds(folder)} if package == "anthropic" else urls


def is_classed(url):
    for name, example in RESOURCE_NAMES.items():
        url = url.replace(name, example) if "/model/" not in url and "/anthropic/" not in url else url
    request = Request("GET" if url.startswith("wss") else "POST", re.sub(r"\{\w+\}", "x", url))
    return kind_of(request) not in (CallKind.UNKNOWN_POST, CallKind.OTHER)


@pytest.mark.newest
@pytest.mark.parametrize(
    ("package", "landmarks"),
    [
        (
            "openai",
            ["/chat/completions", "/vector_stores/{vector_store_id}/search", "/live/sessions/{session_id}/attach"],
        ),
        ("anthropic", ["/v1/messages", "/invoke", ":rawPredict"]),
        ("google.genai", [":generateContent", "/interactions", "/interactions/live", "BidiGenerateContent"]),
    ],
)
def test_each_endpoint_of_the_installed_sdk_is_classed(package, landmarks):
    urls = urls_of(package, folder_of(package))
    unread = [end for end in landmarks if not any(url.endswith(end) for url in urls)]
    assert not unread, f"{package} is written in a new way, so its endpoints are no longer found"
    unclassed = sorted(url for url in urls if not is_classed(url))
    assert not unclassed, "Give each an Endpoint or a Route in messages/providers/:\n" + "\n".join(unclassed)


@pytest.mark.parametrize(
    ("package", "file", "source"),
    [
        ("openai", "resources/new.py", 'self._post(path_template("/agents/{id}/foresee", id=id))'),
        ("openai", "resources/new.py", 'def _prepare_url(self): return path + b"/foresee"'),
        ("anthropic", "resources/new.py", 'self._post("/v1/messages/foresee")'),
        ("google.genai", "_gaos/new.py", 'self._build_request(method="POST", path="/{api_version}/foresee")'),
        ("google.genai", "new.py", "def new(): path = '{model}:foresee'.format_map(url); api.request('post', path)"),
        ("google.genai", "new.py", "_PATH = 'foresee'; ws_connect(url)"),
    ],
)
def test_a_new_endpoint_would_be_named(tmp_path, package, file, source):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(source)
    named = [url for url in urls_of(package, tmp_path) if not is_classed(url)]
    assert len(named) == len(BASES[package]) and all(url.endswith("foresee") for url in named)
