"""Add the choices of a multiple-choice record, as Inspect, MMLU and ARC store them, to its question."""

from string import ascii_uppercase
from typing import Any

from rematch_contracts.models.templates import as_text
from rematch_importers.cell_values import parse_list
from rematch_importers.columns import find_unique_column, get_match_key
from rematch_importers.json_values import JsonObject, as_list

LABEL_INSTRUCTION = "Answer with only the label of the correct choice."


def find_choice_columns(headers: list[str]) -> list[str]:
    """Return the column that holds a list of choices, or else the columns A, B, C and so on."""
    if header := find_unique_column(headers, (("choices",), ("options",))):
        return [header]
    headers_by_key = {get_match_key(header).upper(): header for header in headers}
    letter_count = next((index for index, letter in enumerate(ascii_uppercase) if letter not in headers_by_key), 0)
    return [headers_by_key[letter] for letter in ascii_uppercase[:letter_count]] if letter_count > 2 else []


def parse_choices(row: JsonObject, headers: list[str]) -> dict[str, str]:
    """Return the text of each choice by its label. The result is empty if `headers` hold no choices."""
    if len(headers) > 1:
        return {get_match_key(header).upper(): as_text(row[header]) for header in headers if header in row}
    value = parse_list(row.get(headers[0]))
    if isinstance(value, list) and len(value) <= len(ascii_uppercase):
        value = dict(zip(ascii_uppercase, value, strict=False))
    elif isinstance(value, dict) and value.keys() == {"label", "text"}:  # ARC.
        value = dict(zip(map(as_text, as_list(value["label"])), as_list(value["text"]), strict=True))
    if not isinstance(value, dict) or len(value) < 2:
        return {}
    if any(len(label) != 1 or isinstance(text, dict | list) for label, text in value.items()):
        return {}
    return {label: as_text(text) for label, text in value.items()}


def convert_index_to_label(expected: Any, choices: dict[str, str], *, is_mmlu: bool) -> Any:
    """Return the label if `expected` is a zero-based index, and otherwise `expected`.

    A table's cell has no type, so its digits are an index only if `is_mmlu`. Raise ValueError if it is out of range.
    """
    text = as_text(expected)
    if not (type(expected) is int or (is_mmlu and text.isdecimal())) or text in choices:
        return expected
    if not is_mmlu and text in choices.values():
        return expected
    if not 0 <= int(text) < len(choices):
        raise ValueError(f"the answer {text} is not a zero-based index of the {len(choices)} choices. Give its letter")
    return list(choices)[int(text)]


def append_choices(question: str, choices: dict[str, str]) -> str:
    """Return `question` with a line for each choice, unless it already lists them."""
    if all(any(f"{label}{mark} {text}" in question for mark in ".):") for label, text in choices.items()):
        return question
    return "\n".join([question, "", *(f"{label}. {text}" for label, text in choices.items())])
