"""The fake server gives fresh ids and times in every answer."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fake import as_sse, event
from helpers import PATIENCE, TOOLS, ask, recent, round_trip, stored, texts, user

import llmcassette


def tool_loop(client):
    def turn(messages):
        return list(client.chat.completions.create(model="m", messages=messages, tools=TOOLS, stream=True))

    call_id = turn(user("weather?"))[0].choices[0].delta.tool_calls[0].id
    call = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": call_id, "content": f"rain, for {call_id}"}
    turn([*user("weather?"), {"role": "assistant", "tool_calls": [call]}, result, *user("so?")])


def chain(client, prompts="abcd"):
    previous = None
    for prompt in prompts:
        previous = client.responses.create(model="m", input=prompt, previous_response_id=previous).id


def pool(client):
    with ThreadPoolExecutor(6) as workers:
        list(workers.map(lambda n: ask(client, f"question {n % 20}"), random.sample(range(24), 24)))


def contents(tmp_path):
    return {file.relative_to(tmp_path): file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}


@pytest.mark.parametrize("name", ["file.json", "folder/"])
@pytest.mark.parametrize("scenario", [tool_loop, recent(chain), pool])
def test_the_same_answers_leave_the_bytes_as_they_were(server, client, tmp_path, scenario, name):
    versions = []
    for mode in ("once", "all", "all", "none"):
        with llmcassette.use(f"{tmp_path}/{name}", record_mode=mode):
            scenario(client)
        versions.append(contents(tmp_path))
    assert all(version == versions[0] for version in versions)
    assert len(server.seen) == 3 * len(llmcassette.load(tmp_path / name))


def at_once(client):
    with ThreadPoolExecutor(6) as workers:
        list(workers.map(lambda n: ask(client, f"question {n % 5}"), random.sample(range(6), 6)))


def test_a_call_that_ended_before_another_began_is_stored_before_it(server, client, path):
    begun, done = threading.Event(), threading.Event()
    server.say = lambda text: str(text == "long" and (begun.set() or done.wait(PATIENCE)))
    steps = ["search the web", "read", "draft a reply", "send"]
    with llmcassette.use(path), ThreadPoolExecutor(1) as beside:
        beside.submit(ask, client, "long")
        assert begun.wait(PATIENCE)
        for step in steps:
            ask(client, step)
        done.set()
    asked = [each.request.body["messages"][0]["content"] for each in llmcassette.load(path)]
    assert [each for each in asked if each != "long"] == steps and len(asked) == 5


@pytest.mark.parametrize("scenario", [tool_loop, at_once])
def test_even_a_recording_from_scratch_is_the_same(server, client, tmp_path, scenario):
    together = threading.Barrier(6 if scenario is at_once else 1, timeout=PATIENCE)

    def say(text):
        together.wait()  # only calls that overlap are sorted
        return f"echo: {text}"

    server.say = say
    for name in "ab":
        with llmcassette.use(tmp_path / name):
            scenario(client)
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()


@pytest.mark.parametrize(("scenario", "prompt", "count"), [(pool, "question 7", 1), recent(chain, "c", 2)])
def test_one_changed_answer_changes_that_recording_and_those_that_quote_it(
    server, client, path, scenario, prompt, count
):
    with llmcassette.use(path):
        scenario(client)
    before = stored(path)
    server.say = lambda text: "changed" if text == prompt else f"echo: {text}"
    for mode in ("all", "none"):
        with llmcassette.use(path, record_mode=mode):
            scenario(client)
    assert sum(old != new for old, new in zip(before, stored(path), strict=True)) == count
    assert texts(path).count("changed") == 1


def test_equal_requests_that_swap_answers_are_a_change(server, client, path):
    for order in ("12", "21"):
        server.say = lambda _, answers=iter(order): next(answers)  # noqa: B008
        with llmcassette.use(path, record_mode="all"):
            ask(client, "a"), ask(client, "a")
        assert texts(path) == list(order)


@pytest.mark.recent_clients
def test_a_replayed_chain_is_continued_live_with_the_servers_own_id(server, client, path):
    with llmcassette.use(path):
        real = client.responses.create(model="m", input="a").id
    with llmcassette.use(path, record_mode="new_episodes"):
        chain(client, "ab")
    assert server.seen[-1].json["previous_response_id"] == real
    with llmcassette.use(path, record_mode="none"):
        chain(client, "ab")
    assert len(server.seen) == 2


@pytest.mark.parametrize("name", ["file.json", "folder/"])
def test_equal_requests_keep_their_new_order(server, client, tmp_path, name):
    overlap = threading.Barrier(2, timeout=PATIENCE)

    def say(text):
        if text == "beside" or len(unsaid) == len(answers):
            overlap.wait()  # the other thread's call and the first poll
        return unsaid.pop(0) if text == "poll" else "-"

    server.say = say
    for answers in ("pd", "ppd", "pfd", "dp"):
        unsaid = list(answers)
        with llmcassette.use(f"{tmp_path}/{name}", record_mode="all"), ThreadPoolExecutor(1) as workers:
            workers.submit(ask, client, "beside")
            for _ in answers:
                ask(client, "poll")
        with llmcassette.use(f"{tmp_path}/{name}"):
            assert "".join(ask(client, "poll") for _ in answers) == answers


def test_a_new_filter_reaches_a_field_that_is_ignored(client, path):
    for options in ({}, {"record_mode": "all", "filter_post_data_parameters": ["user"]}):
        with llmcassette.use(path, ignore=["user"], **options):
            ask(client, "a", user="me@example.com")
    assert "example.com" not in path.read_text()


@pytest.mark.parametrize("call_id", ["weather", "aB3dE6gH9"])
def test_unusual_tool_call_ids_replay(server, client, path, call_id):
    call = {"index": 0, "id": call_id, "function": {"name": "weather"}}
    server.routes["/v1/chat/completions"] = as_sse([event({"choices": [{"delta": {"tool_calls": [call]}}]})])
    round_trip(server, path, lambda: tool_loop(client))
