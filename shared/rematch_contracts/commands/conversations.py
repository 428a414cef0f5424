"""Commands that erase, record or import conversations."""

from pydantic import Field

from rematch_contracts.base import Model, Slug
from rematch_contracts.commands.base import Command, VersionSelector
from rematch_contracts.models.conversations import Conversation, ReplayMode, Span, TestCase
from rematch_contracts.models.evaluators import FileDigests
from rematch_contracts.work import Guide, ReplayResult, Score, ScoreDetails


class EraseConversation(Command):
    """Permanently erases one replay, or a session and all data derived from it. Numeric scores in past results
    remain."""

    conversation: Slug
    """The session key of a session or test case, or a replay's id."""


class RecordSpans(Command):
    """Adds live spans to the sessions that they belong to."""

    spans: list[Span]


class BundledConversation(Model):
    test_case: TestCase
    transcript: Conversation | None = None
    """None for the test case's own recording."""
    facts: ReplayResult
    scores: dict[Slug, Score]
    notes: dict[Slug, ScoreDetails]


class ImportConversations(Command):
    """Imports conversations and scores from another stack's bundle, for reuse."""

    pipeline: VersionSelector | None = None
    mode: ReplayMode
    guide: Guide | None = None
    conversations: list[BundledConversation] = Field(max_length=1000)
    evaluator_files: dict[Slug, FileDigests] = Field(default_factory=dict, max_length=100)
    """File digests for the scores of Evaluators that can read files, keyed like `scores`."""
