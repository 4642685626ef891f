"""The layer that answers MCP requests from a cassette. It runs in the session, and does no I/O."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from ... import json_paths, json_text
from ...core.cassette_source import CassetteSource
from ...core.exchange import Answer, Exchange, Received, Replay, Unwatched
from ...core.interfaces import Following, Layer
from ...core.modes import Mode
from ...core.playlist import Choice
from ...core.problems import Problems
from ...display.json_diff import listing
from ...display.miss_message import explanation
from ...errors import CassetteMiss
from ...messages import mcp
from ...messages.mcp import Message
from ...messages.recording import Payload, Request, Response
from ...messages.render import render_whole
from ...stages.live_calls import LiveCalls
from . import stored_form
from .conversation import Questions
from .link import NAMES, NO_SUCH_METHOD
from .recorded_servers import Instance, RecordedServers


@dataclass
class _Server:
    """What this block has done with one server."""

    instance: Instance  # as the cassette knows it
    positions: list[int]  # of its recordings
    has_had_a_call: bool = False  # a live one, which may have changed what it lists
    stored: set[tuple[str, bytes]] = field(default_factory=set)  # the handshakes and listings that have been recorded


class ReplayMcp(Layer):
    def __init__(
        self,
        source: CassetteSource,
        problems: Problems,
        shown: Callable[[Request], Request],
        remedy: str,
        live: LiveCalls,
        mode: Mode,
    ) -> None:
        self._source, self._problems, self._shown, self._remedy, self._live = source, problems, shown, remedy, live
        # Then what is replayed from plain HTTP is stored anew, and the old recording left unused.
        self._renews_old = mode == "changed" and source.may_record
        self._recorded: RecordedServers | None = None
        self._servers: dict[tuple[object, ...], _Server] = {}

    def answer(self, exchange: Exchange, following: Following) -> Answer:
        __tracebackhide__ = True
        if exchange.sent.caller_input.takes_mcp:
            return self._connection(exchange) or following(exchange)
        recorded = self._recordings()
        server = self._server_of(exchange, recorded)
        if self._live.names and any(map(self._live.has_server, exchange.sent.headers.get(NAMES, "").split("\t"))):
            self._source.used.update(server.positions)
            return Unwatched(is_vetted=not self._live.blocks_network)
        if not exchange.has_left_recording and (replay := self._replay(exchange, recorded, server)):
            return replay
        if not self._source.may_record:
            self._miss(exchange, recorded)
        self._prepare_live(exchange, recorded, server)
        exchange.is_recorded = True
        return exchange.live()

    def _recordings(self) -> RecordedServers:
        self._source.check_files()  # so that positions change no more
        if self._recorded is None or self._recorded.loaded.played is not self._source.playlist.played:
            self._recorded, self._servers = RecordedServers(self._source.playlist), {}
        return self._recorded

    def _forms(self, exchange: Exchange) -> Iterator[Request]:
        yield from self._source.transforms.forms(exchange.request, exchange)

    def _server_of(self, exchange: Exchange, recorded: RecordedServers) -> _Server:
        """Servers that differ only in a port or a temporary folder are paired with the recorded ones in turn."""
        request = exchange.request
        own = Instance.of(exchange.sent.parsed())
        key = request.address.site, request.address.query, own
        if key not in self._servers:
            positions = recorded.positions_at(self._forms(exchange))
            known = [Instance.of(recorded.recordings[at].request) for at in positions]
            with self._source.lock:
                taken = [each.instance for other, each in self._servers.items() if other[:2] == key[:2]]
                free = [each for each in known if each not in taken]
                instance = own if own in known or not free else free[0]
                if mcp.is_stdio(request):
                    positions = [at for at, each in zip(positions, known, strict=True) if each == instance]
                self._servers.setdefault(key, _Server(instance, positions))
                routine = {*positions} - {*recorded.calls_among(positions)}
                self._source.used.update(at for at in routine if not (self._renews_old and recorded.is_old(at)))
        exchange.request = self._servers[key].instance.given_to(request)
        return self._servers[key]

    # Replaying.

    def _connection(self, exchange: Exchange) -> Replay | None:
        """The first event of the SSE transport, if this GET is known to open one."""
        probe = Exchange(exchange.sent, exchange.number)
        probe.request = mcp.from_http(exchange.request, mcp.CONNECT, {})
        recorded = self._recordings()
        if not recorded.positions_at(self._forms(probe)):
            return None
        replay = self._replay(probe, recorded, self._server_of(probe, recorded))
        if replay is None:
            return None
        endpoint = json_paths.first(replay.response.body, "result.endpoint")
        return Replay(exchange.number, Response(payloads=(Payload(text=endpoint, event="endpoint"),), framing="sse"))

    def _replay(self, exchange: Exchange, recorded: RecordedServers, server: _Server) -> Replay | None:
        method = mcp.method_of(exchange.request)
        if method in mcp.LISTINGS and server.has_had_a_call:
            return None
        for form in self._forms(exchange):
            for choice in self._choices(form, recorded, server):
                if replay := self._take(choice, form, exchange, recorded):
                    return replay
        methods = {*map(recorded.method_at, server.positions)}
        if method == "server/discover" and "initialize" in methods:  # a newer client, which will now fall back
            return _made_up(exchange, NO_SUCH_METHOD)
        return _made_up(exchange, {"result": {}}) if method == "ping" and methods else None

    def _choices(self, form: Request, recorded: RecordedServers, server: _Server) -> Iterator[Choice]:
        if not mcp.is_routine(form):
            place = server.instance.place
            choices = recorded.playlist.choices(form)
            yield from (each for each in choices if Instance.of(each.recording.request).place == place)
        elif answers := sorted({*recorded.playlist.candidates(form)}.intersection(server.positions)):
            for differs in (
                lambda request: Instance.of(request) != server.instance,
                lambda request: request.header_digests != form.header_digests,
            ):
                answers = [at for at in answers if not differs(recorded.recordings[at].request)] or answers
            position = recorded.current(answers, server.positions)
            yield Choice(recorded.recordings[position], (position,), is_repeat=True)

    def _take(self, choice: Choice, form: Request, exchange: Exchange, recorded: RecordedServers) -> Replay | None:
        source, transforms = self._source, self._source.transforms
        recording, position = choice.recording, choice.positions[0]
        is_old = self._renews_old and recorded.is_old(position)
        replay, questions = Replay(exchange.number, recording.response, positions=choice.positions), None
        with source.lock:
            if not transforms.is_meant_for(form, recording) or transforms.objection(form, recording.request):
                return None
            is_renewed = is_old and position not in recorded.playlist.played
            if not recorded.playlist.take(choice):
                return None
            source.replayed[exchange.number] = recording
            source.used.update(() if is_old else choice.positions)
            if any(payload.direction == "send" for payload in recording.response.payloads):
                exchange.conversation = questions = Questions(source, exchange, recording, recorded.playlist.matcher)
                replay.opening = questions.turn(recording.request, form)
            else:
                replay.response = transforms.replayed(recording, form, exchange).response

        def renew(response: Response) -> None:
            if is_renewed:
                self._store(exchange, exchange.request, _as_received(response))

        if questions:
            questions.on_whole = renew
            questions.on_difference = partial(self._reply_differs, exchange, position, recorded)
        else:
            renew(replay.response)
        return replay

    def _reply_differs(
        self, exchange: Exchange, position: int, recorded: RecordedServers, old: Request, new: Request
    ) -> None:
        """Where the mode may record, the call goes live from its start, and the recording is not needed after all."""
        if self._source.may_record:
            with self._source.lock:
                self._source.used.discard(position)
                self._source.replayed.pop(exchange.number, None)
                recorded.playlist.put_back([position])
            return
        was, now = (recorded.playlist.matcher.comparable(self._shown(each)).get("body") for each in (old, new))
        differences = listing(was, now).lines or [str(self._source.transforms.objection(new, old))]
        lines = [f"no recording for the client's reply to the server, within {self._shown(exchange.request).url}"]
        lines += ["  differences, as [-recorded-]{+requested+}:", *(f"    {each}" for each in differences)]
        self._problems.fail("\n".join([*lines, self._remedy]))

    def _miss(self, exchange: Exchange, recorded: RecordedServers) -> NoReturn:
        __tracebackhide__ = True
        request, remedy = exchange.request, self._remedy
        if mcp.is_stdio(request) and not _has_stdio([each.request for each in recorded.recordings]):
            self._problems.fail(
                f"no recording for the MCP server {request.address.host!r}, which is run over stdio. Since version 0.2 "
                'such servers are recorded too. Record once with the record mode "changed", or pass live=["mcp"] to '
                f"have them run as before.\n{remedy}"
            )
        forms, objection = [*self._forms(exchange)], self._source.transforms.objection
        why = explanation(
            forms, recorded.playlist, objection, cassette=self._problems.path, remedy=remedy, shown=self._shown
        )
        self._problems.fail_with(CassetteMiss(why))

    # Recording.

    def _prepare_live(self, exchange: Exchange, recorded: RecordedServers, server: _Server) -> None:
        request = exchange.request
        # A client that an earlier test has connected makes no handshake, but will when this test runs alone.
        for method, content, received in exchange.sent.earlier:
            is_recorded = method in map(recorded.method_at, server.positions) or (method, content) in server.stored
            if not is_recorded:
                server.stored.add((method, content))
                url = mcp.url_for(mcp.server_url_of(request.url), method)
                self._store(exchange, replace(request, url=url, json=json_text.raw(json_text.loads(content))), received)
        if mcp.is_routine(request):
            server.stored.add((mcp.method_of(request), exchange.sent.content))
            outdated = {at for form in self._forms(exchange) for at in recorded.playlist.candidates(form)}
            superseded = outdated.intersection(server.positions) - recorded.playlist.played
            self._source.used.difference_update(superseded)
            self._source.superseded.update(superseded)
            return
        if not server.has_had_a_call and (tools := recorded.replayed_actions(server.positions)):
            self._problems.warn(
                f"the MCP server {request.address.host!r} gets a live call, but has not seen the replayed calls of "
                f"{', '.join(tools)}. If its answers depend on those, use the record mode 'all'."
            )
        server.has_had_a_call = True

    def _store(self, beside: Exchange, request: Request, received: Received) -> None:
        """Records an answer that needs no live call."""
        exchange = Exchange(beside.sent, is_recorded=True, received=received)
        exchange.request = request
        self._source.begin_live(exchange)
        self._source.end_live(exchange)


def _made_up(exchange: Exchange, outcome: Message) -> Replay:
    return Replay(exchange.number, Response(payloads=(Payload(json=json_text.raw(outcome)),)))


def _as_received(response: Response) -> Received:
    head = stored_form.head_of(response)
    if stored_form.holds_messages(response):
        return stored_form.received_of(head, [payload.data for payload in response.payloads], response.error)
    headers, content = render_whole(response)
    return Received(head._replace(headers=headers), content, response.error)


def _has_stdio(requests: Sequence[Request]) -> bool:
    return any(mcp.is_mcp(each) and mcp.is_stdio(each) for each in requests)
