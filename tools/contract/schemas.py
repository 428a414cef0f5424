"""Generates a JSON Schema for each public topic from the models. It is draft 7, which AsyncAPI is based on."""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from rematch_contracts.envelope import Envelope, Topic, get_message_types

Schema = dict[str, Any]
PUBLIC_TOPICS = {
    Topic.COMMANDS: "Requests from clients. Each command gets one `CommandAccepted` or `CommandRejected` event.",
    Topic.EVENTS: "Each workspace's log, delivered at least once. Apply number last + 1, and skip the others.",
    Topic.DEAD_LETTERS: "Messages that could not be read, with their position and the reason.",
}


class _InputSchemaGenerator(GenerateJsonSchema):
    """Generates schemas of the messages that Rematch reads."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def tuple_schema(self, schema: Any) -> Schema:
        return _convert_prefix_items(super().tuple_schema(schema))

    def arguments_schema(self, schema: Any) -> Schema:
        return _convert_prefix_items(super().arguments_schema(schema))


class _OutputSchemaGenerator(_InputSchemaGenerator):
    """Generates schemas of the messages that Rematch writes: None is omitted, and a later version may add fields."""

    def model_schema(self, schema: Any) -> Schema:
        json_schema = super().model_schema(schema)
        json_schema.pop("additionalProperties", None)
        for name, field in json_schema["properties"].items():
            if {"type": "null"} in field.get("anyOf", []):
                non_null_schemas = [variant for variant in field.pop("anyOf") if variant != {"type": "null"}]
                field |= non_null_schemas[0] if len(non_null_schemas) == 1 else {"anyOf": non_null_schemas}
                field.pop("default", None)
                json_schema["required"] = [other for other in json_schema.get("required", []) if other != name]
        return json_schema


def _convert_prefix_items(schema: Schema) -> Schema:
    """Rename `prefixItems` to `items`, its draft 7 equivalent."""
    return {"items" if keyword == "prefixItems" else keyword: value for keyword, value in schema.items()}


def get_schema_filename(topic: Topic) -> str:
    return f"{topic}.schema.json"


def build_message_schema(message_type: str, file: str = "") -> Schema:
    """Return the constraints that `message_type` adds to the envelope. `file` contains the definitions."""
    return {"properties": {"type": {"const": message_type}, "data": {"$ref": f"{file}#/definitions/{message_type}"}}}


def build_topic_schema(topic: Topic) -> Schema:
    message_types = dict(sorted(get_message_types(topic).items()))
    _, combined_schema = models_json_schema(
        [(model, "validation") for model in (Envelope, *message_types.values())],
        ref_template="#/definitions/{model}",
        schema_generator=_InputSchemaGenerator if topic is Topic.COMMANDS else _OutputSchemaGenerator,
    )
    definitions = combined_schema["$defs"]
    for definition in definitions.values():
        definition.pop("title", None)
    definitions["Envelope"]["properties"]["type"]["enum"] = list(message_types)
    if topic is Topic.COMMANDS:
        # Its validator also accepts a bare `module:function` string, which the generated schema lacks.
        python_schema = definitions["Python"]
        definitions["Python"] = {"anyOf": [python_schema["properties"]["function"], python_schema]}
    else:
        definitions["Envelope"]["required"] += ["specversion", "source", "workspace"]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"A message on rematch.{topic}",
        "description": PUBLIC_TOPICS[topic],
        "allOf": [{"$ref": "#/definitions/Envelope"}],
        "oneOf": [build_message_schema(message_type) for message_type in message_types],
        "definitions": definitions,
    }
