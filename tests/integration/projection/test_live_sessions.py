"""Sessions that are ingested as OTLP spans."""

import gzip
import json

import pytest
from opentelemetry.exporter.otlp.proto.http import Compression

from tests.support.project import get_metric, list_sessions
from tests.support.spans import build_three_turn_spans, export_spans


@pytest.mark.parametrize(
    "batches", [[[0, 1, 2, 3, 4, 5]], [[4], [2], [5, 0], [3], [4], [1]]], ids=["at once", "late and repeated"]
)
def test_opentelemetry_sdk_session_becomes_one_conversation_with_token_counts(run, project, models, batches):
    spans = build_three_turn_spans()
    for batch in batches:
        export_spans(project, [spans[index] for index in batch], compression=Compression.Gzip)

    [row] = list_sessions(project)
    assert row["id"] == "visit-1"
    assert row["turns"] == 3
    assert row["source"]["pipeline"] == "shop"
    assert row["source"]["origin"] == "otlp"
    session = project.get(f"sessions/{row['key']}")
    assert [turn["reply"] for turn in session["transcript"]["turns"]] == ["answer 0", "answer 1", "answer 2"]
    assert "4111111111111111" not in json.dumps(session)
    assert "Spans of turn 3" in run("sessions", row["key"])
    run("add", "live", "--pipeline", "shop")
    expected_tokens = {
        "ALL_USER_MESSAGES": {"input_tokens": 600, "output_tokens": 30},
        "FIRST_USER_MESSAGE": {"input_tokens": 100, "output_tokens": 10},
    }
    for mode, expected in expected_tokens.items():
        results = project.compare(models.add().build_side(), "recorded", dataset="live", replay=mode)
        assert {name: get_metric(results, name)["baseline"]["mean"] for name in expected} == expected
    assert get_metric(results, "cost")["baseline"]["mean"] == pytest.approx((100 * 0.15 + 10 * 0.6) / 1e6)


def test_otlp_endpoint_accepts_json_and_rejects_invalid_bodies(project, system):
    def build_attribute(key, text):
        return {"key": key, "value": {"stringValue": text}}

    prompt_attributes = [
        build_attribute("gen_ai.prompt.0.role", "user"),
        build_attribute("gen_ai.prompt.0.content", "Hello?"),
    ]
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "chat", "startTimeUnixNano": "1", "endTimeUnixNano": "2"}
    body = {
        "resourceSpans": [
            {
                "scopeSpans": [
                    {
                        "spans": [
                            span
                            | {"attributes": [*prompt_attributes, build_attribute("gen_ai.operation.name", "chat")]}
                        ]
                    }
                ]
            }
        ]
    }
    headers = {"X-Rematch-Workspace": project.workspace}

    rematch_spans = body["resourceSpans"][0] | {
        "resource": {"attributes": [build_attribute("service.namespace", "rematch")]}
    }
    system.http.post("/v1/traces", json={"resourceSpans": [rematch_spans]}, headers=headers).raise_for_status()
    assert list_sessions(project) == []

    assert system.http.post("/v1/traces", json=body, headers=headers).json() == {}
    assert [row["question"] for row in list_sessions(project)] == ["Hello?"]
    assert (
        system.http.post("/v1/traces", content=b"\xff", headers={"Content-Type": "application/x-protobuf"}).status_code
        == 400
    )
    gzip_bomb = gzip.compress(b" " * 2**26)
    assert system.http.post("/v1/traces", content=gzip_bomb, headers={"Content-Encoding": "gzip"}).status_code == 413
