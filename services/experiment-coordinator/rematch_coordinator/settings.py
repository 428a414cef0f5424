from pydantic import Field

from rematch_coordinator.domain.plan_validation import SizeLimits
from rematch_runtime.settings import Settings


class CoordinatorSettings(Settings):
    max_results: int = Field(default=10_000_000, ge=1)
    """The maximum number of evaluations in one Experiment, over both sides."""
    max_replays: int = Field(default=1_000_000, ge=1)
    """The maximum number of replays on one side."""
    leftover_seconds: float = Field(default=86_400, gt=0)
    """The retention time of uploads and traces that belong to no conversation."""
    purge_kafka: bool = True
    """After an erasure, delete the handled commands from Kafka, and the text of that workspace's dead letters."""
    purge_postgres: bool = False
    """After an erasure, rewrite the tables and the write-ahead log. It locks each table in turn, and needs a superuser
    and a server on the same machine. The embedded stack sets it."""
    # A run pins these when it starts, and its requests carry them.
    guide_workspace: str | None = Field(default=None, validation_alias="SESSION_REPLAY_GUIDE_WORKSPACE_ID")
    """The guide's workspace. Without it, auto-approve is rejected with `no_guide`."""
    guide_pipeline: str = Field(default="Session-Replay-Guide", validation_alias="SESSION_REPLAY_GUIDE_PIPELINE_NAME")
    """The pipeline in that workspace whose default version is the guide."""
    guide_timeout: float = Field(default=60, gt=0, le=3600, validation_alias="SESSION_REPLAY_GUIDE_TIMEOUT_SECONDS")
    """The timeout of one decision, measured from the start of the call."""
    max_follow_ups: int = Field(default=5, ge=0, validation_alias="SESSION_REPLAY_AUTO_APPROVE_MAX_FOLLOW_UPS")
    """The maximum number of approvals in one replay."""

    @property
    def size_limits(self) -> SizeLimits:
        return SizeLimits(self.max_results, self.max_replays)
