"""Commands on an existing Experiment."""

from pydantic import Field

from rematch_contracts.base import Name, Slug
from rematch_contracts.commands.base import BaselineSelector, Command, NameOrVersion, VersionSelector
from rematch_contracts.commands.execution import Budget, ExecutionCommand
from rematch_contracts.models.experiments import Role

SUMMARY_PIPELINE = "AI-Summary"


class ExperimentCommand(Command):
    experiment: Slug


class CancelExperiment(ExperimentCommand):
    """Stops new calls. The results of calls already made are retained."""


class DeleteExperiment(ExperimentCommand):
    """Deletes the Experiment and its results. Its conversations are retained."""


class RenameExperiment(ExperimentCommand):
    """Renames the Experiment."""

    name: Name


class ContinueExperiment(ExperimentCommand, ExecutionCommand):
    """Resumes a stopped or cancelled Experiment, and retries its failed replays."""

    max_cost: Budget | None = None
    """A new total budget, including what was already spent."""


class RetryFailedReplays(ExperimentCommand, ExecutionCommand):
    """Retries the failed replays and scores them."""


class RerunFailedEvaluations(ExperimentCommand, ExecutionCommand):
    """Reruns only the failed evaluations."""


class Rescore(ExperimentCommand, ExecutionCommand):
    """Reruns every evaluation on both sides, with the current version of the Metric Group."""

    evaluators: list[NameOrVersion] | None = Field(default=None, min_length=1, max_length=100)
    """Rerun only these Evaluators, in their current versions."""


class ChangeSide(ExperimentCommand, ExecutionCommand):
    """Replaces the version on one side. The test cases are unchanged."""

    role: Role
    to: BaselineSelector
    confirm: bool = False
    """Required if the new version needs any replay."""


class RequestSummary(ExperimentCommand):
    """Requests an AI Summary of the results from a model."""

    model: VersionSelector = Field(default_factory=lambda: VersionSelector(pipeline=SUMMARY_PIPELINE))
