"""The keys of format 2 that tell replay what to do, as they were stored in formats/2/notes.json."""

import base64

import httpx
import pytest
from helpers import ROOT

import llmcassette

TOKEN = "Zq81mKx04TbwYh27LcVn"
OPTIONS = {"filter_sensitive_data": [("<EMAIL>", "bob@corp.test")], "record_errors": True}


def make_calls(url):
    attachment = base64.b64encode(b"Dear bob@corp.test, here is the report.").decode()
    assert httpx.get(f"{url}/spellings").json() == {"link": "/u?mail=bob%40corp.test", "attachment": attachment}
    assert httpx.post(f"{url}/quote", json={"log": f"signed in with {TOKEN}"}).text == "noted"
    assert httpx.get(f"{url}/private", headers={"authorization": f"Bearer {TOKEN}"}).text == "welcome"
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.get(f"{url}/unanswered")


def test_placeholders_quoted_credentials_and_failed_connections_replay():
    file = ROOT / "tests/formats/2/notes.json"
    with llmcassette.use(file, record_mode="none", **OPTIONS) as cassette:
        make_calls("http://127.0.0.1:9")
    assert cassette.all_played
    for note in ("~as.percent~", "placeholders_in_base64", "quotes_credential", '"status": 599'):
        assert note in file.read_text()
