"""The base class of every model, constrained string types, content hashes and validation error formatting."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag

from rematch_contracts import describes_fields

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SLUG = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]*")
_MAX_REPORTED_ERRORS = 5
_COMMAND_FIELDS_BY_FILE_FIELD = {"replay": "mode", "metrics": "metric_group"}
"""Fields that have different names in an experiment file and in a command."""
_MESSAGES_BY_ERROR_TYPE = {
    "extra_forbidden": "unknown field",
    "missing": "missing",
    "model_type": "should be an object",
}
_encode_sorted_json = json.JSONEncoder(sort_keys=True).encode

M = TypeVar("M", bound="Model")


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", defer_build=True, use_attribute_docstrings=describes_fields, allow_inf_nan=False
    )

    def to_canonical_json(self) -> bytes:
        """Return the JSON that is stored and hashed. Defaults are omitted, so a new optional field changes no hash."""
        return self.__pydantic_serializer__.to_json(self, exclude_defaults=True)

    def to_base_model(self, base_class: type[M]) -> M:
        """Return an instance of `base_class` with only the fields that it declares."""
        return base_class(**{name: getattr(self, name) for name in base_class.model_fields})


class AliasedModel(Model):
    """A model with fields that are stored under an alias. Code uses the field name, and JSON always has the alias."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


def _validate_single_line(name: str) -> str:
    if _CONTROL_CHARACTER.search(name) or name.isspace():
        raise ValueError("should be visible text on one line")
    return name


def _validate_slug(name: str) -> str:
    if not _SLUG.fullmatch(name):
        raise ValueError("should start with a letter or digit, and contain only letters, digits and _ . : -")
    return name


Name = Annotated[
    str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True), AfterValidator(_validate_single_line)
]
Slug = Annotated[str, Field(max_length=128), AfterValidator(_validate_slug)]
Description = Annotated[str, Field(max_length=4000)]
ProjectDirectory = Annotated[str, Field(max_length=1000, pattern=r"^(/[^\x00]*)?$")]
Hash = str

# Tags for a union of a string and another type, so that a validation error covers only the branch that was supplied.
TEXT, OTHER = Tag("<text>"), Tag("<other>")
TEXT_OR_OTHER = Discriminator(lambda value: TEXT.tag if isinstance(value, str) else OTHER.tag)


def compute_content_hash(content: bytes) -> Hash:
    return hashlib.sha256(content).hexdigest()[:32]


def compute_fingerprint(*parts: Any) -> Hash:
    """Return a short hash of JSON values that is independent of key order."""
    return compute_content_hash(_encode_sorted_json(parts).encode())[:20]


def sort_validation_errors(errors: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Sort unknown fields first: a misspelt field also produces a `missing` error, and is its cause."""
    return sorted(errors, key=lambda error: error["type"] != "extra_forbidden")


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Format Pydantic errors as `location: message`. Input values are omitted, since one may be a secret."""
    messages = [_format_validation_error(error) for error in sort_validation_errors(errors)]
    omitted_count = len(messages) - _MAX_REPORTED_ERRORS
    if omitted_count > 0:
        messages[_MAX_REPORTED_ERRORS:] = [f"and {omitted_count} more"]
    return "; ".join(messages)


def _format_validation_error(error: Mapping[str, Any]) -> str:
    segments = (segment for segment in error["loc"] if segment not in (TEXT.tag, OTHER.tag))
    location = "".join(f"[{segment}]" if isinstance(segment, int) else f".{segment}" for segment in segments)
    message = _MESSAGES_BY_ERROR_TYPE.get(error["type"])
    if message is None:
        message = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    message += get_field_name_hint(error)
    return f"{location.lstrip('.')[:200]}: {message}" if location else message


def get_field_name_hint(error: Mapping[str, Any]) -> str:
    """Return a hint if a file uses a command field name or the reverse, else an empty string."""
    if error["type"] == "extra_forbidden" and tuple(error["loc"][:-1]) in ((), ("data",)):
        for file_field, command_field in _COMMAND_FIELDS_BY_FILE_FIELD.items():
            if error["loc"][-1] in (file_field, command_field):
                return f" (an experiment file says {file_field} where HTTP and the broker say {command_field})"
    return ""
