"""Convert the value of a cell or of a flat record's field to a part of a test case."""

import ast
import re
import warnings
from copy import deepcopy
from typing import Any

from rematch_contracts.models.conversations import extract_text, parse_arguments
from rematch_contracts.models.reasoning import split_reasoning
from rematch_contracts.models.templates import as_text
from rematch_importers.chat_messages import is_message, normalize_chat
from rematch_importers.json_values import JsonObject, sanitize_value
from rematch_importers.request_logs import append_reply

_PYTHON_STRING = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_PYTHON_LIST = re.compile(rf"\[\s*+(?:(?:{_PYTHON_STRING.pattern})[\s,]*+)*+\]")
_RESPONSE_KEYS = {"choices", "candidates", "usage", "messages", "object"}
_MAX_TAGS = 50
_MAX_TAG_CHARACTERS = 200


def parse_list(value: Any) -> Any:
    """Return the list that the text `value` spells in JSON, or as Python and NumPy print strings; else `value`."""
    if not (isinstance(value, str) and value.startswith("[")):
        return value
    if isinstance(parsed := parse_arguments(value), list):
        return parsed
    if not _PYTHON_LIST.fullmatch(value):
        return value
    try:
        with warnings.catch_warnings(action="ignore"):  # Python warns of unknown escape sequences.
            return [sanitize_value(ast.literal_eval(literal)) for literal in _PYTHON_STRING.findall(value)]
    except (SyntaxError, ValueError):
        return value


def parse_accepted_answers(value: Any) -> Any:
    """Return the only answer in a column such as `ground_truths`, or a list of several, or None."""
    if isinstance(value, dict) and "answer_start" in value:  # SQuAD.
        value = value.get("text")
    answers = parse_list(value)
    if isinstance(answers, list) and len(answers) < 2:
        return answers[0] if answers else None
    return answers


def parse_tags(value: Any) -> list[str] | None:
    """Split `value` at commas, semicolons and line breaks unless it is a list. Return None if a tag is invalid."""
    items = parse_list(value)
    if not isinstance(items, list):
        items = re.split(r"[,;\n]", items) if isinstance(items, str) else [items]
    if any(isinstance(item, dict | list) for item in items):
        return None
    tags = list(dict.fromkeys(filter(None, (" ".join(as_text(item).split()) for item in items))))
    is_valid = len(tags) <= _MAX_TAGS and all(len(tag) <= _MAX_TAG_CHARACTERS and tag.isprintable() for tag in tags)
    return tags if is_valid else None


def parse_messages(value: Any) -> list[JsonObject] | None:
    """Return the normalized messages if `value` is a list of them or its JSON, and otherwise None."""
    if isinstance(value, str) and value.startswith("["):
        value = parse_arguments(value)
    if isinstance(value, list) and value and is_message(value[0]):
        return normalize_chat(value).messages
    return None


def parse_reply(value: Any) -> list[JsonObject]:
    """Return the messages of a recorded reply. Structured output becomes JSON text."""
    return parse_response(value) or [{"role": "assistant", "content": as_text(value)}]


def parse_response(value: Any) -> list[JsonObject] | None:
    """Return the assistant's and tools' messages if `value` is a provider's response or messages, else None."""
    if isinstance(value, dict) and not _RESPONSE_KEYS.isdisjoint(value):
        value = append_reply([], {"response": deepcopy(value)}, is_required=False) or value
    messages = parse_messages([value] if isinstance(value, dict) else value) or []
    request_indexes = [index for index, message in enumerate(messages) if message["role"] not in ("assistant", "tool")]
    return messages[max(request_indexes, default=-1) + 1 :] or None


def extract_answer(output: Any, header: str) -> Any:
    """Return a model's logged `output` as an expected value: the text of a response, without its reasoning.

    Raise ValueError if it has no answer.
    """
    if not isinstance(output, str) and (reply := parse_response(output)):
        output = extract_text(reply[-1]["content"])
    if isinstance(output, str) and not (output := split_reasoning(output).answer):
        raise ValueError(
            f"{header}: has no answer to expect, only reasoning or tool calls. Set the option reply_column"
        )
    return output


def parse_called_tools(value: Any) -> list[JsonObject] | None:
    """Return the messages for DeepEval's `tools_called`, or None if `value` has another shape."""
    calls = parse_list(value)
    if not isinstance(calls, list) or not all(isinstance(call, dict) and "name" in call for call in calls):
        return None
    messages: list[JsonObject] = []
    for number, call in enumerate(calls, start=1):
        arguments = call.get("input_parameters") or call.get("inputParameters") or call.get("arguments") or {}
        function = {"name": call["name"], "arguments": as_text(arguments)}
        call_id = f"call_{number}"
        messages.append(
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
        )
        if call.get("output") is not None:
            messages.append({"role": "tool", "tool_call_id": call_id, "content": as_text(call["output"])})
    return messages
