"""Extracts JSON objects from a model's output, excluding its reasoning and what it quotes from its input."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from rematch_contracts.models.reasoning import REASONING_FIELDS, is_reasoning_part, split_reasoning

_MAX_DECODE_ATTEMPTS = 2000
_MAX_DEPTH = 30
_BACKSLASH = re.compile(r'\\(["\\/bfnrt]|u[0-9a-fA-F]{4})?')


def extract_json_objects(output: Any, key: str, model_input: Any) -> list[dict[str, Any]]:
    """Return the objects with `key` that occur in `output` but not in `model_input`, with their keys in lower case.

    An object may be nested, embedded in prose or inside a code fence. It is returned once per value of `key`.
    """
    candidates = list(_iter_objects(output, key, is_input=False))
    if not candidates:
        return []
    quoted_objects = list(_iter_objects(model_input, key, is_input=True))
    return [candidate for candidate in candidates if candidate not in quoted_objects]


def _iter_objects(value: Any, key: str, *, is_input: bool, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Search all of an input. In an output, search neither reasoning nor the fields of a match."""
    children: Iterable[Any] = ()
    if isinstance(value, str) and key in value.lower():
        children = _iter_embedded_json(value if is_input else split_reasoning(value).answer)
    elif isinstance(value, list):
        children = value
    elif isinstance(value, dict) and (is_input or not is_reasoning_part(value)):
        fields = [(name.strip().lower(), item) for name, item in value.items()]
        matches = [dict(fields) | {key: item} for name, item in fields if name == key]
        yield from matches
        if is_input:
            children = value.values()
        elif not matches:
            children = [item for name, item in fields if name not in REASONING_FIELDS]
    if depth < _MAX_DEPTH:
        for child in children:
            yield from _iter_objects(child, key, is_input=is_input, depth=depth + 1)


def _iter_embedded_json(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=_build_object)
    # A backslash that starts no escape sequence, as in LaTeX, is literal.
    text = _BACKSLASH.sub(lambda match: match[0] if match[1] else "\\\\", text)
    end = 0
    for _ in range(_MAX_DECODE_ATTEMPTS):
        start = text.find("{", end)
        if start < 0:
            return
        try:
            value, end = decoder.raw_decode(text, start)
            json.dumps(value, ensure_ascii=False).encode()  # Raises for a lone surrogate, which cannot be stored.
            yield value
        except (ValueError, RecursionError):
            end = start + 1


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Preserve each value of a repeated key, by padding the key with spaces."""
    fields: dict[str, Any] = {}
    padding_by_name: dict[str, str] = {}
    for name, value in pairs:
        padding = padding_by_name.get(name, "")
        fields[name + padding] = value
        padding_by_name[name] = padding + " "
    return fields
