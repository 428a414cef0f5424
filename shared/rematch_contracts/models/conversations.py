"""Test cases, and the conversations recorded in them or replayed from them."""

import ast
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, AwareDatetime, ConfigDict, Field, model_validator
from pydantic_core import from_json, to_json

from rematch_contracts.base import OTHER, TEXT, TEXT_OR_OTHER, Model, Name
from rematch_contracts.models.reasoning import (
    SplitText,
    extract_reasoning,
    is_reasoning_part,
    join_reasoning,
    split_reasoning,
)

Content = Annotated[Annotated[str, TEXT] | Annotated[list[dict[str, Any]], OTHER], TEXT_OR_OTHER]


class ReplayMode(StrEnum):
    FIRST_USER_MESSAGE = "FIRST_USER_MESSAGE"
    ALL_USER_MESSAGES = "ALL_USER_MESSAGES"
    FIRST_USER_MESSAGE_AUTO_APPROVE = "FIRST_USER_MESSAGE_AUTO_APPROVE"

    def get_compared_turn_count(self, recorded_turn_count: int) -> int:
        """Return how many recorded turns are scored, so that one replayed turn is never compared with many."""
        return 1 if self is ReplayMode.FIRST_USER_MESSAGE else recorded_turn_count


class _ChatModel(Model):
    """Part of an OpenAI chat message. Provider-specific fields are preserved."""

    model_config = ConfigDict(extra="allow")


class Function(_ChatModel):
    name: str
    arguments: Any = None


class FunctionCall(_ChatModel):
    id: str | None = None
    type: str | None = None
    function: Function


class Message(_ChatModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content | None = None
    tool_calls: list[FunctionCall] | None = None
    tool_call_id: str | None = None

    def split_reasoning(self, *, is_complete: bool = False) -> SplitText:
        """Return an assistant's answer, and its reasoning from tags, content parts and provider-specific fields.

        `reasoning_content` is not a declared field, since that would reorder the JSON that stored hashes cover.
        """
        split = split_reasoning(extract_text(self.content), is_complete=is_complete)
        if reasoning := extract_reasoning(self.model_extra or {}, self.content):
            return split._replace(reasoning=join_reasoning(reasoning, split.reasoning))
        return split


class ToolCall(Model):
    id: str | None = None
    name: str
    arguments: Any = None
    result: str | None = None


class Document(Model):
    id: str | None = None
    content: str = ""
    score: float | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class Usage(Model):
    """The usage of one model call. `input_tokens` includes cached tokens, and `output_tokens` reasoning tokens."""

    model: str
    input_tokens: int = Field(ge=0, lt=2**53)
    output_tokens: int = Field(ge=0, lt=2**53)
    cached_tokens: int = Field(default=0, ge=0)
    cache_write_tokens: int = Field(default=0, ge=0)
    cost: float | None = None
    """In USD, if the provider stated it or the model's price is known."""
    cache_write_1h_tokens: int = Field(default=0, ge=0)
    """The part of `cache_write_tokens` that is cached for one hour."""
    web_search_count: int = Field(default=0, ge=0)
    service_tier: str | None = None
    """The tier that served the call, unless it is the standard one."""


class TurnMetadata(Model):
    """A recorded turn's data other than its messages."""

    documents: list[Document] = Field(default_factory=list)
    llm_calls: list[Usage | None] = Field(default_factory=list)
    """An item is None for a call whose usage was not reported."""
    duration: float | None = Field(default=None, ge=0)
    trace_id: str | None = None


class Span(Model):
    trace_id: Name
    id: Name
    parent_id: str | None = None
    name: str
    start: float
    """Unix time in seconds."""
    end: float
    attributes: dict[str, Any] = Field(default_factory=dict)
    error: str | None = None


class RecordingSource(Model):
    """The provenance of a recording."""

    pipeline: Name | None = None
    version: Name | None = None
    origin: Name | None = None
    """A file's name, or `otlp`."""
    started_at: AwareDatetime | None = None


class Turn(TurnMetadata):
    request: str
    reply: str | None = None
    """None if the recording has no reply to this request."""
    tool_calls: list[ToolCall] = Field(default_factory=list)
    reasoning: str | None = None
    """The model's reasoning in this turn. It is not part of `reply`."""

    def record_message(self, split: SplitText) -> None:
        """Record an assistant message. One without text, such as a tool call, does not clear an earlier reply."""
        if split.answer or split.is_unfinished or self.reply is None:
            self.reply = split.answer
        if split.reasoning:
            self.reasoning = join_reasoning(self.reasoning, split.reasoning)


Ending = Literal["diverged", "capped"]


class UsageMetrics(Model):
    """The built-in Metrics of a conversation."""

    duration: float | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    model: str | None = None
    """Set if all of its calls used one model, so that a price added later can be applied."""
    cost: float | None = None


def compute_usage_metrics(turns: Sequence[TurnMetadata]) -> dict[str, Any]:
    """Return `UsageMetrics` fields. Each needs a value for every turn and call, since a partial sum would mislead."""
    metrics: dict[str, Any] = {}
    durations = [turn.duration for turn in turns if turn.duration is not None]
    if turns and len(durations) == len(turns):
        metrics["duration"] = sum(durations)
    calls = [call for turn in turns for call in turn.llm_calls or [None]]
    usages = [call for call in calls if call]
    if usages and len(usages) == len(calls):
        metrics["input_tokens"] = sum(usage.input_tokens for usage in usages)
        metrics["output_tokens"] = sum(usage.output_tokens for usage in usages)
        metrics["cached_tokens"] = sum(usage.cached_tokens for usage in usages) or None
        metrics["model"] = usages[0].model if len({usage.model for usage in usages}) == 1 else None
        costs = [usage.cost for usage in usages if usage.cost is not None]
        metrics["cost"] = sum(costs) if len(costs) == len(calls) else None
    return metrics


class Conversation(Model):
    session_id: str | None = None
    turns: list[Turn]
    ending: Ending | None = None
    """`diverged`: it made a tool call that has no recorded result. `capped`: the guide reached its limit of
    follow-ups."""
    ending_reason: str | None = None
    cut_off: bool | None = None
    """True if the provider truncated one of its replies, at a token limit or by a content filter."""
    setup_log: str | None = None
    cleanup_log: str | None = None

    def as_test_case(self, case_id: str, source: RecordingSource) -> "TestCase":
        messages: list[dict[str, Any]] = []
        for turn in self.turns:
            messages.append({"role": "user", "content": turn.request})
            for call in turn.tool_calls:
                function = {"name": call.name, "arguments": to_json(call.arguments).decode()}
                messages.append(
                    {"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]}
                )
                if call.result is not None:
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": call.result})
            if turn.reply is not None:
                reasoning_field = {"reasoning_content": turn.reasoning} if turn.reasoning else {}
                messages.append({"role": "assistant", "content": turn.reply, **reasoning_field})
        turn_metadata = [turn.to_base_model(TurnMetadata) for turn in self.turns]
        return TestCase.model_validate(
            {"id": case_id, "messages": messages, "turn_facts": turn_metadata, "source": source}
        )


def _validate_python_syntax(source: str) -> str:
    try:
        ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"is not valid Python: {error.msg} on line {error.lineno}") from None
    except (RecursionError, MemoryError):
        raise ValueError("is nested too deeply") from None
    return source


Script = Annotated[str, Field(min_length=1, max_length=100_000), AfterValidator(_validate_python_syntax)]


class TestCase(Model):
    __test__ = False  # Prevents pytest from collecting the class.

    id: Name
    messages: list[Message]
    """The recorded conversation: at least one user message."""
    expected: Any = None
    """Passed to Evaluators, and never to a pipeline."""
    metadata: dict[str, Any] = Field(default_factory=dict)
    tags: list[Name] = Field(default_factory=list, max_length=100)
    inputs: dict[str, Any] = Field(default_factory=dict)
    """Passed to the pipeline."""
    setup: Script | None = None
    cleanup: Script | None = None
    script_timeout: float = Field(default=60, gt=0, le=3600)
    turn_facts: list[TurnMetadata] = Field(default_factory=list)
    """The metadata of each turn, in order, if the recording has any."""
    source: RecordingSource = Field(default_factory=RecordingSource)
    spans: list[Span] = Field(default_factory=list)
    tools: list[dict[str, Any]] = Field(default_factory=list)
    """Tool definitions in OpenAI's format, which are sent to a model whose side has no `tools`."""

    @model_validator(mode="after")
    def _validate_user_messages(self) -> Self:
        user_indexes = [index for index, message in enumerate(self.messages) if message.role == "user"]
        if not user_indexes:
            raise ValueError("messages: needs at least one message with the role user")
        for index in user_indexes:
            if self.messages[index].content is None:
                raise ValueError(f"messages[{index}].content: missing")
        return self

    def to_canonical_json(self) -> bytes:
        """Return the hashed JSON, without `tags`, `source` and `spans`, which affect no conversation or score."""
        return self.__pydantic_serializer__.to_json(self, exclude_defaults=True, exclude={"tags", "source", "spans"})

    def get_opening_messages(self) -> list[Message]:
        """Return the messages up to and including the first user message."""
        first_user_index = next(index for index, message in enumerate(self.messages) if message.role == "user")
        return self.messages[: first_user_index + 1]

    @property
    def has_scripts(self) -> bool:
        return bool(self.setup or self.cleanup)

    def get_user_messages(self) -> list[Message]:
        return [message for message in self.messages if message.role == "user"]

    def summarize_turns(self) -> tuple[int, int | None]:
        """Return the number of turns, and the index of the first turn that has a recorded reply."""
        turn_count, first_reply_index = 0, None
        for message in self.messages:
            if message.role == "user":
                turn_count += 1
            elif message.role == "assistant" and turn_count and first_reply_index is None:
                first_reply_index = turn_count - 1
        return turn_count, first_reply_index

    def get_recording(self, mode: ReplayMode = ReplayMode.ALL_USER_MESSAGES) -> Conversation:
        """Return the recorded conversation, truncated to the turns that `mode` replays."""
        turns: list[Turn] = []
        for message in self.messages:
            if message.role == "user":
                metadata = dict(self.turn_facts[len(turns)]) if len(turns) < len(self.turn_facts) else {}
                turns.append(Turn(request=extract_text(message.content), **metadata))
            elif turns and message.role == "assistant":
                turns[-1].record_message(message.split_reasoning())
                turns[-1].tool_calls += extract_tool_calls(message)
            elif turns and message.role == "tool":
                _attach_tool_result(turns[-1], message)
        return Conversation(turns=turns[: mode.get_compared_turn_count(len(turns))])


def extract_text(content: Content | None) -> str:
    """Return the text of `content`, without its reasoning parts. Reasoning tags within the text are not removed."""
    if isinstance(content, list):
        texts = (part.get("text") for part in content if not is_reasoning_part(part))
        return "\n".join(text for text in texts if isinstance(text, str))
    return content or ""


def extract_tool_calls(message: Message) -> list[ToolCall]:
    return [
        ToolCall(id=call.id, name=call.function.name, arguments=parse_arguments(call.function.arguments))
        for call in message.tool_calls or ()
    ]


def parse_arguments(arguments: Any) -> Any:
    try:
        return from_json(arguments, allow_inf_nan=False) if isinstance(arguments, str) else arguments
    except ValueError:
        return arguments  # Models sometimes emit invalid JSON, which an Evaluator may need to inspect.


def _attach_tool_result(turn: Turn, message: Message) -> None:
    for call in turn.tool_calls:
        if call.result is None and message.tool_call_id in (call.id, None):
            call.result = extract_text(message.content)
            return
