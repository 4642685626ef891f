import json
import re
import threading
import uuid
from urllib.parse import quote

import httpx
import openai
import pytest
from fake import as_json, as_sse, event, pieces_of
from helpers import KEY, ask, new_run, stored, user

import llmcassette
from llmcassette import DATE, UUID, CassetteError, CassetteMiss
from llmcassette.messages import capture
from llmcassette.messages.recording import Recording

NUMBER = re.compile(r"\b\d{2,}\b")
PARTS = [{"role": "user", "parts": [{"text": "TEXT"}]}]
BLOCKS = [{"role": "user", "content": [{"text": "TEXT"}]}]
APIS = {
    "/v1/chat/completions": {"messages": user("TEXT")},
    "/v1/completions": {"prompt": "TEXT"},
    "/v1/responses": {"input": "TEXT"},
    "/v1/messages": {"messages": user("TEXT"), "max_tokens": 9},
    "/api/chat": {"messages": user("TEXT")},
    "/v1beta/models/m:generateContent": {"contents": PARTS},
    "/v1beta/models/m:streamGenerateContent": {"contents": PARTS},
    "/model/m/converse": {"messages": BLOCKS},
    "/model/m/converse-stream": {"messages": BLOCKS},
    "/model/m/invoke-with-response-stream": {"messages": user("TEXT"), "anthropic_version": "1"},
}


def new_id():
    return str(uuid.uuid4())


def said(server, target, text, stream):
    body = json.loads(json.dumps(APIS[target]).replace("TEXT", text)) | {"model": "m", "stream": stream}
    answer = httpx.post(server.url + target, json=body)
    request = capture.capture_request("POST", server.url + target, {}, answer.request.content)
    headers = capture.grouped(answer.headers.items())
    return Recording(request, capture.capture_response(request, 200, None, headers, answer.content)).text


def run(client, path, *prompts, bind=(UUID,), stream=True, **options):
    with llmcassette.use(path, bind=bind, **options):
        return [ask(client, prompt, stream=stream).removeprefix("echo: ") for prompt in prompts]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("target", APIS)
def test_each_api_repeats_this_runs_values(server, path, target, stream):
    for folder in "/tmp/first", "/var/a longer/second":
        text = f"order {new_id()} in {folder}/a.txt"
        with llmcassette.use(path, bind=[UUID, {"tmp": folder}]):
            assert said(server, target, text, stream) == f"echo: {text}"
    assert len(server.seen) == 1
    assert "first" not in path.read_text()


def test_a_pattern_needs_no_new_recording_and_keeps_the_chunks(client, path):
    run(client, path, new_id(), bind=None)
    with llmcassette.use(path, bind=UUID):
        chunks = client.chat.completions.create(model="m", messages=user(text := new_id()), stream=True)
        assert [chunk.choices[0].delta.content for chunk in chunks][:-1] == pieces_of(f"echo: {text}")


def test_streamed_tool_arguments_stay_valid_json(server, client, path):
    def call(seen):
        arguments = json.dumps({"file": seen.json["messages"][0]["content"]})
        calls = [{"index": 0, "function": {"arguments": piece}} for piece in pieces_of(arguments)]
        return as_sse([event({"choices": [{"index": 0, "delta": {"tool_calls": [each]}}]}) for each in calls])

    server.routes["/v1/chat/completions"] = call
    for folder in "/tmp/plain", 'C:\\Users\\"Zoë"':
        with llmcassette.use(path, bind=[{"tmp": folder}, UUID]):
            chunks = client.chat.completions.create(
                model="m", messages=user(file := f"{folder}/{new_id()}"), stream=True
            )
            arguments = "".join(chunk.choices[0].delta.tool_calls[0].function.arguments for chunk in chunks)
        assert json.loads(arguments) == {"file": file}
    assert len(server.seen) == 1


@pytest.mark.parametrize("is_named", [False, True])
def test_a_number_in_tool_arguments_stays_a_number(server, path, is_named):
    def call(seen):
        number = int(seen.json["messages"][0]["content"])
        block = {"type": "tool_use", "id": "toolu_1", "name": "find", "input": {"order": number, "limit": 5}}
        return as_json({"type": "message", "role": "assistant", "content": [block], "usage": {"input_tokens": number}})

    server.routes["/v1/messages"] = call
    for number in 42, 1057:
        with llmcassette.use(path, bind={"order": number} if is_named else NUMBER):
            body = {"model": "m", "max_tokens": 9, "messages": user(str(number))}
            answer = httpx.post(f"{server.url}/v1/messages", json=body).json()
            body["messages"].append({"role": "assistant", "content": answer["content"]})
            httpx.post(f"{server.url}/v1/messages", json=body)
        assert (answer["content"][0]["input"], answer["usage"]) == ({"order": number, "limit": 5}, {"input_tokens": 42})
    assert len(server.seen) == 2


def test_a_value_in_a_url_keeps_its_escapes(server, path):
    server.routes["/link"] = lambda seen: as_json({"next": seen.path})
    for folder in "/tmp/a b", "/var/c&d":
        target = f"/link?in={quote(folder, safe='')}"
        with llmcassette.use(path, bind={"tmp": folder}):
            assert httpx.get(server.url + target).json() == {"next": target}
    assert len(server.seen) == 1


def test_values_may_take_each_others_places(client, path):
    run(client, path, "2026-01-01 to 2026-01-02", bind=DATE)
    assert run(client, path, "2026-01-02 to 2026-01-03", bind=DATE) == ["2026-01-02 to 2026-01-03"]


def test_a_short_value_is_left_alone_within_a_longer_one(server, client, path):
    pieces = ["42", " of 1", "42", "5"]
    server.routes["/v1/chat/completions"] = as_sse([event({"choices": [{"delta": {"content": p}}]}) for p in pieces])
    run(client, path, "42", bind=NUMBER)
    assert run(client, path, "570", bind=NUMBER) == ["570 of 1425"]


@pytest.mark.parametrize(
    ("recorded", "asked"),
    [(["AA"], ["XY"]), (["AB"], ["XX"]), (["A", "-A"], ["X", "-Y"]), (["A", "-B"], ["X", "-X"])],
)
def test_equal_values_must_stay_equal_and_distinct_ones_distinct(client, path, recorded, asked):
    ids = str.maketrans({letter: f"{new_id()} " for letter in "ABXY"})
    run(client, path, *(each.translate(ids) for each in recorded))
    with pytest.raises(CassetteMiss, match=r"equal values must stay equal.*\n.* in place of the recorded '\w{8}-"):
        run(client, path, *(each.translate(ids) for each in asked))


def test_requests_that_differ_only_in_known_values_get_their_own_answers(server, client, path):
    server.say = lambda text: f"{len(server.seen)} {text}"
    a, b, x, y = (new_id() for _ in range(4))
    run(client, path, f"{a} {b}", a, b)
    assert run(client, path, f"{x} {y}", y, x)[1:] == [f"3 {y}", f"2 {x}"]


def test_a_value_that_an_answer_brought_up_must_be_quoted_as_it_is(server, client, path):
    server.say = lambda text: new_id() if text == "make one" else text
    with llmcassette.use(path, bind=UUID):
        ask(client, made := ask(client, "make one", stream=True), stream=True)
    assert run(client, path, "make one", made) == [made, made]
    with pytest.raises(CassetteMiss, match="equal values"):
        run(client, path, "make one", new_id())


def test_recording_again_does_not_hide_a_new_value_of_the_servers(server, client, path):
    server.say = lambda text: new_id() if text == "make one" else text
    for _ in range(2):
        new_run()
        with llmcassette.use(path, bind=UUID, record_mode="all"):
            ask(client, made := ask(client, "make one"))
    assert [each.text for each in llmcassette.load(path)] == [made, made]


@pytest.mark.parametrize("name", ["cassette.json", "folder/"])
@pytest.mark.parametrize("mode", ["new_episodes", "changed", "all"])
@pytest.mark.parametrize("after", [["one {}", "new {}"], ["new {}", "two {}"]])
def test_new_recordings_agree_with_those_that_stay(server, client, tmp_path, name, mode, after):
    path = f"{tmp_path}/{name}"
    for prompts, how in (["one {}", "two {}"], "once"), (after, mode), (after, "none"):
        value = new_id()
        prompts = [each.format(value) for each in prompts]
        assert run(client, path, *prompts, record_mode=how) == prompts
    assert len(server.seen) == (4 if mode == "all" else 3)


def test_a_new_value_that_equals_a_recorded_one_stays_distinct(client, path):
    run(client, path, "today 2026-01-01", bind=DATE)
    run(client, path, "today 2026-01-02", "yesterday 2026-01-01", bind=DATE, record_mode="new_episodes")
    prompts = ["today 2026-05-09", "yesterday 2026-05-08"]
    assert run(client, path, *prompts, bind=DATE) == prompts


@pytest.mark.parametrize("stream", [False, True])
def test_recording_again_with_other_values_leaves_the_file_as_it_is(client, path, stream):
    files = set()
    for folder, mode in ("/tmp/run-1", "once"), ("/tmp/run-2", "all"), ("/tmp/run-3", "changed"):
        prompts = f"{(value := new_id())} in {folder}", f"again {value}"
        run(client, path, *prompts, bind=[UUID, {"tmp": folder}], stream=stream, record_mode=mode)
        files.add(path.read_bytes())
    assert len(files) == 1


def test_verify_looks_past_bound_values(server, client, path):
    for folder, mode in ("/tmp/first", "once"), ("/tmp/second", "verify"):
        prompt, bind = f"{new_id()} {folder}", [UUID, {"tmp": folder}]
        assert run(client, path, prompt, bind=bind, record_mode=mode, judge=lambda *_: False) == [prompt]
    assert len(server.seen) == 2


def test_bound_values_and_secrets_stay_out_of_the_file(client, path):
    for folder in "/home/alice/run-1", "/home/alice/run-2":
        options = {"bind": [UUID, {"tmp": folder}], "filter_sensitive_data": [("<USER>", "alice")]}
        answer = run(client, path, f"alice {folder} {(value := new_id())} {KEY}", **options)[0]
        assert answer.startswith(f"alice {folder} {value} ")
    assert not re.search(f"alice|run-1|{KEY}", path.read_text())


def test_a_named_value_does_not_disguise_a_secret_that_holds_it(server, client, path):
    for _ in range(2):
        options = {"bind": {"kind": "proj", "user": "alice"}, "filter_sensitive_data": [("<MAIL>", "alice@corp.test")]}
        answer = run(client, path, f"alice, alice@corp.test, {KEY}", **options)[0]
        assert answer.startswith("alice, alice@corp.test, ")
    assert not re.search(f"corp.test|{KEY[-12:]}", path.read_text())
    assert len(server.seen) == 1


def test_a_named_value_may_hold_a_secret(server, client, path):
    for port in 5001, 5002:
        link = f"db:{port}/?key={KEY}"
        assert run(client, path, link, bind={"db": link}) == [link]
    assert len(server.seen) == 1
    assert KEY not in path.read_text()


def test_a_filtered_value_does_not_return_to_the_file_through_its_pair(client, path):
    options = {"filter_sensitive_data": [("<TENANT>", tenant := new_id())], "record_mode": "new_episodes"}
    run(client, path, tenant, **options)
    run(client, path, other := new_id(), f"more {other}", stream=True, **options)
    assert len(stored(path)) == 2
    assert tenant not in path.read_text()


def test_an_answer_with_a_named_value_is_a_miss_without_it(server, client, path):
    server.say = lambda _: "/tmp/first"
    run(client, path, "where?", bind={"tmp": "/tmp/first"})
    with pytest.raises(CassetteMiss, match=r"bind=\{'tmp': \.\.\.\}"):
        run(client, path, "where?", bind=None)


def test_a_miss_shows_only_what_is_not_bound(client, path):
    run(client, path, f"read {new_id()} /tmp/first", bind=[UUID, {"tmp": "/tmp/first"}])
    with pytest.raises(CassetteMiss, match=r"\[-read-\]\{\+write\+\}") as miss:
        run(client, path, f"write {new_id()} /tmp/second", bind=[UUID, {"tmp": "/tmp/second"}])
    assert "second" not in str(miss.value)


def test_base64_that_happens_to_hold_a_short_value_is_left_alone(server, path):
    server.routes["/image"] = as_json({"for": "42", "data": (data := "ab/42+cd" * 10)})
    for number in "42", "57":
        with llmcassette.use(path, bind=NUMBER):
            assert httpx.post(f"{server.url}/image", json={"for": number}).json() == {"for": number, "data": data}
    assert len(server.seen) == 1


def test_an_answers_time_stamp_does_not_fix_a_date(server, path):
    for today in "2026-01-01", "2026-03-04":  # the first is in the server's `created_at`
        with llmcassette.use(path, bind=DATE, normalize=False):
            said(server, "/api/chat", "hi", True)
            assert said(server, "/api/chat", today, True) == f"echo: {today}"
    assert len(server.seen) == 2


def test_the_ini_file_may_set_both_options(suite, pytester):
    pytester.makeini("[pytest]\nllmcassette_bind = UUID\nllmcassette_timing = true")
    suite.write(
        test_it="""
        import uuid
        @llmcassette.use
        def test_it(): assert (value := str(uuid.uuid4())) in get(value)
        """
    )
    suite.run(passed=1)
    suite.run(passed=1)
    assert '"delays"' in (suite.cassettes / suite.files()[0]).read_text()


def test_bind_outranks_ignore(client, path):
    run(client, path, new_id(), ignore=[UUID])
    assert run(client, path, value := new_id(), ignore=[UUID]) == [value]


@pytest.mark.parametrize(
    ("bind", "message"),
    [
        ("UUID", "not a str: pass re.compile"),
        ({"tmp": ""}, "needs this run's value"),
        ({"tmp": None}, "needs this run's value"),
        ({"a b": "x"}, "a name consists of"),
        ({"a": "same", "b": "same"}, "have the same value"),
    ],
)
def test_a_bad_value_is_named(path, bind, message):
    with pytest.raises(CassetteError, match=message):
        llmcassette.use(path, bind=bind)


def test_a_number_within_a_decimal_is_not_the_bound_one(client, path):
    for number in (42, 43):
        with llmcassette.use(path, bind={"n": number}):
            assert ask(client, f"order {number} costs 42.50 or 3.42") == f"echo: order {number} costs 42.50 or 3.42"


def test_an_attempt_that_a_fault_cuts_binds_nothing(client, path):
    with llmcassette.use(path):
        ask(client, str(uuid.uuid4()), stream=True)
    with llmcassette.use(path, bind=[UUID], faults={1: llmcassette.steps.disconnect(after=2)}):
        with pytest.raises(Exception, match=r"(?i)connection"):
            ask(client, str(uuid.uuid4()), stream=True)
        assert ask(client, again := str(uuid.uuid4()), stream=True) == f"echo: {again}"


def test_the_retry_of_a_cut_live_answer_gets_its_own_value(server, client, path):
    for _ in range(2):
        with llmcassette.use(path, bind=[UUID], faults={1: llmcassette.steps.disconnect(after=1)}):
            with pytest.raises(Exception, match=r"(?i)connection"):
                ask(client, new_id(), stream=True)
            assert ask(client, again := new_id(), stream=True) == f"echo: {again}"
    assert len(server.seen) == 1


def test_all_leaves_a_conversation_as_it_is_whose_first_try_is_cut(server, client, path):
    files = set()
    for mode in "once", "all", "none":
        with llmcassette.use(path, record_mode=mode, bind=[UUID], faults={1: llmcassette.steps.disconnect(after=1)}):
            with pytest.raises(Exception, match=r"(?i)connection"):
                ask(client, new_id(), stream=True)
            assert ask(client, again := new_id(), stream=True) == f"echo: {again}"
            assert ask(client, f"and {again}") == f"echo: and {again}"
        files.add(path.read_bytes())
    assert (len(files), len(server.seen)) == (1, 4)


def test_the_other_form_of_a_timed_answer_is_as_late(server, client, path):
    server.say = lambda text: threading.Event().wait(0.2) or text
    with llmcassette.use(path, timing=True):
        ask(client, "a")
    with llmcassette.use(path, timing=True, ignore=["stream"]):
        with pytest.raises(openai.APITimeoutError):
            ask(client.with_options(max_retries=0), "a", stream=True, timeout=0.05)
        assert ask(client, "a", stream=True) == "a"
