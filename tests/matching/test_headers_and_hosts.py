"""What counts beside the body: headers that are arguments, what breaks ties, and hosts under look-alike paths."""

import base64
import json
import random
import re
import time
import uuid
from contextlib import nullcontext
from datetime import UTC, datetime
from email.utils import formatdate

import anthropic
import boto3
import httpx
import pytest
import vcr
from fake import Fake, Reply, as_json, fresh
from helpers import stored, user

import llmcassette
from llmcassette import CassetteMiss


@pytest.fixture
def http():
    """Its replies name the request. It has no network."""

    def answer(request):
        own = {name: value for name, value in request.headers.items() if name in ("accept", "range", "x-tenant")}
        return httpx.Response(200, json={"id": "order-12345678", "url": str(request.url), **own})

    with httpx.Client(transport=httpx.MockTransport(answer), base_url="https://shop.example") as client:
        yield client


def as_format_1(path):
    recordings = stored(path)
    for each in recordings:
        del each["format"]
        each["request"]["headers"] = {}
    path.write_text(json.dumps(recordings))


@pytest.mark.parametrize("options", [{}, {"filter_headers": ["x-other"]}], ids=["plain", "filtered"])
@pytest.mark.parametrize(
    "name",
    [
        "Range",
        "If-Match",
        "X-Amz-Target",
        "OpenAI-Beta",
        "X-Amzn-SageMaker-Target-Model",
        "Content-Type",
        "Stripe-Version",
        "Accept-Language",
    ],
)
def test_a_header_that_is_an_argument_counts_unless_it_is_ignored(http, path, name, options):
    with llmcassette.use(path, **options):
        http.get("/x", headers={name: "a"})
    assert stored(path)[0]["request"]["headers"] == {name.lower(): "a"}
    for headers in ({name: "b"}, {}):
        with pytest.raises(CassetteMiss, match=name.lower()), llmcassette.use(path, **options):
            http.get("/x", headers=headers)
        with llmcassette.use(path, ignore=[name], **options):
            http.get("/x", headers=headers)


def test_headers_of_the_client_and_the_attempt_leave_no_trace(http, tmp_path):
    names = (
        "User-Agent X-Stainless-Retry-Count Traceparent Idempotency-Key X-Amz-Date X-Amz-Content-Sha256 Amz-Sdk-Request"
    )
    names += " X-Amz-Checksum-Crc32 X-Amzn-Trace-Id X-Goog-Api-Client X-Amz-Security-Token X-Goog-Api-Key Content-MD5"
    for run in "ab":
        with llmcassette.use(tmp_path / f"{run}.json"):
            http.get("/x", headers=dict.fromkeys(names.split(), run) | {"x-run": fresh(""), "x-sent": str(time.time())})
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    assert stored(tmp_path / "a.json")[0]["request"]["headers"] == {}


def test_the_order_of_betas_does_not_count(server, path):
    create = anthropic.Anthropic(base_url=server.url, api_key="k").beta.messages.create
    for betas, outcome in (
        (["a", "b"], nullcontext()),
        (["b", "a"], nullcontext()),
        (["a"], pytest.raises(CassetteMiss)),
    ):
        with outcome, llmcassette.use(path):
            create(model="m", max_tokens=1, messages=user("hi"), betas=betas)
    assert len(server.seen) == 1


def test_boto3_gets_each_range_and_the_fields_that_come_in_headers(server, path):
    fields = {"x-amz-meta-by": "me", "x-amz-version-id": "v1", "cache-control": "no-cache"}
    server.routes["/b/k"] = lambda seen: Reply(
        seen.headers["range"].encode(), headers=fields | {"x-amz-request-id": fresh("")}
    )
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
    s3 = boto3.client("s3", endpoint_url=server.url, region_name="us-east-1", **keys)
    for ranges in (["bytes=0-1", "bytes=2-3"], ["bytes=2-3", "bytes=0-1"]):
        with llmcassette.use(path):
            for wanted in ranges:
                got = s3.get_object(Bucket="b", Key="k", Range=wanted)
                assert got["Body"].read() == wanted.encode() and got["ResponseMetadata"]["RequestId"]
                assert (got["Metadata"], got["VersionId"], got["CacheControl"]) == ({"by": "me"}, "v1", "no-cache")
    assert len(server.seen) == 2


TIES = {
    "accept": [{"url": "/x", "headers": {"accept": kind}} for kind in ("text/csv", "*/*")],
    "scheme": [{"url": f"{scheme}://shop.example/x"} for scheme in ("http", "https")],
    "ephemeral port": [{"url": f"http://127.0.0.1:{port}/x"} for port in (40001, 50002)],
    "loopback name": [{"url": f"http://{name}.localhost:8000/x"} for name in "ab"],
    "region": [{"url": f"https://sqs.{region}.amazonaws.com/x"} for region in ("us-east-1", "us-gov-west-1")],
    "header on one side": [{"url": "/x", "headers": headers} for headers in ({"x-tenant": "acme"}, {})],
}


@pytest.mark.parametrize("requests", TIES.values(), ids=TIES)
def test_it_breaks_ties_and_is_no_miss_by_itself(http, tmp_path, path, requests):
    for mode, order in ("once", 1), ("all", -1):
        with llmcassette.use(path, record_mode=mode):
            live = [http.get(**each).json() for each in requests[::order]]
        with llmcassette.use(path, record_mode="none"):
            assert [http.get(**each).json() for each in requests[::-order]] == live[::-1]
    assert "acme" not in json.dumps([each["request"] for each in stored(path)])
    for each in requests:
        with llmcassette.use(tmp_path / "one.json") as cassette:
            http.get(**each)
    assert cassette.play_count == 1


def test_an_answer_in_another_type_is_no_substitute_for_one_that_is_used_up(http, path):
    with llmcassette.use(path):
        [http.get(**each) for each in TIES["accept"]]
    with pytest.raises(CassetteMiss, match="used up"), llmcassette.use(path):
        [http.get(**TIES["accept"][0]) for _ in range(2)]


@pytest.mark.parametrize("body", [None, {"to": "me"}, {"model": "m", "messages": user("hi")}])
@pytest.mark.parametrize("target", ["/models", "/v1/messages", "/chat/completions", "/api/generate", "/v1/files"])
def test_a_look_alike_keeps_its_host_and_its_ids(http, path, target, body):
    with llmcassette.use(path):
        live = http.post(target, json=body).content
    with llmcassette.use(path):
        assert http.post(target, json=body).content == live
    with pytest.raises(CassetteMiss, match=r"other\.example"), llmcassette.use(path):
        http.post(f"https://other.example{target}", json=body)


def test_a_listing_of_models_replays_on_an_ignored_host(http, client, path):
    with llmcassette.use(path):
        client.models.list()
    with llmcassette.use(path, ignore=["host"]):
        assert http.get("/v1/models").json()["data"][0]["id"] == "m"


@pytest.mark.parametrize("name", ["cassette.json", "folder/"])
def test_format_1_answers_any_headers_until_it_is_recorded_again(http, tmp_path, name):
    path = f"{tmp_path}/{name}"
    with llmcassette.use(path):
        http.get("/models", headers={"range": "a"})
    as_format_1(*tmp_path.rglob("*.json"))
    with llmcassette.use(path, record_mode="none"):
        assert http.get("/models", headers={"range": "b"}).json()["range"] == "a"
    with llmcassette.use(path, record_mode="all"):
        http.get("/models", headers={"range": "a"})
    assert [each.format for each in llmcassette.load(path)] == [3]
    with pytest.raises(CassetteMiss, match="range"), llmcassette.use(path, record_mode="none"):
        http.get("/models", headers={"range": "b"})


def test_equal_requests_keep_their_order_across_formats(server, path):
    server.routes["/x"] = [as_json([number]) for number in range(2)]
    for count in (1, 2, 2):
        with llmcassette.use(path, record_mode="new_episodes"):
            got = [httpx.get(f"{server.url}/x", headers={"range": "a"}).json() for _ in range(count)]
        if count == 1:
            as_format_1(path)
    assert got == [[0], [1]]


@pytest.mark.parametrize("options", [{}, {"persister": vcr.persisters.filesystem.FilesystemPersister}])
def test_under_register_headers_count_from_format_2(server, path, options):
    def get(wanted):
        with llmcassette.register(vcr.VCR()).use_cassette(str(path), **options):
            return httpx.get(f"{server.url}/x", headers={"range": wanted}).status_code

    assert get("a") == get("a") == 200
    with pytest.raises(vcr.errors.CannotOverwriteExistingCassetteException, match="range"):
        get("b")
    as_format_1(path)
    assert get("b") == 200 and len(server.seen) == 1


def test_a_new_port_alone_does_not_change_the_file(path):
    versions = []
    for server in (Fake(), Fake()):
        with llmcassette.use(path, record_mode="all"):
            [httpx.get(f"{server.url}/x") for _ in range(2)]
        versions.append(path.read_bytes())
        server.stop()
    assert versions[0] == versions[1]


CALL = {"model": "m", "messages": user("hi")}
SAME_SERVER = [
    ("http://localhost:8000", "http://127.0.0.1:8000", "http://[::1]:8000", "http://0.0.0.0:8000"),
    ("http://localhost:8001",),
    ("http://localhost",),
    ("https://staging.example", "https://STAGING.example:443", "http://staging.example"),
    ("https://production.example",),
    ("https://production.example:8443",),
    ("http://docker:40001", "http://docker:50002"),
    ("https://api.openai.com", "https://eu.api.openai.com"),
    ("https://bedrock-runtime.us-east-1.amazonaws.com", "https://bedrock-runtime.ap-southeast-2.amazonaws.com"),
    ("https://logs-us-east-1.s3.us-west-2.amazonaws.com", "https://logs-us-east-1.s3.amazonaws.com"),
    ("https://logs-us-east-2.s3.amazonaws.com",),
    (
        "https://us-central1-aiplatform.googleapis.com",
        "https://aiplatform.googleapis.com",
        "https://aiplatform.eu.rep.googleapis.com",
    ),
    ("https://eastus2.api.cognitive.microsoft.com", "https://swedencentral.api.cognitive.microsoft.com"),
    ("https://east.openai.azure.com",),
    ("https://west.openai.azure.com",),
]


@pytest.mark.parametrize("target", ["/v1/chat/completions", "/x"])
@pytest.mark.parametrize("mode", ["new_episodes", "all"])
def test_each_server_gets_its_own_answer_and_no_other(http, path, target, mode):
    for pick in map(random.Random, range(3)):
        for each_mode in (mode, "none"):
            with llmcassette.use(path, record_mode=each_mode):
                for names in pick.sample(SAME_SERVER, len(SAME_SERVER)):
                    answered = http.post(pick.choice(names) + target, json=CALL).json()["url"]
                    assert answered in [str(httpx.URL(name + target)) for name in names]
        assert len(stored(path)) == len(SAME_SERVER)


def test_the_miss_for_another_server_names_the_way_to_replay(server, client, http, path):
    with llmcassette.use(path):
        client.chat.completions.create(**CALL)
    named = r'another server: \[-localhost-\]\{\+shop.example\+\}(.|\n)*ignore=\["host"\]'
    with pytest.raises(CassetteMiss, match=named), llmcassette.use(path):
        http.post("/v1/chat/completions", json=CALL)
    with llmcassette.use(path, ignore=["host"]):
        assert "choices" in http.post("/v1/chat/completions", json=CALL).json()


@pytest.mark.parametrize(
    "values",
    [
        ("acme", "umbrella"),
        ("17", "18"),
        ("100234", "100235"),
        ("customer1", "customer2"),
        ("2024-06-01", "2025-01-01"),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-11-20"),
        tuple(json.dumps({"route": route, "trace": str(uuid.UUID(int=len(route)))}) for route in ("cheap", "clever")),
    ],
)
def test_any_other_header_that_both_sides_have_counts_and_is_not_stored(http, path, values):
    with llmcassette.use(path):
        http.get("/x", headers={"x-tenant": values[0]})
    assert values[0] not in json.dumps(stored(path)[0]["request"]["header_digests"])
    assert stored(path)[0]["request"]["headers"] == {}
    with pytest.raises(CassetteMiss, match=r'header x-tenant(.|\n)*ignore=\["x-tenant"\]'), llmcassette.use(path):
        http.get("/x", headers={"x-tenant": values[1]})
    with llmcassette.use(path, ignore=["X-Tenant"]):
        http.get("/x", headers={"x-tenant": values[1]})
    with llmcassette.use(path, record_mode="changed"):
        assert http.get("/x", headers={"x-tenant": values[1]}).json()["x-tenant"] == values[1]


def test_times_random_ids_and_the_clients_own_headers_do_not_count(http, path):
    for pick in map(random.Random, range(200)):
        moment, id_ = 1.7e9 + pick.random() * 1e8, uuid.UUID(int=pick.getrandbits(128))
        token = base64.urlsafe_b64encode(pick.randbytes(24)).decode()
        values = [
            id_,
            id_.hex,
            f"run_{id_.hex[:8]}",
            f"run-{token[:16]}",
            time.ctime(moment),
            token,
            moment,
            int(moment * 1000),
            formatdate(moment, usegmt=True),
        ]
        values += [datetime.fromtimestamp(moment, UTC).isoformat(), json.dumps({"at": int(moment), "id": str(id_)})]
        headers = {f"x-{number}": str(value) for number, value in enumerate(values)}
        headers |= dict.fromkeys(
            ("x-fern-runtime", "x-python-version", "x-os", "x-sdk-version"), str(pick.randrange(99))
        )
        with llmcassette.use(path):
            http.get("/x", headers=headers)


@pytest.mark.parametrize(
    "options",
    [
        lambda name: {"filter_sensitive_data": [("<USER>", name)]},
        lambda name: {"bind": {"user": name}},
        lambda _: {"ignore": [re.compile(r"\w+@corp")]},
    ],
)
def test_a_header_with_a_value_that_is_meant_to_vary_does_not_count(http, path, options):
    for name in ("ann@corp", "bob@corp"):
        with llmcassette.use(path, **options(name)):
            http.get("/x", headers={"x-user": name})
    assert "header_digests" not in stored(path)[0]["request"]


def test_a_vcrpy_cassette_holds_whole_headers_and_they_count(server, tmp_path):
    with vcr.use_cassette(path := str(tmp_path / "a.yaml"), filter_headers=[("x-user", "REDACTED")]):
        httpx.get(f"{server.url}/x", headers={"x-tenant": "a", "x-user": "ann"})
    with llmcassette.use(path):
        httpx.get(f"{server.url}/x", headers={"x-tenant": "a", "x-user": "bob"})
    with pytest.raises(CassetteMiss, match="header x-tenant"), llmcassette.use(path):
        httpx.get(f"{server.url}/x", headers={"x-tenant": "b"})


@pytest.mark.parametrize("name", ["Host", "X-Lang", "X-Platform"])
def test_a_header_that_may_choose_the_answer_counts(http, path, name):
    with llmcassette.use(path):
        http.get("/x", headers={name: "one"})
    with pytest.raises(CassetteMiss, match=f"header {name.lower()}"), llmcassette.use(path):
        http.get("/x", headers={name: "two"})
