"""The experiment file's JSON Schema, for editors. It also encodes the rules of the models' validators."""

import importlib
import inspect
import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from rematch.config.experiment_file import ExperimentFile
from rematch_contracts import ready_made


class _YamlSchemaGenerator(GenerateJsonSchema):
    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        """Accept numbers for names, since an editor parses `version: 2` as a number."""
        number_override = {"type": ["string", "number"]} if schema.get("coerce_numbers_to_str") else {}
        return super().str_schema(schema) | number_override

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def render_schema() -> str:
    schema = ExperimentFile.model_json_schema(schema_generator=_YamlSchemaGenerator)
    models = schema["$defs"]
    models["Python"] = {"anyOf": [models["Python"]["properties"]["function"], models["Python"]]}
    models["Gate"] |= _require_one_of("max_drop", "max_rise", "never")
    models["Judge"] |= _require_one_of("labels", "range")
    metric = models["Metric"]
    del metric["additionalProperties"], metric["required"]
    fields = list(metric["properties"])
    metric["properties"]["use"] = {
        "enum": ready_made.list_names(),
        "description": metric["properties"]["use"]["description"],
    }
    metric |= _require_one_of("code", "judge", "use")
    metric["allOf"] = [
        {"if": {"required": ["use"]}, "else": {"required": ["name"], "propertyNames": {"enum": fields}}},
        *(_build_options_schema(use, fields) for use in ready_made.list_names()),
    ]
    # Draft 7 has the widest editor support.
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, indent=2) + "\n"


def _require_one_of(*fields: str) -> JsonSchemaValue:
    return {"oneOf": [{"required": [field]} for field in fields]}


def _build_options_schema(use: str, fields: list[str]) -> JsonSchemaValue:
    evaluate = getattr(importlib.import_module(f"{ready_made.__name__}.{use}"), "evaluate", None)
    parameters = inspect.signature(evaluate).parameters.values() if evaluate else ()
    options = {
        parameter.name: TypeAdapter(parameter.annotation).json_schema()
        for parameter in parameters
        if parameter.kind is parameter.KEYWORD_ONLY
    }
    return {
        "if": {"required": ["use"], "properties": {"use": {"const": use}}},
        "then": {"properties": options, "propertyNames": {"enum": [*fields, *options]}},
    }
