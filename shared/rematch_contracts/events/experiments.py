"""Events of an Experiment as a whole."""

from rematch_contracts.base import Hash
from rematch_contracts.events.base import Event
from rematch_contracts.models.catalogue import Evaluator, PipelineVersion, VersionedReference
from rematch_contracts.models.credentials import RunCredentials
from rematch_contracts.models.experiments import Plan, StopReason
from rematch_contracts.work import SummaryDone


class ExperimentEvent(Event):
    experiment: str


class ExperimentStarted(ExperimentEvent):
    """An Experiment, or a run with one side, started with this plan."""

    plan: Plan
    attach_key: str | None = None
    traceparent: str | None = None


class ExperimentRenamed(ExperimentEvent):
    """The Experiment was renamed."""

    name: str


class ExperimentDeleted(ExperimentEvent):
    """The Experiment and its results were deleted. Its conversations are retained."""


class GatesUnsettled(ExperimentEvent):
    """An interim analysis of the first `test_cases` test cases, in execution order, did not decide every gate."""

    test_cases: int


class ExperimentStopped(ExperimentEvent):
    """The Experiment dispatches no more work, because its gates are decided or its budget is spent."""

    reason: StopReason
    test_cases: int | None = None
    """The number of test cases that decided the gates."""


class ExperimentContinued(ExperimentEvent):
    """The Experiment resumed with the test cases that have not run."""

    max_cost: float | None = None


class CallerChanged(ExperimentEvent):
    """From this event on, users' code runs in the local environment of the latest local command."""

    local: Hash


class CredentialsChanged(ExperimentEvent):
    """From this event on, the Experiment's calls use these secret versions."""

    credentials: RunCredentials | None = None


class EvaluatorsReplaced(ExperimentEvent):
    """From this event on, the Experiment is scored with these Evaluators."""

    metric_group: VersionedReference | None = None
    evaluators: list[Evaluator]
    rescored: list[Hash]
    """The Evaluator versions whose results are reset."""


class SummaryRequested(ExperimentEvent):
    """An AI Summary was requested from this model."""

    summary: int
    model: PipelineVersion


class SummaryBriefed(ExperimentEvent):
    """The summary input was recorded: the figures and excerpts for the summary's model."""

    brief: Hash
    """The content hash of the summary input."""


class SummaryRecorded(ExperimentEvent):
    """The AI Summary, or its error, was recorded."""

    result: SummaryDone
