"""Messages on the wire: CloudEvents in structured JSON, and the topics that carry them."""

import re
from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from functools import cache, reduce
from operator import or_
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, create_model

from rematch_contracts import commands, events, work
from rematch_contracts.base import Model, Slug, format_validation_errors

MAX_MESSAGE_BYTES = 32 * 2**20
DEFAULT_WORKSPACE = "default"
_TRACEPARENT = re.compile("00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class Topic(StrEnum):
    COMMANDS = "commands"
    EVENTS = "events"
    REPLAY_REQUESTS = "replay.requests"
    REPLAY_EVENTS = "replay.events"
    GUIDE_REQUESTS = "guide.requests"
    GUIDE_EVENTS = "guide.events"
    SCORING_REQUESTS = "scoring.requests"
    SCORING_EVENTS = "scoring.events"
    DEAD_LETTERS = "dead-letters"


WORK_TOPICS = {
    "experiment-coordinator": Topic.COMMANDS,
    "replay": Topic.REPLAY_REQUESTS,
    "guide": Topic.GUIDE_REQUESTS,
    "scoring": Topic.SCORING_REQUESTS,
    "results-projection": Topic.EVENTS,
}
"""The input topic of each service. A service is down if its consumer group on that topic has no member."""


def _iterate_leaf_classes(base_class: type[Model]) -> Iterable[type[Model]]:
    for subclass in base_class.__subclasses__():
        if subclass.__subclasses__():
            yield from _iterate_leaf_classes(subclass)
        else:
            yield subclass


@cache
def get_message_types(topic: Topic) -> dict[str, type[Model]]:
    """Return the message classes of `topic` by wire `type`. The type is the class name, which stored logs contain."""
    classes_by_topic: dict[Topic, list[type[Model]]] = {
        Topic.COMMANDS: [*_iterate_leaf_classes(commands.Command), commands.CatchUp],
        Topic.EVENTS: [*_iterate_leaf_classes(events.Event), events.LogContinues],
        Topic.REPLAY_REQUESTS: [work.RunReplays, work.Withdraw],
        Topic.REPLAY_EVENTS: [work.ReplaysDone, work.CostsReported, work.LaneWaiting],
        Topic.GUIDE_REQUESTS: [work.AskGuide, work.Withdraw],
        Topic.GUIDE_EVENTS: [work.GuideAnswered, work.LaneWaiting],
        Topic.SCORING_REQUESTS: [work.RunScores, work.WriteSummaries, work.Withdraw],
        Topic.SCORING_EVENTS: [work.ScoresDone, work.SummaryDone, work.CostsReported, work.LaneWaiting],
        Topic.DEAD_LETTERS: [DeadLetter],
    }
    return {message_class.__name__: message_class for message_class in classes_by_topic[topic]}


def parse_traceparent(value: object) -> str | None:
    """Return `value` if it is a valid W3C traceparent, else None. An invalid one must not fail its message."""
    return value if isinstance(value, str) and _TRACEPARENT.fullmatch(value) else None


TraceParent = Annotated[str | None, BeforeValidator(parse_traceparent)]


class TraceContext(NamedTuple):
    """The Experiment and trace that a unit of work belongs to, for logs and traces."""

    experiment: str | None = None
    traceparent: str | None = None


EMPTY_TRACE_CONTEXT = TraceContext()


class EnvelopeHeader(Model):
    """The envelope fields that are needed to reply to a message, even an invalid one."""

    model_config = ConfigDict(extra="ignore")

    id: Slug
    workspace: Slug = DEFAULT_WORKSPACE


class Envelope(EnvelopeHeader):
    """A CloudEvents envelope. Unknown attributes are ignored, since CloudEvents allows extensions."""

    specversion: Literal["1.0"] = "1.0"
    source: str = "unknown"
    type: str
    time: datetime | None = None
    subject: str | None = None
    """The Experiment that an event belongs to, or that first requested the work."""
    traceparent: TraceParent = None
    """W3C trace context. It is propagated to every message that results from a command."""
    schemaversion: Literal[1] = 1
    number: int | None = None
    """An event's gapless sequence number in its workspace's log."""
    data: Any

    @property
    def trace_context(self) -> TraceContext:
        return TraceContext(self.subject, self.traceparent)

    def encode(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_none=True)


def group_by_workspace(messages: Iterable[Envelope]) -> dict[str, list[Envelope]]:
    batches: dict[str, list[Envelope]] = {}
    for message in messages:
        batches.setdefault(message.workspace, []).append(message)
    return batches


class InvalidMessageError(Exception):
    """A message is not valid JSON, or does not match any type of its topic."""


@cache
def get_envelope_adapter(topic: Topic) -> TypeAdapter[Envelope]:
    """Return an adapter that validates an envelope and its `data` in one pass."""
    envelope_classes: list[Any] = []
    for message_type, message_class in get_message_types(topic).items():
        fields: dict[str, Any] = {"type": (Literal[message_type], ...), "data": (message_class, ...)}
        envelope_classes.append(create_model(f"{message_type}Message", __base__=Envelope, **fields))
    if len(envelope_classes) == 1:
        return TypeAdapter(envelope_classes[0])
    tagged_union: Any = Annotated[reduce(or_, envelope_classes), Field(discriminator="type")]
    return TypeAdapter(tagged_union)


def decode_message(topic: Topic, message: bytes) -> Envelope:
    """Parse and validate `message`. Raises InvalidMessageError if it is invalid."""
    try:
        return get_envelope_adapter(topic).validate_json(message)
    except ValidationError as validation_error:
        errors = validation_error.errors()
    message_types = get_message_types(topic)
    match errors[0]:
        case {"type": "union_tag_not_found"}:
            raise InvalidMessageError("type: missing")
        case {"type": "union_tag_invalid", "ctx": {"tag": str(unknown_type)}}:
            raise InvalidMessageError(f"type: {unknown_type[:100]!r} is none of {', '.join(sorted(message_types))}")
    tag_length = 1 if len(message_types) > 1 else 0  # A tagged union prefixes each location with its tag.
    raise InvalidMessageError(format_validation_errors({**error, "loc": error["loc"][tag_length:]} for error in errors))


class DeadLetter(Model):
    """A message that could not be processed, with its position and the reason."""

    topic: str
    partition: int
    offset: int
    reason: str
    message: str
    truncated: bool
