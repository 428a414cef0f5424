"""The request and response bodies of the Chat Completions API."""

import re
from typing import Any

from pydantic import ValidationError

from rematch_contracts.models.conversations import Message
from rematch_contracts.models.providers import OpenAI
from rematch_contracts.models.reasoning import REASONING_FIELDS, extract_reasoning, is_reasoning_part
from rematch_providers.adapters.openai.chat_stream import FAILURE_REASON, assemble_stream
from rematch_providers.chat_dialects import build_tool_call
from rematch_providers.content_parts import normalize_part
from rematch_providers.errors import CallError, CallErrorKind, truncate_body
from rematch_providers.exchange import PipelineRequest, PipelineResponse, RawResponse, parse_json_body
from rematch_providers.reported_errors import build_reported_error
from rematch_providers.response_parsing import parse_usage
from rematch_providers.streams import build_model_decoder

_ORIGINAL_FIELD = "openai_fields"
"""Stores a response's reasoning as it was received. Providers reject a tool result without it, each in its own form."""
_MESSAGE_FIELDS = {"role", "content", "tool_calls", "tool_call_id", "name", "reasoning_details"}
_OUTPUT_FIELDS = ("content", "tool_calls", "function_call", "refusal", "audio")
_RETURNED_FIELDS = frozenset((*REASONING_FIELDS, "extra_content"))
_TRUNCATION_REASON = re.compile(
    "length|max_tokens|context_window|content_filter|sensitive|safety|recitation|prohibited|blocklist|guardrail",
    re.IGNORECASE,
)
"""Gateways pass on the provider's own reason, such as `MAX_TOKENS` or `content_filter: PROHIBITED_CONTENT`."""


def build_body(endpoint: OpenAI, request: PipelineRequest) -> dict[str, Any]:
    tools = endpoint.tools
    messages = [_convert_message(message, bool(tools)) for message in request.build_chat_messages(endpoint)]
    body: dict[str, Any] = {"model": endpoint.model, "messages": messages}
    if tools:
        body["tools"] = [tool if "type" in tool else {"type": "function", "function": tool} for tool in tools]
    if endpoint.stream:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
    body |= endpoint.parameters
    if request.schema:
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": request.schema},
        }
    return body


def parse_response(endpoint: OpenAI, raw_response: RawResponse) -> PipelineResponse:
    try:
        completion = parse_json_body(raw_response.body)
        choice = completion["choices"][0]
        message = _parse_message(choice["message"])
    except (LookupError, TypeError, AttributeError, ValidationError):
        raise CallError(f"the response is not a chat completion: {truncate_body(raw_response.body)}") from None
    model = completion.get("model") or endpoint.model
    usage = parse_usage(completion.get("usage"), model, completion.get("service_tier"))
    is_truncated = bool(_TRUNCATION_REASON.search(str(choice.get("finish_reason"))))
    # A stop sequence also gives "stop", even within reasoning.
    is_complete = choice.get("finish_reason") == "stop" and not endpoint.parameters.get("stop")
    return PipelineResponse(
        message, raw_response.seconds, llm_calls=[usage], is_truncated=is_truncated, is_complete=is_complete
    )


def _convert_message(message: Message, has_tools: bool) -> dict[str, Any]:
    """Include reasoning only where tools are in use: some providers reject it in any other conversation."""
    fields = message.model_dump(include=_MESSAGE_FIELDS, exclude_none=True)
    if isinstance(message.content, list):
        fields["content"] = [_convert_part(part) for part in message.content]
    if message.model_extra and (has_tools or message.tool_calls):
        fields |= message.model_extra.get(_ORIGINAL_FIELD, {})
    return fields


def _convert_part(part: dict[str, Any]) -> dict[str, Any]:
    """A text part is sent unchanged, since gateways read its other fields, such as `cache_control`."""
    return part if part.get("type") == "text" else normalize_part(part)


def _parse_message(fields: dict[str, Any]) -> Message:
    content = fields.get("content")
    original_fields = {name: fields[name] for name in _RETURNED_FIELDS.intersection(fields) if fields[name] is not None}
    extra_fields: dict[str, Any] = {}
    if original_fields or isinstance(content, list):
        extra_fields["reasoning_content"] = extract_reasoning(fields, content)
        extra_fields["reasoning_details"] = fields.get("reasoning_details")
    if fields.get("tool_calls") and content:
        original_fields["content"] = content
    if original_fields:
        extra_fields[_ORIGINAL_FIELD] = original_fields
    if isinstance(content, list):  # The parts are consecutive fragments, as in a stream.
        content = "".join(
            part.get("text") or part.get("refusal") or "" for part in content if not is_reasoning_part(part)
        )
    content = content or fields.get("refusal") or (fields.get("audio") or {}).get("transcript") or content
    tool_calls: Any = fields.get("tool_calls") or None
    if not tool_calls and (function_call := fields.get("function_call") or {}).get("name"):
        tool_calls = [build_tool_call(function_call["name"], function_call.get("arguments"))]
    if fields.get("audio") and not (content or tool_calls):
        raise CallError("the response has only audio, without a transcript to score")
    message = Message(role="assistant", content=content, tool_calls=tool_calls, **extra_fields)
    for call in message.tool_calls or ():
        call.function.arguments = call.function.arguments or "{}"  # A call without arguments streams no text.
    return message


def _check_completion(completion: dict[str, Any]) -> None:
    """Raise `CallError` if the provider failed while it generated `completion`."""
    match completion:
        case {"choices": [dict(choice), *_]}:
            message = choice.get("message")
            has_output = isinstance(message, dict) and any(map(message.get, _OUTPUT_FIELDS))
            finish_reason = choice.get("finish_reason", "stop")
            if error := choice.get("error"):
                raise build_reported_error(error, has_output=has_output)
            if finish_reason != "stop" and _is_failure_reason(finish_reason, has_output):
                reasons = {field: choice[field] for field in choice if field.endswith("finish_reason")}
                raise build_reported_error(reasons)
        case {"base_resp": {"status_code": int(code)} as error} if code:  # MiniMax
            raise build_reported_error(error)
        case {"choices": [] | None}:
            raise CallError("the response is not a chat completion: it has no choices", CallErrorKind.SERVER_ERROR)


def _is_failure_reason(finish_reason: Any, has_output: bool) -> bool:
    if not finish_reason or finish_reason in ("tool_calls", "function_call"):
        return not has_output
    return bool(FAILURE_REASON.search(str(finish_reason)))


decode_body = build_model_decoder(assemble_stream, _check_completion)
