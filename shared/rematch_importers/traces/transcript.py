"""Convert one traced turn to chat messages: the request, the tool calls with their results, and the reply."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

from rematch_contracts.models.templates import as_text
from rematch_importers.json_values import JsonObject
from rematch_importers.traces import span_content
from rematch_importers.traces.messages import TraceMessage, TraceToolCall, find_last_user_index
from rematch_importers.traces.span_tree import SpanKind, SpanNode
from rematch_importers.traces.turns import TracedTurn

_TimedMessage = tuple[float, TraceMessage]
_CallRegistry = dict[tuple[str, int], TraceToolCall]
"""Tool calls by (name and arguments, occurrence number), or by (id, 0) if only the id distinguishes them."""


class TurnTranscript:
    def __init__(self, turn: TracedTurn) -> None:
        self._request_node = turn.request_node
        self._is_trace_shared = turn.is_trace_shared
        self._nodes = sorted((node for node in turn.nodes if not node.is_internal), key=lambda node: node.span.start)
        self._answer_nodes = _find_answer_nodes(turn.request_node, self._nodes)

    def build_history(self) -> list[TraceMessage]:
        """Return the system prompts and the messages that precede the request."""
        request_node = self._request_node
        answer_node = self._answer_nodes[-1] if self._answer_nodes else request_node
        history = request_node.history[:-1]
        if not history and answer_node.request == request_node.request:
            history = answer_node.history[:-1]
        system_prompts = answer_node.system_prompts
        if not system_prompts and request_node.kind is not SpanKind.MODEL:
            system_prompts = request_node.system_prompts
        system_messages = [TraceMessage.from_text("system", text) for text in system_prompts]
        return system_messages + _merge_tool_results([message for message in history if message.role != "system"])

    def build_messages(self) -> list[TraceMessage]:
        """Return the request, the assistant messages with tool calls, and the reply."""
        tool_call_messages = self._collect_tool_call_messages()
        messages = [self._request_node.history[-1], *tool_call_messages]
        reply = self._find_reply()
        if reply and not (tool_call_messages and tool_call_messages[-1].text == reply.text):
            messages.append(reply)
        return messages

    def find_tools(self) -> list[JsonObject]:
        """Return the tool definitions that the model was given with the request."""
        return next(filter(None, (span_content.extract_tools(node.attributes) for node in self._answer_nodes)), [])

    def _find_reply(self) -> TraceMessage | None:
        """Prefer the application's output, which may differ from the output of its last model call."""
        enclosing_nodes = [self._request_node] if self._is_trace_shared else list(self._request_node.iter_to_root())
        wrapper_nodes = [node for node in reversed(enclosing_nodes) if node.kind is not SpanKind.MODEL]
        last_call_nodes = []
        if self._answer_nodes:
            last_call_nodes = [node for node in self._answer_nodes[-1].iter_to_root() if node.kind is SpanKind.MODEL]
        if last_call_nodes:
            # A node without children, such as a prompt template, forwards the request and does not answer it.
            wrapper_nodes = [node for node in wrapper_nodes if node.children]
        for node in wrapper_nodes + last_call_nodes:
            messages = _get_last_turn(node.output_messages)
            if messages and messages[-1].role == "assistant" and not messages[-1].tool_calls:
                model_messages = [message for call in last_call_nodes for message in call.output_messages[-1:]]
                reasonings = (
                    message.reasoning for message in [messages[-1], *model_messages] if not message.tool_calls
                )
                return replace(messages[-1], reasoning=next(filter(None, reasonings), None))
        return None

    def _find_delegated_nodes(self) -> list[SpanNode]:
        """Return the model calls of sub-agents that an agent ran from generated code, for which no tool span exists."""
        return [
            node
            for caller, next_call in pairwise(self._answer_nodes)
            if next_call.input_messages and next_call.input_messages[-1].is_agent_written
            for node in self._nodes
            if node.kind is SpanKind.MODEL and caller.span.end < node.span.end <= next_call.span.start
        ]

    def _collect_tool_call_messages(self) -> list[TraceMessage]:
        timed_messages: list[_TimedMessage] = []
        registry: _CallRegistry = {}
        call_nodes = self._answer_nodes + self._find_delegated_nodes()
        for node in call_nodes or [self._request_node]:
            input_messages = node.messages_after_request
            occurrence_counts: Counter[str] = Counter()
            first_output_index = sum(message.role != "tool" for message in input_messages)
            messages = _merge_tool_results(input_messages + _get_last_turn(node.output_messages))
            for index, message in enumerate(messages):
                new_calls = _register_tool_calls(
                    message.tool_calls, registry, occurrence_counts, has_reliable_ids=index >= first_output_index
                )
                if new_calls:
                    timed_messages.append((node.span.start, replace(message, tool_calls=new_calls)))
            for message in input_messages:
                if message.role == "tool":
                    _attach_tool_result(list(registry.values()), message, is_id_required=True)
        timed_messages += self._match_tool_spans(list(registry.values()))
        return [message for _, message in sorted(timed_messages, key=lambda timed_message: timed_message[0])]

    def _match_tool_spans(self, calls: list[TraceToolCall]) -> list[_TimedMessage]:
        """Fill in the missing results of `calls` from tool spans. Return a message per span that matches no call."""
        unmatched_messages = []
        for node in self._nodes:
            if node.kind is not SpanKind.TOOL:
                continue
            span_call = span_content.extract_tool_call(node.span.name, node.attributes)
            if span_call.result is None:
                span_call.result = node.span.error
            candidates = [call for call in calls if _has_same_id(call, span_call) or call.name == span_call.name]
            if not candidates:
                unmatched_messages.append((node.span.start, TraceMessage("assistant", tool_calls=[span_call])))
                continue
            best_call = max(
                candidates, key=lambda call: (_has_same_id(call, span_call), call.arguments == span_call.arguments)
            )
            calls = [call for call in calls if call is not best_call]
            if best_call.result is None:
                best_call.result = span_call.result
        return unmatched_messages


def _has_same_id(call: TraceToolCall, other: TraceToolCall) -> bool:
    return bool(call.id) and call.id == other.id


def _register_tool_calls(
    calls: list[TraceToolCall], registry: _CallRegistry, occurrence_counts: Counter[str], *, has_reliable_ids: bool
) -> list[TraceToolCall]:
    """Add `calls` to `registry` and return the new ones. `occurrence_counts` counts identical calls within one span."""
    new_calls = []
    for call in calls:
        # Ids alone cannot identify calls: some providers omit them, and some frameworks rewrite them in the history.
        signature = call.name + as_text(call.arguments)
        occurrence_counts[signature] += 1
        registered_call = registry.setdefault((signature, occurrence_counts[signature]), call)
        if has_reliable_ids and registered_call.id and call.id and registered_call.id != call.id:
            registered_call = registry.setdefault((call.id, 0), call)
        if registered_call is call:
            new_calls.append(call)
        registered_call.id = registered_call.id or call.id
        if call.result is not None:
            registered_call.result = call.result
    return new_calls


def _merge_tool_results(messages: list[TraceMessage]) -> list[TraceMessage]:
    """Return copies of `messages` without the tool messages, whose text becomes the `result` of their calls."""
    merged_messages: list[TraceMessage] = []
    pending_calls: list[TraceToolCall] = []
    for message in messages:
        if message.role == "tool":
            _attach_tool_result(pending_calls, message, is_id_required=False)
        else:
            copied_calls = [replace(call) for call in message.tool_calls]
            merged_messages.append(replace(message, tool_calls=copied_calls))
            pending_calls = [call for call in pending_calls if call.result is None] + copied_calls
    return merged_messages


def _attach_tool_result(calls: list[TraceToolCall], tool_message: TraceMessage, *, is_id_required: bool) -> None:
    """Set the result of the first matching call that has none. Unless `is_id_required`, a missing id matches any."""
    call_id = tool_message.tool_call_id
    pending_calls = [call for call in calls if call.result is None]
    matches = [call for call in pending_calls if call_id and call.id == call_id]
    if not matches and not is_id_required:
        matches = [call for call in pending_calls if not (call.id and call_id)]
    if matches:
        matches[0].result = tool_message.text


def _get_last_turn(messages: list[TraceMessage]) -> list[TraceMessage]:
    """Return the messages after the last user message. A graph's output is its whole state, with earlier turns."""
    return [message for message in messages[find_last_user_index(messages) + 1 :] if message.role != "system"]


def _find_answer_nodes(request_node: SpanNode, nodes: list[SpanNode]) -> list[SpanNode]:
    """Return the model calls that answer the request, as opposed to those that route or judge it."""
    model_nodes = [
        node for node in nodes if node.kind is SpanKind.MODEL and (node.input_messages or node.output_messages)
    ]
    request = request_node.request or ""
    # If the application's reply is known, the call that generated it is the last relevant one.
    if request_node.kind is not SpanKind.MODEL and request_node.reply:
        reply_nodes = [node for node in model_nodes if node.reply == request_node.reply]
        if reply_nodes:
            candidates = model_nodes[: model_nodes.index(reply_nodes[-1]) + 1]
            return [node for node in candidates if node.request in (reply_nodes[-1].request, request, None)]
    verbatim_nodes = [node for node in model_nodes if node.request in (request, None)]
    if not verbatim_nodes:
        return [node for node in model_nodes if request in node.prompt] or model_nodes
    # An agent may send its observations and corrections to the model as user messages.
    system_prompts = verbatim_nodes[-1].system_prompts
    return [
        node
        for node in model_nodes
        if node.request in (request, None)
        or (node.system_prompts == system_prompts and request in node.earlier_requests)
    ]
