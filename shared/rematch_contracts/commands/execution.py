"""Commands that start an Experiment or a one-sided run."""

from typing import Annotated

from pydantic import Field

from rematch_contracts.base import OTHER, TEXT, TEXT_OR_OTHER, Model, Name, Slug
from rematch_contracts.commands.base import BaselineSelector, NameOrVersion, ProjectCommand, VersionSelector
from rematch_contracts.commands.datasets import SaveDataset
from rematch_contracts.commands.evaluators import RegisterEvaluator, SaveMetricGroup
from rematch_contracts.commands.pipelines import RegisterPipelineVersion
from rematch_contracts.models.clusters import ClusterBy
from rematch_contracts.models.conversations import ReplayMode, TestCase
from rematch_contracts.models.evaluators import LocalEnvironment
from rematch_contracts.models.gates import Gate
from rematch_contracts.models.sessions import SessionSelector
from rematch_contracts.models.snapshots import GitRevision

Budget = Annotated[float, Field(gt=0, description="USD for replays, judges and the guide together.")]
Gates = Annotated[list[Gate], Field(max_length=100, description="The gates that determine the verdict.")]
Repetitions = Annotated[int, Field(ge=1, le=100, strict=True, description="The number of conversations per test case.")]


class InlineDefinitions(Model):
    """Definitions that one command resolves as if they were saved. The catalogue is not changed."""

    pipeline_versions: list[RegisterPipelineVersion] = Field(default_factory=list, max_length=2)
    evaluators: list[RegisterEvaluator] = Field(default_factory=list, max_length=100)
    metric_group: SaveMetricGroup | None = None
    dataset: SaveDataset | None = None


class ExecutionCommand(ProjectCommand):
    """A command that starts replays or evaluations."""

    preview: bool = False
    """Only validate the command and report what would run."""
    unsaved: InlineDefinitions | None = None
    """Only for a preview, or for `TryEvaluator`."""
    local: LocalEnvironment | None = None
    secret_versions: list[Slug] = Field(default_factory=list, max_length=200)
    """The secret versions to use in calls. Any other secret uses the workspace's current value, or the run's pinned
    one."""


class StartCommand(ExecutionCommand):
    revision: GitRevision | None = None
    mode: ReplayMode | None = None
    """By default `FIRST_USER_MESSAGE`. If most recordings have more turns, no gate passes until a mode is specified."""


class DatasetStartCommand(StartCommand):
    name: Name
    dataset: NameOrVersion
    repetitions: Repetitions = 1
    fresh: bool = False
    """Disables reuse of stored conversations and scores."""
    max_cost: Budget | None = None
    attach_key: Slug | None = None
    """While a run with this key is unfinished, the command returns that run and starts no other."""


class StartExperiment(DatasetStartCommand):
    """Starts an Experiment."""

    metric_group: NameOrVersion
    candidate: VersionSelector
    baseline: BaselineSelector
    """A version, or `"recorded"` for the Dataset's recorded conversations."""
    gates: Gates = Field(default_factory=list)
    stop_early: bool = False
    """Stop as soon as every gate is decided."""
    cluster_by: ClusterBy | None = None
    """For example `metadata.task_id`: test cases with the same value form one cluster. Overrides the Dataset's."""
    allow_identical: bool = False
    """Permits two sides with the same settings and code, to measure noise."""


class StartReplaySuite(DatasetStartCommand):
    """Starts a Replay Suite, which replays a Dataset on one version without scoring."""

    pipeline: VersionSelector


class StartReplay(StartCommand):
    """Replays one test case on one version, without reuse."""

    pipeline: VersionSelector
    test_case: Annotated[Annotated[Name, TEXT] | Annotated[TestCase, OTHER], TEXT_OR_OTHER]
    """A test case, or the id of one in `dataset`."""
    dataset: NameOrVersion | None = None


class StartRun(ExecutionCommand):
    """Scores sessions as they were recorded. Runs with the same name are shown side by side."""

    name: Name
    metric_group: NameOrVersion
    sessions: SessionSelector = Field(default_factory=SessionSelector)
    fresh: bool = False
    max_cost: Budget | None = None


class TryEvaluator(StartCommand):
    """Scores the first `test_cases` test cases of a Dataset, and stores a judge's exact prompts."""

    evaluator: NameOrVersion
    dataset: NameOrVersion
    conversations: BaselineSelector = "recorded"
    test_cases: int = Field(default=3, ge=1, le=20)
