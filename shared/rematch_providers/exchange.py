"""The interface of an adapter: its request, its response, and the transport that it sends through."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from pydantic_core import from_json

from rematch_contracts.models.conversations import Document, Message, ToolCall, Usage, extract_text
from rematch_contracts.models.endpoints import Application, ChatModel, Endpoint
from rematch_providers.errors import CallError, truncate_body

BodyDecoder = Callable[["RawResponse"], Any]
"""Returns the JSON value that replaces a body such as a stream, or None to keep the body. It runs within the attempt,
so that a `CallError` that it raises can be retried."""


@dataclass(slots=True)
class PipelineRequest:
    messages: list[Message]
    """The conversation so far. It ends with a user message or with tool results."""
    pipeline_session_id: str
    inputs: dict[str, Any] = field(default_factory=dict)
    variable_overrides: dict[str, Any] = field(default_factory=dict)
    """Variables that extend or replace the standard ones, for a pipeline that declares them."""
    schema: dict[str, Any] | None = None
    """The JSON Schema of the answer, for a provider with structured output."""
    continuation_count: int = 0
    """The number of times that the provider has paused this answer."""

    @property
    def has_history(self) -> bool:
        return self._count_turns() > 1

    def build_variables(self, endpoint: Application) -> dict[str, Any]:
        """Return the values of the template variables."""
        messages: list[dict[str, Any]] = [
            {"role": message.role, "content": message.content}
            for message in self.messages
            if message.role != "tool" and message.content is not None
        ]
        if endpoint.has_server_side_history() and self.has_history:
            messages = messages[-1:]
        return {
            "query": extract_text(messages[-1]["content"]),
            "messages": messages,
            "history": messages[:-1],
            "turn": self._count_turns(),
            "session_id": self.pipeline_session_id,
            "inputs": endpoint.inputs | self.inputs,
            **self.variable_overrides,
        }

    def build_chat_messages(self, endpoint: ChatModel) -> list[Message]:
        """Return `messages`. If `endpoint.system` is set, it replaces their system and developer messages."""
        if endpoint.system is None:
            return self.messages
        other_messages = (message for message in self.messages if message.role not in ("system", "developer"))
        return [Message(role="system", content=endpoint.system), *other_messages]

    def _count_turns(self) -> int:
        return sum(message.role == "user" for message in self.messages)


@dataclass(slots=True)
class PipelineResponse:
    message: Message | None
    """None if the output contains no answer. Its tool calls, if any, have no results yet."""
    seconds: float
    output: Any = None
    """The complete response body of an application."""
    llm_calls: list[Usage | None] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    """The tool calls that the pipeline executed itself."""
    documents: list[Document] = field(default_factory=list)
    is_truncated: bool = False
    """The provider ended the answer at a token limit or with a content filter."""
    is_complete: bool = False
    """The finish reason states that the model ended the answer itself. False if there is no finish reason."""

    @property
    def cost(self) -> float | None:
        costs = [usage.cost for usage in self.llm_calls if usage and usage.cost is not None]
        return sum(costs) if costs else None

    def extract_answer(self) -> None:
        """Leave only the answer in `message.content`, and move any reasoning to `message.reasoning_content`."""
        message = self.message
        if message is None:
            return
        split = message.split_reasoning(is_complete=self.is_complete and not self.is_truncated)
        if self.is_truncated and split.answer.strip() == split.reasoning:
            split = split._replace(answer="")  # Some servers repeat unfinished reasoning as the content.
        if split.reasoning is None and split.answer == (message.content or ""):
            return
        if split.answer != message.content or not split.answer:
            self.output = None  # It has the reasoning, in which a caller must not search for a verdict.
        self.message = message.model_copy(update={"content": split.answer, "reasoning_content": split.reasoning})
        if not split.answer and not message.tool_calls and (split.reasoning or split.is_unfinished):
            self.is_truncated = True


class RawResponse(NamedTuple):
    body: bytes
    seconds: float
    stall_seconds: float = 0
    """The part of `seconds` in which the process that timed the call waited for a CPU."""
    content_type: str = ""
    is_decoded: bool = False
    """`body` is the JSON of the value that a `BodyDecoder` returned."""


class Transport(Protocol):
    """Sends an adapter's requests within the endpoint's concurrency limit, with retries. Methods raise `CallError`."""

    api_key: str | None
    """The value of the secret that `api_key_env` names."""

    async def post_json(
        self,
        endpoint: Endpoint,
        request: PipelineRequest,
        url: str,
        body: Any,
        headers: dict[str, str],
        decode_body: BodyDecoder | None = None,
        *,
        is_repeatable: bool = True,
    ) -> RawResponse:
        """POST `body`. Unless `is_repeatable`, a request that may have reached the endpoint is not retried."""

    async def get_cached(self, endpoint: Endpoint, url: str, headers: dict[str, str]) -> RawResponse:
        """GET a server's metadata, such as its OpenAPI document. The response may be a few seconds old."""

    async def call_function(self, endpoint: Endpoint, function: str, body: Any) -> RawResponse:
        """Call the user's `module:function` in a subprocess."""


def build_bearer_header(api_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


def join_url(base_url: str, path: str) -> str:
    """Append `path` to the path of `base_url`, and preserve its query string."""
    base, separator, query = base_url.partition("?")
    return f"{base.rstrip('/')}/{path}{separator}{query}"


def parse_json_body(body: bytes) -> Any:
    try:
        return from_json(body)
    except ValueError:
        raise CallError(f"the response is not JSON: {truncate_body(body)}") from None
