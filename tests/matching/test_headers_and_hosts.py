"""What counts beside the body: headers that are arguments, what breaks ties, and hosts under look-alike paths."""

import json
from contextlib import nullcontext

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
            http.get("/x", headers=dict.fromkeys(names.split(), run) | {"x-run": fresh(""), "x-count": str(ord(run))})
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
    "accept": [{"url": "/x", "headers": {"accept": kind}} for kind in ("text/csv", "application/json")],
    "scheme": [{"url": f"{scheme}://shop.example/x"} for scheme in ("http", "https")],
    "port": [{"url": f"http://127.0.0.1:{port}/mcp"} for port in (1, 2)],
    "unlisted header": [{"url": "/x", "headers": {"x-tenant": name}} for name in ("acme", "umbrella")],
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


def test_a_listing_of_models_replays_on_another_host(http, client, path):
    with llmcassette.use(path):
        client.models.list()
    with llmcassette.use(path):
        assert http.get("/v1/models").json()["data"][0]["id"] == "m"


@pytest.mark.parametrize("name", ["cassette.json", "folder/"])
def test_format_1_answers_any_headers_and_host_until_it_is_recorded_again(http, tmp_path, name):
    path = f"{tmp_path}/{name}"
    with llmcassette.use(path):
        http.get("/models", headers={"range": "a"})
    as_format_1(*tmp_path.rglob("*.json"))
    with llmcassette.use(path, record_mode="none"):
        assert http.get("https://other.example/models", headers={"range": "b"}).json()["range"] == "a"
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
