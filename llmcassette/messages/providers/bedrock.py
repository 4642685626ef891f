"""Amazon Bedrock's runtime API. boto3 has no response classes, so labels name the service's shapes."""

from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects, strings
from . import anthropic
from .base import Endpoint, Part, Provider, tool_call

_SHAPES = "bedrock-runtime."
_METRICS = "amazon-bedrock-invocationMetrics"
_OTHER_INPUT_TOKENS = ("usage.inputTokens", "inputTextTokenCount", "prompt_token_count")
_OTHER_OUTPUT_TOKENS = ("usage.outputTokens", "results.0.tokenCount", "generation_token_count")


def _converse_parts(data: Any) -> Iterator[Part]:
    for block in objects(data, "output.message.content.*"):
        yield Part("text", block.get("text"))
        yield Part("reasoning", first(block, "reasoningContent.reasoningText.text"))
        for call in objects(block, "toolUse"):
            yield from tool_call(call.get("name"), call.get("input"), object())
    slot = first(data, "contentBlockIndex")
    if slot is not None:
        yield Part("text", first(data, "delta.text"))
        yield Part("reasoning", first(data, "delta.reasoningContent.text"))
        yield from tool_call(first(data, "start.toolUse.name"), first(data, "delta.toolUse.input"), slot)


def _event_shape(_data: Any, event: str | None) -> str | None:
    name = "ConverseStreamMetadata" if event == "metadata" else event
    return name and f"{_SHAPES}{name[0].upper()}{name[1:]}Event"


def _invoke_parts(data: Any) -> Iterator[Part]:
    """InvokeModel passes on each model's own format."""
    yield from anthropic.parts(data)
    for converse_like in (data, first(data, "contentBlockStart", "contentBlockDelta")):
        yield from _converse_parts(converse_like)
    for text in strings(data, "completion", "generation", "outputText", "results.*.outputText", "outputs.*.text"):
        yield Part("text", text)


_ENDPOINTS = (
    Endpoint(
        "/model/.+/converse(?:-stream)?",
        label=f"{_SHAPES}ConverseResponse",
        chunk_label=_event_shape,
        parts=_converse_parts,
        input_tokens=("usage.inputTokens",),
        output_tokens=("usage.outputTokens",),
        tool_call_ids=("output.message.content.*.toolUse.toolUseId", "start.toolUse.toolUseId"),
        constants={"metrics.latencyMs": 0, "p": ""},  # "p" is padding of random length
        server_ids=(
            "output.message.content.*.reasoningContent.reasoningText.signature",
            "delta.reasoningContent.signature",
        ),
        request_tool_ids=anthropic.REQUEST_TOOL_IDS,
    ),
    Endpoint(
        "/model/.+/invoke(?:-with-response-stream)?",
        label=lambda data, event: anthropic.label(data, event) or f"{_SHAPES}InvokeModelResponse",
        chunk_label=lambda data, event: anthropic.label(data, event) or f"{_SHAPES}PayloadPart",
        parts=_invoke_parts,
        input_tokens=(f"{_METRICS}.inputTokenCount", *anthropic.INPUT_TOKENS, *_OTHER_INPUT_TOKENS),
        output_tokens=(f"{_METRICS}.outputTokenCount", *anthropic.OUTPUT_TOKENS, *_OTHER_OUTPUT_TOKENS),
        ids=anthropic.IDS,
        tool_call_ids=anthropic.TOOL_CALL_IDS,
        constants={f"{_METRICS}.invocationLatency": 0, f"{_METRICS}.firstByteLatency": 0},
        server_ids=anthropic.SIGNATURES,
        request_tool_ids=anthropic.REQUEST_TOOL_IDS,
    ),
)

PROVIDER = Provider(
    _ENDPOINTS,
    lambda _, message: {"message": message},
    error_headers={"x-amzn-errortype": "ValidationException"},
    hosts=dict.fromkeys(("bedrock*.amazonaws.com", "bedrock*.api.aws", "runtime.sagemaker.*.amazonaws.com"), ""),
    model_in_path=("/model/(.*)/",),
    key_variables=dict.fromkeys(
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), ("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK")
    ),
    profile_variables=("AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
    profile_files={"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"},
    keys_on_import=True,
    key_shapes=(
        r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])",
        r"ABSK(?:QmVkcm9ja[A-Za-z0-9+/]{20,}+|[A-Za-z0-9+/]{100,}+)=*+",
        r"bedrock-api-key-[A-Za-z0-9+/]{40,}+=*+",
    ),
    indexes=("contentBlockIndex",),
    response_headers=("x-amzn-(?:errortype|bedrock-content-type|bedrock-.*-token-count)",),
    tool_names=("toolConfig.tools.*.toolSpec.name",),
    tool_call_fields=("toolUse",),
    tool_result_fields=("toolResult",),
    finish_reasons=("stopReason",),
    bookkeeping=(
        r"(.*\.)?(contentBlockIndex|invocationMetrics|toolUseId|modelOutput)|amazon-bedrock-invocationMetrics|metrics",
    ),
)
