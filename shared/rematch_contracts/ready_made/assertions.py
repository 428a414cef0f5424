"""Runs the assertions in a test case's `metadata.assertions`, with the semantics of promptfoo's types."""

import csv
import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml

from rematch_contracts.models.assertion_types import (
    METADATA_KEY,
    NEGATION_PREFIX,
    THRESHOLD_METADATA_KEY,
    find_unsupported_feature,
    validate_assertion_value,
)
from rematch_contracts.ready_made._json_values import equals_json, parse_json
from rematch_contracts.ready_made._schema_validation import find_schema_violation, validate_schema

_DEFAULT_EDIT_DISTANCE = 5
_MAX_LISTED_FAILURES = 10
_JSON_START = re.compile(r'\{\s*["}]|\[')
_JAVASCRIPT_NAMED_GROUP = re.compile(r"(?<!\\)\(\?<(?![=!])")


def evaluate(conversation: Any, case: Any, *, skip_unsupported: bool = False) -> bool | tuple[bool, str] | None:
    total_weight = passed_weight = 0.0
    failures: list[str] = []
    unsupported_features: list[str] = []
    for assertion in _get_assertions(case):
        weight = _parse_number(assertion.get("weight"), "weight", default=1)
        if not weight:
            continue
        if feature := find_unsupported_feature(assertion):
            unsupported_features.append(feature)
            continue
        total_weight += weight
        if _check_answer(conversation.answer, assertion) != assertion["type"].startswith(NEGATION_PREFIX):
            passed_weight += weight
        else:
            failures.append(_format_assertion(assertion))
    threshold = case.metadata.get(THRESHOLD_METADATA_KEY)
    has_threshold = threshold not in (None, "")
    # Also if another assertion failed: scoring only the failures would bias the mean down.
    if unsupported_features and not skip_unsupported:
        raise ValueError(
            f"cannot run the assertion {', '.join(dict.fromkeys(unsupported_features))}: remove it,"
            " or set skip_unsupported: true to score the test case by its other assertions"
        )
    if not total_weight:
        return None
    if has_threshold:
        is_passed = round(passed_weight / total_weight, 9) >= _parse_number(threshold, "metadata.threshold")
    else:
        is_passed = not failures
    details = {"Failed": failures[:_MAX_LISTED_FAILURES], "Not run": unsupported_features[:_MAX_LISTED_FAILURES]}
    rationale = ". ".join(f"{title}: {'; '.join(items)}" for title, items in details.items() if items)
    return (is_passed, rationale) if rationale else is_passed


def _get_assertions(case: Any) -> list[dict[str, Any]]:
    assertions = case.metadata.get(METADATA_KEY)
    if assertions is None:
        return []
    if not isinstance(assertions, list) or not all(
        isinstance(assertion, dict) and isinstance(assertion.get("type"), str) for assertion in assertions
    ):
        raise ValueError(f"metadata.{METADATA_KEY} should be a list of objects that have a type")
    return assertions


def _check_answer(answer: str, assertion: dict[str, Any]) -> bool:
    """Return the result of a supported `assertion`, before negation. Raise ValueError if it is malformed."""
    value = assertion.get("value")
    validate_assertion_value(assertion["type"], value)
    match base_type := assertion["type"].removeprefix(NEGATION_PREFIX):
        case "equals":
            return equals_json(answer, value) if isinstance(value, dict | list) else answer == _format_scalar(value)
        case "starts-with":
            return answer.startswith(_format_scalar(value))
        case "regex":
            return bool(re.search(_JAVASCRIPT_NAMED_GROUP.sub("(?P<", _format_scalar(value)), answer))
        case "is-json" | "contains-json":
            return _check_json(answer, value, is_whole_answer=base_type == "is-json")
        case "levenshtein":
            max_distance = _parse_number(assertion.get("threshold"), "threshold", _DEFAULT_EDIT_DISTANCE)
            return _is_within_edit_distance(answer, _format_scalar(value), int(max_distance))
        case "word-count":
            return _check_word_count(len(answer.split()), value)
        case _:
            return _check_substrings(answer, base_type, value)


def _check_substrings(answer: str, base_type: str, value: Any) -> bool:
    if not base_type.endswith(("-any", "-all")):
        items = [value]
    elif isinstance(value, str):
        items = [item.strip() for row in csv.reader(value.splitlines(), skipinitialspace=True) for item in row]
    else:
        items = value if isinstance(value, list) else [value]
    substrings = [substring for substring in map(_format_scalar, items) if substring]  # Every answer contains "".
    if not substrings:
        raise ValueError(f"the assertion {base_type} needs a value")
    if base_type.startswith("icontains"):
        answer, substrings = answer.casefold(), [substring.casefold() for substring in substrings]
    combine = all if base_type.endswith("-all") else any
    return combine(substring in answer for substring in substrings)


def _check_json(answer: str, schema_value: Any, *, is_whole_answer: bool) -> bool:
    schema = None if schema_value in (None, "") else _load_schema(json.dumps(schema_value))
    try:
        values = [parse_json(answer)] if is_whole_answer else list(_iter_embedded_values(answer))
    except (ValueError, RecursionError):
        return False
    if schema is not None:
        return any(find_schema_violation(value, schema) is None for value in values)
    return is_whole_answer or any(isinstance(value, dict) for value in values)  # A citation such as [1] is an array.


@lru_cache(maxsize=256)
def _load_schema(value_json: str) -> dict[str, Any]:
    """Return the validated schema of an assertion, whose value is an object, or JSON or YAML text."""
    schema = json.loads(value_json)
    if isinstance(schema, str):
        try:
            schema = parse_json(schema)
        except ValueError:
            schema = yaml.safe_load(schema)
    if not isinstance(schema, dict):
        raise ValueError(f"the value {value_json:.100} should be a JSON Schema")
    validate_schema(schema)
    return schema


def _iter_embedded_values(text: str) -> Iterator[Any]:
    """Yield the JSON objects and arrays in `text` that are not within an object."""
    decoder = json.JSONDecoder()
    position = 0
    while match := _JSON_START.search(text, position):
        position = match.start() + 1
        try:
            value, end = decoder.raw_decode(text, match.start())
        except (ValueError, RecursionError):
            continue
        if isinstance(value, dict):
            position = end
        yield value


def _check_word_count(word_count: int, value: Any) -> bool:
    if not isinstance(value, dict):
        return word_count == _parse_number(value, "the value of word-count")
    if not value or value.keys() - {"min", "max"}:
        raise ValueError("the value of word-count should be a number, or have min, max or both")
    return _parse_number(value.get("min"), "min", 0) <= word_count <= _parse_number(value.get("max"), "max", math.inf)


def _is_within_edit_distance(source: str, target: str, max_distance: int) -> bool:
    """Compute only the cells of the Levenshtein matrix that are within `max_distance` of its diagonal."""
    if abs(len(source) - len(target)) > max_distance:
        return False
    exceeded = max_distance + 1
    previous_row = {column: column for column in range(min(len(target), max_distance) + 1)}
    for row_index, character in enumerate(source, start=1):
        row = {0: row_index}
        for column in range(max(1, row_index - max_distance), min(len(target), row_index + max_distance) + 1):
            substitution_cost = 0 if character == target[column - 1] else 1
            row[column] = min(
                previous_row.get(column - 1, exceeded) + substitution_cost,
                previous_row.get(column, exceeded) + 1,
                row.get(column - 1, exceeded) + 1,
            )
        previous_row = row
    return previous_row[len(target)] <= max_distance


def _parse_number(value: Any, name: str, default: float | None = None) -> float:
    """Accept text too, since a table's cells are strings."""
    if value is None and default is not None:
        return default
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} should be a number of 0 or more, but is {value!r:.60}")
    return number


def _format_scalar(value: Any) -> str:
    """Return `value` as JavaScript's `String` does."""
    if value is None or isinstance(value, dict | list):
        raise ValueError(f"an assertion's value should be text or a number, but is {value!r:.60}")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if isinstance(value, str) else json.dumps(value)


def _format_assertion(assertion: dict[str, Any]) -> str:
    text: str = assertion["type"]
    if assertion.get("value") is not None:
        text += f" {json.dumps(assertion['value'], ensure_ascii=False):.100}"
    return f"{text} ({assertion['metric']})" if assertion.get("metric") else text
