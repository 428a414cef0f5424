"""Replace the matches of regular expressions in every string of a model, at any depth."""

import json
import re
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel

from rematch_contracts.base import compute_fingerprint
from rematch_contracts.models.conversations import parse_arguments

ModelT = TypeVar("ModelT", bound=BaseModel)

_PLACEHOLDER = "[redacted]"
# Records are joined on these fields, so replacing different values with one placeholder would merge them.
_IDENTIFIER_FIELDS = {"id", "trace_id", "parent_id", "tool_call_id"}
_SESSION_ID_KEY = re.compile(r"(session|thread|conversation)[._]?id\Z", re.IGNORECASE)


class Redactor:
    def __init__(self, patterns: Iterable[str]) -> None:
        """Raise ValueError if one of `patterns` is not a regular expression."""
        self._patterns = [_compile_pattern(number, pattern) for number, pattern in enumerate(patterns, start=1)]

    def redact_model(self, model: ModelT) -> ModelT:
        return model.model_validate(self._redact_value(model)) if self._patterns else model

    def redact_text(self, text: str) -> str:
        """Match every pattern against the original `text`, so that a replacement cannot break another's match."""
        match_spans = sorted(match.span() for pattern in self._patterns for match in pattern.finditer(text) if match[0])
        segments, offset = [], 0
        for start, end in match_spans:
            if start >= offset:
                segments += [text[offset:start], _PLACEHOLDER]
            offset = max(offset, end)
        return "".join(segments) + text[offset:]

    def _redact_value(self, value: Any) -> Any:
        match value:
            case str():
                return self._redact_string(value)
            case list() | tuple():
                return [self._redact_value(item) for item in value]
            case dict():
                return self._redact_mapping(value)
            case BaseModel():
                fields = {name: self._redact_field(name, getattr(value, name)) for name in type(value).model_fields}
                return self._redact_mapping(value.model_extra or {}) | fields
        return value

    def _redact_field(self, name: str, value: Any) -> Any:
        if name == "role":
            return value
        return self._redact_identifier(value) if name in _IDENTIFIER_FIELDS else self._redact_value(value)

    def _redact_identifier(self, value: Any) -> Any:
        if isinstance(value, str):
            return value if self.redact_text(value) == value else f"redacted-{compute_fingerprint(value)}"
        return self._redact_value(value)

    def _redact_mapping(self, mapping: dict[str, Any]) -> dict[str, Any]:
        redacted: dict[str, Any] = {}
        for position, (key, value) in enumerate(mapping.items(), start=1):
            new_key = self.redact_text(key)
            if new_key != key and (new_key in redacted or new_key in mapping):
                new_key = f"{new_key} {position}"
            redacted[new_key] = (
                self._redact_identifier(value) if _SESSION_ID_KEY.search(key) else self._redact_value(value)
            )
        return redacted

    def _redact_string(self, text: str) -> str:
        # Decode embedded JSON, such as tool call arguments, since its escape sequences could hide a match.
        if text.startswith(("{", "[")):
            decoded = parse_arguments(text)
            redacted = decoded if isinstance(decoded, str) else self._redact_value(decoded)
            if redacted != decoded:
                segments = json.dumps(redacted, ensure_ascii=False).split(_PLACEHOLDER)
                return _PLACEHOLDER.join(map(self.redact_text, segments))
        return self.redact_text(text)


def _compile_pattern(pattern_number: int, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        # The message omits `pattern`, which may be the secret itself.
        raise ValueError(f"redact: pattern {pattern_number} is not a regular expression: {error}") from None
