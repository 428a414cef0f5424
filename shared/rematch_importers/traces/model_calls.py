"""Extract a trace's model calls and their usage, counting once a call that several spans report."""

from collections import defaultdict
from typing import NamedTuple

from rematch_contracts.models.conversations import Usage
from rematch_importers.token_attributes import extract_usage
from rematch_importers.traces.span_tree import SpanKind, SpanNode


class ModelCall(NamedTuple):
    node: SpanNode
    usage: Usage | None


def find_model_calls(nodes: list[SpanNode]) -> list[ModelCall]:
    """Return the calls in chronological order. `nodes` are one trace's, in pre-order."""
    calls_by_parent: dict[SpanNode | None, list[ModelCall]] = defaultdict(list)
    for node in reversed(nodes):
        calls_by_parent[node.parent] += _merge_subtree_calls(node, calls_by_parent.pop(node, []))
    calls = sorted(
        calls_by_parent[None], key=lambda call: (call.node.span.start, -call.node.span.end, call.node.span.id)
    )
    unique_calls: list[ModelCall] = []
    open_calls: list[ModelCall] = []
    for call in calls:
        open_calls = [other for other in open_calls if other.node.span.end > call.node.span.start]
        if not any(_is_duplicate(call, other) for other in open_calls):
            unique_calls.append(call)
            open_calls.append(call)
    return unique_calls


def _merge_subtree_calls(node: SpanNode, descendant_calls: list[ModelCall]) -> list[ModelCall]:
    if node.kind is SpanKind.AUXILIARY:
        return []
    node_call = ModelCall(node, extract_usage(node.attributes))
    if node.kind is not SpanKind.MODEL:
        # An aggregate count is used only if no descendant reports usage.
        if node_call.usage and not any(call.usage for call in descendant_calls):
            return [node_call, *descendant_calls[1:]]
        return descendant_calls
    # Some frameworks run tools inside the span of the model call that requested them.
    wrapped_calls = [call for call in descendant_calls if not _has_tool_or_agent_between(call.node, node)]
    if not wrapped_calls:
        return [node_call, *descendant_calls]
    if node_call.usage and not any(call.usage for call in wrapped_calls):
        return [node_call, *(call for call in descendant_calls if call is not wrapped_calls[0])]
    if node_call.usage and len(wrapped_calls) == 1:
        return [_merge_usage(call, node_call.usage) if call is wrapped_calls[0] else call for call in descendant_calls]
    return descendant_calls


def _has_tool_or_agent_between(node: SpanNode, ancestor: SpanNode) -> bool:
    while node.parent and node is not ancestor:
        if node.kind in (SpanKind.TOOL, SpanKind.AGENT):
            return True
        node = node.parent
    return False


def _merge_usage(call: ModelCall, wrapper_usage: Usage) -> ModelCall:
    """Add the fields that only `wrapper_usage` has, such as the cost, if both report the same token counts."""
    if call.usage is None or not _has_same_token_counts(call.usage, wrapper_usage):
        return call
    known_fields = {name: value for name, value in call.usage if value and value != "unknown"}
    return ModelCall(call.node, wrapper_usage.model_copy(update=known_fields))


def _is_duplicate(call: ModelCall, outer_call: ModelCall) -> bool:
    """Return True for two instrumentations of one call whose spans have no known parent-child relation."""
    if call.usage is None or outer_call.usage is None or call.node.is_internal != outer_call.node.is_internal:
        return False
    span, outer_span = call.node.span, outer_call.node.span
    return (
        _has_same_token_counts(call.usage, outer_call.usage)
        and span.end <= outer_span.end
        and span.name != outer_span.name
    )


def _has_same_token_counts(usage: Usage, other: Usage) -> bool:
    return usage.input_tokens == other.input_tokens and usage.output_tokens == other.output_tokens
