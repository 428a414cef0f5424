"""Rewrite what Python and JavaScript write into JSON files, but strict JSON parsers reject."""

import re

_HIGH_SURROGATE = r"\\u[dD][89abAB][0-9a-fA-F]{2}"
_LOW_SURROGATE = r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_SURROGATE_ESCAPE = re.compile(rf"(\\\\|{_HIGH_SURROGATE}{_LOW_SURROGATE})|{_HIGH_SURROGATE}|{_LOW_SURROGATE}")
_STRING_OR_CONSTANT = re.compile(r'"(?:[^"\\]++|\\.)*+"?|NaN|-?Infinity', re.DOTALL)
_CONSTANT_REPLACEMENTS = {"NaN": "null", "Infinity": '"Infinity"', "-Infinity": '"-Infinity"'}


def repair_json(text: str, *, starts_in_string: bool = False) -> str:
    """Return `text` with NaN as null, infinities as strings, and each unpaired surrogate as U+FFFD.

    `text` may be a fragment of a document, provided that it splits no literal or escape sequence.
    """
    if "\\ud" in text or "\\uD" in text:
        text = _SURROGATE_ESCAPE.sub(lambda match: match[1] or "\\ufffd", text)
    if "NaN" in text or "Infinity" in text:
        prefix = '"' if starts_in_string else ""
        text = _STRING_OR_CONSTANT.sub(lambda match: _CONSTANT_REPLACEMENTS.get(match[0], match[0]), prefix + text)
        text = text.removeprefix(prefix)
    return text


def is_in_string_after(text: str, *, starts_in_string: bool) -> bool:
    """Return True if the end of the fragment `text` is inside a JSON string."""
    unescaped_text = text.replace("\\\\", "")
    quote_count = unescaped_text.count('"') - unescaped_text.count('\\"')
    return starts_in_string != (quote_count % 2 == 1)
