"""Builds the spans of an instrumented application, and exports them to Rematch."""

import json

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


def build_three_turn_spans():
    """Return a session's spans from the OpenTelemetry SDK. Only each turn's root span has the session id."""
    provider, exporter = TracerProvider(resource=Resource({"service.name": "shop"})), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer, history = provider.get_tracer("test"), []
    for turn in range(3):
        history.append(
            {"role": "user", "parts": [{"type": "text", "content": f"question {turn} on card-4111111111111111"}]}
        )
        answer = {"role": "assistant", "parts": [{"type": "text", "content": f"answer {turn}"}]}
        call_attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.input.messages": json.dumps(history),
            "gen_ai.output.messages": json.dumps([answer]),
            "gen_ai.usage.input_tokens": 100 * (turn + 1),
            "gen_ai.usage.output_tokens": 10,
        }
        with tracer.start_as_current_span("turn", attributes={"session.id": "visit-1"}):
            tracer.start_span("chat", kind=trace.SpanKind.CLIENT, attributes=call_attributes).end()
        history.append(answer)
    return exporter.get_finished_spans()


def build_lookup_spans(session=None):
    """Return a trace with no model call."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    session_attributes = {"session.id": session} if session else {}
    provider.get_tracer("test").start_span(
        "lookup", attributes={"db.statement": f"address of {session}", **session_attributes}
    ).end()
    return exporter.get_finished_spans()


def export_spans(project, spans, **options):
    headers = {"Authorization": f"Bearer {project.system.api_key}", "X-Rematch-Workspace": project.workspace}
    exporter = OTLPSpanExporter(f"{project.system.url}/v1/traces", headers=headers, **options)
    result = exporter.export(spans)
    assert result is SpanExportResult.SUCCESS, f"The export returned {result}."
    exporter.shutdown()
