"""A suite whose hooks and matchers rest on the case of header names, on credentials and on unencoded bodies."""

import asyncio
import os
import urllib.request
import uuid

import aiohttp
import pytest
import requests
import vcr

URL = os.environ["SERVER"] + "/x"


def by_aiohttp(url, **options):
    async def post():  # through `session.post`, vcrpy 7 does not see `json`
        async with aiohttp.ClientSession() as session, session.request("POST", url, **options) as answer:
            return await answer.text()

    return asyncio.run(post())


CLIENTS = {
    "requests": lambda headers: requests.post(URL, b"a", headers=headers).text,
    "urllib": lambda headers: urllib.request.urlopen(urllib.request.Request(URL, b"a", headers)).read().decode(),
    "aiohttp": lambda headers: by_aiohttp(URL, headers=headers, data=b"a"),
}


def without_customer(request):
    request.headers = {name: value for name, value in request.headers.items() if name != "X-Customer"}
    if isinstance(request.body, dict):
        request.body = {name: value for name, value in request.body.items() if name != "customer"}
    return request


def same_headers(a, b):
    assert a.headers["Authorization"] == b.headers["Authorization"] == "DUMMY"
    first, second = ({name: value for name, value in each.headers.items() if name != "X-Attempt"} for each in (a, b))
    assert first == second


def cassette(name, *match_on):
    recorder = vcr.VCR(before_record_request=without_customer, filter_headers=[("Authorization", "DUMMY")])
    recorder.register_matcher("same_headers", same_headers)
    return recorder.use_cassette(f"cassettes/{name}.yaml", match_on=match_on)


@pytest.mark.parametrize("client", CLIENTS)
def test_headers(client):
    given = {"X-Customer": "private-value", "Authorization": os.environ["KEY"], "X-Attempt": str(uuid.uuid4())}
    with cassette(client, "uri", "same_headers") as opened:
        assert CLIENTS[client](given | {"X-Team": "red"}) == "POST /x a"
    if opened.write_protected:
        with (
            cassette(client, "uri", "same_headers"),
            pytest.raises(vcr.errors.CannotOverwriteExistingCassetteException),
        ):
            CLIENTS[client](given | {"X-Team": "blue"})


@pytest.mark.parametrize("argument", ["json", "data"])
def test_body(argument):
    with cassette(argument, "uri", "body"):
        assert by_aiohttp(f"{URL}/body", **{argument: {"customer": "private-value", "n": "1"}}) == "done"
