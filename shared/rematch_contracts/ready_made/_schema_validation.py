"""Validates JSON Schemas, and values against them, without network access."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import extend, validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

from rematch_contracts.ready_made._json_values import freeze_json

_EMPTY_REGISTRY: Registry[Any] = Registry()  # jsonschema's default registry downloads a remote $ref.


def validate_schema(schema: dict[str, Any]) -> None:
    """Raise ValueError unless `schema` is a valid, self-contained JSON Schema."""
    if json.loads(json.dumps(schema)) != schema:
        raise ValueError("schema has a key that is not text: put keys such as 1, yes and on in quotes")
    validator_class = _get_validator_class(schema)
    try:
        validator_class.check_schema(schema)
        root = specification_with(validator_class.META_SCHEMA["$schema"]).create_resource(schema)
        _validate_references(root, _EMPTY_REGISTRY.resolver_with_root(root))
    except SchemaError as error:
        raise ValueError(f"schema is not a JSON Schema: correct {error.json_path}, as {error.message:.200}") from None
    except OverflowError:
        raise ValueError("schema has a pattern with too large a repetition: lower it") from None
    except RecursionError:
        raise ValueError("schema is nested too deeply: move parts of it to $defs") from None


def _get_validator_class(schema: dict[str, Any]) -> Any:
    if "$schema" not in schema:
        return Draft202012Validator
    no_default: Any = None
    if isinstance(schema["$schema"], str) and (validator_class := validator_for(schema, default=no_default)):
        return validator_class
    raise ValueError("$schema names no known draft: leave it out for draft 2020-12")


def _validate_references(resource: Resource[Any], resolver: Any) -> None:
    for keyword in ("$ref", "$dynamicRef"):
        reference = resource.contents.get(keyword, "#")
        try:
            resolver.lookup(str(reference))
        except (Unresolvable, ValueError, TypeError, AttributeError):
            raise ValueError(
                f"{keyword} {reference!r:.200} is not in the schema, and nothing is fetched: put its target in $defs"
            ) from None
    for subresource in resource.subresources():
        if isinstance(subresource.contents, dict):
            _validate_references(subresource, resolver.in_subresource(subresource))


def find_schema_violation(value: Any, schema: dict[str, Any]) -> str | None:
    """Describe the first violation of `schema` by `value`, or return None. A large value may have thousands."""
    # With $schema present, a $ref to the root would select the unextended validator class.
    keywords = {keyword: rule for keyword, rule in schema.items() if keyword != "$schema"}
    validator = _extend_validator_class(_get_validator_class(schema))(keywords, registry=_EMPTY_REGISTRY)
    first_error = next(validator.iter_errors(value), None)
    if first_error is None:
        return None
    cause = best_match([first_error]) or first_error
    # A message starts with the value, which may be long, and ends with the violated rule.
    message = cause.message if len(cause.message) <= 300 else f"{cause.message[:100]} … {cause.message[-200:]}"
    return f"{cause.json_path:.200}: {message}"


@cache
def _extend_validator_class(validator_class: Any) -> Any:
    return extend(validator_class, {"uniqueItems": _validate_unique_items})  # type: ignore[no-untyped-call]


def _validate_unique_items(validator: Any, is_required: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    """Replaces jsonschema's implementation, which is quadratic for objects."""
    if is_required and isinstance(value, list) and len(set(map(freeze_json, value))) < len(value):
        yield ValidationError("has the same item twice")
