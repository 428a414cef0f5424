"""Arrange a trace's spans as a tree of classified nodes."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property

from rematch_contracts.models.conversations import Span
from rematch_contracts.models.templates import as_text
from rematch_importers.json_values import JsonObject
from rematch_importers.traces import span_content
from rematch_importers.traces.agent_messages import mark_agent_messages
from rematch_importers.traces.messages import TraceMessage, find_last_user_index


class SpanKind(Enum):
    MODEL = auto()
    TOOL = auto()
    RETRIEVER = auto()
    AGENT = auto()
    CHECK = auto()
    """A guardrail or an evaluator."""
    AUXILIARY = auto()
    """An embedding or a reranking."""
    OTHER = auto()


_KIND_KEYS = (
    "openinference.span.kind",
    "gen_ai.operation.name",
    "langfuse.observation.type",
    "langsmith.span.kind",
    "llm.request.type",
    "traceloop.span.kind",
)
_KINDS_BY_LABEL = {
    **dict.fromkeys(("llm", "generation", "chat", "completion", "text_completion", "generate_content"), SpanKind.MODEL),
    **dict.fromkeys(("tool", "execute_tool"), SpanKind.TOOL),
    **dict.fromkeys(("retriever", "retrieval"), SpanKind.RETRIEVER),
    **dict.fromkeys(("agent", "invoke_agent"), SpanKind.AGENT),
    **dict.fromkeys(("guardrail", "evaluator"), SpanKind.CHECK),
    **dict.fromkeys(("embedding", "embeddings", "reranker", "rerank", "create_agent"), SpanKind.AUXILIARY),
}
_MODEL_KEYS = {"gen_ai.request.model", "gen_ai.response.model", "llm.model_name"}


class SpanNode:
    def __init__(self, span: Span) -> None:
        self.span = span
        self.attributes = span_content.merge_event_attributes(span.attributes)
        self.kind = _classify_span(self.attributes)
        self.parent: SpanNode | None = None
        self.children: list[SpanNode] = []
        self.is_internal = False
        """True below a tool, retriever, check or auxiliary span, where messages are not exchanged with the user."""
        self.agent: SpanNode | None = None
        """The nearest ancestor that is an agent."""

    @cached_property
    def input_messages(self) -> list[TraceMessage]:
        is_model_call = self.kind is SpanKind.MODEL
        return mark_agent_messages(span_content.extract_input_messages(self.attributes, is_model_call=is_model_call))

    @cached_property
    def output_messages(self) -> list[TraceMessage]:
        return span_content.extract_output_messages(self.attributes, is_model_call=self.kind is SpanKind.MODEL)

    @cached_property
    def history(self) -> list[TraceMessage]:
        """The input messages up to and including the last user message."""
        return self.input_messages[: find_last_user_index(self.input_messages) + 1]

    @property
    def messages_after_request(self) -> list[TraceMessage]:
        return self.input_messages[len(self.history) :]

    @property
    def request(self) -> str | None:
        """The text of the last user message in the input."""
        return self.history[-1].text if self.history else None

    @property
    def earlier_requests(self) -> list[str]:
        return [message.text for message in self.history[:-1] if message.role == "user"]

    @property
    def prompt(self) -> str:
        """The text of all input messages."""
        return "\n".join(message.text for message in self.input_messages)

    @property
    def reply(self) -> str:
        return self.output_messages[-1].text if self.output_messages else ""

    @property
    def system_prompts(self) -> list[str]:
        return [message.text for message in self.input_messages if message.role == "system"]

    @property
    def is_user_facing(self) -> bool:
        return not self.is_internal and self.kind in (SpanKind.MODEL, SpanKind.AGENT, SpanKind.OTHER)

    def iter_to_root(self) -> Iterator["SpanNode"]:
        """Yield this node, then its ancestors."""
        node: SpanNode | None = self
        while node:
            yield node
            node = node.parent

    def iter_subtree(self) -> Iterator["SpanNode"]:
        """Yield this node and its descendants in pre-order."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack += reversed(node.children)


def build_span_tree(spans: list[Span]) -> list[SpanNode]:
    """Return linked nodes in pre-order. `spans` are one trace's, deduplicated and in chronological order."""
    nodes_by_id = {span.id: SpanNode(span) for span in spans}
    nodes = nodes_by_id.values()
    for node in nodes:
        node.parent = nodes_by_id.get(node.span.parent_id or "")
        if node.parent:
            node.parent.children.append(node)
    reachable_nodes = {node for root in nodes if root.parent is None for node in root.iter_subtree()}
    for node in nodes:
        if node.parent and node not in reachable_nodes:  # Its ancestors form a cycle, so make it a root.
            node.parent.children.remove(node)
            node.parent = None
            reachable_nodes.update(node.iter_subtree())
    ordered_nodes = [node for root in nodes if root.parent is None for node in root.iter_subtree()]
    for node in ordered_nodes:
        if node.parent:
            node.is_internal = not node.parent.is_user_facing
            node.agent = node.parent if node.parent.kind is SpanKind.AGENT else node.parent.agent
    return ordered_nodes


def _classify_span(attributes: JsonObject) -> SpanKind:
    labels = [as_text(attributes[key]).lower() for key in _KIND_KEYS if key in attributes]
    for label in labels:
        if label in _KINDS_BY_LABEL:
            return _KINDS_BY_LABEL[label]
    if "gen_ai.tool.name" in attributes or "ai.toolCall.name" in attributes:
        return SpanKind.TOOL
    return SpanKind.MODEL if not labels and not _MODEL_KEYS.isdisjoint(attributes) else SpanKind.OTHER
