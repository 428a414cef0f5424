"""Checks that the answer contains the option `text`, or else `expected`."""

import json
import re
from functools import partial
from typing import Any, Literal

from rematch_contracts.ready_made._text_matching import Quantity, iter_quantities, normalize_text, parse_expected


def validate_options(options: dict[str, Any]) -> None:
    text = options["text"]
    if text in ("", []) or (isinstance(text, list) and "" in text):
        raise ValueError("text is empty, or has an empty entry: fill it in, or omit it to search for expected")


def evaluate(
    conversation: Any,
    case: Any,
    *,
    text: str | float | list[str | float] | None = None,
    require: Literal["any", "all"] = "any",
    ignore_case: bool = False,
    literal: bool = False,
) -> bool | tuple[bool, str] | None:
    normalize = partial(normalize_text, ignore_case=ignore_case, literal=literal)
    value = case.expected if text is None else text
    items = value if isinstance(value, list) else [value]
    items = [item for item in items if item is not None and normalize(str(item))]  # Every answer contains "".
    if not items:
        return None
    answer = normalize(conversation.answer)
    is_substring_search = literal or text is not None  # Unlike a table's cell, the option has a type.

    def is_in_answer(item: Any) -> bool:
        item = parse_expected(item, literal=is_substring_search)
        if isinstance(item, Quantity):
            return any(
                quantity.value == item.value and item.unit in (None, quantity.unit)
                for quantity in iter_quantities(answer)
            )
        if isinstance(item, str):
            return normalize(item) in answer if is_substring_search else _contains_text(answer, normalize(item))
        if isinstance(item, bool):
            return bool(re.search(rf"\b{item}\b", answer, re.IGNORECASE))
        # Whitespace does not change a JSON value.
        return "".join(normalize(json.dumps(item, ensure_ascii=False)).split()) in "".join(answer.split())

    missing_items = [item for item in items if not is_in_answer(item)]
    if not missing_items or (require == "any" and len(missing_items) < len(items)):
        return True
    return False, f"Not found: {json.dumps(missing_items, ensure_ascii=False):.300}"


def _contains_text(answer: str, text: str) -> bool:
    """Return True if `text` occurs in `answer` and splits no number: `9:30` is not in `19:30`."""
    if text not in answer:
        return False
    if not (text[0].isdecimal() or text[-1].isdecimal()):
        return True
    start_boundary = r"(?<!\d)(?<!\d\.)(?!(?<=\d,)\d{3})" if text[0].isdecimal() else ""
    end_boundary = r"(?!\.?\d|,\d{3})" if text[-1].isdecimal() else ""
    return bool(re.search(start_boundary + re.escape(text) + end_boundary, answer))
