"""Renders each model's fields. A model, or a base that several share, is described once and then linked."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic.json_schema import models_json_schema

from tools.reference.markdown import format_code, join_blocks, join_sentences

ModelClass = type[BaseModel]
Schema = dict[str, Any]

# Titles for base classes whose names mean nothing to a user.
_TITLES = {
    "OptionalEndpointConfig": "Pipeline kinds",
    "Endpoint": "Call settings",
    "ExecutionCommand": "Run options",
    "DatasetStartCommand": "Dataset run",
    "CaseListCommand": "Test case lists",
}
_TYPE_NAMES = {"string": "text", "boolean": "bool", "array": "list"}
_BOUND_SYMBOLS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "minItems": "≥", "maxItems": "≤"}


def _iter_annotation_models(annotation: Any) -> Iterator[ModelClass]:
    for argument in get_args(annotation):
        yield from _iter_annotation_models(argument)
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation


def _collect_reachable_models(
    models: Iterable[ModelClass], collected: list[ModelClass], excluded: Iterable[ModelClass]
) -> list[ModelClass]:
    for model in models:
        if model not in collected and model not in excluded:
            collected.append(model)
            _collect_reachable_models(
                (
                    nested
                    for field in model.model_fields.values()
                    for nested in _iter_annotation_models(field.annotation)
                ),
                collected,
                excluded,
            )
    return collected


def _list_base_models(model: ModelClass) -> list[ModelClass]:
    return [base for base in model.__mro__[1:] if issubclass(base, BaseModel) and base is not BaseModel]


def _has_several_own_fields(base: ModelClass) -> bool:
    """Return True if `base` adds several fields. A link to a single field would be longer than the field."""
    return len(set(base.model_fields).difference(*(ancestor.model_fields for ancestor in _list_base_models(base)))) > 1


def _get_title(model: ModelClass) -> str:
    return _TITLES.get(model.__name__, model.__name__)


def _format_default(field: FieldInfo) -> str:
    """Return `required`, the default value, or an empty string if the default is empty or false."""
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    default = default.model_dump(exclude_defaults=True) if isinstance(default, BaseModel) else default
    return "" if default is False or default in (None, "", [], {}) else f"default {format_code(default)}"


class ModelReference:
    """The models reachable from `roots`, except those on `previous_page` and those in `external_links`."""

    def __init__(
        self,
        file: str,
        roots: Sequence[ModelClass],
        previous_page: Self | None = None,
        external_links: Mapping[ModelClass, str] = {},
    ) -> None:
        reachable = _collect_reachable_models(roots, [], external_links)
        inherited = [base for model in reachable for base in _list_base_models(model) if _has_several_own_fields(base)]
        models = dict.fromkeys([*reachable, *(base for base in inherited if inherited.count(base) > 1)])
        self.file = file
        self.files: dict[ModelClass, str] = dict.fromkeys(models, file) | (previous_page.files if previous_page else {})
        self.nested_models = [model for model in models if self.files[model] == file and model not in roots]
        self._external_links = external_links
        schema_inputs = [(model, "validation") for model in (*self.files, *external_links)]
        references, schema = models_json_schema(schema_inputs, ref_template="{model}")
        self._models_by_reference = {reference["$ref"]: model for (model, _), reference in references.items()}
        self._definitions = schema["$defs"]
        self._schemas = {model: self._definitions[name] for name, model in self._models_by_reference.items()}

    def format_link(self, model: ModelClass, *, is_on_other_page: bool = False) -> str:
        if model in self._external_links:
            return f"[{_get_title(model)}]({self._external_links[model]})"
        file = self.files[model] if is_on_other_page or self.files[model] != self.file else ""
        return f"[{_get_title(model)}]({file}#{_get_title(model).lower().replace(' ', '-')})"

    def render_section(self, model: ModelClass, level: str = "###") -> str:
        bases = [base for base in _list_base_models(model) if base in self.files]
        direct_bases = [base for base in bases if not any(base in _list_base_models(other) for other in bases)]
        inherited = [field for base in direct_bases for field in self._iter_field_lines(base)]
        inheritance_note = (
            f"Takes the fields of {' and '.join(map(self.format_link, direct_bases))}." if direct_bases else ""
        )
        own_fields = [field for field in self._iter_field_lines(model) if field not in inherited]
        return join_blocks(
            f"{level} {_get_title(model)}", join_sentences(model.__doc__, inheritance_note), "\n".join(own_fields)
        )

    def _iter_field_lines(self, model: ModelClass) -> Iterator[str]:
        properties = self._schemas[model]["properties"]
        for name, field in model.model_fields.items():
            schema = properties.get(field.alias or name)
            if schema is None or schema.get("type") == "null":  # The field accepts no value.
                continue
            # A field that a subclass redeclares loses its docstring.
            declarations = (
                owner.model_fields[name] for owner in (model, *_list_base_models(model)) if name in owner.model_fields
            )
            description = next(
                (declaration.description for declaration in declarations if declaration.description),
                _get_variant_description(schema),
            )
            summary = "; ".join(filter(None, (self._format_type(schema), _format_default(field))))
            yield join_sentences(f"- {format_code(field.alias or name)}: {summary}.", description)

    def _format_type(self, schema: Schema) -> str:
        if name := schema.get("$ref"):
            return (
                self.format_link(self._models_by_reference[name])
                if name in self._models_by_reference
                else self._format_type(self._definitions[name])
            )
        if variants := schema.get("anyOf") or schema.get("oneOf"):
            return " or ".join(self._format_type(variant) for variant in variants if variant.get("type") != "null")
        if "enum" in schema or "const" in schema:
            return ", ".join(map(format_code, schema.get("enum") or [schema["const"]]))
        if "prefixItems" in schema:
            return f"[{', '.join(map(self._format_type, schema['prefixItems']))}]"
        json_type = "time" if schema.get("format") == "date-time" else schema.get("type", "any")
        text = _TYPE_NAMES.get(json_type, json_type)
        item_schema = schema.get("items") or schema.get("additionalProperties")
        if isinstance(item_schema, dict) and item_schema:
            text += f" of {self._format_type(item_schema)}"
        if keys := schema.get("propertyNames", {}).get("enum"):
            text += f" with any of {', '.join(map(format_code, keys))}"
        bounds = ", ".join(f"{symbol} {schema[key]:,.12g}" for key, symbol in _BOUND_SYMBOLS.items() if key in schema)
        return f"{text} ({bounds})" if bounds else text


def _get_variant_description(schema: Schema) -> str:
    """Return the description of an optional field's type, if it has one."""
    return next((variant["description"] for variant in schema.get("anyOf", ()) if "description" in variant), "")
