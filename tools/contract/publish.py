"""Writes `contract/`: the JSON Schemas, and the AsyncAPI document that refers to them."""

import json
from pathlib import Path
from typing import Any

from rematch_contracts.envelope import Envelope, Topic, get_message_types
from rematch_runtime.settings import Settings
from tools.contract.schemas import PUBLIC_TOPICS, Schema, build_message_schema, build_topic_schema, get_schema_filename

CONTRACT_DIRECTORY = Path(__file__).parents[2] / "contract"
_KAFKA_KEY_SCHEMA = {
    "type": "string",
    "description": "The workspace. Commands with one key are decided in the order sent.",
}


def _build_message(topic: Topic, message_type: str) -> Schema:
    envelope = {"$ref": f"{get_schema_filename(topic)}#/definitions/Envelope"}
    return {
        "traits": [{"$ref": "#/components/messageTraits/keyed"}],
        "payload": {"allOf": [envelope, build_message_schema(message_type, get_schema_filename(topic))]},
    }


def _build_channel(topic: Topic) -> Schema:
    return {
        "address": Settings.model_fields["topic_prefix"].default + topic,
        "description": PUBLIC_TOPICS[topic],
        "messages": {
            message_type: _build_message(topic, message_type) for message_type in sorted(get_message_types(topic))
        },
    }


def _build_operation(topic: Topic) -> Schema:
    """Return the operation on `topic` from Rematch's point of view."""
    return {"action": "receive" if topic is Topic.COMMANDS else "send", "channel": {"$ref": f"#/channels/{topic}"}}


def build_asyncapi_document() -> Schema:
    return {
        "asyncapi": "3.0.0",
        "info": {
            "title": "Rematch",
            "version": str(Envelope.model_fields["schemaversion"].default),
            "description": "CloudEvents in structured JSON, on Kafka. `REMATCH_TOPIC_PREFIX` replaces `rematch.`.",
        },
        "defaultContentType": "application/cloudevents+json",
        "servers": {"kafka": {"host": "{address}", "protocol": "kafka", "variables": {"address": {}}}},
        "channels": {topic: _build_channel(topic) for topic in PUBLIC_TOPICS},
        "operations": {topic: _build_operation(topic) for topic in PUBLIC_TOPICS},
        "components": {"messageTraits": {"keyed": {"bindings": {"kafka": {"key": _KAFKA_KEY_SCHEMA}}}}},
    }


def _format_json(value: Any, depth: int, indent: str = "") -> str:
    """Indent only the outer `depth` levels, so that each definition or message is one line."""
    if not depth or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    inner_indent = indent + "  "
    if isinstance(value, list):
        return (
            "[\n"
            + ",\n".join(inner_indent + _format_json(item, depth - 1, inner_indent) for item in value)
            + f"\n{indent}]"
        )
    lines = (
        f"{inner_indent}{json.dumps(key)}: {_format_json(item, depth - 1, inner_indent)}" for key, item in value.items()
    )
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def generate_files() -> dict[str, str]:
    """Return the text of each contract file by filename."""
    schemas = {get_schema_filename(topic): _format_json(build_topic_schema(topic), 2) + "\n" for topic in PUBLIC_TOPICS}
    return schemas | {"asyncapi.json": _format_json(build_asyncapi_document(), 4) + "\n"}


if __name__ == "__main__":
    for name, text in generate_files().items():
        (CONTRACT_DIRECTORY / name).write_text(text, encoding="utf-8")
