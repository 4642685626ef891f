"""The option `live`."""

import itertools
import socket
from typing import get_args

import httpx
import pytest
from helpers import ask, stored

from llmcassette import CassetteError, CassetteMiss, tool, use
from llmcassette.core.modes import Mode

ran = []
serial = itertools.count(1).__next__


class Mailer:
    @tool
    def send(self):
        ran.append("send")


@tool
def models():
    ran.append("models")


@pytest.fixture
def went_live(server, client):
    """Makes one call of each kind, and gives the names of those that were not replayed."""

    def run():
        ran.clear()
        server.seen.clear()
        ask(client, "a"), httpx.get(f"{server.url}/other"), Mailer().send(), models()
        return {*ran, *(each.path.rpartition("/")[2] for each in server.seen)}

    return run


CASES = {
    "models": {"completions"},
    "other": {"other"},
    "tools": {"send", "models"},
    "send": {"send"},
    "Mailer.send": {"send"},
    f"{__name__}.Mailer.send": {"send"},
    "end": set(),
}


@pytest.mark.parametrize("name", CASES)
def test_only_what_it_names_passes_by(path, went_live, name):
    with use(path):
        went_live()
    with use(path, live=name):
        assert went_live() == CASES[name]
    with use(path):
        assert not went_live()


@pytest.mark.filterwarnings("ignore:.*nothing was verified")
@pytest.mark.parametrize("mode", get_args(Mode))
def test_it_holds_in_every_mode_and_records_nothing(path, went_live, mode):
    with use(path, record_mode=mode, live=["models", "other", "tools"]) as cassette:
        assert went_live() == {"completions", "other", "send", "models"}
    assert not cassette.recordings


def test_verify_still_compares_what_it_does_not_name(path, went_live):
    with use(path):
        went_live()
    with use(path, record_mode="verify", live=["other"]):
        assert went_live() == {"completions", "other"}
    with use(path):
        went_live()


def test_a_live_tool_is_as_if_it_were_not_marked(path, server, client):
    @tool
    def research(anything):
        return ask(client, "a"), serial(), object()

    results = []
    for _ in range(2):
        with use(path, live=["research"]):
            results.append(research(object()))
    assert results[0][1] != results[1][1] and len(server.seen) == 1
    assert [each["request"]["endpoint"] for each in stored(path)] == ["/v1/chat/completions"]


@pytest.mark.parametrize("name", ["models", "other"])
def test_block_network_still_stops_them(path, server, client, name):
    with pytest.raises(CassetteMiss, match="block_network"), use(path, live=[name], block_network=True):
        ask(client, "a") if name == "models" else httpx.get(server.url)
    assert not server.seen


def test_block_network_stops_a_live_tools_connection(path, server):
    ping = tool(lambda: socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)))
    with pytest.raises(CassetteMiss, match="block_network"), use(path, live=["tools"], block_network=True):
        ping()


def test_a_misspelt_kind_is_refused(path):
    with pytest.raises(CassetteError, match="Did you mean 'tools'"):
        use(path, live=["tool"])


def test_the_ini_form_and_the_count(suite, pytester):
    suite.write(
        test_a="""
        @llmcassette.tool
        def clock(): return 1
        @llmcassette.tool
        def fetch(): return get("inside")
        @llmcassette.use
        def test_it(): clock(), fetch(), get("outside")
        """
    )
    pytester.makeini("[pytest]\nllmcassette_live = other, clock")
    suite.run(passed=1).stdout.fnmatch_lines(["*0 replayed, 1 recorded, 3 live*"])
    suite.run(passed=1).stdout.fnmatch_lines(["*1 replayed, 0 recorded, 2 live*"])
