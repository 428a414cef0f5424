"""Commands that clients send. Each gets one outcome: `CommandAccepted` or `CommandRejected`.

A command's class name is its `type` on the wire, and must not change.
"""

# The reference lists message types in definition order, which follows the order of these imports.
# ruff: noqa: I001
from rematch_contracts.commands.base import (
    MAX_CHANGED_FILES,
    BaselineSelector,
    Command,
    EntrySelector,
    NameOrVersion,
    ProjectCommand,
    VersionSelector,
)
from rematch_contracts.commands.workspaces import CreateWorkspace
from rematch_contracts.commands.pipelines import RegisterPipelineVersion
from rematch_contracts.commands.datasets import (
    MAX_TEST_CASES,
    AddSessions,
    CaseListCommand,
    EditTestCase,
    ImportTestCases,
    RemoveTestCases,
    SaveDataset,
    UploadTestCases,
)
from rematch_contracts.commands.conversations import (
    BundledConversation,
    EraseConversation,
    ImportConversations,
    RecordSpans,
)
from rematch_contracts.commands.evaluators import RegisterEvaluator, SaveMetricGroup
from rematch_contracts.commands.execution import (
    Budget,
    DatasetStartCommand,
    ExecutionCommand,
    Gates,
    InlineDefinitions,
    Repetitions,
    StartCommand,
    StartExperiment,
    StartReplay,
    StartReplaySuite,
    StartRun,
    TryEvaluator,
)
from rematch_contracts.commands.experiments import (
    SUMMARY_PIPELINE,
    CancelExperiment,
    ChangeSide,
    ContinueExperiment,
    DeleteExperiment,
    ExperimentCommand,
    RenameExperiment,
    RequestSummary,
    RerunFailedEvaluations,
    Rescore,
    RetryFailedReplays,
)
from rematch_contracts.commands.projection import CatchUp, ReportLook, SupplySummaryBrief

__all__ = [
    "MAX_CHANGED_FILES",
    "MAX_TEST_CASES",
    "SUMMARY_PIPELINE",
    "AddSessions",
    "BaselineSelector",
    "Budget",
    "BundledConversation",
    "CancelExperiment",
    "CaseListCommand",
    "CatchUp",
    "ChangeSide",
    "Command",
    "ContinueExperiment",
    "CreateWorkspace",
    "DatasetStartCommand",
    "DeleteExperiment",
    "EditTestCase",
    "EntrySelector",
    "EraseConversation",
    "ExecutionCommand",
    "ExperimentCommand",
    "Gates",
    "ImportConversations",
    "ImportTestCases",
    "InlineDefinitions",
    "NameOrVersion",
    "ProjectCommand",
    "RecordSpans",
    "RegisterEvaluator",
    "RegisterPipelineVersion",
    "RemoveTestCases",
    "RenameExperiment",
    "Repetitions",
    "ReportLook",
    "RequestSummary",
    "RerunFailedEvaluations",
    "Rescore",
    "RetryFailedReplays",
    "SaveDataset",
    "SaveMetricGroup",
    "StartCommand",
    "StartExperiment",
    "StartReplay",
    "StartReplaySuite",
    "StartRun",
    "SupplySummaryBrief",
    "TryEvaluator",
    "UploadTestCases",
    "VersionSelector",
]
