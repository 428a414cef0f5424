"""Read what a logged request keeps beside its messages: the system prompt and the reply."""

from typing import Any

from rematch_contracts.models.conversations import extract_text, parse_arguments
from rematch_contracts.models.reasoning import REASONING_FIELDS
from rematch_contracts.models.templates import as_text
from rematch_importers.chat_messages import SAME_CALL_KEY, is_message, normalize_chat, translate_errors
from rematch_importers.discovery import discover_modules
from rematch_importers.json_values import JsonObject, as_dict, get_first_leaf, get_first_value
from rematch_providers import chat_dialects

REPLY_KEYS = ("response", "output", "outputs", "completion", "reply", "response_body", "result")
SYSTEM_PROMPT_KEYS = (
    "system",
    "instructions",
    "system_prompt",
    "systemPrompt",
    "system_message",
    "system_instruction",
    "systemInstruction",
)
INLINE_RESPONSE_KEYS = ("choices", "candidates")
"""The keys of a response whose fields are merged into the record."""
_WRAPPER_KEYS = (
    "body",
    "messages",
    "message",
    *REPLY_KEYS,
    "answer",
    "output_text",
    "content",
    "text",
    "data",
    "outputBodyJson",
)
_MESSAGE_FIELDS = ("tool_calls", "usage", "model", *REASONING_FIELDS)
_MAX_WRAPPER_DEPTH = 4
_MAX_LISTED_KEYS = 8


def pop_system_prompts(fields: JsonObject, keys: tuple[str, ...] = SYSTEM_PROMPT_KEYS) -> dict[str, Any]:
    """Remove the system prompts under `keys` from `fields`, and return the content of each by its key."""
    prompts = {}
    for key in keys:
        if key in fields:
            with translate_errors(key):
                content = _parse_system_prompt(fields[key])
            if content is not None:
                prompts[key] = content
                del fields[key]
    return prompts


def has_provider_response(record: JsonObject) -> bool:
    """Return True if `record` is, or has as its reply, a response of the Responses API or of Gemini."""
    bodies = [record, *(as_dict(record.get(key)) for key in REPLY_KEYS)]
    return any(body.get("object") == "response" or "parts" in _get_candidate_content(body) for body in bodies)


def _get_candidate_content(response: JsonObject) -> JsonObject:
    return as_dict(as_dict(get_first_leaf(response.get("candidates"))).get("content"))


def append_reply(raw_messages: list[Any], fields: JsonObject, *, is_required: bool) -> list[Any] | None:
    """Remove the reply from `fields`. Return the completed conversation, or None if there is no reply.

    If `is_required`, raise ValueError if `raw_messages` lack a reply and a field named like one cannot be read.
    """
    keys = [key for key in (*REPLY_KEYS, *INLINE_RESPONSE_KEYS) if fields.get(key) not in (None, "", [], {})]
    if not keys:
        return None
    history = normalize_chat(raw_messages).messages
    is_answered = bool(history) and history[-1]["role"] == "assistant"
    unreadable_keys = []
    for key in keys:
        is_inline = key in INLINE_RESPONSE_KEYS or fields.get("object") == "response"
        if key == "result" and (is_answered or not isinstance(fields[key], dict | list)):
            continue  # It is often a grade, such as `pass`.
        with translate_errors(key):
            reply = _read_response(fields) if is_inline else _read_reply(fields[key], allow_text=not is_answered)
            joined_messages = _join_reply(raw_messages, history, reply) if reply else None
        if joined_messages:
            if is_inline or not _remove_reply(fields[key]):
                del fields[key]
            else:  # Such as the retrieved documents beside an `answer`.
                fields[f"{key}_fields"] = fields.pop(key)
            return joined_messages
        if reply is None and not is_answered and key not in ("result", *INLINE_RESPONSE_KEYS):
            unreadable_keys.append(key)
    if unreadable_keys and is_required:
        key = unreadable_keys[0]
        raise ValueError(
            f"{key}: no reply was found in {_describe_value(fields[key])}. It should be text, messages or a "
            "provider's response. Set the option reply_column to the field that has it"
        )
    return None


def _parse_system_prompt(value: Any) -> Any:
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and "parts" in value:
        message = {"role": "system", "parts": value["parts"]}
    elif isinstance(value, list) and all(isinstance(part, str | dict) for part in value):
        message = {"role": "system", "content": value}
    else:
        return None
    texts = [extract_text(message["content"]) for message in normalize_chat([message]).messages]
    return "\n".join(texts) or None


def _read_reply(value: Any, *, allow_text: bool, depth: int = 0) -> list[Any] | None:
    """Return the messages in `value`: [] if the request failed, and None if `value` has no known structure."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        decoded = parse_arguments(value)
        # Any other JSON is the text of a structured reply.
        if decoded is not value and (reply := _read_reply(decoded, allow_text=False, depth=depth + 1)):
            return reply
    if isinstance(value, list) and value and all(map(is_message, value)):
        # Items without a request or a tool result are the `output` of one call of the Responses API.
        is_one_call = all(item.get("role", "assistant") == "assistant" and "output" not in item for item in value)
        return (_read_response({"output": value}) if is_one_call else None) or value
    if isinstance(value, list) and len(value) == 1 and not _is_content_part(value[0]):
        return _read_reply(value[0], allow_text=allow_text, depth=depth + 1) if depth < _MAX_WRAPPER_DEPTH else None
    if not isinstance(value, dict):
        is_content = not isinstance(value, list) or (bool(value) and all(map(_is_content_part, value)))
        content = value if isinstance(value, list) else as_text(value)
        return [{"role": "assistant", "content": content}] if allow_text and is_content else None
    if (reply := _read_response(value)) is not None:
        return reply
    if is_message(value):
        return [value]
    if get_first_value(value, "error", "promptFeedback", "prompt_feedback"):  # Gemini's feedback blocks the prompt.
        return []
    if (key := _find_wrapper_key(value)) and depth < _MAX_WRAPPER_DEPTH:
        reply = _read_reply(value[key], allow_text=allow_text, depth=depth + 1)
        if reply and len(reply) == 1:  # The wrapper may have the message's other fields.
            message_fields = {name: value[name] for name in _MESSAGE_FIELDS if value.get(name)}
            return [message_fields | reply[0]]
        return reply
    return [{"role": "assistant", **value}] if value.get("tool_calls") else None


def _read_response(response: JsonObject) -> list[Any] | None:
    """Return the messages of a provider's response body, or None if `response` is not one."""
    match response.get("choices"):
        case [{"message": dict(message)}, *_]:
            return [{"role": "assistant", "usage": response.get("usage"), "model": response.get("model")} | message]
        case [{"text": str(text)}, *_] if "usage" in response or "object" in response:
            return [{"role": "assistant", "content": text, "usage": response.get("usage")}]
    if "prompt_eval_count" in response and isinstance(response.get("message"), dict):  # Ollama.
        usage = {"input_tokens": response["prompt_eval_count"], "output_tokens": response.get("eval_count")}
        return [response["message"] | {"usage": usage, "model": response.get("model")}]
    for dialect in discover_modules(chat_dialects.__name__):
        if hasattr(dialect, "convert_response") and (messages := dialect.convert_response(response)) is not None:
            return [*messages[:1], *(message | {SAME_CALL_KEY: True} for message in messages[1:])]
    return None


def _find_wrapper_key(fields: JsonObject) -> str | None:
    return next((key for key in _WRAPPER_KEYS if fields.get(key) not in (None, "", [], {})), None)


def _remove_reply(value: Any) -> bool:
    """Remove the reply from a wrapper object. Return True if `value` is a wrapper that has other fields."""
    if not isinstance(value, dict) or is_message(value) or _read_response(value) is not None:
        return False
    if (key := _find_wrapper_key(value)) and not _remove_reply(value[key]):
        del value[key]
    return bool(value)


def _join_reply(raw_messages: list[Any], history: list[JsonObject], reply: list[Any]) -> list[Any]:
    """Append `reply`, without what it repeats of `history`: a graph's output, for one, is its whole state."""
    normalized_reply = normalize_chat(reply).messages
    requests, repeated_requests = _list_requests(history), _list_requests(normalized_reply)
    if requests and requests[-1] in repeated_requests and len(repeated_requests) >= len(requests):
        has_system_prompt = normalized_reply[0]["role"] in ("system", "developer")
        system_messages = [message for message in history if message["role"] in ("system", "developer")]
        return reply if has_system_prompt else system_messages + reply
    if repeated_requests and repeated_requests == requests[-len(repeated_requests) :]:
        return raw_messages[: _find_last_request(raw_messages)] + reply[_find_last_request(reply) :]
    if history and normalized_reply and _get_text_and_calls(history[-1]) == _get_text_and_calls(normalized_reply[-1]):
        return raw_messages[:-1] + reply[-1:]
    return raw_messages + reply


def _list_requests(messages: list[JsonObject]) -> list[str]:
    return [extract_text(message["content"]) for message in messages if message["role"] == "user"]


def _get_text_and_calls(message: JsonObject) -> tuple[Any, ...]:
    return message["role"], extract_text(message["content"]), message.get("tool_calls")


def _find_last_request(raw_messages: list[Any]) -> int:
    return max(index for index, message in enumerate(raw_messages) if _has_role(message, "user"))


def _has_role(raw_message: Any, role: str) -> bool:
    return any(message["role"] == role for message in normalize_chat([raw_message]).messages)


def _is_content_part(part: Any) -> bool:
    return isinstance(part, dict) and "type" in part and "role" not in part


def _describe_value(value: Any) -> str:
    if isinstance(value, dict):
        return f"an object with the keys {', '.join(key[:40] for key in list(value)[:_MAX_LISTED_KEYS])}"
    return "a list"
