"""Events that record, import or erase conversations outside any Experiment."""

from pydantic import Field

from rematch_contracts.base import Hash, Model
from rematch_contracts.events.base import Event
from rematch_contracts.models.catalogue import VersionedReference
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.work import ReplayResult, Score


class SessionsRecorded(Event):
    """Sessions were recorded from a file or from spans."""

    chunk: Hash
    """The content hash of a list of `ManifestEntry`. Each replaces any session with the same session key."""
    merged: list[Hash] = Field(default_factory=list)
    """The keys of traces that were separate sessions until a late span identified their session."""


class TracePart(Model):
    trace: Hash
    session: str | None = None
    key: Hash
    """The session key, or the trace's key while no span has identified a session."""
    spans: Hash


class SpansRecorded(Event):
    """Spans were received. They are stored by trace, so that late spans can be merged."""

    parts: list[TracePart]


class ConversationErased(Event):
    """Recorded conversations, or one replay, were permanently erased."""

    keys: list[Hash] = Field(default_factory=list)
    """The keys of the erased sessions, traces and test cases, which cannot be imported again."""
    replay: str | None = None


class LeftoversExpired(Event):
    """Orphans were deleted: uploads that no command referenced, and spans that never formed a session."""

    uploads: list[str] = Field(default_factory=list)
    """The ids of upload commands whose outcomes are deleted, so that the same chunks can be resent."""
    traces: list[Hash] = Field(default_factory=list)


class ImportedConversation(Model):
    result: ReplayResult
    scores: dict[Hash, Score]


class ConversationsImported(Event):
    """Replays and their scores were imported from a bundle, and can be reused."""

    source: str
    """The replay config hash."""
    pipeline: VersionedReference | None = None
    mode: ReplayMode
    conversations: list[ImportedConversation]
