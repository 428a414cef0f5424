"""Escapes and truncates user-supplied text for display."""

import re

# Text without these characters is valid in XML and encodable as UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_control_characters(text: str) -> str:
    """Return `text` with CRLF as LF, and control characters other than tab and LF as Python escape sequences."""
    return _UNPRINTABLE.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def truncate_middle(text: str, max_length: int) -> str:
    """Truncate `text` to about `max_length` characters, keeping both ends: a traceback's cause comes last."""
    return text if len(text) <= max_length else f"{text[: max_length // 2]} … {text[-(max_length // 2 - 3) :]}"
