"""Checks that the answer is JSON that is valid against a schema."""

from typing import Any

from rematch_contracts.ready_made._json_values import parse_json, remove_code_fence
from rematch_contracts.ready_made._schema_validation import find_schema_violation, validate_schema


def validate_options(options: dict[str, Any]) -> None:
    validate_schema(options["schema"])


def evaluate(
    conversation: Any, case: Any, *, schema: dict[str, Any], allow_fence: bool = True
) -> bool | tuple[bool, str]:
    try:
        value = parse_json(remove_code_fence(conversation.answer) if allow_fence else conversation.answer)
    except (ValueError, RecursionError) as error:
        return False, f"Not JSON: {error}"
    violation = find_schema_violation(value, schema)
    return (False, violation) if violation else True
