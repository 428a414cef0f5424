"""State rows keep the field names that release 0.1 stored."""

import json

from rematch_coordinator.domain.conversation_state import (
    ConversationReference,
    ConversationState,
    parse_conversation,
    serialize_conversation,
)
from rematch_coordinator.domain.experiment_state import ExperimentState
from tests.unit.coordinator.support import build_start_event


def test_a_conversation_row_round_trips_unchanged():
    row = (
        b'{"id":"x-case-1","has_scripts":true,"claims":[{"experiment":"e","role":"baseline","slot":3,"awaits":{"a":2}}],'
        b'"scores":{},"erased":true,"attempts":2,"unanswered":[2]}'
    )

    conversation = parse_conversation(row)

    assert conversation == ConversationState(
        id="x-case-1",
        has_scripts=True,
        references=[ConversationReference(experiment="e", role="baseline", result_index=3, pending_scores={"a": 2})],
        is_erased=True,
        attempt_count=2,
        pending_attempts=[2],
    )
    assert serialize_conversation(conversation) == row


def test_an_experiment_row_round_trips_unchanged():
    cursor = {"next_rank": 1, "outstanding": 2, "queued": 3, "probes": 4, "hopeful": ["c"], "held": True, "measured": 5}
    row = json.loads(ExperimentState.from_event(build_start_event()).to_canonical_json())
    row |= {"cursors": {"candidate": cursor}, "announced": "Scoring"}

    experiment = ExperimentState.model_validate_json(json.dumps(row))

    assert experiment.published_status == "Scoring"
    assert experiment.cursors["candidate"].model_dump(by_alias=False, exclude_defaults=True) == {
        "next_execution_index": 1,
        "in_flight_count": 2,
        "queued_count": 3,
        "canary_count": 4,
        "pending_canary_ids": ["c"],
        "is_throttled": True,
        "cost_sample_count": 5,
    }
    assert json.loads(experiment.to_canonical_json()) == row
