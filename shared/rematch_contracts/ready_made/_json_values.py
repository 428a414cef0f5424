"""Parses and compares JSON values."""

import json
import re
from collections.abc import Callable, Hashable
from typing import Any, NoReturn

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def _reject_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


def parse_json(text: str) -> Any:
    """Raise ValueError for NaN and Infinity too, or RecursionError."""
    return json.loads(text, parse_constant=_reject_constant)


def remove_code_fence(text: str) -> str:
    """Return the content of `text` if it is one Markdown code block, else `text`."""
    match = _CODE_FENCE.fullmatch(text.strip())
    return match[1] if match else text


def freeze_json(value: Any, normalize_string: Callable[[str], str] = str) -> Hashable:
    """Return a hashable form of `value`. Two forms are equal if the JSON values are."""
    if isinstance(value, dict):
        return frozenset((key, freeze_json(item, normalize_string)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return tuple(freeze_json(item, normalize_string) for item in value)
    if isinstance(value, bool):
        return bool, value  # True == 1 in Python, but not in JSON.
    return normalize_string(value) if isinstance(value, str) else value


def equals_json(text: str, expected: Any, normalize_string: Callable[[str], str] = str) -> bool:
    """Return True if `text` is the JSON of a value equal to `expected`."""
    try:
        return freeze_json(parse_json(text), normalize_string) == freeze_json(expected, normalize_string)
    except (ValueError, RecursionError):
        return False
