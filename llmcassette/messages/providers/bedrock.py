"""Amazon Bedrock's runtime API. boto3 has no response classes, so labels name the service's shapes."""

from collections.abc import Iterator
from typing import Any

from ..json_paths import first, objects, strings
from . import anthropic, openai
from .base import Endpoint, Part, Provider, Spellings, tool_call

_SHAPES = "bedrock-runtime."
_METRICS = "amazon-bedrock-invocationMetrics"
_OTHER_INPUT_TOKENS = (
    *("usage.inputTokens", "metadata.usage.inputTokens", "usage.prompt_tokens"),
    *("inputTextTokenCount", "prompt_token_count"),
)
_OTHER_OUTPUT_TOKENS = (
    *("usage.outputTokens", "metadata.usage.outputTokens", "usage.completion_tokens"),
    *("results.0.tokenCount", "generation_token_count"),
)
_CACHED = ("usage.cacheReadInputTokens", "usage.cacheWriteInputTokens")
_TEXTS = ("completion", "generation", "outputText", "results.*.outputText", "outputs.*.text", "generations.*.text")
_KEYS: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), ("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK")
)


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
    yield from openai.choice_parts(data)
    for text in strings(data, *_TEXTS, "text"):
        yield Part("text", text)


_ENDPOINTS = (
    Endpoint(
        "/model/.+/converse(?:-stream)?",
        ("messages", "promptVariables"),
        ("output.message", "stopReason", "usage", "contentBlockIndex"),
        label=f"{_SHAPES}ConverseResponse",
        chunk_label=_event_shape,
        parts=_converse_parts,
        input_tokens=("usage.inputTokens", *(f"+{path}" for path in _CACHED)),
        output_tokens=("usage.outputTokens",),
        tool_call_ids=("output.message.content.*.toolUse.toolUseId", "start.toolUse.toolUseId"),
        constants={"metrics.latencyMs": 1000, "p": ""},  # "p" is padding of random length
        server_ids=(
            "output.message.content.*.reasoningContent.reasoningText.signature",
            "output.message.content.*.reasoningContent.redactedContent",
            "delta.reasoningContent.signature",
            "delta.reasoningContent.redactedContent",
        ),
        incidental=(
            *(*_CACHED, "usage.cacheReadInputTokenCount", "usage.cacheWriteInputTokenCount"),
            *("usage.cacheDetails", "usage.inputTokens", "usage.totalTokens"),
        ),
        spellings=Spellings(defaults={"toolConfig.toolChoice": {"auto": {}}, "inferenceConfig": {}, "system": []}),
        request_tool_ids=anthropic.REQUEST_TOOL_IDS,
    ),
    Endpoint(
        "/model/.+/invoke(?:-with-response-stream)?",
        ("messages", "prompt", "inputText", "texts input_type", "taskType", "text_prompts"),
        (*_TEXTS, _METRICS, "usage", "content.*.type", "message.usage", "choices", "embedding", "embeddings", "images"),
        label=lambda data, event: anthropic.label(data, event) or f"{_SHAPES}InvokeModelResponse",
        chunk_label=lambda data, event: anthropic.label(data, event) or f"{_SHAPES}PayloadPart",
        parts=_invoke_parts,
        input_tokens=(f"{_METRICS}.inputTokenCount", *anthropic.INPUT_TOKENS, *_OTHER_INPUT_TOKENS),
        output_tokens=(f"{_METRICS}.outputTokenCount", *anthropic.OUTPUT_TOKENS, *_OTHER_OUTPUT_TOKENS),
        ids=anthropic.IDS,
        tool_call_ids=anthropic.TOOL_CALL_IDS,
        constants={f"{_METRICS}.invocationLatency": 1000, f"{_METRICS}.firstByteLatency": 500},
        server_ids=anthropic.SIGNATURES,
        incidental=(
            *anthropic.CACHE_COUNTS,
            *(f"{_METRICS}.{name}TokenCount" for name in ("input", "cacheReadInput", "cacheWriteInput")),
        ),
        spellings=anthropic.SPELLINGS,
        request_tool_ids=anthropic.REQUEST_TOOL_IDS,
    ),
)

PROVIDER = Provider(
    _ENDPOINTS,
    lambda _, message: {"message": message},
    error_headers={"x-amzn-errortype": "ValidationException"},
    passing_errors=("bearer token has expired", "authentication failed"),
    passing_cloud_errors=(
        "(?:UnrecognizedClient|ExpiredToken|InvalidSignature|IncompleteSignature|MissingAuthenticationToken)(?:Exception)?",
        "InvalidClientTokenId|InvalidAccessKeyId|InvalidToken|SignatureDoesNotMatch|RequestExpired|RequestTimeTooSkewed",
        "Throttling|(?:Throttling|Throttled|RequestThrottled|TooManyRequests|ProvisionedThroughputExceeded)Exception",
        "RequestLimitExceeded|(?:ServiceUnavailable|InternalServer|Model(?:NotReady|Timeout|StreamError))Exception",
        "ServiceQuotaExceededException|InternalStreamFailure",
    ),
    hosts=dict.fromkeys(("bedrock*.amazonaws.com", "bedrock*.api.aws", "runtime.sagemaker.*.amazonaws.com"), ""),
    model_in_path=("/model/(.*)/",),
    key_variables=_KEYS,
    key_variables_by_url={
        "/model/.+/count-tokens$|/guardrail/.+/apply$|/agentAliases/|/knowledgebases/|/retrieveAndGenerate": _KEYS,
        "/endpoints/[^/]+/(?:async-)?invocations": _KEYS,
    },
    profile_variables=("AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"),
    profile_files={"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"},
    keys_on_import=True,
    key_shapes=(
        r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])",
        r"ABSK(?:QmVkcm9ja[A-Za-z0-9+/]{20,}+|[A-Za-z0-9+/]{100,}+)=*+",
        r"bedrock-api-key-[A-Za-z0-9+/]{40,}+=*+",
    ),
    indexes=("contentBlockIndex",),
    argument_headers=("x-amzn?-.*", "graphidentifier|instance-id|response-?content-?type|versionlabel|staging"),
    incidental_headers=(
        "x-amz-(?:decoded-content-length|trailer|te|region-set|account-id|api-version)|x-amzn-query-mode",
        "x-amzn-(?:bedrock-agentcore-runtime-session|sagemaker-inference)-id",  # made up anew unless they are given
    ),
    response_headers=("x-amzn?-(?!cf-|crc32|checksum|apigw-|remapped-|trace-id|ir-id|rid|.*-invocation-latency).*",),
    request_id_headers=("x-amzn-request-?id", "x-amz-(?:request-id|id-2)"),
    own_response_headers=(
        "cache-control|expires|content-language|description|id|kmskeyarn|processing-status|event-time|created-(?:at|by)",
        "(?:application|domain|configuration-profile)-id|configuration-version|version-?(?:label|number)|next-poll-.*",
        "x-assetname|x-packageversion(?:revision)?",
    ),
    checksum_headers=("x-amz-checksum.*",),
    tool_names=("toolConfig.tools.*.toolSpec.name",),
    tool_call_fields=("toolUse",),
    tool_result_fields=("toolResult",),
    finish_reasons=("stopReason",),
    bookkeeping=(
        r"(.*\.)?(contentBlockIndex|invocationMetrics|toolUseId|modelOutput)|amazon-bedrock-invocationMetrics|metrics",
    ),
)
