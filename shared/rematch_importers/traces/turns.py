"""Split a session's traces into turns: find the user's requests, and the spans that served each."""

from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import pairwise

from rematch_importers.traces.model_calls import ModelCall, find_model_calls
from rematch_importers.traces.span_tree import SpanKind, SpanNode

_MAX_COMPARED_NODES = 30
_MIN_QUOTE_CHARACTERS = 12  # A shorter text occurs in other texts by chance.


@dataclass
class TracedTurn:
    request_node: SpanNode
    """The node whose input has the user's request verbatim."""
    is_trace_shared: bool
    """True if the trace contains other turns too."""
    nodes: list[SpanNode] = field(default_factory=list)
    model_calls: list[ModelCall] = field(default_factory=list)


def find_turns(traces: list[list[SpanNode]]) -> list[TracedTurn]:
    """Return a session's turns. Both `traces` and the result are in chronological order."""
    turns: list[TracedTurn] = []
    for nodes in traces:
        request_nodes = _find_request_nodes(nodes)
        if turns and len(request_nodes) == 1 and _is_judge_call(request_nodes[0], turns[-1]):
            turns[-1].model_calls += find_model_calls(nodes)
            continue
        trace_turns = [TracedTurn(node, is_trace_shared=len(request_nodes) > 1) for node in request_nodes]
        if turns:
            is_continuation = (
                _is_same_turn(request_nodes[0], turns[-1]) if request_nodes else _is_tool_loop_trace(nodes)
            )
            if is_continuation:
                trace_turns[:1] = [turns.pop()]
        if not trace_turns:
            continue
        boundaries = [_find_turn_start(node, previous_node) for previous_node, node in pairwise(request_nodes)]
        for node in nodes:
            trace_turns[bisect_right(boundaries, node.span.start)].nodes.append(node)
        for call in find_model_calls(nodes):
            trace_turns[bisect_right(boundaries, call.node.span.start)].model_calls.append(call)
        turns += trace_turns
    return sorted(turns, key=lambda turn: turn.request_node.span.start)


def _find_request_nodes(nodes: list[SpanNode]) -> list[SpanNode]:
    """Return one node per turn. A trace is a single turn unless it contains follow-up requests."""
    outermost_nodes: list[SpanNode] = []
    covered_nodes: set[SpanNode | None] = set()
    for node in nodes:
        if node.parent in covered_nodes:
            covered_nodes.add(node)
        elif node.is_user_facing and node.request is not None:
            covered_nodes.add(node)
            outermost_nodes.append(node)
    if not outermost_nodes:
        return []
    outermost_nodes.sort(key=lambda node: node.span.start)
    request_nodes = [_select_first_request_node(outermost_nodes[:_MAX_COMPARED_NODES])]
    for node in outermost_nodes[outermost_nodes.index(request_nodes[0]) + 1 :]:
        if _is_follow_up(node, request_nodes[-1]):
            request_nodes.append(node)
    return request_nodes


def _find_turn_start(request_node: SpanNode, previous_node: SpanNode) -> float:
    """Return the start time of the outermost span around `request_node` that starts after `previous_node` ends."""
    return min(node.span.start for node in request_node.iter_to_root() if node.span.start >= previous_node.span.end)


def _select_first_request_node(nodes: list[SpanNode]) -> SpanNode:
    """Routers and judges quote the user's request, so prefer the request that occurs in the most prompts."""
    prompts = [node.prompt for node in nodes]

    def score_node(node: SpanNode) -> tuple[bool, bool, int]:
        is_follow_up = any(_is_follow_up(node, earlier_node) for earlier_node in nodes[: nodes.index(node)])
        quote_count = sum((node.request or "") in prompt for prompt in prompts)
        return not is_follow_up, bool(node.request), quote_count

    best_node = max(nodes, key=score_node)
    # A router may receive the identical request, so prefer the node that a later turn follows up on.
    candidates = [node for node in nodes if node.request == best_node.request]
    return next((node for node in candidates if any(_is_follow_up(other, node) for other in nodes)), best_node)


def _is_follow_up(node: SpanNode, previous_node: SpanNode) -> bool:
    """Return True if `node` is the same component as `previous_node`, called with the conversation's next request."""
    if node is previous_node or node.span.start < previous_node.span.end:
        return False
    if node.span.name != previous_node.span.name or node.system_prompts != previous_node.system_prompts:
        return False
    if node.agent and node.agent is previous_node.agent:
        return False  # One agent run serves one request, whichever user messages it sends to its model.
    if node.earlier_requests[-1:] == [previous_node.request]:
        return node.request != previous_node.request or len(node.history) > len(previous_node.history)
    # Agents and chains may keep the history internally. A pipeline's next stage, in contrast, quotes the previous one.
    is_composite = node.kind is SpanKind.AGENT or (node.kind is SpanKind.OTHER and bool(node.children))
    previous_texts = (previous_node.request or "", previous_node.reply)
    has_quote = any(len(text) >= _MIN_QUOTE_CHARACTERS and text in node.prompt for text in previous_texts)
    return is_composite and node.request != previous_node.request and not has_quote


def _is_judge_call(node: SpanNode, turn: TracedTurn) -> bool:
    """Return True if `node` is a model call that quotes the request and reply of `turn` under another system prompt."""
    if node.kind is not SpanKind.MODEL or node.earlier_requests or (turn.request_node.request or "") not in node.prompt:
        return False
    model_nodes = [other for other in turn.nodes if other.kind is SpanKind.MODEL]
    has_quoted_reply = any(
        len(other.reply) >= _MIN_QUOTE_CHARACTERS and other.reply in (node.request or "") for other in model_nodes
    )
    return has_quoted_reply and all(other.system_prompts != node.system_prompts for other in model_nodes)


def _is_same_turn(node: SpanNode, turn: TracedTurn) -> bool:
    """Without a parent span, each call in a tool loop, and each retry, is a separate trace that repeats the request."""
    if node.request != turn.request_node.request:
        return False
    last_node = turn.model_calls[-1].node if turn.model_calls else turn.request_node
    is_retry = (
        node.kind is last_node.kind is SpanKind.MODEL
        and bool(last_node.span.error)
        and node.input_messages == last_node.input_messages
    )
    return is_retry or any(message.role == "tool" for message in node.messages_after_request)


def _is_tool_loop_trace(nodes: list[SpanNode]) -> bool:
    """Return True if a trace without a request is a tool execution, or a call whose input is a tool result."""
    root = nodes[0]
    if root.span.parent_id is not None:
        return False
    return root.kind is SpanKind.TOOL or any(message.role == "tool" for message in root.input_messages)
