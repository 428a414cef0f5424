from typing import Any


def correct(conversation: Any, case: Any) -> bool:
    """A metric gives a number, a bool or a label; a dict of them; or None where it does not apply."""
    return case.expected in conversation.answer
