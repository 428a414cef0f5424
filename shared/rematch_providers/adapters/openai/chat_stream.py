"""Assembles the chunks of a streamed chat completion into the body that is returned without streaming."""

import re
from collections import defaultdict
from typing import Any

from rematch_contracts.models.conversations import parse_arguments
from rematch_contracts.models.templates import as_text

FAILURE_REASON = re.compile("error|abort|timeout|insufficient_system_resource|malformed_function_call", re.IGNORECASE)
"""Matches a `finish_reason` that reports a provider's fault."""
_COMPLETION_FIELDS = ("model", "usage", "service_tier")
_CHOICE_FIELDS = ("finish_reason", "native_finish_reason", "error")
_TEXT_FIELDS = ("content", "refusal", "reasoning_content", "reasoning", "thinking")
_BLOCK_LIST_FIELDS = ("reasoning_details", "thinking_blocks")
_BLOCK_TEXT_FIELDS = ("text", "summary", "thinking")


def assemble_stream(chunks: list[Any]) -> dict[str, Any] | None:
    """Some servers send no `[DONE]`, and usage arrives in a chunk after the one with `finish_reason`."""
    completion: dict[str, Any] = {}
    final_choice: dict[str, Any] = {"finish_reason": None}
    fragments: defaultdict[str, list[Any]] = defaultdict(list)
    for chunk in filter(None, chunks):
        completion |= {field: chunk[field] for field in _COMPLETION_FIELDS if chunk.get(field)}
        for choice in chunk.get("choices") or ():
            if choice.get("index"):
                continue
            if choice.get("finish_reason") or choice.get("error"):
                # The first reason applies, or else an error: a gateway may send "stop" after "length".
                final_choice |= {field: choice.get(field) for field in _CHOICE_FIELDS if not final_choice.get(field)}
                if FAILURE_REASON.search(str(choice.get("finish_reason"))):
                    final_choice["finish_reason"] = choice["finish_reason"]
            for field, value in (choice.get("delta") or {}).items():
                if value is not None:
                    fragments[field].append(value)
    if not any(final_choice.values()) and None not in chunks:
        return None
    return completion | {"choices": [final_choice | {"message": _build_message(fragments)}]}


def _build_message(fragments: dict[str, list[Any]]) -> dict[str, Any]:
    message: dict[str, Any] = {}
    for field, values in fragments.items():
        if field == "tool_calls":
            message[field] = _merge_tool_calls([delta for deltas in values for delta in deltas])
        elif field == "function_call":
            message[field] = _merge_tool_calls([{"function": delta} for delta in values])[0]["function"]
        elif field == "audio" and any(values):
            message[field] = {"transcript": "".join(delta.get("transcript") or "" for delta in values)}
        elif field in _TEXT_FIELDS and all(isinstance(value, str) for value in values):
            message[field] = "".join(values)
        elif field == "content" or field in _BLOCK_LIST_FIELDS:
            message[field] = _merge_blocks([block for value in values if value for block in _to_blocks(value)])
        else:
            message[field] = values[-1]
    return message


def _to_blocks(value: Any) -> list[dict[str, Any]]:
    return [{"type": "text", "text": value}] if isinstance(value, str) else value


def _merge_blocks(deltas: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Join consecutive fragments of one content part or reasoning block. A signature ends its block."""
    blocks: list[dict[str, Any]] = []
    for delta in deltas:
        if not blocks or not _is_continuation(blocks[-1], delta):
            blocks.append(dict(delta))
            continue
        block = blocks[-1]
        for field, value in delta.items():
            if not value:
                continue
            if field not in _BLOCK_TEXT_FIELDS or not block.get(field):
                block[field] = value
            elif isinstance(value, list):  # Mistral nests text parts in a thinking part.
                block[field] = _merge_blocks(block[field] + value)
            else:
                block[field] += value
    return blocks


def _is_continuation(block: dict[str, Any], delta: dict[str, Any]) -> bool:
    is_same_block = all(block.get(field) == delta.get(field) for field in ("type", "index", "thought"))
    return is_same_block and not block.get("signature") and any(field in block for field in _BLOCK_TEXT_FIELDS)


def _merge_tool_calls(deltas: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Some servers omit `index` or always send 0, and some repeat a call's id and name in every chunk."""
    calls: list[dict[str, Any]] = []
    calls_by_index: dict[Any, dict[str, Any]] = {}
    calls_by_id: dict[tuple[Any, Any], dict[str, Any]] = {}
    for delta in deltas:
        index, function_delta = delta.get("index"), delta.get("function") or {}
        call = calls_by_id.get((index, delta.get("id"))) or calls_by_index.get(index)
        if call is None or _is_new_call(call, delta.get("id"), function_delta):
            call = {"type": "function", "function": {"name": "", "arguments": ""}}
            calls.append(call)
        call |= {field: value for field, value in delta.items() if value and field != "index" and not call.get(field)}
        calls_by_index[index] = call
        if call.get("id"):
            calls_by_id[index, call["id"]] = call
        function = call["function"]
        if function_delta.get("name") != function["name"]:
            function["name"] += function_delta.get("name") or ""
        function["arguments"] += as_text(function_delta.get("arguments"))
    return calls


def _is_new_call(call: dict[str, Any], call_id: Any, function_delta: dict[str, Any]) -> bool:
    if not function_delta.get("name") or not call["function"]["name"]:
        return False
    if call_id and call.get("id") and call_id != call["id"]:
        return True
    has_complete_arguments = isinstance(parse_arguments(call["function"]["arguments"]), dict)
    is_repeated_header = function_delta["name"] == call["function"]["name"] and not function_delta.get("arguments")
    return has_complete_arguments and not (call_id and is_repeated_header)
