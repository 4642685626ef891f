"""A suite with its own matchers, serializers, persisters and hooks."""

import gzip
import inspect
import json
import os
import types
import urllib.request

import httpx
import pytest
import vcr
import yaml
from vcr.persisters.filesystem import CassetteNotFoundError
from vcr.request import Request
from vcr.serializers import yamlserializer

URL = os.environ["SERVER"]
IS_REPLAY = "RECORDING" not in os.environ


def needs(option):
    return pytest.mark.skipif(option not in inspect.signature(vcr.VCR).parameters, reason=f"no {option} in this vcrpy")


def post(path, **body):
    return httpx.post(URL + path, json=body).text


def test_matcher():
    my_vcr = vcr.VCR(match_on=["topic"])
    my_vcr.register_matcher("topic", lambda a, b: json.loads(a.body)["topic"] == json.loads(b.body)["topic"])
    with my_vcr.use_cassette("cassettes/matcher.yaml"):
        for topic in "yx" if IS_REPLAY else "xy":
            assert f'"{topic}"' in post(f"/{os.getpid()}", topic=topic)


class Shouting:
    @staticmethod
    def serialize(document):
        return yamlserializer.serialize(document).replace("private-value", "hidden").replace("interactions", "CALLS")

    @staticmethod
    def deserialize(text):
        return yamlserializer.deserialize(text.replace("CALLS", "interactions"))


def test_serializer():
    my_vcr = vcr.VCR()
    my_vcr.register_serializer("yaml", Shouting)
    with my_vcr.use_cassette("cassettes/serializer.yaml"):
        assert ("hidden" if IS_REPLAY else "private-value") in post("/a", account="private-value")


class Packed:
    @staticmethod
    def load_cassette(path, serializer):
        if not os.path.exists(path):
            raise CassetteNotFoundError
        with gzip.open(path) as file:
            document = yaml.safe_load(file)
        return [Request(**each) for each in document["requests"]], document["responses"]

    @staticmethod
    def save_cassette(path, document, serializer):
        document["requests"] = [each._to_dict() for each in document["requests"]]
        for response in document["responses"]:
            response["body"]["string"] = response["body"]["string"].replace(b"private", b"hidden")
        with gzip.open(path, "wt") as file:
            yaml.safe_dump(document, file)


def test_persister_and_redacted_url():
    def request_hook(request):
        request.uri, request.headers = "**REDACTED**", dict.fromkeys(request.headers, "**REDACTED**")
        return request

    def response_hook(response):
        return response | {"headers": dict.fromkeys(response["headers"], "**REDACTED**")}

    my_vcr = vcr.VCR(before_record_request=request_hook, before_record_response=response_hook, match_on=["uri", "body"])
    my_vcr.register_persister(Packed)
    with my_vcr.use_cassette("cassettes/packed.yaml.gz"):
        assert post("/private-value", a=1).startswith("POST /hidden-value" if IS_REPLAY else "POST /private-value")


def test_json_serializer():
    with vcr.use_cassette("cassettes/theirs.json", serializer="json"):
        assert post("/json").startswith("POST /json")


def test_post_data_filter():
    with vcr.use_cassette("cassettes/filter.yaml", filter_post_data_parameters=["pid"], match_on=["body"]):
        assert post("/a", pid=os.getpid(), kept=1).startswith("POST /a")


def test_record_on_exception():
    with pytest.raises(KeyError), vcr.use_cassette("cassettes/never.yaml", record_on_exception=False):
        post("/ignored")
        raise KeyError
    assert not any(name.startswith("never") for name in os.listdir("cassettes"))


def test_custom_patches():
    library = types.SimpleNamespace(clock="real")
    with vcr.use_cassette("cassettes/never.yaml", custom_patches=((library, "clock", "fake"),)):
        assert library.clock == "fake"
    assert library.clock == "real"


@needs("filter_sensitive_data")
def test_sensitive_data_and_metadata():
    with vcr.use_cassette("cassettes/sensitive.yaml", filter_sensitive_data={"<NAME>": "private-value"}) as cassette:
        assert "private-value" in post("/a", name="private-value")
        assert cassette.get_metadata("recording", not IS_REPLAY) is True


@needs("skip_patchers")
def test_skip_patchers():
    with vcr.use_cassette("cassettes/skipping.yaml", skip_patchers=["httplib"]) as cassette:
        assert post("/a").startswith("POST /a")
        with urllib.request.urlopen(f"{URL}/ignored") as answer:
            assert answer.read() == b"GET /ignored "
    assert len(cassette) == 1
