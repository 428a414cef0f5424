"""Checks that a regular expression matches the answer."""

import re
from typing import Any


def validate_options(options: dict[str, Any]) -> None:
    if not options["pattern"]:
        raise ValueError("pattern is empty, so it matches every answer: fill it in")
    try:
        re.compile(options["pattern"])
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(
            f"pattern is not a Python regular expression ({error}): escape literal characters with a backslash"
        ) from None


def evaluate(
    conversation: Any, case: Any, *, pattern: str, full_match: bool = False, ignore_case: bool = False
) -> bool | tuple[bool, str]:
    regex = re.compile(pattern, re.IGNORECASE if ignore_case else 0)
    match = regex.fullmatch(conversation.answer.strip()) if full_match else regex.search(conversation.answer)
    return (True, f"Matched {match[0]!r:.200}") if match else False
