"""Every private name of another library that we rely on, so that a release which drops one fails here by that name.

"Private" is whatever its library does not promise: a leading underscore, or a module or method that its docs leave out.
A name is written "module:Class.attribute". Where releases differ, "a|b" asks for either.
"""

import ast
import importlib
import importlib.metadata
import importlib.util
import inspect
import re
import sys
import textwrap
from contextlib import suppress

import pytest
from helpers import ROOT, python

from llmcassette.transports import install

GRPC_KINDS = ("UnaryUnary", "UnaryStream", "StreamUnary", "StreamStream")
# For each module, or module and class, the names within it. After "@" is the first release on which we use them.
RELIED_ON = {
    # The standard library
    "asyncio:": "_get_running_loop Task._callbacks base_events._run_until_complete_cb",
    "asyncio.subprocess:SubprocessStreamProtocol": "stdout _transport",
    "asyncio:StreamWriter": "_protocol",
    "http.client:": "_CS_REQ_SENT",
    "http.client:HTTPConnection": "_tunnel_host _tunnel_port __state",
    "multiprocessing.connection:": "Listener._listener SocketListener._socket",
    "multiprocessing.pool:": "Pool._map_async Pool._wrap_exception ThreadPool._wrap_exception",
    "multiprocessing.pool:IMapIterator": "_index _length",
    "multiprocessing.process:": "BaseProcess.start BaseProcess._target",
    "sys:": "_getframe",
    "threading:": "Thread._target",
    "unittest.signals:": "_results",
    "unittest:": "TestCase._testMethodName TestCase._outcome case._Outcome.success",
    "unittest.mock:_patch": "getter attribute new",
    # Clients
    "anthropic.lib.credentials._providers:": "CredentialsFile._atomic_write_credentials",
    "aiohttp:ClientSession": "_request _ws_connect _middlewares",
    "aiohttp:ClientRequest": "_timer connection_key response_class send|_send",
    "aiohttp:ClientResponse": "_headers _raw_headers _release_connection",
    "aiohttp:ClientResponse @ aiohttp 3.12.14": "_raw_cookie_headers",
    "aiohttp:ClientWebSocketResponse": "_response",
    "aiohttp:StreamReader": "_wait",
    "aiohttp:TCPConnector": "_ssl _factory _acquired",
    "aiohttp:TCPConnector @ aiohttp 3.13": "_resolver_owner",
    "aiohttp.base_protocol:": "BaseProtocol._reading_paused",
    "aiohttp.client_proto:ResponseHandler": "force_close set_response_params",
    "aiohttp.helpers:": "TimerContext._cancelled",
    "anyio._backends._asyncio:": "TestRunner._call_in_runner_task",
    "anyio._backends._asyncio:StreamWriterWrapper": "_stream send",
    "anyio._backends._trio:": "SendStreamWrapper.send",
    "anyio._core._sockets:": "connect_tcp",
    "anyio.from_thread:": "BlockingPortal._call_func",
    "google.auth._cloud_sdk:": "get_application_default_credentials_path",
    "google.auth._default:": "_get_explicit_environ_credentials",
    "httpcore._sync.http11: @ httpcore 1.0.3": "HTTP11UpgradeStream._leading_data",
    "httpx:": "HTTPTransport._pool AsyncHTTPTransport._pool Response._num_bytes_downloaded",
    "httpx:Client": "_send_single_request _transport_for_url",
    "httpx:AsyncClient": "_send_single_request _transport_for_url",
    "httpx2:": "HTTPTransport._pool AsyncHTTPTransport._pool Response._num_bytes_downloaded",
    "huggingface_hub.utils._auth:": "_write_secret",
    "litellm.llms.chatgpt.authenticator:": "Authenticator._write_auth_file",
    "litellm.llms.xai.oauth:": "XAIOAuthAuthenticator._write_auth_file",
    "litellm.rust_bridge.host.http_transport:": "sends_through_python",
    "litellm.rust_bridge.runtime:": "_attempt_native _aattempt_native RouteContext.route",
    "mcp.client.stdio:": "_create_platform_compatible_process",
    "mcp.shared.jsonrpc_dispatcher: @ mcp 2": "JSONRPCDispatcher.send_raw_request",
    "tornado.httpclient:_RequestProxy": "request defaults",
    "urllib3:": "HTTPConnectionPool._get_timeout response.HTTPHeaderDict",
    "urllib3_future:": "HTTPConnectionPool._get_timeout backend.LowLevelResponse response.BytesQueueBuffer",
    "urllib3_future._async.connectionpool:": "AsyncHTTPConnectionPool.urlopen",
    "urllib3_future.backend._async:": "AsyncLowLevelResponse",
    "websockets.asyncio.client:connect": "open_tcp_connection|create_connection uri "
    "create_connection_kwargs|connection_kwargs handshake_args|additional_headers handshake_args|user_agent_header",
    "websockets.asyncio.connection:": "Connection.recv_messages",
    "websockets.sync.connection:": "Connection.recv_messages",
    "websockets.sync.client:reconnect @ websockets 17.4": "open_connection open_socket_kwargs sock ws_uri",
    # Clients of the `heavy` extra
    "dspy._vendor.lm15._authlock:": "write_private_json_atomic",
    "dspy.clients.cache:Cache": "enable_disk_cache enable_memory_cache memory_cache",
    "agents.tracing.processors:": "BatchTraceProcessor._exporter BackendSpanExporter._export_with_deadline",
    "langgraph._internal._scratchpad:PregelScratchpad": "get_null_resume resume",
    "dspy._vendor.lm15.transports._async:StdlibAsyncTransport": "_do_stream aclose _read_timeout",
    "dspy._vendor.lm15.transports._sync:StdlibTransport": "stream close _read_timeout",
    **{f"grpc._channel:_{kind}MultiCallable": "__call__ _target" for kind in GRPC_KINDS},
    **{f"grpc.aio._channel:{kind}MultiCallable": "__call__ _channel" for kind in GRPC_KINDS},
    "joblib.externals.loky.process_executor:": "ProcessPoolExecutor.submit",
    "starlette.testclient:": "_TestClientTransport",
    # Test tools
    "_pytest.fixtures:": "FixtureManager.getfixturedefs SubRequest.param_index",
    "_pytest.unittest:": "TestCaseFunction._excinfo",
    "pytest_repeat:": "__pytest_repeat_step_number",
    "execnet.gateway_socket:": "create_io",
    "pytest_rerunfailures:": "ClientStatusDB",
    "pytest:": "Session._fixturemanager Function.funcargs Function._request",
    "pyfakefs.fake_filesystem_unittest:Patcher": "PATCHER _patching",
    "pytest_recording.network:": "Curl pycurl",
    "pytest_recording._vcr:": "os CombinedPersister.extra_paths",
    "vcr.cassette:Cassette": "_load _save _responses _path _persister _serializer _match_on use use_arg_getter",
    "vcr.cassette:CassetteContextDecorator": "_args_getter _non_cassette_arguments _patch_generator from_args",
    "vcr.cassette: @ vcrpy 9.4": "_run_hooks Cassette._before_save_interaction Cassette._metadata",
    "vcr.patch:": "reset_connections|reset_patchers CassettePatcherBuilder._build_patchers_from_mock_triples",
    "vcr.patch: @ vcrpy 8.2": "CassettePatcherBuilder._httpx CassettePatcherBuilder._httpx2",
    "vcr.patch:CassettePatcherBuilder": "_cassette build _httpx|_httpcore",
    "vcr.request:": "Request._to_dict",
    "vcr.stubs:": "VCRHTTPConnection._baseclass VCRHTTPSConnection._baseclass",
}
MARKS = {
    **dict.fromkeys(("dspy", "grpc", "joblib", "pycurl", "starlette", "uvloop"), pytest.mark.heavy),
    **dict.fromkeys(("agents", "langgraph"), pytest.mark.heavy),
    "tornado.curl_httpclient": pytest.mark.heavy,
    "urllib3_future": pytest.mark.niquests,
}
# Ours, though they are reached through another object, and the methods of named tuples.
OWN = {"_claim", "_playlist", "_now", "_then", "_undo", "_events", "_pieces", "_request", "_asdict", "_replace"}
OWN |= {"_fields", "_end", "_without_named"}


def case(module, name, since=()):
    marks = MARKS.get(module) or MARKS.get(module.partition(".")[0], ())
    return pytest.param(module, name, since, id=f"{module}:{name}", marks=marks)


def listed():
    for place, names in RELIED_ON.items():
        place, _, since = place.partition(" @ ")
        module, _, owner = place.partition(":")
        for either in names.split():
            yield case(module, "|".join(f"{owner}.{name}".lstrip(".") for name in either.split("|")), since.split())


def release(text):
    return tuple(map(int, re.findall(r"\d+", text)[:3]))


def imported(module, since=()):
    """Skips if the library is not installed. If it is, a module that is gone is a failure."""
    parts = module.split(".")
    pytest.importorskip(".".join(parts[:2]) if parts[0] == "google" else parts[0])
    if since and release(importlib.metadata.version(since[0])) < release(since[1]):
        pytest.skip("we do without it on this release")
    if module == "tornado.curl_httpclient":
        pytest.importorskip("pycurl")
    return importlib.import_module(module)


def instance_attributes(kind):
    """Those that its code assigns or declares, since an instance is often hard to come by."""
    for base in kind.__mro__:
        yield from inspect.get_annotations(base)
        for code in base, vars(base).get("__init__"):  # httpx hides where its classes come from
            with suppress(OSError, TypeError):  # it is compiled
                nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code))))
                yield from (each.attr for each in nodes if type(each) is ast.Attribute and type(each.ctx) is ast.Store)


def has(holder, dotted_name):
    *way, last = dotted_name.split(".")
    for name in way:
        holder = getattr(holder, name, None)
    return hasattr(holder, last) or (isinstance(holder, type) and last in instance_attributes(holder))


@pytest.mark.parametrize(("module", "name", "since"), [*listed()])
def test_a_private_name_that_we_rely_on_is_still_there(module, name, since):
    holder = imported(module, since)
    assert any(has(holder, each) for each in name.split("|")), f"{module} no longer has {name}"


def patched():
    for target in install._TARGETS:
        # Only the fork has urllib3's async pool, and the list above names it there.
        if not target.is_optional and not target.module.startswith("urllib3._async"):
            methods = filter(None, (target.method, target.instead))
            yield case(target.module, "|".join(f"{target.owner}.{name}".lstrip(".") for name in methods))


@pytest.mark.parametrize(("module", "name", "since"), [*patched()])
def test_a_function_that_we_patch_is_still_there(module, name, since):
    holder = imported(module)
    if module == "pycurl" and "pytest_recording.network" in sys.modules:  # which has put a stand-in under its name
        holder = sys.modules["pytest_recording.network"].pycurl
    assert any(has(holder, each) for each in name.split("|")), f"{module} no longer has {name}"


def test_the_debuggers_own_connection_is_still_made_where_we_exempt_it():
    """In a process of its own, since pydevd changes the one that imports it."""
    pytest.importorskip("debugpy")
    done = python("-c", "import debugpy.server; from _pydevd_bundle.pydevd_comm import start_client")
    assert done.returncode == 0, done.stderr


def private_names_used(source):
    """Attributes of anything but `self`, and names that are given as text to `getattr` and its like."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
            yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr", "Target"):
            yield from (str(each.value) for each in node.args if isinstance(each, ast.Constant))


def test_the_list_has_each_private_name_that_the_package_reads():
    known = {*re.findall(r"\w+", str(RELIED_ON)), *OWN, "_HTTPConnection__state"}
    unlisted = {
        f"{file.relative_to(ROOT)}: {name}"
        for file in (ROOT / "llmcassette").rglob("*.py")
        for name in private_names_used(file.read_text())
        if re.fullmatch(r"_(?!_|llmcassette)\w+", name) and name not in known
    }
    assert not unlisted
