"""Build a test case from a session's spans."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from rematch_contracts.models.conversations import (
    Function,
    FunctionCall,
    Message,
    RecordingSource,
    Span,
    TestCase,
    TurnMetadata,
)
from rematch_contracts.models.templates import as_text
from rematch_importers.json_values import JsonObject, get_first_value, to_name
from rematch_importers.traces import span_content
from rematch_importers.traces.messages import TraceMessage, TraceToolCall
from rematch_importers.traces.span_tree import SpanKind, build_span_tree
from rematch_importers.traces.spans import deduplicate_spans
from rematch_importers.traces.transcript import TurnTranscript
from rematch_importers.traces.turns import TracedTurn, find_turns


def build_test_case(session_id: str, spans: list[Span]) -> TestCase | None:
    """Return None if no span has a user request. `spans` may be unordered, duplicated or missing their parents."""
    spans = deduplicate_spans(spans)
    spans_by_trace = defaultdict(list)
    for span in spans:
        spans_by_trace[span.trace_id].append(span)
    turns = find_turns([build_span_tree(trace_spans) for trace_spans in spans_by_trace.values()])
    if not turns:
        return None
    transcripts = [TurnTranscript(turn) for turn in turns]
    history = transcripts[0].build_history()
    traced_messages = [message for transcript in transcripts for message in transcript.build_messages()]
    untraced_turn_metadata = [TurnMetadata() for message in history if message.role == "user"]
    return TestCase(
        id=to_name(session_id) or spans[0].trace_id,
        messages=list(_convert_messages(history + traced_messages)),
        turn_facts=untraced_turn_metadata + [_build_turn_metadata(turn) for turn in turns],
        source=_build_recording_source(turns[0].request_node.span, spans[0].start),
        spans=spans,
        tools=next(filter(None, (transcript.find_tools() for transcript in transcripts)), []),
    )


def _convert_messages(messages: list[TraceMessage]) -> Iterator[Message]:
    call_count = 0
    for message in messages:
        fields: JsonObject = {"role": message.role, "content": message.content}
        if message.reasoning:
            fields["reasoning_content"] = message.reasoning
        if message.role != "assistant" or not message.tool_calls:
            yield Message.model_validate(fields)
            continue
        # OpenAI's schema links a result to its call by id, which some providers omit.
        calls = [(call.id or f"call_{number}", call) for number, call in enumerate(message.tool_calls, call_count + 1)]
        call_count += len(calls)
        function_calls = [_build_function_call(call_id, call) for call_id, call in calls]
        yield Message.model_validate(fields | {"content": message.content or None, "tool_calls": function_calls})
        for call_id, call in calls:
            if call.result is not None:
                yield Message(role="tool", content=call.result, tool_call_id=call_id)


def _build_function_call(call_id: str, call: TraceToolCall) -> FunctionCall:
    function = Function(name=call.name, arguments=as_text(call.arguments))
    return FunctionCall(id=call_id, type="function", function=function)


def _build_turn_metadata(turn: TracedTurn) -> TurnMetadata:
    # A retriever that wraps others has already filtered or merged their documents.
    retrievers = [node for node in turn.nodes if node.kind is SpanKind.RETRIEVER]
    nested_nodes = {node for retriever in retrievers for node in retriever.iter_subtree() if node is not retriever}
    outermost_retrievers = [node for node in retrievers if node not in nested_nodes]
    # The request node's ancestors may be a server's or a script's spans, which last far longer than the turn.
    timed_spans = [
        node.span
        for node in turn.nodes
        if node is turn.request_node or node.kind not in (SpanKind.OTHER, SpanKind.AGENT)
    ]
    return TurnMetadata(
        documents=[
            document for node in outermost_retrievers for document in span_content.extract_documents(node.attributes)
        ],
        llm_calls=[call.usage for call in turn.model_calls],
        duration=round(max(span.end for span in timed_spans) - min(span.start for span in timed_spans), 6),
        trace_id=turn.request_node.span.trace_id,
    )


def _build_recording_source(span: Span, start_time: float) -> RecordingSource:
    service_name = to_name(span.attributes.get("service.name"))
    return RecordingSource(
        pipeline=None if service_name is None or service_name.startswith("unknown_service") else service_name,
        version=to_name(get_first_value(span.attributes, "service.version", "langfuse.release")),
        started_at=datetime.fromtimestamp(start_time, UTC) if start_time else None,
    )
