"""The assertion types that can run. Standard library only: the Evaluator `assertions` inlines this module."""

import re
from collections.abc import Mapping
from typing import Any

METADATA_KEY = "assertions"
THRESHOLD_METADATA_KEY = "threshold"
"""If a test case has this key, it passes when the weighted share of its passing assertions is at least the value."""
NEGATION_PREFIX = "not-"

SUPPORTED_TYPES = {
    "equals": "the answer is `value`; an object or a list is compared as JSON",
    "contains": "the answer contains `value`",
    "icontains": "the answer contains `value`, ignoring case",
    "contains-any": "the answer contains an item of the list `value`",
    "icontains-any": "the answer contains an item of the list `value`, ignoring case",
    "contains-all": "the answer contains every item of the list `value`",
    "icontains-all": "the answer contains every item of the list `value`, ignoring case",
    "starts-with": "the answer starts with `value`",
    "regex": "the regular expression `value` matches part of the answer",
    "is-json": "the answer is JSON, and is valid against the JSON Schema `value` if there is one",
    "contains-json": "the answer contains a JSON object, or else an object or array valid against the schema `value`",
    "levenshtein": "the edit distance between the answer and `value` is at most `threshold`, by default 5",
    "word-count": "the answer has `value` words, or from `value.min` to `value.max`",
}
"""The condition under which each type passes."""

_UNRESOLVED_VALUE = re.compile(r"\A(?:file://|package:)|\{\{.*\}\}|\{%.*%\}", re.DOTALL)
_KNOWN_FIELDS = {"type", "value", "threshold", "weight", "metric"}


def find_unsupported_feature(assertion: Mapping[str, Any]) -> str | None:
    """Return the name of what prevents running `assertion`, or None if it can run."""
    assertion_type: str = assertion["type"]
    if assertion_type.removeprefix(NEGATION_PREFIX) not in SUPPORTED_TYPES:
        return assertion_type
    if unknown_fields := assertion.keys() - _KNOWN_FIELDS:
        return f"{assertion_type} with {min(unknown_fields)}"
    value = assertion.get("value")
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, str) and _UNRESOLVED_VALUE.search(item) for item in items):
        return f"{assertion_type} with a file or a template as its value"
    return None


def validate_assertion_value(assertion_type: str, value: Any) -> None:
    """Raise ValueError if `assertion_type` needs a value and `value` is empty."""
    base_type = assertion_type.removeprefix(NEGATION_PREFIX)
    needs_value = base_type in SUPPORTED_TYPES and not base_type.endswith("-json")
    is_empty = value in ("", []) and base_type != "equals"
    if needs_value and (value is None or is_empty):
        raise ValueError(f"the assertion {assertion_type} needs a value")
