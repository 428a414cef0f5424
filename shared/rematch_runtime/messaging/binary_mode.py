"""The binary content mode of the CloudEvents Kafka binding: attributes in `ce_` headers, and data in the value."""

import orjson
from aiokafka import ConsumerRecord

_HEADER_PREFIX = "ce_"
_STRUCTURED_MEDIA_TYPE = "application/cloudevents"
_INTEGER_ATTRIBUTES = ("schemaversion", "number")


def to_structured_message(record: ConsumerRecord) -> bytes:
    """Return the record's event in structured JSON. A record that is not in binary mode is returned unchanged."""
    value: bytes = record.value or b""
    headers = {name.lower(): raw_value.decode(errors="replace") for name, raw_value in record.headers if raw_value}
    attributes: dict[str, object] = {
        name.removeprefix(_HEADER_PREFIX): text for name, text in headers.items() if name.startswith(_HEADER_PREFIX)
    }
    if not attributes or headers.get("content-type", "").lower().startswith(_STRUCTURED_MEDIA_TYPE):
        return value
    for name in _INTEGER_ATTRIBUTES:  # Header values have no type.
        if name in attributes:
            attributes[name] = _parse_json_or_text(headers[_HEADER_PREFIX + name].encode())
    return orjson.dumps(attributes | {"data": _parse_json_or_text(value or b"{}")})


def _parse_json_or_text(raw_value: bytes) -> orjson.Fragment | str:
    """Invalid JSON becomes a string, so that the event's `id` stays readable and the command can be rejected."""
    try:
        orjson.loads(raw_value)
    except orjson.JSONDecodeError:
        return raw_value.decode(errors="backslashreplace")
    return orjson.Fragment(raw_value)
