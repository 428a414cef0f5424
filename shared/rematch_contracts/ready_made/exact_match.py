"""Checks that the answer equals `expected`."""

import re
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any

from rematch_contracts.ready_made._json_values import equals_json, remove_code_fence
from rematch_contracts.ready_made._text_matching import (
    LEADING_ZERO,
    Quantity,
    normalize_text,
    parse_expected,
    parse_quantity,
)

_NUMBER = re.compile(r"[-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")


def evaluate(conversation: Any, case: Any, *, ignore_case: bool = False, literal: bool = False) -> bool | None:
    if case.expected is None:
        return None
    normalize = partial(normalize_text, ignore_case=ignore_case, literal=literal)
    answer = normalize(conversation.answer).strip()

    def is_match(expected: Any) -> bool:
        if isinstance(expected, str) and answer == normalize(expected).strip():
            return True
        expected = parse_expected(expected, literal=literal)
        if isinstance(expected, str):
            return False
        if isinstance(expected, Quantity):
            return _parse_answer_quantity(remove_code_fence(answer).strip()) == expected
        if isinstance(expected, bool) and answer.lower() == str(expected).lower():
            return True
        return equals_json(remove_code_fence(conversation.answer.strip()), expected, normalize)

    # A list is either the accepted answers, or itself the expected JSON value.
    accepted_values = [*case.expected, case.expected] if isinstance(case.expected, list) else [case.expected]
    return any(map(is_match, accepted_values))


def _parse_answer_quantity(answer: str) -> Quantity | None:
    """Also accept the forms that are numbers only as a whole answer: `+1`, `1.` and `1e3`."""
    if not _NUMBER.fullmatch(answer) or LEADING_ZERO.match(answer):
        return parse_quantity(answer)
    try:
        return Quantity(Decimal(answer.replace(",", "")))
    except InvalidOperation:  # The exponent is out of range.
        return None
