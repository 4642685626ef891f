"""The same secrets, on each way by which a recording comes to disk."""

import pytest
from fake import as_json
from helpers import FOR_VCRPY, KEY, command, texts

import llmcassette
from llmcassette.storage.formats import detect
from llmcassette.storage.location import Location

EARLIER, LATER, IN_QUERY = "h7Qx92LmPz41TkVb83", "k2Wd55NnRy07UjXc19", "9f8e7d6c5b4a39281706f5e4"
VARIABLE, NESTED = "Zq8mT3vLx9Rb2NcY7wKd4HfJ", "BlueHarbour"
TEST = f"""
import base64, gzip, vcr

def post(text, headers={{}}, query=""):
    urllib.request.urlopen(urllib.request.Request(URL + query, text.encode(), headers)).read()

def test_it():
    with OPEN:
        post("first", {{"x-api-key": "{EARLIER}"}})
        post("shaped {KEY} earlier {EARLIER} later {LATER} query {IN_QUERY}")
        post("third", {{"authorization": "Bearer {LATER}"}}, "?api_key={IN_QUERY}")
        post('{{"user": {{"password": "{NESTED}"}}, "log": "{VARIABLE}"}}', query="/quiet")
        post(base64.b64encode(gzip.compress(b"{KEY}", mtime=0)).decode(), query="/quiet")
"""
WAYS = {
    "use": "llmcassette.use('a.json')",
    "register": "llmcassette.register(vcr.VCR()).use_cassette('a.json')",
    "--llm-vcr": "vcr.use_cassette('a.yaml', match_on=['uri', 'body'])",
    "convert": "vcr.use_cassette('a.yaml')",
    "check --fix": "vcr.use_cassette('a.yaml')",
}


@pytest.mark.parametrize("way", WAYS)
def test_no_way_to_disk_leaves_a_secret_and_each_replays(suite, pytester, server, monkeypatch, way):
    def run(opener):
        suite.write(test_a=TEST.replace("OPEN", opener).replace("URL", repr(f"{server.url}/echo")))
        suite.run(*[way] * (way == "--llm-vcr"), passed=1)

    monkeypatch.setenv("SHOP_TOKEN", VARIABLE)
    server.routes["/echo/quiet"] = as_json({})
    suite.preload, ours, theirs = FOR_VCRPY, pytester.path / "a.json", pytester.path / "a.yaml"
    run(WAYS[way])
    if way == "convert":
        llmcassette.convert(theirs, ours)
    elif way == "check --fix":
        Location(str(ours)).save([], detect.read(theirs.read_bytes()).recordings)
        assert LATER in ours.read_text()
        command("check", "--fix", str(ours), cwd=pytester.path)

    assert [
        secret for secret in (KEY, EARLIER, LATER, IN_QUERY, VARIABLE, NESTED, "H4sI") if secret in ours.read_text()
    ] == []
    assert texts(ours)[1] == "POST /echo shaped {0} earlier {0} later {0} query {0}".format("llmcassette-redacted")
    monkeypatch.delenv("SHOP_TOKEN")
    run(WAYS["use"] if theirs.exists() else WAYS[way])
    assert len(server.seen) == 5
