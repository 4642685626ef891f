import gc
import ipaddress
import multiprocessing.util
import os
import re
import shutil
import signal
import socket
import tempfile
import textwrap
from pathlib import Path

import certifi
import forked
import openai
import pytest
from fake import Fake
from helpers import KEY, run_pytest

import llmcassette.cli  # noqa: F401  # or pytester would unload the part of the package that a test happens to import first
from llmcassette.pytest_plugin.summary import Summary

# LiteLLM fetches its price table on import, and LangChain sends traces if the environment says so.
os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LANGSMITH_TRACING="false", AWS_EC2_METADATA_DISABLED="true")
LEFT_OUT = tuple(os.environ.get("LLMCASSETTE_TEST_WITHOUT", "").split())


@pytest.hookimpl(hookwrapper=True)
def pytest_collection():
    """Or each full collection of garbage walks all the SDKs that the tests have imported."""
    gc.disable()
    yield
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


def pytest_itemcollected(item):
    if "client" in item.fixturenames:
        item.add_marker("openai_client")


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report(collector):
    skip_if_left_out((yield).get_result(), collector)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    skip_if_left_out((yield).get_result(), item)


def skip_if_left_out(report, node):
    """Some steps of `.ci/run matrix` cannot install a library, and name it. Any other missing library is a failure."""
    missing = report.failed and re.search(r"(?m)^E +ModuleNotFoundError: No module named '(\w+)'", str(report.longrepr))
    if missing and missing[1].startswith(LEFT_OUT):
        report.outcome, report.longrepr = "skipped", (str(node.path), 0, f"{missing[1]} is left out of this run")


@pytest.fixture(scope="module", autouse=True)
def freeze_late_imports():
    yield
    gc.collect()
    gc.freeze()


def pytest_unconfigure():
    forked.stop()


@pytest.hookimpl(tryfirst=True)
def pytest_terminal_summary(config, exitstatus):
    """Our tests cause drift and discard answers on purpose, so a run that passes shows only the totals."""
    for plugin in config.pluginmanager.get_plugins():
        if isinstance(plugin, Summary) and exitstatus == 0 and not any("fails this run" in x for x in plugin.lines):
            del plugin.lines[:-1]


@pytest.fixture(scope="session", autouse=True)
def own_temporary_folder(tmp_path_factory):
    """For what cassettes keep there, such as discarded answers. pytest's own paths can be too long for a socket."""
    tmp_path_factory.getbasetemp(), multiprocessing.util.get_temp_dir()  # made now, since they must outlast ours
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TMPDIR", folder)
        patch.setattr(tempfile, "tempdir", folder)
        yield


@pytest.fixture(scope="session")
def one_authority(tmp_path_factory):
    file, end = tmp_path_factory.mktemp("tls") / "one.pem", "-----END CERTIFICATE-----\n"
    file.write_text(certifi.contents().partition(end)[0] + end)
    return str(file)


@pytest.fixture(autouse=True)
def quick_start(monkeypatch, one_authority):
    """Each new client would parse all the root certificates, and each child process would compile the package."""
    monkeypatch.setenv("SSL_CERT_FILE", one_authority)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPATH", forked.CHILD_SITE, prepend=os.pathsep)


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    prefixes = ("OPENAI_", "AZURE_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "AWS_")
    for name in list(os.environ):
        if (
            name in ("CI", "LLMCASSETTE_RECORD_MODE", "NO_COLOR")
            or name.startswith(prefixes)
            or name.endswith("_API_KEY")
            or "_PROXY" in name.upper()
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull + "/none")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull + "/none")


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """Refuses any other host before it is looked up, and fails the test that asked for it."""
    refused = []
    resolve, connect = socket.getaddrinfo, socket.socket.connect

    def check(host):
        host = host.decode() if isinstance(host, bytes) else host
        try:
            allowed = host in (None, "localhost") or ipaddress.ip_address(host).is_loopback
        except ValueError:
            allowed = False
        if not allowed:
            refused.append(host)
            raise OSError(f"tests may not reach {host}")

    def checked_connect(self, address):
        if self.family in (socket.AF_INET, socket.AF_INET6):
            check(address[0])
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *args, **kw: check(host) or resolve(host, *args, **kw))
    monkeypatch.setattr(socket.socket, "connect", checked_connect)
    yield
    assert not refused


@pytest.fixture
def server():
    fake = Fake()
    yield fake
    fake.stop()


@pytest.fixture
def client(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY) as made:
        yield made


@pytest.fixture
def path(tmp_path) -> Path:
    return tmp_path / "cassette.json"


HEAD = """
import urllib.request, llmcassette, pytest
def get(name): return urllib.request.urlopen("{url}/" + str(name)).read().decode()
"""


@pytest.fixture
def suite(pytester, server, monkeypatch):
    """Only the plugins that a run names are loaded, which keeps it quick."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    class Suite:
        cassettes = pytester.path / "cassettes"
        preload = ()  # libraries that each run would import anyway

        def write(self, **modules):
            # Bytecode passes for fresh if its source has the same size and is from the same second.
            for folder in list(pytester.path.rglob("__pycache__")):
                shutil.rmtree(folder)
            head = HEAD.format(url=server.url)
            pytester.makepyfile(**{name: head + textwrap.dedent(source) for name, source in modules.items()})

        def run(self, *arguments, **outcomes):
            result = run_pytest(
                pytester, "-p", "llmcassette", "-p", "no:cacheprovider", "-q", *arguments, preload=self.preload
            )
            if outcomes:
                result.assert_outcomes(**outcomes)
            return result

        def files(self):
            return sorted(str(file.relative_to(self.cassettes)) for file in self.cassettes.rglob("*.json"))

    return Suite()


@pytest.fixture
def usual_signals():
    """For a test that sends a signal. `nohup` and a script's `&` start us with some ignored, as children then are."""
    usual = {signal.SIGHUP: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler, signal.SIGQUIT: signal.SIG_DFL}
    before = {number: signal.signal(number, handler) for number, handler in usual.items()}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def closed_port():
    """The URL of a port that is ours, and that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"
