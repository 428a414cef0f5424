"""OpenTelemetry spans for the messages that a service handles. Without an exporter, the context is only propagated."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from rematch_contracts.commands import Command
from rematch_contracts.envelope import Envelope

_tracer = trace.get_tracer("rematch")
_PROPAGATOR = TraceContextTextMapPropagator()


def configure_tracing(service: str) -> None:
    if not os.environ.keys() & {"OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"}:
        return
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": service, "service.namespace": "rematch"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


@contextmanager
def trace_messages(topic: str, messages: list[Envelope]) -> Iterator[None]:
    """Open a span for each command and each traced message, and make it the message's `traceparent`."""
    with ExitStack() as spans:
        for message in messages:
            if not (message.traceparent or isinstance(message.data, Command)):
                continue
            attributes = {"messaging.system": "kafka", "messaging.destination.name": topic}
            attributes |= {"cloudevents.event_type": message.type, "rematch.workspace": message.workspace}
            if message.subject:
                attributes["rematch.experiment"] = message.subject
            carrier = {"traceparent": message.traceparent} if message.traceparent else {}
            span = _tracer.start_span(
                f"process {topic}", _PROPAGATOR.extract(carrier), trace.SpanKind.CONSUMER, attributes
            )
            _PROPAGATOR.inject(carrier, trace.set_span_in_context(spans.enter_context(span)))
            message.traceparent = carrier.get("traceparent")
        yield
