"""One model reply in each provider's wire format, with and without streaming. The tests validate them with the SDKs."""

import json
from dataclasses import dataclass, field
from itertools import pairwise

from aiohttp import web


@dataclass
class Reply:
    text: str = ""
    reasoning: str = ""
    tool_arguments: list[dict] = field(default_factory=list)
    is_truncated: bool = False
    model: str = "m"


def generate_reply(rng):
    def generate_text():
        return "".join(rng.choices(["Par", "is", " ", "\n", "é", "😀", '"', "\u2028", "data: ", "[DONE]", "0"], k=8))

    return Reply(
        text=rng.choice(["", generate_text(), generate_text()]),
        reasoning=rng.choice(["", "Lyon? " + generate_text()]),
        tool_arguments=[{"city": generate_text()} for _ in range(rng.choice([0, 0, 1, 3]))],
        is_truncated=rng.random() < 0.2,
    )


def split_text(text, rng):
    offsets = sorted(rng.choices(range(len(text) + 1), k=3))
    return [text[start:end] for start, end in pairwise([0, *offsets, len(text)])]


def encode_events(events):
    def encode_event(event):
        name_line = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        return f"{name_line}data: {event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)}\n\n"

    return "".join(map(encode_event, events))


def build_http_response(payload):
    """Return a list of events as a stream, and any other `payload` as JSON."""
    if isinstance(payload, list):
        return web.Response(text=encode_events(payload), content_type="text/event-stream")
    return web.json_response(payload)


def build_chat_completion(reply):
    message = {"role": "assistant", "content": reply.text}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.tool_arguments:
        message["tool_calls"] = [
            {"id": f"c{index}", "type": "function", "function": {"name": "weather", "arguments": json.dumps(arguments)}}
            for index, arguments in enumerate(reply.tool_arguments)
        ]
    return {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": reply.model,
        "service_tier": "flex",
        "choices": [{"index": 0, "finish_reason": "length" if reply.is_truncated else "stop", "message": message}],
        "usage": {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100},
    }


def build_chat_chunks(reply, rng):
    completion = build_chat_completion(reply)
    [choice] = completion["choices"]
    deltas = [{"role": "assistant"}]
    if reply.reasoning:
        deltas += [{"reasoning_content": text} for text in split_text(reply.reasoning, rng)]
    deltas += [{"content": text} for text in split_text(reply.text, rng)]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        first_text, *other_texts = split_text(call["function"]["arguments"], rng)
        deltas.append(
            {"tool_calls": [call | {"index": index, "function": {"name": "weather", "arguments": first_text}}]}
        )
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": text}}]} for text in other_texts]
    chunk = completion | {"object": "chat.completion.chunk", "usage": None}
    return [
        *(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        chunk | {"choices": [], "usage": completion["usage"]},
    ]


def build_response_object(reply):
    items = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        items.append({"type": "reasoning", "id": "rs", "summary": summary, "encrypted_content": "opaque"})
    if reply.text:
        parts = [{"type": "output_text", "text": text, "annotations": []} for text in (reply.text[:2], reply.text[2:])]
        items.append({"type": "message", "id": "msg", "role": "assistant", "status": "completed", "content": parts})
    items += [
        {"type": "function_call", "call_id": f"c{index}", "name": "weather", "arguments": json.dumps(arguments)}
        for index, arguments in enumerate(reply.tool_arguments)
    ]
    return {
        "id": "r",
        "object": "response",
        "created_at": 1,
        "model": reply.model,
        "status": "incomplete" if reply.is_truncated else "completed",
        "error": None,
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 1000,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": 100,
            "output_tokens_details": {"reasoning_tokens": 40},
            "total_tokens": 1100,
        },
    }


def build_response_events(reply, rng):
    response = build_response_object(reply)
    events = [{"type": "response.created", "response": response | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(response["output"]):
        if item["type"] == "message":
            position = {"item_id": "msg", "output_index": index, "content_index": 0, "logprobs": []}
            for text in split_text(item["content"][0]["text"], rng):
                events.append({"type": "response.output_text.delta", "delta": text, **position})
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    events.append({"type": f"response.{response['status']}", "response": response})
    return [event | {"sequence_number": index} for index, event in enumerate(events)]


def build_anthropic_message(reply):
    blocks = [{"type": "thinking", "thinking": reply.reasoning, "signature": "sig"}] if reply.reasoning else []
    blocks += [{"type": "text", "text": text} for text in (reply.text[:2], reply.text[2:]) if text]
    blocks += [
        {"type": "tool_use", "id": f"c{index}", "name": "weather", "input": arguments}
        for index, arguments in enumerate(reply.tool_arguments)
    ]
    return {
        "id": "msg",
        "type": "message",
        "role": "assistant",
        "model": reply.model,
        "content": blocks,
        "stop_reason": "max_tokens" if reply.is_truncated else "end_turn",
        "usage": {"input_tokens": 1000, "output_tokens": 100},
    }


def build_anthropic_events(reply, rng):
    message = build_anthropic_message(reply)
    initial_fields = {"content": [], "stop_reason": None, "usage": {"input_tokens": 1000, "output_tokens": 1}}
    events = [{"type": "message_start", "message": message | initial_fields}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            empty_block = block | {"input": {}}
            texts = split_text(json.dumps(block["input"]), rng)
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in texts]
        else:
            text_field = block["type"]
            empty_block = {name: text_field if name == "type" else "" for name in block}
            deltas = [{"type": f"{text_field}_delta", text_field: text} for text in split_text(block[text_field], rng)]
            if "signature" in block:
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
        events += [
            {"type": "content_block_start", "index": index, "content_block": empty_block},
            *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": index},
        ]
    return [
        *events,
        {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    ]
