"""The demo's Evaluators: one yields a number, and one a label."""

from typing import Any


def correct(conversation: Any, case: Any) -> bool:
    return case.expected in conversation.answer


def outcome(conversation: Any, case: Any) -> str:
    return "handed over" if "colleague" in conversation.answer else "answered"
