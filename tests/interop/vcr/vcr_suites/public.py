"""Sends each request of each public cassette again, and notes what came back."""

import hashlib
import json
import os
import types
from pathlib import Path

import httpx
import pytest
import vcr
from vcr.serializers import yamlserializer
from vcr.util import read_body

FILES = sorted(Path(os.environ["DATA"]).glob("vcrpy/*/*.yaml"))[:: int(os.environ["STEP"])]


def deserialize(text):
    """One project keeps JSON bodies parsed."""
    document = yamlserializer.deserialize(text)
    for interaction in document["interactions"]:
        for kind, message in interaction.items():
            if "parsed_body" in message:
                body = json.dumps(message.pop("parsed_body"))
                message["body"] = {"string": body} if kind == "response" else body
    return document


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem[-40:])
def test_it(file):
    my_vcr = vcr.VCR(record_mode="none", decode_compressed_response=True)
    my_vcr.register_serializer("yaml", types.SimpleNamespace(deserialize=deserialize))
    try:
        my_vcr.persister.load_cassette(file, my_vcr.serializers["yaml"])
    except (KeyError, TypeError, ValueError):
        pytest.skip("vcrpy cannot read it")
    with my_vcr.use_cassette(str(file)) as cassette, httpx.Client() as client, open(os.environ["NOTES"], "a") as notes:
        for request in cassette.requests:
            body = read_body(request)
            content = json.dumps(body) if isinstance(body, dict) else body
            headers = {name: value for name, value in request.headers.items() if name.lower() == "content-type"}
            again = httpx.Request(request.method, request.uri, content=content, headers=headers)
            again.method = request.method  # which may be in lower case
            answer = client.send(again)
            digest = hashlib.sha256(answer.content).hexdigest()
            print(file.name, answer.status_code, answer.headers.get("content-type"), digest, file=notes)
        assert cassette.all_played
