from copy import deepcopy

from rematch_contracts.events import ConversationsClaimed
from rematch_contracts.work import ReplayRequest
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.decision import Decision
from tests.unit.coordinator.support import build_start_event


def test_a_rollback_discards_later_events_and_restores_the_requests_that_they_cancelled():
    aggregate, started = WorkspaceAggregate("w"), build_start_event()
    request = ReplayRequest(id="x-case-1", lane="x", rank=0, test_case="case", mode=started.plan.mode, pipeline="x")
    aggregate.record(Decision([started], [("e", request)]))
    expected = deepcopy(aggregate.uncommitted)
    savepoint = aggregate.create_savepoint()
    referenced = ConversationsClaimed(experiment="e", role="candidate", conversations={0: request.id}, next_rank=1)
    aggregate.record(Decision([referenced], cancelled_replay_ids=[request.id]))
    assert aggregate.uncommitted.requests == []

    aggregate.rollback(savepoint)

    assert aggregate == WorkspaceAggregate("w", uncommitted=expected)
    assert savepoint.experiment_ids == ["e"]
