"""LangSmith's runs, as its API returns them or its SDK sends them."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

from rematch_contracts.models.conversations import Span
from rematch_importers.json_values import (
    JsonObject,
    as_dict,
    decode_json,
    drop_empty_values,
    get_first_leaf,
    get_first_value,
    parse_number,
    parse_timestamp,
    require_objects,
    sanitize_value,
    to_name,
)
from rematch_importers.token_attributes import build_usage_attributes
from rematch_importers.traces.spans import build_span

_SELECT_ROOT_ID = """
    WITH RECURSIVE ancestors (id) AS (
        SELECT ? UNION SELECT parent_id FROM runs JOIN ancestors USING (id) WHERE parent_id NOT NULL
    )
    SELECT min(id) FROM ancestors
    WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = ancestors.id AND parent_id NOT NULL)
"""


def matches_record(record: JsonObject) -> bool:
    has_run_keys = "run_type" in record or "dotted_order" in record or record.get("operation") in ("post", "patch")
    return has_run_keys and ("id" in record or "run_id" in record)


def merge_records(records: Iterable[JsonObject]) -> Iterator[JsonObject]:
    """Yield complete runs. A run's start and end may be separate records, so all are buffered on disk first."""
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE runs (id TEXT, parent_id TEXT, has_ended INTEGER, run_json TEXT)")
        database.execute("CREATE INDEX runs_in_order ON runs (id, has_ended)")
        for record in records:
            database.executemany("INSERT INTO runs VALUES (?, ?, ?, ?)", _iter_run_rows(record))
        rows = database.execute("SELECT id, parent_id, run_json FROM runs ORDER BY id, has_ended")
        for run_id, run_rows in groupby(rows, key=lambda row: row[0]):
            run: JsonObject = {}
            metadata: JsonObject = {}
            parent_id = None
            for _, row_parent_id, run_json in run_rows:
                run |= json.loads(run_json)
                metadata |= as_dict(run.get("metadata")) | as_dict(
                    as_dict(decode_json(run.get("extra"))).get("metadata")
                )
                parent_id = row_parent_id or parent_id
            trace_id = to_name(run.get("trace_id"))
            if trace_id is None:
                (root_id,) = database.execute(_SELECT_ROOT_ID, (run_id,)).fetchone()
                trace_id = root_id or run_id
            yield run | {"id": run_id, "trace_id": trace_id, "parent_run_id": parent_id, "metadata": metadata}


def _iter_run_rows(record: JsonObject) -> Iterator[tuple[str, str | None, bool, str]]:
    queue: list[tuple[JsonObject, str | None]] = [(record, None)]
    for run, parent_id in queue:
        run_id = to_name(get_first_value(run, "id", "run_id"))
        if run_id is None:
            raise ValueError("a run has no id")
        queue += [(child, run_id) for child in require_objects(run.get("child_runs"), "child_runs")]
        times = {key: parse_timestamp(run.get(key)) for key in ("start_time", "end_time")}
        fields = drop_empty_values(run | times | {"child_runs": None, "serialized": None})
        yield (
            run_id,
            to_name(run.get("parent_run_id")) or parent_id,
            "end_time" in fields,
            json.dumps(sanitize_value(fields)),
        )


def parse_spans(run: JsonObject) -> Iterator[Span]:
    yield build_span(
        trace_id=run["trace_id"],
        span_id=run["id"],
        parent_id=run["parent_run_id"],
        name=run.get("name"),
        start=run.get("start_time"),
        end=run.get("end_time"),
        attributes=_build_attributes(run, run["metadata"]),
        error=run.get("error"),
    )


def _build_attributes(run: JsonObject, metadata: JsonObject) -> JsonObject:
    """Ignore the run's `session_id`, which identifies the project. The thread id is in `metadata`."""
    run_type = run.get("run_type") or "chain"
    outputs = decode_json(run.get("outputs"))
    response_objects = _list_response_objects(outputs) if run_type == "llm" else []
    raw_usages = [
        get_first_value(response, "usage_metadata", "token_usage", "tokenUsage", "usage")
        for response in response_objects
    ]
    run_totals = {key: item for key, item in run.items() if "token" in key}
    token_attributes = next(
        filter(None, map(build_usage_attributes, (*raw_usages, metadata.get("usage_metadata"), run_totals))), {}
    )
    parameters = as_dict(as_dict(decode_json(run.get("extra"))).get("invocation_params"))
    model_names = (get_first_value(response, "model_name", "model") for response in (*response_objects, parameters))
    attributes = {
        "langsmith.span.kind": run_type,
        "input.value": decode_json(run.get("inputs")),
        "output.value": outputs.get("output", outputs) if run_type == "tool" and as_dict(outputs) else outputs,
        "gen_ai.response.model": next(filter(None, model_names), metadata.get("ls_model_name")),
        "gen_ai.usage.cost": parse_number(run.get("total_cost")) or None,
        "service.name": get_first_value(run, "session_name") or metadata.get("LANGSMITH_PROJECT"),
        "service.version": metadata.get("revision_id"),
        "metadata": metadata,
    }
    return drop_empty_values(attributes) | token_attributes


def _list_response_objects(outputs: Any) -> list[JsonObject]:
    """Return the objects in `outputs` that may have the usage and the model name, most complete first."""
    fields = as_dict(outputs)
    message = as_dict(as_dict(get_first_leaf(fields.get("generations"))).get("message"))
    message = as_dict(message.get("kwargs")) or message
    other_objects = (
        message.get("response_metadata"),
        fields.get("llm_output"),
        fields.get("llmOutput"),
        fields.get("output"),
    )
    return [message, fields, *map(as_dict, other_objects)]
