"""Langfuse's traces and observations, together or as separate records."""

import json
from collections.abc import Iterator
from typing import Any

from rematch_contracts.models.conversations import Span
from rematch_importers.json_values import (
    JsonObject,
    as_dict,
    as_list,
    decode_json,
    drop_empty_values,
    get_first_value,
    parse_number,
    parse_timestamp,
    require_objects,
)
from rematch_importers.token_attributes import build_usage_attributes, extract_usage
from rematch_importers.traces.spans import build_span

_TRACE_ID_KEYS = ("traceId", "trace_id")
_PARENT_ID_KEYS = ("parentObservationId", "parent_observation_id")
_OBSERVATION_TYPES = (
    "SPAN",
    "GENERATION",
    "EVENT",
    "AGENT",
    "TOOL",
    "CHAIN",
    "RETRIEVER",
    "EVALUATOR",
    "EMBEDDING",
    "GUARDRAIL",
)
_TRACE_ONLY_KEYS = {"observations", "projectId", "project_id", "htmlPath", "html_path", "bookmarked"}


def matches_record(record: JsonObject) -> bool:
    if "id" in as_dict(record.get("trace")):
        return "observations" in record or _is_trace(record["trace"])
    return _is_trace(record) or _is_observation(record)


def _is_trace(record: JsonObject) -> bool:
    has_trace_keys = not _TRACE_ONLY_KEYS.isdisjoint(record) and ("input" in record or "observations" in record)
    return has_trace_keys and "id" in record and "timestamp" in record


def _is_observation(record: JsonObject) -> bool:
    return record.get("type") in _OBSERVATION_TYPES and "id" in record and any(key in record for key in _TRACE_ID_KEYS)


def parse_spans(record: JsonObject) -> Iterator[Span]:
    if _is_observation(record):
        trace_id = get_first_value(record, *_TRACE_ID_KEYS)
        yield _parse_observation(record, {"id": trace_id}, f"trace-{trace_id}")
        return
    trace = as_dict(record.get("trace")) or record
    # A list of traces has only the ids of their observations.
    raw_observations = get_first_value(record, "observations") or trace.get("observations")
    observations = (
        []
        if all(isinstance(item, str) for item in as_list(raw_observations))
        else require_objects(raw_observations, "observations")
    )
    roots = [item for item in observations if not get_first_value(item, *_PARENT_ID_KEYS)]
    trace_content = drop_empty_values({key: _decode_content(trace.get(key)) for key in ("input", "output")})
    if observations and (not trace_content or (len(roots) == 1 and _can_replace_trace(roots[0], trace_content))):
        yield from (
            _parse_observation(item | trace_content if item in roots else item, trace, None) for item in observations
        )
        return
    # Only the trace has the request, so it becomes the root span.
    root_id = f"trace-{trace.get('id')}"
    child_spans = [_parse_observation(item, trace, root_id) for item in observations]
    start = parse_timestamp(trace.get("timestamp")) or 0
    yield build_span(
        trace_id=trace.get("id"),
        span_id=root_id,
        parent_id=None,
        name=trace.get("name"),
        start=start,
        end=max((span.end for span in child_spans), default=start + (parse_number(trace.get("latency")) or 0)),
        attributes=_build_attributes(trace, trace, {}),
    )
    yield from child_spans


def _can_replace_trace(root: JsonObject, trace_content: JsonObject) -> bool:
    """Return True if the observation `root` has the trace's input and output, or is a wrapper without any."""
    if all(_decode_content(root.get(key)) == value for key, value in trace_content.items()):
        return True
    return root.get("type") in ("SPAN", "CHAIN", "AGENT") and not get_first_value(root, "input", "output")


def _parse_observation(observation: JsonObject, trace: JsonObject, root_id: str | None) -> Span:
    otel_attributes = as_dict(decode_json(as_dict(decode_json(observation.get("metadata"))).get("attributes")))
    usage_details = get_first_value(observation, "usageDetails", "usage_details", "usage") or {
        "input": get_first_value(observation, "inputUsage", "promptTokens"),
        "output": get_first_value(observation, "outputUsage", "completionTokens"),
    }
    costs = as_dict(decode_json(get_first_value(observation, "costDetails", "cost_details")))
    cost = costs.get("total") or get_first_value(
        observation, "totalCost", "calculatedTotalCost", "calculated_total_cost"
    )
    observation_attributes = {
        "langfuse.observation.type": str(observation.get("type") or "span").lower(),
        "gen_ai.response.model": get_first_value(observation, "model", "providedModelName", "provided_model_name"),
        "gen_ai.usage.cost": parse_number(cost) or None,  # Langfuse writes 0 if the price is unknown.
    }
    # Prefer the instrumentation's counts: Langfuse versions differ in how they break them down.
    token_attributes = {} if extract_usage(otel_attributes) else build_usage_attributes(decode_json(usage_details))
    has_failed = observation.get("level") == "ERROR"
    error_message = get_first_value(observation, "statusMessage", "status_message") or "error"
    return build_span(
        trace_id=get_first_value(observation, *_TRACE_ID_KEYS) or trace.get("id"),
        span_id=observation.get("id"),
        parent_id=get_first_value(observation, *_PARENT_ID_KEYS) or root_id,
        name=observation.get("name"),
        start=parse_timestamp(get_first_value(observation, "startTime", "start_time")),
        end=parse_timestamp(get_first_value(observation, "endTime", "end_time")),
        attributes=_build_attributes(
            observation, trace, otel_attributes | drop_empty_values(observation_attributes) | token_attributes
        ),
        error=error_message if has_failed else None,
    )


def _build_attributes(record: JsonObject, trace: JsonObject, extra_attributes: JsonObject) -> JsonObject:
    metadata = as_dict(decode_json(record.get("metadata")))
    common_attributes = {
        "input.value": _decode_content(record.get("input")),
        "output.value": _decode_content(record.get("output")),
        "session.id": get_first_value(trace, "sessionId", "session_id")
        or get_first_value(record, "sessionId", "session_id"),
        "langfuse.release": get_first_value(trace, "release", "version"),
        "metadata": {key: item for key, item in metadata.items() if key not in ("attributes", "resourceAttributes")},
    }
    return (
        as_dict(decode_json(metadata.get("resourceAttributes")))
        | extra_attributes
        | drop_empty_values(common_attributes)
    )


def _decode_content(value: Any) -> Any:
    """Decode an input or output. Exports JSON-encode them a second time, even plain text."""
    if isinstance(value, str) and value.startswith('"'):
        try:
            value = json.loads(value)
        except ValueError:
            return value
    return decode_json(value)
