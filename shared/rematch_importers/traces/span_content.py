"""Extract a span's input, output, tool call and documents from the attributes of each tracing convention."""

from contextlib import suppress
from typing import Any

from rematch_contracts.models.conversations import Document
from rematch_contracts.models.templates import as_text
from rematch_importers import tool_definitions
from rematch_importers.chat_messages import READER_ERRORS
from rematch_importers.json_values import (
    JsonObject,
    as_dict,
    as_list,
    decode_json,
    get_first_leaf,
    get_first_value,
    unflatten_attributes,
)
from rematch_importers.traces.messages import (
    TraceMessage,
    TraceToolCall,
    extract_messages,
    extract_system_prompt,
    format_tool_result,
    is_part_list,
    parse_system_prompt,
)
from rematch_importers.traces.spans import EVENTS_KEY
from rematch_providers import response_parsing
from rematch_providers.token_counts import parse_token_count

_INPUT_MESSAGE_KEYS = ("gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages")
_OUTPUT_MESSAGE_KEYS = ("gen_ai.output.messages", "llm.output_messages", "gen_ai.completion")
_INPUT_KEYS = (
    "input.value",
    "langfuse.observation.input",
    "langfuse.trace.input",
    "traceloop.entity.input",
    "gcp.vertex.agent.llm_request",
    "gen_ai.prompt",
    "ai.prompt",
)
_OUTPUT_KEYS = (
    "output.value",
    "langfuse.observation.output",
    "langfuse.trace.output",
    "traceloop.entity.output",
    "gcp.vertex.agent.llm_response",
    "gen_ai.completion",
    "ai.response.text",
    "ai.response.toolCalls",
    "final_result",
)
_TOOL_ARGUMENT_KEYS = (
    "gen_ai.tool.call.arguments",
    "tool_arguments",
    "gcp.vertex.agent.tool_call_args",
    "ai.toolCall.args",
)
_TOOL_RESULT_KEYS = ("gen_ai.tool.call.result", "tool_response", "gcp.vertex.agent.tool_response", "ai.toolCall.result")
_QUESTION_KEYS = (
    "question",
    "query",
    "user_input",
    "user_message",
    "user_query",
    "input",
    "message",
    "prompt",
    "task",
    "user_msg",
    "query_str",
    "contents",
)
_ANSWER_KEYS = (
    "answer",
    "output",
    "response",
    "result",
    "reply",
    "final_output",
    "generation",
    "text",
    "content",
    "choices",
)
_RESPONSE_FIELDS = {"role", "content", "message", "output", "choices", "candidates", "generations", "error"}
_REDACTED_PLACEHOLDER = "__REDACTED__"
"""OpenInference's replacement for content that it is configured to hide."""
_ROLES_BY_EVENT = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def merge_event_attributes(attributes: JsonObject) -> JsonObject:
    """Return `attributes` plus the content that older conventions store in events, under the current keys."""
    event_attributes: JsonObject = {}
    input_messages, output_messages = [], []
    serialized_events = decode_json(get_first_value(attributes, "events", "all_messages_events"))
    for event in map(as_dict, as_list(attributes.get(EVENTS_KEY)) + as_list(serialized_events)):
        fields = as_dict(event.get("attributes")) or event
        name = as_text(fields.get("event.name") or event.get("name"))
        body = as_dict(decode_json(fields.get("gen_ai.event.content"))) or fields
        if name in _ROLES_BY_EVENT:
            input_messages.append(body | {"role": _ROLES_BY_EVENT[name]})
        elif name == "gen_ai.choice":
            if not parse_token_count(body.get("index")):
                output_messages.append(body)
        elif name.startswith("gen_ai."):
            event_attributes |= fields
    if input_messages:
        event_attributes["gen_ai.input.messages"] = input_messages
    if output_messages:
        event_attributes["gen_ai.output.messages"] = output_messages
    return event_attributes | {key: value for key, value in attributes.items() if value != _REDACTED_PLACEHOLDER}


def extract_input_messages(attributes: JsonObject, *, is_model_call: bool) -> list[TraceMessage]:
    value = get_first_value(attributes, *_INPUT_KEYS)
    messages = _read_message_attributes(attributes, _INPUT_MESSAGE_KEYS, "user")
    if not any(message.role == "user" for message in messages):
        messages = _parse_function_value(value, "user", _QUESTION_KEYS) or messages
    if not messages and is_model_call:
        prompts = unflatten_attributes(attributes, "llm.prompts") or as_dict(decode_json(value)).get("prompts")
        messages = [TraceMessage.from_text("user", as_text(prompt)) for prompt in as_list(prompts)[:1]]
    if any(message.role == "system" for message in messages):
        return messages
    system_messages = parse_system_prompt(decode_json(attributes.get("gen_ai.system_instructions")))
    if not system_messages and is_model_call and messages:
        system_messages = extract_system_prompt(as_dict(decode_json(value)))
    return system_messages + messages


def extract_output_messages(attributes: JsonObject, *, is_model_call: bool) -> list[TraceMessage]:
    value = get_first_value(attributes, *_OUTPUT_KEYS)
    messages = _read_message_attributes(attributes, _OUTPUT_MESSAGE_KEYS, "assistant") or _parse_function_value(
        value, "assistant", _ANSWER_KEYS
    )
    choice_count = parse_token_count(attributes.get("gen_ai.request.choice.count")) or 1
    if is_model_call and choice_count > 1:
        messages = messages[:1]  # Each message is an alternative completion, and applications use the first.
    if not messages and is_model_call and _is_structured_output(decode_json(value)):
        return [TraceMessage.from_text("assistant", as_text(value))]
    return messages


def _is_structured_output(value: Any) -> bool:
    """Return True if `value` is the model's JSON output, rather than a provider response or messages without text."""
    if isinstance(value, list):
        items = [as_dict(get_first_leaf(item)) for item in value]
        is_response = any(
            _RESPONSE_FIELDS & item.keys() or as_text(item.get("type")).endswith("_call") for item in items
        )
        return bool(value) and not is_part_list(value) and not is_response
    return bool(as_dict(value)) and _RESPONSE_FIELDS.isdisjoint(value)


def _read_message_attributes(attributes: JsonObject, keys: tuple[str, ...], role: str) -> list[TraceMessage]:
    for key in keys:
        value = unflatten_attributes(attributes, key)
        if isinstance(value, list) and (messages := extract_messages(value, role)):
            return messages
    return []


def _parse_function_value(value: Any, role: str, keys: tuple[str, ...]) -> list[TraceMessage]:
    """Parse a function's arguments or return value as messages, or failing that, as text under one of `keys`."""
    value = decode_json(value)
    messages = extract_messages(value, role if is_part_list(value) else None)
    if not messages:
        text = _find_text(value, keys)
        return [TraceMessage.from_text(role, text)] if text else []
    # The new question may be a separate argument from the history.
    question = get_first_value(as_dict(value), *keys)
    is_separate_question = (
        role == "user" and messages[-1].role in ("system", "assistant") and isinstance(decode_json(question), str)
    )
    return [*messages, TraceMessage.from_text(role, question)] if is_separate_question else messages


def _find_text(value: Any, keys: tuple[str, ...]) -> str | None:
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, list):
        return _find_text(value[0], keys) if len(value) == 1 else None
    fields = as_dict(value)
    nested_values = (
        fields.get(key) for key in (*keys, "inputs", "outputs", "kwargs", "args", "messages", "generations")
    )
    # Only `answer` may be a number or an object: a `result` of 0 could be a status code.
    answer_text = as_text(get_first_value(fields, "answer")).strip() if "answer" in keys else None
    return next(filter(None, (_find_text(item, keys) for item in nested_values if item)), answer_text or None)


def extract_tool_call(span_name: str, attributes: JsonObject) -> TraceToolCall:
    """Return the call that a tool span's `attributes` describe."""
    result = get_first_value(attributes, *_TOOL_RESULT_KEYS, *_OUTPUT_KEYS)
    call_id = get_first_value(attributes, "gen_ai.tool.call.id", "tool_call.id", "tool.id", "ai.toolCall.id")
    for message in extract_messages(decode_json(result)):
        if message.role == "tool":
            result, call_id = message.text, call_id or message.tool_call_id
    tool_name = get_first_value(
        attributes, "gen_ai.tool.name", "tool.name", "ai.toolCall.name", "traceloop.entity.name"
    )
    return TraceToolCall(
        id=as_text(call_id) or None,
        name=as_text(tool_name) or span_name.removeprefix("execute_tool "),
        arguments=decode_json(get_first_value(attributes, *_TOOL_ARGUMENT_KEYS, *_INPUT_KEYS)) or {},
        result=None if result is None else format_tool_result(result),
    )


def extract_tools(attributes: JsonObject) -> list[JsonObject]:
    """Return the definitions of the functions that a model call offered, or [] if they are not recorded in full."""
    entries = as_list(unflatten_attributes(attributes, "llm.tools"))
    requests = (
        {"tools": decode_json(attributes.get("gen_ai.tool.definitions"))},
        {"tools": [decode_json(as_dict(as_dict(entry).get("tool")).get("json_schema")) for entry in entries]},
        {"tools": unflatten_attributes(attributes, "llm.request.functions")},
        as_dict(decode_json(get_first_value(attributes, *_INPUT_KEYS))),
    )
    for request in requests:
        with suppress(*READER_ERRORS):
            tools = tool_definitions.extract_tools(request)
            # By default, some tracers record only each tool's name.
            if any("parameters" in tool.get("function", ()) for tool in tools):
                return tools
    return []


def extract_documents(attributes: JsonObject) -> list[Document]:
    raw_documents = unflatten_attributes(attributes, "retrieval.documents") or decode_json(
        get_first_value(attributes, "gen_ai.retrieval.documents", *_OUTPUT_KEYS)
    )
    if isinstance(raw_documents, dict):
        raw_documents = get_first_value(raw_documents, "documents", "output", "outputs", "results")
    return response_parsing.parse_documents(as_list(raw_documents))
