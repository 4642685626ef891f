"""Amazon Bedrock's runtime API. boto3 has no response classes, so labels name the service's shapes."""

from collections.abc import Iterator

from ..json_paths import first, objects, strings
from ..json_text import Json, JsonObject
from . import anthropic, cohere, openai, openai_chat
from .base import Endpoint, Part, Provider, Spellings, empty, tool_call
from .concerns import (
    Credentials,
    Display,
    ErrorShape,
    Failures,
    Fields,
    HeaderRules,
    Keys,
    KeyVariables,
    Login,
    LoginFile,
)
from .forms import (
    AnswerShapes,
    Draft,
    Event,
    Inexpressible,
    Vector,
    argument_pieces,
    merge,
    parsed_arguments,
    without,
    words,
)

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
_KEYS: KeyVariables = dict.fromkeys(
    ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), ("AWS_ACCESS_KEY_ID", "AWS_BEARER_TOKEN_BEDROCK")
)


def _converse_parts(data: Json) -> Iterator[Part]:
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


def _event_shape(_data: Json, event: str | None) -> str | None:
    name = "ConverseStreamMetadata" if event == "metadata" else event
    return name and f"{_SHAPES}{name[0].upper()}{name[1:]}Event"


def _invoke_parts(data: Json) -> Iterator[Part]:
    """InvokeModel passes on each model's own format."""
    yield from anthropic.parts(data)
    for converse_like in (data, first(data, "contentBlockStart", "contentBlockDelta")):
        yield from _converse_parts(converse_like)
    yield from openai.choice_parts(data)
    for text in strings(data, *_TEXTS, "text"):
        yield Part("text", text)


def _compose(draft: Draft, _body: JsonObject) -> JsonObject:
    content: list[JsonObject] = []
    if draft.reasoning:
        content.append({"reasoningContent": {"reasoningText": {"text": draft.reasoning, "signature": draft.id}}})
    if draft.text or not draft.tool_calls:
        content.append({"text": draft.text})
    for call in draft.tool_calls:
        content.append({"toolUse": {"toolUseId": f"tooluse_{call.id}", "name": call.name, "input": call.value}})
    return {
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": draft.reason("end_turn", "tool_use", "max_tokens", "content_filtered"),
        "usage": draft.usage("inputTokens", "outputTokens", "totalTokens"),
        "metrics": {"latencyMs": 1},
    }


def _assemble(events: list[Event]) -> JsonObject:
    whole: JsonObject = {}
    blocks: dict[int, JsonObject] = {}
    for name, data in events:
        if name in ("messageStop", "metadata"):
            whole |= without(data, "p")
        elif piece := first(data, "start", "delta"):
            if "citation" in piece:
                piece = {"citations": [piece["citation"]]}
            elif "reasoningContent" in piece and "redactedContent" not in piece["reasoningContent"]:
                piece = {"reasoningContent": {"reasoningText": piece["reasoningContent"]}}
            elif isinstance(piece.get("toolResult"), list):
                piece = {"toolResult": {"content": piece["toolResult"]}}
            merge(blocks.setdefault(data["contentBlockIndex"], {}), piece, ("text", "input", "citations", "content"))
    for block in blocks.values():
        if "toolUse" in block:
            block["toolUse"]["input"] = parsed_arguments(block["toolUse"].get("input", ""))
        if "citations" in block:
            block["citationsContent"] = {
                "content": [{"text": block.pop("text", "")}],
                "citations": block.pop("citations"),
            }
    return {"output": {"message": {"role": "assistant", "content": [*blocks.values()]}}} | whole


def _split(whole: JsonObject, _body: JsonObject) -> list[Event]:
    message = whole["output"]["message"]
    events: list[Event] = [("messageStart", {"role": message["role"]})]
    for index, block in enumerate(message["content"]):
        place, (start, deltas) = {"contentBlockIndex": index}, _block_in_pieces(block)
        events += [("contentBlockStart", place | {"start": start})] if start else []
        events += [("contentBlockDelta", place | {"delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", place))
    stop = {name: whole[name] for name in ("stopReason", "additionalModelResponseFields") if name in whole}
    return [*events, ("messageStop", stop), ("metadata", without(whole, "output", *stop))]


def _block_in_pieces(block: JsonObject) -> tuple[JsonObject | None, list[JsonObject]]:
    """What starts a block, if anything does, and the deltas that fill it."""
    if call := block.get("toolUse"):
        deltas = [{"toolUse": {"input": piece}} for piece in argument_pieces(call["input"])]
        return {"toolUse": without(call, "input")}, deltas
    if result := block.get("toolResult"):
        return {"toolResult": without(result, "content")}, [{"toolResult": result["content"]}]
    if thought := first(block, "reasoningContent.reasoningText"):
        pieces = [*({"text": word} for word in words(thought["text"])), without(thought, "text")]
        return None, [{"reasoningContent": piece} for piece in pieces if piece]
    if texts := [*strings(block, "text", "citationsContent.content.*.text")]:
        citations: list[JsonObject] = [{"citation": each} for each in objects(block, "citationsContent.citations.*")]
        return None, [*({"text": word} for word in words("".join(texts)) or [""]), *citations]
    return None, [block]


def _assemble_invoked(events: list[Event]) -> JsonObject:
    chunks = [without(data, _METRICS) for _, data in events]
    if "messageStart" in chunks[0]:  # Nova wraps each event of Converse in its name
        return _assemble([event for chunk in chunks for event in chunk.items()])
    if chunks[0].get("type") == "message_start":
        return anthropic.FORMS.assemble([(None, chunk) for chunk in chunks])
    if first(chunks, "0.choices.0.delta") is not None:
        return openai_chat.CHAT.assemble([(None, chunk) for chunk in chunks])
    if not chunks[0].keys() & {"completion", "generation", "outputText", "outputs"}:
        raise Inexpressible("the two forms of this model's answers are not known")
    whole: JsonObject = {}
    for _, chunk in events:  # with the metrics, as some of these count no tokens themselves
        merge(whole, chunk, ("completion", "generation", "outputText", "outputs"))
    if outputs := whole.get("outputs"):
        whole["outputs"] = [outputs[-1] | {"text": "".join(strings(outputs, "*.text"))}]
    if "outputText" not in whole:
        return whole
    result = {"tokenCount": whole.get("totalOutputTextTokenCount"), "outputText": whole["outputText"]}
    result["completionReason"] = whole.get("completionReason")
    return {"inputTextTokenCount": whole.get("inputTextTokenCount"), "results": [result]}


def _split_invoked(whole: JsonObject, body: JsonObject) -> list[Event]:
    if first(whole, "output.message"):
        chunks = [{str(name): data} for name, data in _split(whole, body)]
    elif whole.get("type") == "message":
        chunks = [data for _, data in anthropic.FORMS.split(whole, body)]
    elif first(whole, "choices.0.message"):
        chunks = [data for _, data in openai_chat.CHAT.split(whole, {"stream_options": {"include_usage": True}})]
    elif result := first(whole, "results.0"):
        counts = {"index": 0, "totalOutputTextTokenCount": result["tokenCount"]}
        chunks = [without(whole, "results") | without(result, "tokenCount") | counts]
    elif whole.keys() & {"completion", "generation", "outputs"}:
        chunks = [whole]
    else:
        raise Inexpressible("the two forms of this model's answers are not known")
    return [("chunk", chunk) for chunk in chunks]


def _compose_invoked(draft: Draft, body: JsonObject) -> JsonObject:
    if "anthropic_version" not in body or not anthropic.FORMS.compose:
        raise Inexpressible("of the models behind InvokeModel, replies can be scripted only for Anthropic's")
    return anthropic.FORMS.compose(draft, body)


def _embed(body: JsonObject, model: str, vector: Vector) -> JsonObject | None:
    if "texts" in body:
        return cohere.embed(body, model, vector)
    if "embed" not in model or "inputText" not in body:
        return None
    size = first(body, "dimensions", "embeddingConfig.outputEmbeddingLength") or (1536 if "text-v1" in model else 1024)
    return {"embedding": vector(body["inputText"], size), "inputTextTokenCount": len(body["inputText"]) // 4 + 1}


_ENDPOINTS = (
    Endpoint(
        "/model/.+/converse(?:-stream)?",
        ("messages", "promptVariables"),
        ("output.message", "stopReason", "usage", "contentBlockIndex"),
        label=f"{_SHAPES}ConverseResponse",
        chunk_label=_event_shape,
        parts=_converse_parts,
        forms=AnswerShapes(_assemble, _split, _compose, "eventstream", paths=("/converse-stream", "/converse")),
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
        spellings=Spellings(
            defaults={"toolConfig.toolChoice": {"auto": {}}}
            | empty("inferenceConfig.stopSequences", "inferenceConfig", "system", "promptVariables")
            | empty("additionalModelRequestFields", "additionalModelResponseFieldPaths")
        ),
        request_tool_ids=anthropic.REQUEST_TOOL_IDS,
    ),
    Endpoint(
        "/model/.+/invoke(?:-with-response-stream)?",
        ("messages", "prompt", "inputText", "texts input_type", "taskType", "text_prompts"),
        (*_TEXTS, _METRICS, "usage", "content.*.type", "message.usage", "choices", "embedding", "embeddings", "images"),
        label=lambda data, event: anthropic.label(data, event) or f"{_SHAPES}InvokeModelResponse",
        chunk_label=lambda data, event: anthropic.label(data, event) or f"{_SHAPES}PayloadPart",
        parts=_invoke_parts,
        forms=AnswerShapes(
            _assemble_invoked,
            _split_invoked,
            _compose_invoked,
            "eventstream",
            has_envelope=True,
            paths=("/invoke-with-response-stream", "/invoke"),
        ),
        embed=_embed,
        input_tokens=(f"{_METRICS}.inputTokenCount", *anthropic.INPUT_TOKENS, *_OTHER_INPUT_TOKENS),
        output_tokens=(f"{_METRICS}.outputTokenCount", *anthropic.OUTPUT_TOKENS, *_OTHER_OUTPUT_TOKENS),
        side_usage=anthropic.side_usage,
        ids=anthropic.IDS,
        tool_call_ids=anthropic.TOOL_CALL_IDS,
        constants={f"{_METRICS}.invocationLatency": 1000, f"{_METRICS}.firstByteLatency": 500},
        server_ids=anthropic.SERVER_IDS,
        incidental=(
            *anthropic.CACHE_COUNTS,
            *(f"{_METRICS}.{name}TokenCount" for name in ("input", "cacheReadInput", "cacheWriteInput")),
        ),
        spellings=anthropic.SPELLINGS,
        request_tool_ids=anthropic.REQUEST_TOOL_IDS,
    ),
    Endpoint("/model/.+/count-tokens", ("input",), ("inputTokens",)),
)

_LOGIN = Login(
    (*_KEYS, "ANTHROPIC_AWS_API_KEY"),
    (
        *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CREDENTIAL_FILE"),
        *("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    ),
    (
        LoginFile("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        LoginFile("AWS_CONFIG_FILE", "~/.aws/config"),
        LoginFile("BOTO_CONFIG", "~/.boto"),
        LoginFile("BOTO_CONFIG", "/etc/boto.cfg"),
    ),
    serves_other_apis=True,
)

PROVIDER = Provider(
    _ENDPOINTS,
    hosts=dict.fromkeys(("bedrock*.amazonaws.com", "bedrock*.api.aws", "runtime.sagemaker.*.amazonaws.com"), ""),
    errors=ErrorShape(
        lambda _, message: {"message": message},
        headers={"x-amzn-errortype": "ValidationException"},
        names={
            **dict.fromkeys(range(500, 600), "InternalServerException"),
            401: "UnrecognizedClientException",
            403: "AccessDeniedException",
            404: "ResourceNotFoundException",
            408: "ModelTimeoutException",
            424: "ModelErrorException",
            429: "ThrottlingException",
            503: "ServiceUnavailableException",
        },
    ),
    failures=Failures(
        passing=("bearer token has expired", "authentication failed"),
        passing_in_cloud=(
            "(?:UnrecognizedClient|ExpiredToken|InvalidSignature|IncompleteSignature|MissingAuthenticationToken)(?:Exception)?",
            "InvalidClientTokenId|InvalidAccessKeyId|InvalidToken|SignatureDoesNotMatch|RequestExpired|RequestTimeTooSkewed",
            "Throttling|(?:Throttling|Throttled|RequestThrottled|TooManyRequests|ProvisionedThroughputExceeded)Exception",
            "RequestLimitExceeded|(?:ServiceUnavailable|InternalServer|Model(?:NotReady|Timeout|StreamError))Exception",
            "ServiceQuotaExceededException|InternalStreamFailure",
        ),
    ),
    keys=Keys(
        variables=_KEYS,
        by_url={
            "/model/.+/count-tokens$|/guardrail/.+/apply$|/agentAliases/|/knowledgebases/|/retrieveAndGenerate": _KEYS,
            "/endpoints/[^/]+/(?:async-)?invocations": _KEYS,
        },
        on_import=True,
    ),
    credentials=Credentials(
        logins=(_LOGIN,),
        token_urls=(r"^(?:sts|oidc|portal\.sso)\.(?:[\w-]+\.)?amazonaws\.com/",),
        key_shapes=(
            r"A[KS]IA[A-Z0-9]{16}(?![A-Za-z0-9])",
            r"ABSK(?:QmVkcm9ja[A-Za-z0-9+/]{20,}+|[A-Za-z0-9+/]{100,}+)=*+",
            r"bedrock-api-key-[A-Za-z0-9+/]{40,}+=*+",
        ),
        # botocore marks prompts, names and descriptions as sensitive too. These are the ones that grant access.
        secret_names=(
            *("SecretAccessKey", "SessionToken", "SAMLAssertion", "TradeInToken", "WebIdentityToken", "SecretString"),
            *("applicationToken", "workloadAccessToken", "workloadIdentityToken", "basicAuthToken", "walletAuthToken"),
            *("paymentToken", "paymentCredential", "authorizationSignature", "partnerCallbackResult"),
            *("apiKeySecret", "walletSecret", "restrictedKey", "authorizationPrivateKey"),
        ),
        binary_secret_names=("SecretBinary",),
    ),
    fields=Fields(
        tools=("toolConfig",),
        cache_marks=("cachePoint",),
        stream_arguments=("x-amzn-bedrock-accept",),
        model_in_path=("/model/(.*)/",),
        indexes=("contentBlockIndex",),
    ),
    headers=HeaderRules(
        arguments=("x-amzn?-.*", "graphidentifier|instance-id|response-?content-?type|versionlabel|staging"),
        incidental=(
            "x-amz-(?:decoded-content-length|trailer|te|region-set|account-id|api-version)|x-amzn-query-mode",
            "x-amzn-(?:bedrock-agentcore-runtime-session|sagemaker-inference)-id",  # made up anew unless they are given
        ),
        response=("x-amzn?-(?!cf-|crc32|checksum|apigw-|remapped-|trace-id|ir-id|rid|.*-invocation-latency).*",),
        request_ids=("x-amzn-request-?id", "x-amz-(?:request-id|id-2)"),
        own_response=(
            "cache-control|expires|content-language|description|id|kmskeyarn|processing-status|event-time|created-(?:at|by)",
            "(?:application|domain|configuration-profile)-id|configuration-version|version-?(?:label|number)|next-poll-.*",
            "x-assetname|x-packageversion(?:revision)?",
        ),
        checksums=("x-amz-checksum.*",),
    ),
    display=Display(
        tool_names=("toolConfig.tools.*.toolSpec.name",),
        tool_call_fields=("toolUse",),
        tool_result_fields=("toolResult",),
        finish_reasons=("stopReason",),
        bookkeeping=(
            r"(.*\.)?(contentBlockIndex|invocationMetrics|toolUseId|modelOutput)|amazon-bedrock-invocationMetrics|metrics",
        ),
    ),
)
