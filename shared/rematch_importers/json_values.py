"""Accessors and converters for untrusted, loosely typed JSON."""

import base64
import json
import math
import re
from datetime import UTC, datetime
from typing import Any

from rematch_contracts.base import compute_fingerprint

JsonObject = dict[str, Any]

MAX_DEPTH = 64
_MAX_TIMESTAMP_SECONDS = 1e11  # After the year 5000, so a larger number must be in a smaller unit.
_UNSTORABLE_CHARACTER = re.compile("[\x00\ud800-\udfff]")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def sanitize_value(value: Any, depth: int = 0) -> Any:
    """Return a storable copy of `value`. Raise ValueError if it is nested deeper than MAX_DEPTH.

    NUL and lone surrogates become U+FFFD; bytes, non-finite floats and integers beyond 64 bits become strings.
    """
    if isinstance(value, str):
        return _UNSTORABLE_CHARACTER.sub("\ufffd", value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if not isinstance(value, dict | list | tuple):
        return float(value) if math.isfinite(value) else str(value)
    if depth >= MAX_DEPTH:
        raise ValueError(f"a value is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return {sanitize_value(str(key)): sanitize_value(item, depth + 1) for key, item in value.items()}
    return [sanitize_value(item, depth + 1) for item in value]


def decode_json(value: Any) -> Any:
    """Return the object or array that the string `value` encodes, even repeatedly; otherwise `value` itself."""
    decoded = value
    try:
        while isinstance(decoded, str) and decoded.lstrip().startswith(("{", "[", '"')):
            decoded = json.loads(decoded)
        return sanitize_value(decoded) if decoded is not value and isinstance(decoded, dict | list) else value
    except (ValueError, RecursionError):
        return value


def as_dict(value: Any) -> JsonObject:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def require_objects(value: Any, field_name: str) -> list[JsonObject]:
    """Return `value`, or [] for None. Raise ValueError, naming `field_name`, unless it is a list of objects."""
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise ValueError(f"{field_name} should be a list of objects")
    return value


def get_first_value(fields: JsonObject, *keys: str) -> Any:
    """Return the value of the first of `keys` that is neither null nor empty in `fields`, or None."""
    for key in keys:
        if key in fields and fields[key] not in (None, "", [], {}):
            return fields[key]
    return None


def get_first_leaf(value: Any) -> Any:
    """Return the first element of nested lists, such as LangChain's generations. Return a non-list unchanged."""
    while as_list(value):
        value = value[0]
    return value


def drop_empty_values(fields: JsonObject) -> JsonObject:
    return {key: value for key, value in fields.items() if value not in (None, "", [], {})}


def parse_number(value: Any) -> float | None:
    """Return `value` as a finite float, or None if it is a boolean or not numeric."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and not isinstance(value, bool) else None


def to_name(value: Any) -> str | None:
    """Return a non-blank string or an integer as a valid Name, and None for any other value.

    A name that had to be altered ends in a hash of the original, so that distinct ids stay distinct.
    """
    if isinstance(value, bool) or not isinstance(value, str | int) or not str(value).strip():
        return None
    original = str(value)
    name: str = _CONTROL_CHARACTER.sub(" ", sanitize_value(original))
    return name if name == original and len(name) <= 200 else f"{name[:179]}-{compute_fingerprint(original)}"


def parse_timestamp(value: Any, units_per_second: int | None = None) -> float | None:
    """Return Unix time in seconds from a number or from ISO 8601 (UTC by default), or None if `value` is empty.

    Without `units_per_second`, a number's unit is inferred from its magnitude. Raise ValueError if `value` is invalid.
    """
    if value in (None, ""):
        return None
    number = parse_number(value)
    if number is None:
        try:
            parsed_time = datetime.fromisoformat(value)
        except (TypeError, ValueError):
            raise ValueError(f"{str(value)[:40]!r} is not a timestamp") from None
        seconds = parsed_time.replace(tzinfo=parsed_time.tzinfo or UTC).timestamp()
    else:
        seconds = number / (units_per_second or _infer_units_per_second(number))
    if not 0 <= seconds < _MAX_TIMESTAMP_SECONDS:
        raise ValueError(f"the timestamp {str(value)[:40]!r} is out of range")
    return seconds


def _infer_units_per_second(timestamp: float) -> int:
    return next((units for units in (1, 10**3, 10**6) if timestamp / units < _MAX_TIMESTAMP_SECONDS), 10**9)


def unflatten_attributes(attributes: JsonObject, prefix: str) -> Any:
    """Rebuild the value under `prefix` from dotted keys: `a.0.b` with the prefix `a` gives `[{"b": ...}]`.

    If there are no such keys, return the decoded attribute `prefix` itself.
    """
    tree: JsonObject = {}
    key_prefix = prefix + "."
    for key in sorted(key for key in attributes if key.startswith(key_prefix)):
        *parent_keys, leaf_key = key.removeprefix(key_prefix).split(".", 12)
        node = tree
        for parent_key in parent_keys:
            if not isinstance(node.get(parent_key), _InnerNode):
                node[parent_key] = _InnerNode()
            node = node[parent_key]
        node[leaf_key] = attributes[key]
    return _convert_indexes_to_lists(tree) if tree else decode_json(attributes.get(prefix))


class _InnerNode(dict[str, Any]):
    """A dict that `unflatten_attributes` created, as opposed to an attribute's value, which must not be mutated."""


def _convert_indexes_to_lists(tree: JsonObject) -> Any:
    items = {
        key: _convert_indexes_to_lists(item) if isinstance(item, _InnerNode) else item for key, item in tree.items()
    }
    indexes = sorted((key for key in items if key.isdecimal()), key=lambda key: (len(key), key))
    return [items[index] for index in indexes] if indexes else items
