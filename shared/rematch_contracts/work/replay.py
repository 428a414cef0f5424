"""Requests to the replay service, and their results."""

from datetime import datetime

from rematch_contracts.base import Hash, Model
from rematch_contracts.models.conversations import Ending, UsageMetrics
from rematch_contracts.models.snapshots import CodeSnapshot
from rematch_contracts.work.base import CaseRequest
from rematch_contracts.work.guide import Guide


def get_test_case_hash(conversation_id: str) -> Hash:
    """Return the test case's content hash from a conversation id, `REPLAY_CONFIG_HASH-TEST_CASE_HASH-ORDINAL`."""
    return conversation_id.split("-")[1]


class ReplayRequest(CaseRequest):
    """A request for one replay. `id` is the id of the conversation to produce."""

    pipeline: Hash
    guide: Guide | None = None
    snapshot: CodeSnapshot | None = None


class ReplayResult(UsageMetrics):
    """The metadata of one conversation. `transcript` is None for a recording."""

    id: str
    transcript: Hash | None = None
    turns: int = 0
    recorded_turns: int | None = None
    """User turns in the test case, if it has more than one."""
    approvals: int | None = None
    guide_cost: float | None = None
    lost_cost: float | None = None
    """The cost of the priced calls that `cost` excludes, such as those of a failed replay or an abandoned session."""
    ending: Ending | None = None
    cut_off: bool | None = None
    cleanup_failed: bool | None = None
    finished_at: datetime | None = None
    error: Hash | None = None
    """The content hash of the error message, if the replay failed."""
    misconfigured: bool | None = None
    """True if the error indicates a wrong URL, API key or model."""
    started_at: datetime | None = None
    """The start time of its first answered call."""
    stall_seconds: float | None = None
    """The part of `duration` in which the process that timed the calls waited for a CPU."""
    erased: bool | None = None
    """True if it did not run because its test case was erased. It has an `error`, but is not a failed replay."""

    @property
    def played_turns(self) -> int:
        """The number of recorded turns that were replayed completely, which excludes a diverged turn."""
        completed_count = self.turns - 1 if self.ending == "diverged" else self.turns
        return min(completed_count, self.recorded_turns or 1)


class RunReplays(Model):
    requests: list[ReplayRequest]


class ReplaysDone(Model):
    results: list[ReplayResult]
