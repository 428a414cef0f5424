"""Finds the breaking changes between two versions of a topic's schema.

Every message that was valid must stay valid: commands because clients send them, and events because the log stores
them. A message that Rematch writes must also keep each field, with the same type, and required if it was required.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from tools.contract.schemas import Schema

_LOWER_BOUND_KEYWORDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUND_KEYWORDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_SUBSCHEMA_KEYWORDS = ("items", "additionalProperties", "propertyNames")
_SUPPORTED_KEYWORDS = {
    *_LOWER_BOUND_KEYWORDS,
    *_UPPER_BOUND_KEYWORDS,
    *_SUBSCHEMA_KEYWORDS,
    "type",
    "enum",
    "const",
    "properties",
    "required",
    "description",
    "default",
}


def find_breaking_changes(old: Schema, new: Schema, *, written: bool) -> list[str]:
    """Return a description of each breaking change. `written` is True for a topic that Rematch writes."""
    comparison = _SchemaComparison(old["definitions"], new["definitions"], written)
    names = ["Envelope", *old["definitions"]["Envelope"]["properties"]["type"]["enum"]]
    return [
        description
        for name in names
        if name in comparison.new  # A removed message type is reported under the envelope's `type`.
        for description in comparison.compare_schemas(comparison.old[name], comparison.new[name], name)
    ]


def _list_variants(schema: Schema | bool, definitions: Schema) -> list[Schema]:
    """Return the alternatives that `schema` allows, with references resolved."""
    if isinstance(schema, bool):
        return [{}] if schema else []
    if "$ref" in schema:
        return _list_variants(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    choices = schema.get("anyOf") or schema.get("oneOf")
    return [variant for choice in choices for variant in _list_variants(choice, definitions)] if choices else [schema]


def _get_enum_values(variant: Schema) -> list[object] | None:
    return [variant["const"]] if "const" in variant else variant.get("enum")


def _is_type_accepted(variant: Schema, other: Schema) -> bool:
    """Return True if `variant` accepts the JSON type of `other`."""
    accepted_type, other_type = variant.get("type"), other.get("type")
    return accepted_type in (None, other_type) or (accepted_type == "number" and other_type == "integer")


@dataclass
class _SchemaComparison:
    old: Schema
    new: Schema
    is_output: bool

    def compare_schemas(self, old: Schema | bool, new: Schema | bool, path: str) -> Iterator[str]:
        old_variants, new_variants = _list_variants(old, self.old), _list_variants(new, self.new)
        for variant in old_variants:
            breaks_by_variant = [
                list(self._compare_variants(variant, other, path))
                for other in new_variants
                if _is_type_accepted(other, variant)
            ]
            yield from min(
                breaks_by_variant, key=len, default=[f"{path}: no longer takes {variant.get('type', 'anything')}"]
            )
        for variant in new_variants:
            if self.is_output and not any(_is_type_accepted(other, variant) for other in old_variants):
                yield f"{path}: may now be {variant.get('type', 'anything')}"

    def _compare_variants(self, old: Schema, new: Schema, path: str) -> Iterator[str]:
        if (allowed_values := _get_enum_values(new)) is not None:
            removed_values = [
                value for value in _get_enum_values(old) or ["other values"] if value not in allowed_values
            ]
            yield from (f"{path}: no longer takes {value}" for value in removed_values)
        stricter_keywords = [
            keyword for keyword in _LOWER_BOUND_KEYWORDS if new.get(keyword, -inf) > old.get(keyword, -inf)
        ]
        stricter_keywords += [
            keyword for keyword in _UPPER_BOUND_KEYWORDS if new.get(keyword, inf) < old.get(keyword, inf)
        ]
        # Other keywords, such as `pattern`, cannot be ordered, so any change to them counts as breaking.
        stricter_keywords += [
            keyword for keyword in new if keyword not in _SUPPORTED_KEYWORDS and new[keyword] != old.get(keyword)
        ]
        yield from (f"{path}: has a stricter or different {keyword}" for keyword in stricter_keywords)
        yield from self._compare_fields(old, new, path)
        for keyword in _SUBSCHEMA_KEYWORDS:
            old_schema, new_schema = old.get(keyword, True), new.get(keyword, True)
            if isinstance(old_schema, list) or isinstance(new_schema, list):
                yield from self._compare_tuples(old_schema, new_schema, path)
            elif old_schema is not True or new_schema is not True:
                yield from self.compare_schemas(old_schema, new_schema, f"{path}[]")

    def _compare_tuples(self, old: object, new: object, path: str) -> Iterator[str]:
        if not (isinstance(old, list) and isinstance(new, list)):
            yield f"{path}: changed between a list and a tuple"
            return
        # A shorter tuple is reported under `maxItems`.
        for index, (old_schema, new_schema) in enumerate(zip(old, new, strict=False)):
            yield from self.compare_schemas(old_schema, new_schema, f"{path}[{index}]")

    def _compare_fields(self, old: Schema, new: Schema, path: str) -> Iterator[str]:
        fields, required, previously_required = (
            new.get("properties", {}),
            new.get("required", []),
            old.get("required", []),
        )
        for name, field in old.get("properties", {}).items():
            if name not in fields:
                yield f"{path}.{name}: is gone"
                continue
            if self.is_output and name in previously_required and name not in required:
                yield f"{path}.{name}: may now be missing"
            yield from self.compare_schemas(field, fields[name], f"{path}.{name}")
        yield from (f"{path}.{name}: is now required" for name in required if name not in previously_required)
