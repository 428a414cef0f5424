"""Anthropic's Messages API, with or without streaming."""

import base64
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_json

from rematch_contracts.models.conversations import Message, extract_text, extract_tool_calls, parse_arguments
from rematch_contracts.models.providers import Anthropic
from rematch_contracts.models.reasoning import extract_reasoning
from rematch_providers.content_parts import normalize_part
from rematch_providers.errors import CallError, truncate_body
from rematch_providers.exchange import PipelineRequest, PipelineResponse, Transport, join_url, parse_json_body
from rematch_providers.response_parsing import parse_usage
from rematch_providers.streams import build_model_decoder

_BLOCKS_FIELD = "anthropic_blocks"
"""Stores a response's original content blocks: thinking blocks must be sent back unchanged with a tool result."""
_MAX_REQUESTS_PER_ANSWER = 10
"""An answer pauses while server-side tools run, and each continuation is another request."""
_TRUNCATION_REASONS = ("max_tokens", "model_context_window_exceeded", "refusal", "pause_turn")


async def call_endpoint(endpoint: Anthropic, transport: Transport, request: PipelineRequest) -> PipelineResponse:
    url = join_url(endpoint.base_url.removesuffix("/v1/messages").removesuffix("/v1"), "v1/messages")
    headers = {"anthropic-version": "2023-06-01"}
    if transport.api_key:
        headers["x-api-key"] = transport.api_key
    history = request.build_chat_messages(endpoint)
    response = PipelineResponse(message=None, seconds=0)
    blocks: list[dict[str, Any]] = []
    for continuation_count in range(_MAX_REQUESTS_PER_ANSWER):
        messages = [*history, response.message] if response.message else history
        body = _build_body(endpoint, messages, request.schema)
        continuation = replace(request, continuation_count=continuation_count)
        raw_response = await transport.post_json(endpoint, continuation, url, body, headers, _decode_body)
        try:
            payload = parse_json_body(raw_response.body)
            blocks = blocks + payload["content"]
            response.message = _parse_message(blocks)
        except (LookupError, TypeError, AttributeError, ValidationError):
            raise CallError(f"the response is not a message: {truncate_body(raw_response.body)}") from None
        response.seconds += raw_response.seconds
        response.llm_calls.append(parse_usage(payload.get("usage"), payload.get("model") or endpoint.model))
        stop_reason = payload.get("stop_reason")
        if stop_reason != "pause_turn":
            break
    if stop_reason == "schema_enforcement_failed":  # Neither the text nor the tool calls may be used.
        return replace(response, message=None, output={"stop_reason": stop_reason})
    return replace(response, is_truncated=stop_reason in _TRUNCATION_REASONS, is_complete=stop_reason == "end_turn")


def _build_body(endpoint: Anthropic, messages: list[Message], schema: dict[str, Any] | None) -> dict[str, Any]:
    body: dict[str, Any] = {"model": endpoint.model, "max_tokens": 4096, "messages": _convert_messages(messages)}
    system_prompts = [extract_text(message.content) for message in messages if message.role in ("system", "developer")]
    if system_prompts:
        body["system"] = "\n\n".join(system_prompts)
    if endpoint.tools:
        body["tools"] = [_convert_tool(tool) for tool in endpoint.tools]
    if endpoint.stream:
        body["stream"] = True
    body |= endpoint.parameters
    if schema:
        output_format = {"type": "json_schema", "schema": schema}
        body["output_config"] = {**(body.get("output_config") or {}), "format": output_format}
    return body


def _convert_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Convert a definition in OpenAI's format, so that both sides can share one list. Return any other unchanged."""
    if "function" not in tool and "parameters" not in tool:
        return tool
    function = tool.get("function", tool)
    definition = {field: function[field] for field in ("name", "description") if field in function}
    return definition | {"input_schema": function.get("parameters") or {"type": "object"}}


def _convert_messages(messages: list[Message]) -> list[dict[str, Any]]:
    """The API requires the results of parallel tool calls in one message, and rejects empty messages."""
    converted: list[dict[str, Any]] = []
    for message in messages:
        if message.role in ("system", "developer"):
            continue
        blocks = _build_blocks(message)
        if not blocks:
            continue
        role = "assistant" if message.role == "assistant" else "user"
        if converted and converted[-1]["role"] == role:
            converted[-1]["content"] += blocks
        else:
            converted.append({"role": role, "content": blocks})
    return converted


def _build_blocks(message: Message) -> list[dict[str, Any]]:
    if original_blocks := (message.model_extra or {}).get(_BLOCKS_FIELD):
        return list(original_blocks)
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": message.tool_call_id, "content": extract_text(message.content)}]
    content = message.content or []
    parts: list[dict[str, Any]] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    tool_blocks = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        for call in extract_tool_calls(message)
    ]
    return [_convert_part(part) for part in parts] + tool_blocks


def _convert_part(part: dict[str, Any]) -> dict[str, Any]:
    """Convert a content part of any provider. Return one without an equivalent unchanged."""
    if part.get("type") == "text" or "source" in part:  # Its own fields, such as `cache_control`, must be preserved.
        return part
    match standard_part := normalize_part(part):
        case {"type": "image_url", "image_url": {"url": url}}:
            return {"type": "image", "source": _build_source(str(url))}
        case {"type": "file", "file": ({"file_data": str(url)} | {"file_url": str(url)}) as file}:
            title_field = {"title": file["filename"]} if file.get("filename") else {}
            return {"type": "document", "source": _build_source(url), **title_field}
    return standard_part


def _build_source(url: str) -> dict[str, Any]:
    media_type, is_inline, data = url.removeprefix("data:").partition(";base64,")
    if not is_inline:
        return {"type": "url", "url": url}
    if not media_type.startswith("text/"):
        return {"type": "base64", "media_type": media_type, "data": data}
    try:  # The API takes base64 only for images and PDFs.
        return {"type": "text", "media_type": "text/plain", "data": base64.b64decode(data).decode()}
    except ValueError:
        raise CallError(f"a {media_type} file of the test case is not base64 of UTF-8 text") from None


def _parse_message(blocks: list[dict[str, Any]]) -> Message:
    tool_calls = [
        {"id": block["id"], "function": {"name": block["name"], "arguments": to_json(block["input"]).decode()}}
        for block in blocks
        if block["type"] == "tool_use"
    ]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    return Message.model_validate(
        {
            "role": "assistant",
            "content": text,
            "tool_calls": tool_calls or None,
            "reasoning_content": extract_reasoning({}, blocks),
            _BLOCKS_FIELD: blocks,
        }
    )


def _assemble_stream(events: list[Any]) -> dict[str, Any] | None:
    message: dict[str, Any] = {}
    for event in filter(None, events):
        match event["type"]:
            case "message_start":
                message = event["message"] | {"content": []}
            case "content_block_start":
                message["content"].append(event["content_block"])
            case "content_block_delta":
                block = message["content"][event["index"]]
                for field in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                    block[field] = (block.get(field) or "") + event["delta"][field]
                if citation := event["delta"].get("citation"):
                    block["citations"] = [*(block.get("citations") or ()), citation]
            case "content_block_stop":
                block = message["content"][event["index"]]
                if arguments := block.pop("partial_json", None):
                    block["input"] = parse_arguments(arguments)
            case "message_delta":  # Its token counts are cumulative, not increments.
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                message["usage"] = (message.get("usage") or {}) | counts
                delta = event.get("delta") or {}
                message["stop_reason"] = delta.get("stop_reason") or message.get("stop_reason")
            case "message_stop":
                return message
    return None


_decode_body = build_model_decoder(_assemble_stream)
