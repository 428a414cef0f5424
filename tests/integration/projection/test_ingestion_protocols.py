"""OTLP partial success, and commands in the CloudEvents binary content mode."""

import json

import pytest
from cloudevents.core.bindings import kafka as kafka_binding
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1 import http as legacy_http
from cloudevents.v1 import kafka as legacy_kafka
from google.protobuf import json_format
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.support.project import build_case, list_dataset_cases, list_sessions
from tests.support.spans import build_three_turn_spans
from tests.support.system import wait_until


def post_traces(project, request, media_type):
    is_json = media_type == "application/json"
    response = project.system.http.post(
        "/v1/traces",
        content=json_format.MessageToJson(request) if is_json else request.SerializeToString(),
        headers={"Content-Type": media_type, "X-Rematch-Workspace": project.workspace},
    )
    assert response.status_code == 200
    assert response.headers["content-type"] == media_type
    if is_json:
        return json_format.Parse(response.text, ExportTraceServiceResponse())
    return ExportTraceServiceResponse.FromString(response.content)


@pytest.mark.parametrize("media_type", ["application/json", "application/x-protobuf"])
def test_otlp_stores_valid_spans_and_reports_invalid_ones(project, media_type):
    request = encode_spans(build_three_turn_spans())
    spans = request.resource_spans[0].scope_spans[0].spans
    spans.add(name="zero trace id", trace_id=bytes(16), span_id=b"12345678")
    spans.add(name="no span id", trace_id=b"1234567812345678")

    partial_success = post_traces(project, request, media_type).partial_success

    assert partial_success.rejected_spans == 2
    assert "index 6: a span has no trace id" in partial_success.error_message
    assert [session["turns"] for session in list_sessions(project)] == [3]
    del spans[6:]
    assert not post_traces(project, request, media_type).HasField("partial_success")


def encode_binary(attributes, data):
    return kafka_binding.to_binary(CloudEvent(attributes, data), JSONFormat())


def encode_legacy_binary(attributes, data):
    text_attributes = {name: str(value) for name, value in attributes.items()}
    return legacy_kafka.to_binary(legacy_http.CloudEvent(text_attributes, data))


def encode_structured(attributes, data):
    return kafka_binding.to_structured(CloudEvent(attributes, data), JSONFormat())


def send_command(project, encode, command_id, command_type, data):
    attributes = {"id": command_id, "type": command_type, "source": "sdk", "datacontenttype": "application/json"}
    message = encode(attributes | {"workspace": project.workspace, "schemaversion": 1}, data)
    project.system.produce("commands", message.value, headers=list(message.headers.items()))
    url = f"{project.base_path}/commands/{command_id}"
    wait_until(lambda: project.system.http.get(url).is_success)
    return project.system.http.get(url).json()


@pytest.mark.parametrize("encode", [encode_binary, encode_legacy_binary, encode_structured])
def test_sdk_command_is_accepted(project, encode):
    outcome = send_command(
        project, encode, "save", "SaveDataset", {"name": "d", "test_cases": [build_case(0, "naïve ☃")]}
    )

    assert outcome["type"] == "CommandAccepted"
    assert list_dataset_cases(project)[0]["messages"][1]["content"] == "naïve ☃"


def test_binary_command_without_data_is_accepted(project):
    assert send_command(project, encode_binary, "create", "CreateWorkspace", None)["type"] == "CommandAccepted"


@pytest.mark.parametrize(
    ("data", "expected_reason"),
    [({"test_cases": []}, "data.name: missing"), (b"\xff", "data:"), (b'{}, "id": "other"', "data:")],
)
def test_invalid_binary_command_is_rejected(project, data, expected_reason):
    outcome = send_command(project, encode_binary, "invalid", "SaveDataset", data)

    assert outcome["type"] == "CommandRejected"
    assert expected_reason in outcome["data"]["reason"]
    dead_letter = wait_until(lambda: project.system.consume("dead-letters", project.workspace))[0]
    assert json.loads(json.loads(dead_letter)["data"]["message"])["type"] == "SaveDataset"
