"""Which requests ask a model, as scripts, faults, budgets and mode `verify` see it through the real SDKs."""

import json

import anthropic
import httpx
import openai
import pytest
from fake import as_json, as_sse, event
from google import genai
from helpers import KEY, ask, user

import llmcassette
from llmcassette import CassetteError, CassetteMiss, steps

pytestmark = pytest.mark.recent_clients
HI = {"model": "m", "messages": user("Hi")}
SAID = [{"type": "user.message", "content": [{"type": "text", "text": "Hi"}]}]
QUESTIONS = [{"type": "choice", "name": "mood", "instructions": "Which?", "choices": [{"value": "sad"}]}]


class Clients:
    def __init__(self, url):
        self.url = url
        self.openai = openai.OpenAI(api_key=KEY, base_url=f"{url}/v1", max_retries=0)
        self.anthropic = anthropic.Anthropic(api_key="k", base_url=url, max_retries=0)
        self.google = genai.Client(api_key="k", http_options={"base_url": url})

    def vertex(self):
        return anthropic.AnthropicVertex(region="r", project_id="p", access_token="t", base_url=self.url, max_retries=0)

    def google_cloud(self):
        self.google = genai.Client(vertexai=True, api_key="k", http_options={"base_url": self.url})
        return self.google

    def bedrock(self):
        return anthropic.AnthropicBedrock(api_key="k", aws_region="r", base_url=self.url, max_retries=0)


@pytest.fixture
def sdk(server):
    return Clients(server.url)


def decide(sdk):
    return sdk.openai.decisions.create(model="m", input="It is late.", questions=QUESTIONS)


def decide_at_google(sdk):
    questions = {"late": {"type": "noul", "instructions": "Is it late?"}}
    return sdk.google.decisions.create(model="m", input="It is late.", questions=questions)


UNSCRIPTABLE = {
    "decision": decide,
    "decision at Google": decide_at_google,
    "token count": lambda sdk: sdk.openai.responses.input_tokens.count(input="Hi"),
    "token count on Vertex": lambda sdk: sdk.vertex().messages.count_tokens(**HI),
    "token count on Bedrock": lambda sdk: sdk.bedrock().messages.count_tokens(**HI),
    "compaction": lambda sdk: sdk.openai.responses.compact(model="m", input="Hi"),
    "video": lambda sdk: sdk.openai.videos.create(prompt="A cat"),
    "video at Google": lambda sdk: sdk.google_cloud().models.generate_videos(model="veo", source={"prompt": "A cat"}),
    "agent session with input": lambda sdk: sdk.openai.beta.agents.sessions.create(agent_id="a", input="Hi"),
    "session's events": lambda sdk: sdk.anthropic.beta.sessions.events.send("s", events=SAID),
}
HOUSEKEEPING = {
    "/v1/containers": lambda sdk: sdk.openai.containers.create(name="c"),
    "/v1/realtime/client_secrets": lambda sdk: sdk.openai.realtime.client_secrets.create(),
    "/v1/responses/r/cancel": lambda sdk: sdk.openai.responses.cancel("r"),
    "/v1/responses/r": lambda sdk: sdk.openai.responses.retrieve("r"),
    "/v1/agents/sessions": lambda sdk: sdk.openai.beta.agents.sessions.create(agent_id="a"),
    "/v1/agents": lambda sdk: sdk.anthropic.beta.agents.create(model="m", name="a"),
    "/v1/sessions": lambda sdk: sdk.anthropic.beta.sessions.create(agent="a", environment_id="e"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", UNSCRIPTABLE)
def test_a_script_neither_lets_these_model_calls_out_nor_gives_them_a_chats_reply(server, sdk, name):
    with pytest.raises(CassetteMiss, match="cannot be scripted"), llmcassette.script("Hi", ignore_localhost=True):
        UNSCRIPTABLE[name](sdk)
    assert not server.seen


@pytest.mark.parametrize("route", HOUSEKEEPING)
def test_housekeeping_takes_no_fault_and_no_budget_and_is_not_verified(server, sdk, path, route):
    server.routes[route] = as_json({"id": "made"})
    for mode in "once", "verify":
        with llmcassette.use(path, record_mode=mode, max_calls=1, faults={1: steps.error(429)}):
            HOUSEKEEPING[route](sdk)
            with pytest.raises(openai.RateLimitError):
                ask(sdk.openai, "Hi")
            ask(sdk.openai, "Hi")
    assert [seen.path.partition("?")[0] for seen in server.seen] == [route, *["/v1/chat/completions"] * 2]


def test_a_batch_counts_in_a_budget(server, sdk, path):
    with pytest.raises(CassetteMiss, match="max_calls=0"), llmcassette.use(path, max_calls=0):
        sdk.openai.batches.create(completion_window="24h", endpoint="/v1/responses", input_file_id="f")
    assert not server.seen


@pytest.mark.parametrize(
    ("route", "reason"),
    [
        ("/v1/oracles", "is not known"),
        ("/v1/responses/foresee", "is not known"),
        ("/v1/agents/a/foresee", "is not known"),
        ("/v1/videos", "changes what the provider stores"),
        ("/v1/threads/t/runs", "changes what the provider stores"),
    ],
)
def test_a_post_that_is_not_safe_to_repeat_takes_a_fault_and_is_unchecked(path, route, reason):
    sent = []
    offline = httpx.Client(
        transport=httpx.MockTransport(lambda each: sent.append(each) or httpx.Response(200, json={}))
    )
    url = f"https://api.openai.com{route}"
    with llmcassette.use(path, faults={1: steps.error(429)}):
        assert [offline.post(url, json={}).status_code for _ in range(2)] == [429, 200]
    with pytest.raises(CassetteError, match=reason), llmcassette.use(path, record_mode="verify"):
        offline.post(url, json={})
    assert len(sent) == 1


@pytest.mark.parametrize("route", ["/v1/decisions", "/v1/videos", "/v1/sessions", "/v1/sessions/s/events"])
def test_another_services_path_alone_makes_no_model_call(server, route):
    with llmcassette.script(ignore_localhost=True):
        httpx.post(server.url + route, json={"user": "bob"})
    assert len(server.seen) == 1


def decision(choice, confidence):
    answer = {"type": "choice", "name": "mood", "choice": choice, "confidence": confidence}
    answer["probabilities"] = [{"value": choice, "probability": confidence}]
    return as_json({"answers": [answer], "model": "m", "usage": {"input_tokens": 9, "output_tokens": 1}})


def test_a_decision_has_text_and_tokens_and_only_another_choice_is_a_change(server, sdk, path):
    server.routes["/v1/decisions"] = [decision("sad", 0.9), decision("sad", 0.8), decision("glad", 0.9)]
    for mode in "once", "verify":
        with llmcassette.use(path, record_mode=mode) as cassette:
            decide(sdk)
        assert (json.loads(cassette.calls[0].text), cassette.usage.total_tokens) == ({"mood": "sad"}, 10)
    with pytest.raises(CassetteError, match="is changed"), llmcassette.use(path, record_mode="verify"):
        decide(sdk)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", ["v1", "v1beta"])
def test_googles_decisions_have_text_and_tokens(server, sdk, path, version):
    answers = {"late": {"type": "noul", "noul": 0.75, "confidence": 0.5}}
    usage = {"total_input_tokens": 9, "total_output_tokens": 1}
    server.routes[f"/{version}/decisions"] = as_json({"answers": answers, "usage": usage})
    sdk.google = genai.Client(api_key="k", http_options={"base_url": server.url, "api_version": version})
    with llmcassette.use(path) as cassette:
        decide_at_google(sdk)
    assert (json.loads(cassette.calls[0].text), cassette.usage.total_tokens) == ({"late": 0.75}, 10)


def step(kind, tokens, model=None):
    return {"type": kind, "model": model, "input_tokens": tokens, "cache_read_input_tokens": 1, "output_tokens": 2}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("iterations", "expected"),
    [
        ([step("message", 4), step("message", 6)], (10, 5)),
        ([step("compaction", 100), step("compaction", 200), step("message", 10)], (312, 9)),
        ([step("message", 4), step("advisor_message", 100, "big"), step("message", 6)], (111, 7)),
        ([step("message", 100, "first"), step("message", 4, "m"), step("fallback_message", 6, "m")], (111, 7)),
    ],
)
def test_iterations_that_anthropics_totals_leave_out_are_counted(server, sdk, path, iterations, expected, stream):
    usage = {"input_tokens": 10, "output_tokens": 5, "iterations": iterations}
    whole = {"id": "msg_1", "type": "message", "content": [], "stop_reason": "end_turn", "usage": usage}
    chunks = [{"type": "message_start", "message": whole}, {"type": "message_delta", "delta": {}, "usage": usage}]
    server.routes["/v1/messages"] = as_sse([event(each, each["type"]) for each in chunks]) if stream else as_json(whole)
    with llmcassette.use(path) as cassette:
        list(sdk.anthropic.beta.messages.create(max_tokens=9, stream=stream, **HI))
    assert (cassette.usage.input_tokens, cassette.usage.output_tokens) == expected


def test_compaction_spends_tokens_and_a_token_count_does_not(server, sdk, path):
    usage = {"input_tokens": 9, "output_tokens": 1}
    server.routes["/v1/responses/compact"] = as_json({"object": "response.compaction", "output": [], "usage": usage})
    server.routes["/v1/responses/input_tokens"] = as_json({"object": "response.input_tokens", "input_tokens": 500})
    with llmcassette.use(path) as cassette:
        UNSCRIPTABLE["compaction"](sdk)
        UNSCRIPTABLE["token count"](sdk)
    assert cassette.usage.total_tokens == 10
