"""The proxy behind `cassette.env`. It opens TLS with certificates of an authority that exists only in memory."""

import base64
import hmac
import os
import secrets
import selectors
import shutil
import socket
import ssl
import tempfile
import threading
import urllib.request
from contextlib import suppress
from functools import cache
from pathlib import Path

import h11

from ... import limits
from ...core.exchange import Sent
from ...errors import CassetteError, CassetteMiss
from ...messages.url import address_of
from ...real_files import real_files
from ...stages import placeholder_keys
from ..cassette_view import OpenCassette
from ..clock import clock
from ..guard import vetting
from ..http import stream_readers
from ..http.dispatch import being_sent
from ..http.server import ClientConnection, Refusal, ServedCall, TcpServer, copy_both_ways
from ..http.upstream import EXTRA_ROOTS_VARIABLE, ROOT_VARIABLES, Upstream, root_files
from ..websocket import handshake

_TLS_HANDSHAKE = b"\x16"
_MORE_ROOT_VARIABLES = ("HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "DENO_CERT", "GIT_SSL_CAINFO")
_proxies: dict[OpenCassette, "Proxy"] = {}
_lock = threading.Lock()


def proxy_of(cassette: OpenCassette) -> "Proxy":
    with _lock, real_files():
        if cassette not in _proxies:
            _proxies[cassette] = Proxy(cassette)
            cassette.on_detach.append(lambda error: _proxies.pop(cassette).stop(error))
        return _proxies[cassette]


def started_for(cassette: OpenCassette) -> "Proxy | None":
    return _proxies.get(cassette)


class Proxy(TcpServer):
    def __init__(self, cassette: OpenCassette) -> None:
        try:
            import trustme
        except ImportError:
            raise CassetteError(
                "a proxy is needed to record calls from outside Python's sockets, and it needs llmcassette's `proxy` "
                'extra: pip install "path/to/llmcassette[proxy]"'
            ) from None
        self.cassette, self._authority = cassette, trustme.CA(organization_name="llmcassette")
        self.upstream = Upstream() if cassette.terms.may_go_live else None
        self.has_outer_proxy = bool(urllib.request.getproxies().keys() - {"no"})
        self.is_used = self.is_handed_out = False
        self.misses: list[CassetteMiss] = []
        self.clients: set[ClientConnection] = set()
        self.handshakes: dict[str, OSError | None] = {}  # None once one has worked: clients drop spare connections
        self.context_for = cache(self._context_for)
        token = secrets.token_hex(16)
        self.credentials = b"Basic " + base64.b64encode(f"llmcassette:{token}".encode())
        roots = [Path(file).read_bytes() for file in root_files() if os.path.isfile(file)]
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port = self.socket.getsockname()[1]
        self.own_clients = vetting.own_proxies[self.port] = set[int | None]()
        self._folder = tempfile.mkdtemp(prefix="llmcassette-roots-")
        (bundle := Path(self._folder, "roots.pem")).write_bytes(b"\n".join([self._authority.cert_pem.bytes(), *roots]))
        names = {"HTTP_PROXY": f"http://llmcassette:{token}@127.0.0.1:{self.port}", "NO_PROXY": ""}
        names |= dict.fromkeys(("HTTPS_PROXY", "ALL_PROXY"), names["HTTP_PROXY"])
        self.variables = names | {name.lower(): value for name, value in names.items()} | {"NODE_USE_ENV_PROXY": "1"}
        self.variables |= dict.fromkeys((*ROOT_VARIABLES, EXTRA_ROOTS_VARIABLE, *_MORE_ROOT_VARIABLES), str(bundle))
        self._stopping, self._stopper = socket.socketpair()
        self._thread = threading.Thread(target=self._accept, name="llmcassette-proxy", daemon=True)
        self._thread.start()

    def env(self) -> dict[str, str]:
        self.is_handed_out = True
        terms = self.cassette.terms
        hides_keys = terms.uses_placeholders and not terms.needs_login
        return self.variables | placeholder_keys.in_place() | (placeholder_keys.for_real_keys() if hides_keys else {})

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            for each in (self.socket, self._stopping):
                selector.register(each, selectors.EVENT_READ)
            while all(key.fileobj is self.socket for key, _ in selector.select()):
                self._handle_request_noblock()  # type: ignore[attr-defined]

    def _context_for(self, host: str) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # Session tickets arrive as a client writes its request. One that reads them in another thread, as the sync
        # client of `websockets` does, now and then hangs for ever.
        context.num_tickets = 0
        with real_files():
            self._authority.issue_cert(host).configure_cert(context)
        return context

    def stop(self, error: BaseException | None) -> None:
        self._stopper.send(b".")
        self._thread.join()
        # A child that has got its whole answer may end before we have stored it.
        stream_readers.drain(stream_readers.unfinished(self.cassette.session))
        for client in list(self.clients):
            with suppress(OSError):
                socket.socket.shutdown(client.socket, socket.SHUT_RDWR)
        # One that has given up may have left a call that is paid for, and still waits for its headers.
        deadline = clock() + (0 if isinstance(error, KeyboardInterrupt) else limits.DRAIN_SECONDS)
        while self.clients and clock() < deadline:
            threading.Event().wait(0.002)
        for each in (self.socket, self._stopping, self._stopper):
            each.close()
        if self.upstream:
            self.upstream.close()
        del vetting.own_proxies[self.port]
        with real_files():
            shutil.rmtree(self._folder, ignore_errors=True)
        refused = {host: why for host, why in self.handshakes.copy().items() if why}
        self.cassette.has_unseen_calls = bool(refused) or (self.is_handed_out and not self.is_used)
        for host, why in refused.items():
            self.cassette.session.warn(f"a child's TLS to {host} failed; it may not trust our authority: {why}")
        if self.is_handed_out and not self.is_used and not refused and error is None:
            self.cassette.session.warn(
                "no child process made a call through the variables of cassette.env. If it called a model, it did so "
                "live: its client may ignore proxy variables, and then needs `llmcassette serve`"
            )


class _Connection(ClientConnection):
    server: Proxy
    _origin = ""  # of a tunnel, once there is one

    def handle(self) -> None:
        self.socket = self.request
        self.server.clients.add(self)
        try:
            super().handle()
        finally:
            self.server.clients.discard(self)

    def call_for(self, request: h11.Request, url: str) -> ServedCall:
        return handshake.call_for(self, request, url)

    def missed(self, miss: CassetteMiss) -> str:
        self.server.misses.append(miss)
        return str(miss)

    def has_passed_a_patch(self, call: ServedCall) -> bool:
        """This process may use the variables of `cassette.env` itself."""
        if self.server.own_clients.isdisjoint((self.client_address[1], None)):
            return False
        patched = (each for each in list(being_sent) if not isinstance(each, ServedCall))
        return any((each.method, each.url, each.content) == (call.method, call.url, call.content) for each in patched)

    def url_of(self, request: h11.Request) -> str | None:
        target = request.target.decode()
        if self._origin:
            if not target.startswith("/"):
                raise Refusal(400, "within a tunnel, the request target must be a path")
            self.server.is_used = True
            return self._origin + target
        if not hmac.compare_digest(self.headers.get("proxy-authorization", "").encode(), self.server.credentials):
            challenge = {"proxy-authenticate": 'Basic realm="llmcassette"'}
            raise Refusal(407, "this proxy needs the token that is in the variables of cassette.env", challenge)
        if self.method == "CONNECT":
            return self._open_tunnel(target)  # type: ignore[func-returns-value]
        if not target.lower().startswith(("http://", "https://", "ws://", "wss://")):
            raise Refusal(400, "this is a proxy: the request target must be a whole http or https URL")
        self.server.is_used = True
        return target

    def _open_tunnel(self, target: str) -> None:
        try:
            host, port = address_of(f"//{target}")[1:3]
            if not host or not port:
                raise ValueError("it must be host:port")
            is_ignored = self.server.cassette.terms.ignored.has(host, port) and not self.server.has_outer_proxy
            context = None if is_ignored else self.server.context_for(host)
        except ValueError as error:
            raise Refusal(400, f"malformed CONNECT target: {error}") from None
        self.socket.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        if context is None:  # whatever it speaks, such as gRPC
            self.server.is_used = True
            self.server.cassette.session.answer(Sent("CONNECT", f"https://{target}", {}, b""))  # so that it is counted
            with socket.create_connection((host, port), 30) as remote:
                remote.sendall(self.unread)
                copy_both_ways(self.socket, remote)
        is_tls = not self.unread and self.socket.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        if is_tls and context:
            try:
                self.socket = context.wrap_socket(self.socket, server_side=True)
            except OSError as error:
                self.server.handshakes.setdefault(host, error)
                raise
            self.server.handshakes[host] = None
        self._origin = f"{'https' if is_tls else 'http'}://{target.removesuffix(':443' if is_tls else ':80')}"
