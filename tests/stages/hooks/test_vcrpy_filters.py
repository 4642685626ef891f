"""The options that have vcrpy's meaning."""

import base64
import html
import json
import re
from urllib.parse import quote, quote_plus

import httpx
import pytest
import requests
from fake import Reply
from helpers import KEY, ask, record, round_trip, stored, texts

import llmcassette
from llmcassette import CassetteMiss


def test_vcrpy_filters_run_once_per_call(server, path):
    runs = []

    def before_request(request):
        runs.append(request.headers.get("x-drop"))
        return None if request.path == "/skip" else request

    def before_response(response):
        response["body"]["string"] = response["body"]["string"].replace(b"POST", b"filtered")
        return response

    options = {"filter_query_parameters": ["t"], "filter_post_data_parameters": [("nonce", "N")]}
    options |= {"before_record_request": before_request, "before_record_response": before_response}
    answers = []
    for run in "12":
        with llmcassette.use(path, filter_headers=["x-drop"], **options):
            answers.append(httpx.post(f"{server.url}/x?t={run}", json={"nonce": run}, headers={"x-drop": "1"}).text)
            httpx.get(f"{server.url}/skip")
    assert [answer.split()[0] for answer in answers] == ["POST", "filtered"]
    assert runs == [None] * 4
    (recording,) = stored(path)
    assert (recording["request"]["url"], recording["request"]["body"]) == (f"{server.url}/x", {"nonce": "N"})


def test_a_failing_hook_is_raised_and_the_call_is_not_paid_twice(server, client, path):
    with pytest.raises(ZeroDivisionError):
        record(client, path, "a", before_record_response=lambda _: 1 / 0)
    assert len(server.seen) == 1


def test_ignore_localhost_and_host_patterns(server, client, path):
    record(client, path, "a", ignore_localhost=True, record_mode="none")
    record(client, path, "a", ignore_hosts=[re.compile(r"127\..*")], record_mode="none")
    assert len(server.seen) == 2 and not path.exists()


def test_filter_sensitive_data_hides_across_chunks_and_restores(client, path):
    with llmcassette.use(path, filter_sensitive_data={"<NAME>": "Customer Ünique"}):
        ask(client, "Customer Ünique", stream=True)
    assert texts(path) == ["echo: <NAME>"] and "nique" not in path.read_text(encoding="utf-8")
    with llmcassette.use(path, filter_sensitive_data=[("<NAME>", lambda *_: "Other")]):
        assert ask(client, "Other", stream=True) == "echo: Other"


def test_match_on(server, path):
    url = f"{server.url}/x"
    with llmcassette.use(path, match_on=["uri", "headers"]):
        httpx.post(url, content="a", headers={"x-kind": "1", "authorization": "Bearer hidden"})
    assert "hidden" not in path.read_text()
    with llmcassette.use(path, match_on=["uri", "headers"]):
        assert httpx.post(url, content="b", headers={"x-kind": "1"}).text == "POST /x a"
    with pytest.raises(CassetteMiss, match="x-kind"), llmcassette.use(path, match_on=["uri", "headers"]):
        httpx.post(url, content="a", headers={"x-kind": "2"})
    with pytest.raises(CassetteMiss, match="refused"), llmcassette.use(path, match_on=[lambda a, b: a.body == b.body]):
        httpx.post(url, content="b")


def test_side_traffic_to_an_ignored_host_is_neither_stored_nor_missed(server, path):
    side = server.url.replace("127.0.0.1", "localhost")
    for run in ("first", "second"):
        with llmcassette.use(path, ignore_hosts=["localhost"]):
            httpx.post(f"{side}/telemetry", content=run)
            httpx.get(f"{server.url}/answer")
    assert [seen.path for seen in server.seen] == ["/telemetry", "/answer", "/telemetry"]
    assert len(llmcassette.load(path)) == 1


@pytest.mark.parametrize("ignored", [[re.compile(r"local.*")], ["other.example", re.compile("localhost")]])
def test_a_host_pattern_lets_only_its_own_hosts_pass(server, path, ignored):
    with llmcassette.use(path, ignore_hosts=ignored):
        httpx.get(server.url.replace("127.0.0.1", "localhost") + "/passed")
        httpx.get(f"{server.url}/stored")
    assert texts(path) == ["GET /stored "] and len(server.seen) == 2


VALUE = 'Zoë "Z" <zoe+1@corp.test>'
SPELLINGS = [
    quote(VALUE),
    quote_plus(VALUE),
    quote(quote(VALUE, safe=""), safe=""),
    json.dumps(json.dumps(VALUE)),
    html.escape(VALUE),
    VALUE.encode().hex(),
    base64.b64encode(VALUE.encode()).decode(),
    base64.urlsafe_b64encode(f"To: {VALUE}\n".encode()).decode().rstrip("="),
    base64.b64encode(b"\xff\x00" + VALUE.encode() + b"\xfe").decode(),
    base64.encodebytes(f"{'Dear ' * 9}{VALUE}, hello".encode()).decode(),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_sensitive_value_is_hidden_and_restored_in_its_encoding(server, client, path, spelling):
    def calls():
        return [ask(client, f"to {spelling}", stream=stream) for stream in (False, True)]

    round_trip(server, path, calls, filter_sensitive_data=[("<WHO>", VALUE)])
    assert not any(spelling in text or "corp" in text for text in texts(path))


def test_a_sensitive_value_in_a_query_or_form_replays_with_another_value(server, path):
    for value in ("bob+1@corp.test", "eve+2@home.test"):
        with llmcassette.use(path, filter_sensitive_data=[("<EMAIL>", value)]):
            answer = httpx.post(f"{server.url}/x", params={"to": value}, data={"cc": value}).text
        assert answer == f"POST /x?to={quote_plus(value)} cc={quote_plus(value)}"
    assert len(server.seen) == 1 and "corp" not in path.read_text()


def test_a_miss_hides_the_value_in_the_nearest_recording_too(client, path):
    options = {"filter_sensitive_data": [("<EMAIL>", lambda *_: "bob@corp.test")]}
    record(client, path, "write to bob@corp.test", **options)
    with pytest.raises(CassetteMiss, match="<EMAIL>") as miss:
        record(client, path, "write to nobody", **options)
    assert "corp" not in str(miss.value)


def test_a_key_that_is_filtered_replays_beside_another_secret(server, client, path):
    for _ in range(2):
        record(client, path, f"{KEY} {KEY[:-1]}x", filter_sensitive_data=[("<KEY>", KEY)])
    assert texts(path) == ["echo: <KEY> llmcassette-redacted"] and len(server.seen) == 1


@pytest.mark.parametrize("library", [httpx, requests])
@pytest.mark.parametrize("name", ["x-served-for", "X-Served-FOR"])
def test_a_response_hook_gets_dicts_and_finds_a_header_in_any_case(server, path, library, name):
    server.routes["/x"] = Reply(b"ok", headers={"X-Served-FOR": "someone", "X-Zone": "north"})

    def hook(response):
        assert isinstance(response["headers"], dict) and json.dumps(response["headers"])
        assert name in response["headers"] and response["headers"].pop(name) == ["someone"]
        response["headers"]["X-Zone"] = ["anywhere"]
        return response

    with llmcassette.use(path, before_record_response=hook, keep_headers=["x-served-for", "x-zone"]):
        library.get(f"{server.url}/x")
    headers = llmcassette.load(path)[0].response.headers
    assert "x-served-for" not in headers and headers["x-zone"] == ["anywhere"]


def test_a_function_finds_its_sensitive_value_in_any_header(server, path):
    server.routes["/x"] = Reply(b"Ann Archer of Quillon", headers={"X-Served-For": "Quillon"})
    values = [
        ("<USER>", lambda request, _: request.headers.get("X-User")),
        ("<FIRM>", lambda _, response: response["headers"]["X-Served-For"][0]),
    ]
    for _ in range(2):
        with llmcassette.use(path, filter_sensitive_data=values, keep_headers=["x-served-for"]):
            requests.get(f"{server.url}/x", headers={"X-User": "Ann Archer"})
    assert texts(path) == ["<USER> of <FIRM>"] and len(server.seen) == 1


@pytest.mark.parametrize("placeholder", ["<PART>", "PART", "[PART]"])
@pytest.mark.parametrize("part", [r"127\.0\.0\.1", r"\d+$", r"127.*", r".*1(?=:)", ".*"])
def test_a_placeholder_may_stand_for_the_start_of_a_url(server, client, path, part, placeholder):
    value = re.search(part, server.url)[0]
    options = {"filter_sensitive_data": [(placeholder, value)]}
    round_trip(server, path, lambda: [ask(client, "a"), httpx.get(f"{server.url}/x").text], **options)
    assert [each["request"]["url"] for each in stored(path)] == [
        server.url.replace(value, placeholder) + end for end in ("/v1/chat/completions", "/x")
    ]
    with pytest.raises(CassetteMiss):
        record(client, path, "b", **options)
