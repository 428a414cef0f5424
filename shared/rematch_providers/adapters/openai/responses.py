"""The request and response bodies of the Responses API. Each request is stateless, and has the whole conversation."""

from typing import Any

from rematch_contracts.models.conversations import Message, ToolCall, extract_text, extract_tool_calls
from rematch_contracts.models.providers import OpenAI
from rematch_contracts.models.reasoning import join_reasoning
from rematch_contracts.models.templates import as_text
from rematch_providers.chat_dialects.responses import convert_items
from rematch_providers.content_parts import normalize_part
from rematch_providers.errors import CallError, truncate_body
from rematch_providers.exchange import PipelineRequest, PipelineResponse, RawResponse, parse_json_body
from rematch_providers.reported_errors import build_reported_error
from rematch_providers.response_parsing import parse_usage
from rematch_providers.streams import build_model_decoder

_ITEMS_FIELD = "openai_items"
"""Stores a response's output items: reasoning items and message phases must be sent back unchanged."""
_FINAL_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed")
_UNFINISHED_STATUSES = ("failed", "cancelled", "in_progress", "queued")
_CLIENT_CALL_TYPES = ("function_call", "custom_tool_call")
_UNSUPPORTED_ITEM_TYPES = ("computer_call", "local_shell_call", "apply_patch_call", "mcp_approval_request")
"""Items that await a client's output, for which a recording has no form."""


def build_body(endpoint: OpenAI, request: PipelineRequest) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": endpoint.model,
        "input": _convert_messages(request.build_chat_messages(endpoint)),
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }
    if endpoint.tools:
        body["tools"] = [_convert_tool(tool) for tool in endpoint.tools]
    if endpoint.stream:
        body["stream"] = True
    body |= endpoint.parameters
    if request.schema:
        text_format = {"type": "json_schema", "name": "answer", "strict": True, "schema": request.schema}
        body["text"] = {**(body.get("text") or {}), "format": text_format}
    return body


def parse_response(endpoint: OpenAI, raw_response: RawResponse) -> PipelineResponse:
    try:
        payload = parse_json_body(raw_response.body)
        items = payload["output"]
        message = _parse_message(items)
        server_calls = _parse_server_calls(items)
        search_count = sum(_is_billed_search(item) for item in items)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise CallError(f"the response is not a Responses object: {truncate_body(raw_response.body)}") from None
    usage = parse_usage(payload.get("usage"), payload.get("model") or endpoint.model, payload.get("service_tier"))
    if usage:
        usage.web_search_count = usage.web_search_count or search_count
    return PipelineResponse(
        message,
        raw_response.seconds,
        llm_calls=[usage],
        tool_calls=server_calls,
        is_truncated=payload.get("status") == "incomplete",
        is_complete=payload.get("status") == "completed",
    )


def _convert_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Convert a Chat Completions definition, so that both sides can share one list. Return any other unchanged."""
    if "type" in tool and "function" not in tool:
        return tool
    # Without `strict`, this API would make every parameter required, which Chat Completions does not.
    return {"type": "function", "strict": False, "parameters": None, **tool.get("function", tool)}


def _convert_messages(messages: list[Message]) -> list[dict[str, Any]]:
    items: list[dict[str, Any]] = []
    for message in messages:
        if original_items := (message.model_extra or {}).get(_ITEMS_FIELD):
            items += original_items
        elif message.role == "tool":
            is_custom = any(
                item.get("type") == "custom_tool_call" and item["call_id"] == message.tool_call_id for item in items
            )
            item_type = "custom_tool_call_output" if is_custom else "function_call_output"
            items.append({"type": item_type, "call_id": message.tool_call_id, "output": extract_text(message.content)})
        elif message.role != "assistant" and isinstance(message.content, list):
            items.append({"role": message.role, "content": [_convert_part(part) for part in message.content]})
        else:
            if message.content or not message.tool_calls:
                items.append({"role": message.role, "content": extract_text(message.content)})
            for call in message.tool_calls or ():
                function = {"name": call.function.name, "arguments": as_text(call.function.arguments)}
                items.append({"type": "function_call", "call_id": call.id, **function})
    return items


def _convert_part(part: dict[str, Any]) -> dict[str, Any]:
    if part.get("type") in ("input_text", "input_image", "input_file"):
        return part
    match standard_part := normalize_part(part):
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": {"url": url} as image}:
            return {"type": "input_image", "image_url": url, "detail": image.get("detail") or "auto"}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
    return standard_part


def _parse_message(items: list[dict[str, Any]]) -> Message:
    """Return one message with the text of the SDK's `output_text`, and the calls that await a result."""
    for item in items:
        if item["type"] in _UNSUPPORTED_ITEM_TYPES:
            raise CallError(f"the response has a {item['type']}, which a recording cannot answer")
    messages = convert_items([item for item in items if item["type"] in ("message", "reasoning", *_CLIENT_CALL_TYPES)])
    # The API rejects a reasoning item that no other item follows, as in a truncated response.
    returned_items = list(items)
    while returned_items and returned_items[-1]["type"] == "reasoning":
        returned_items.pop()
    return Message.model_validate(
        {
            "role": "assistant",
            "content": "".join(extract_text(message.get("content")) for message in messages),
            "tool_calls": [call for message in messages for call in message.get("tool_calls") or ()] or None,
            "reasoning_content": join_reasoning(*(message.get("reasoning_content") for message in messages)),
            _ITEMS_FIELD: returned_items,
        }
    )


def _parse_server_calls(items: list[dict[str, Any]]) -> list[ToolCall]:
    """Return the calls of the tools that the provider ran itself, such as a web search."""
    calls: list[ToolCall] = []
    for item in items:
        if item["type"].endswith("_call") and item["type"] not in _CLIENT_CALL_TYPES:
            call_fields, *results = convert_items([item])
            [call] = extract_tool_calls(Message.model_validate(call_fields))
            call.result = extract_text(results[0]["content"]) if results else None
            calls.append(call)
    return calls


def _is_billed_search(item: dict[str, Any]) -> bool:
    """Opening a page or finding text in one is not billed."""
    return bool(item["type"] == "web_search_call" and (item.get("action") or {}).get("type", "search") == "search")


def _assemble_stream(events: list[Any]) -> dict[str, Any] | None:
    """The final event has the whole response, but some servers leave its `output` empty."""
    items = []
    for event in filter(None, events):
        if event["type"] == "response.output_item.done":
            items.append(event["item"])
        elif event["type"] in _FINAL_EVENT_TYPES:
            status = event["type"].removeprefix("response.")
            return {"status": status, **event["response"], "output": event["response"].get("output") or items}
    return None


def _check_status(payload: dict[str, Any]) -> None:
    if payload.get("status") in _UNFINISHED_STATUSES:
        raise build_reported_error({"status": payload["status"]})


decode_body = build_model_decoder(_assemble_stream, _check_status)
