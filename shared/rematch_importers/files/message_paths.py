"""Parse and detect the path to the messages in a JSON record, such as `runs[].log`."""

import re
from collections.abc import Iterator
from typing import Any

from rematch_contracts.models.conversations import parse_arguments
from rematch_importers.chat_messages import is_message_list
from rematch_importers.json_values import as_dict
from rematch_importers.request_logs import REPLY_KEYS, has_provider_response

_CONVENTIONAL_KEYS = {
    "messages",
    "conversations",
    "conversation",
    "traj",
    "trajectory",
    "dialog",
    "dialogue",
    "chat",
    "input",
    "contents",
}
_FALLBACK_KEYS = ("prompt", "request", "items")
_MAX_SEARCH_DEPTH = 4
_MAX_SEARCH_ITEMS = 20
_MAX_HINT_ITEMS = 8


def split_path(path: str) -> tuple[list[str], list[str]]:
    """Return the steps from the document to its records, and the keys from a record to its messages."""
    relative_path = path.strip().removeprefix("$").lstrip(".").removeprefix("[]")
    record_path, brackets, message_path = relative_path.rpartition("[]")
    return re.findall(r"\[\]|[^.\[\]]+", record_path + brackets), [key for key in message_path.split(".") if key]


def resolve_path(path: str, record: Any) -> str:
    """Complete a `path` that omits brackets or ends at the list of records, if `record` has exactly one match."""
    path = path.replace("[*]", "[]")
    candidates, keys = find_paths(record), _extract_keys(path)
    matches = [candidate for candidate in candidates if _extract_keys(candidate) == keys]
    if not matches:
        matches = [
            candidate
            for candidate in candidates
            if "[]" in candidate and _extract_keys(candidate.rpartition("[]")[0]) == keys
        ]
    return matches[0] if len(matches) == 1 and keys else path


def infer_path(record: dict[str, Any]) -> str:
    """Return the only path in `record` that ends in a conventional key. Raise ValueError unless there is one."""
    paths = [path for path in find_paths(record) if path.rpartition(".")[2].removesuffix("[]") in _CONVENTIONAL_KEYS]
    # A logged request's output may be a list of messages too.
    paths = [path for path in paths if set(_extract_keys(path)).isdisjoint(REPLY_KEYS)] or paths
    if not paths:
        paths = [path for path in find_paths(record) if path in _FALLBACK_KEYS]
    if not paths:
        paths = [key for key, value in record.items() if key in _CONVENTIONAL_KEYS and value == []]
    if len(paths) == 1:
        return paths[0]
    raise ValueError(f"cannot tell where the messages are. {format_path_hint(record)}")


def format_path_hint(record: Any) -> str:
    if paths := find_paths(record):
        return f"Set the option path to {' or '.join(paths[:_MAX_HINT_ITEMS])}"
    keys = ", ".join(key[:40] for key in list(record)[:_MAX_HINT_ITEMS]) if isinstance(record, dict) else ""
    return f"The option path names a list of messages, and there is none among the keys: {keys or '(none)'}"


def find_paths(record: Any) -> list[str]:
    """Return the distinct paths in `record` that lead to a list of messages."""
    return list(dict.fromkeys([*_search_value(record, "", _MAX_SEARCH_DEPTH), *_search_text_prompts(record)]))


def _search_text_prompts(record: Any) -> Iterator[str]:
    """Yield the path of a logged request's prompt, which the Responses API and Gemini's SDK accept as a string."""
    if isinstance(record, dict) and has_provider_response(record):
        for prefix, fields in (("", record), ("request.", record.get("request"))):
            yield from (prefix + key for key in ("input", "contents") if isinstance(as_dict(fields).get(key), str))


def _is_batch_of_one(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 1 and is_message_list(value[0])


def _extract_keys(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path.strip().removeprefix("$"))


def _search_value(value: Any, path: str, remaining_depth: int) -> Iterator[str]:
    if isinstance(value, str) and value.startswith("[{"):
        value, remaining_depth = parse_arguments(value), 0
    if is_message_list(value) or (path.endswith("messages") and _is_batch_of_one(value)):
        yield path
    elif remaining_depth and isinstance(value, list):
        for item in value[:_MAX_SEARCH_ITEMS]:
            yield from _search_value(item, f"{path}[]", remaining_depth - 1)
    elif remaining_depth and isinstance(value, dict):
        for key, item in value.items():
            yield from _search_value(item, f"{path}.{key}" if path else key, remaining_depth - 1)
