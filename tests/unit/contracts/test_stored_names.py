"""Names and strings that stored logs and tables contain. Changing one needs a migration; adding one does not."""

import json

import pytest

from rematch_contracts.envelope import Envelope, Topic, get_message_types
from rematch_contracts.events import ConversationsClaimed, Status, WorkQueued
from rematch_contracts.experiment_progress import CANCELLED, STOPPED_EARLY, Spend
from rematch_contracts.models.catalogue import Dataset, Evaluator, ManifestEntry, MetricGroup, PipelineVersion
from rematch_contracts.work import RATE_LIMIT

MESSAGE_TYPES_BY_TOPIC = {
    "commands": """
        AddSessions CancelExperiment CatchUp ChangeSide ContinueExperiment CreateWorkspace DeleteExperiment EditTestCase
        EraseConversation ImportConversations ImportTestCases RecordSpans RegisterEvaluator RegisterPipelineVersion
        RemoveTestCases RenameExperiment ReportLook RequestSummary RerunFailedEvaluations Rescore RetryFailedReplays
        SaveDataset SaveMetricGroup StartExperiment StartReplay StartReplaySuite StartRun SupplySummaryBrief
        TryEvaluator UploadTestCases
    """,
    "events": """
        CallerChanged CancelledWorkCharged
        CommandAccepted CommandRejected ConversationErased ConversationsClaimed ConversationsImported
        ConversationsRecorded CredentialsChanged DatasetSaved EndpointWaiting EvaluatorRegistered EvaluatorsReplaced
        ExperimentContinued ExperimentDeleted ExperimentRenamed ExperimentStarted ExperimentStopped GatesUnsettled
        LeftoversExpired LogContinues MetricGroupSaved PipelineVersionRegistered ScoresAwaited ScoresRecorded
        ScoresRedacted SessionsRecorded SideChanged SideReopened SideStopped SpansRecorded StatusChanged SummaryBriefed
        SummaryRecorded SummaryRequested UnclaimedWorkRecorded WorkQueued WorkspaceCreated
    """,
    "replay.requests": "RunReplays Withdraw",
    "replay.events": "CostsReported LaneWaiting ReplaysDone",
    "guide.requests": "AskGuide Withdraw",
    "guide.events": "GuideAnswered LaneWaiting",
    "scoring.requests": "RunScores Withdraw WriteSummaries",
    "scoring.events": "CostsReported LaneWaiting ScoresDone SummaryDone",
    "dead-letters": "DeadLetter",
}


def test_topics_and_message_types_are_stable():
    actual = {topic.value: sorted(get_message_types(topic)) for topic in Topic}
    assert actual == {topic: names.split() for topic, names in MESSAGE_TYPES_BY_TOPIC.items()}


def test_catalogue_kinds_are_stable():
    assert PipelineVersion.catalogue_kind == "PipelineVersion"
    assert Dataset.catalogue_kind == "Dataset"
    assert Evaluator.catalogue_kind == "Evaluator"
    assert MetricGroup.catalogue_kind == "MetricGroup"


def test_stop_and_throttle_reasons_are_stable():
    assert CANCELLED == "Cancelled"
    assert STOPPED_EARLY == "Stopped early"
    assert RATE_LIMIT == "a rate limit"


def test_status_values_are_stable():
    assert {status.value for status in Status} == {"Replaying", "Scoring", "Finished", "Failed"}


def test_manifest_entry_field_order_is_stable():
    """A manifest entry is stored as a JSON array, so a field is identified by its index."""
    assert ManifestEntry._fields == (
        "id",
        "content",
        "tags",
        "turns",
        "first_reply",
        "has_scripts",
        "question",
        "session",
        "source",
        "measures",
        "spans",
        "deduplication_hash",
    )


@pytest.mark.parametrize(
    ("model_class", "stored_json"),
    [
        (
            ConversationsClaimed,
            {"experiment": "e", "role": "candidate", "conversations": {}, "next_rank": 1, "held": True},
        ),
        (WorkQueued, {"experiment": "e", "role": "candidate", "replays": [{"rank": 1, "slots": [2], "taken": ["c"]}]}),
        (Spend, {"dearest": {"candidate": 0.5}}),
    ],
)
def test_aliased_fields_are_read_and_written_under_their_stored_names(model_class, stored_json):
    model = model_class.model_validate(stored_json)
    assert json.loads(model.to_canonical_json()) == stored_json
    envelope = Envelope(id="1", type=model_class.__name__, data=model)
    assert json.loads(envelope.encode())["data"].items() >= stored_json.items()
