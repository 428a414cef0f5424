"""Handles the messages of the replay and scoring workers."""

from rematch_contracts.envelope import Envelope
from rematch_contracts.events import EndpointWaiting
from rematch_contracts.work import CostsReported, LaneWaiting, ReplaysDone, ScoresDone, SummaryDone
from rematch_coordinator.domain import charging, experiment_rules, result_recording
from rematch_coordinator.handlers import scheduling
from rematch_coordinator.storage.unit_of_work import UnitOfWork


async def handle_worker_results(uow: UnitOfWork, envelopes: list[Envelope]) -> None:
    aggregate = uow.aggregate
    messages = [envelope.data for envelope in envelopes]
    replays = [result for message in messages if isinstance(message, ReplaysDone) for result in message.results]
    scores = [result for message in messages if isinstance(message, ScoresDone) for result in message.results]
    reports = [report for message in messages if isinstance(message, CostsReported) for report in message.reports]
    conversation_ids = [result.id for result in replays] + [result.conversation for result in scores]
    conversation_ids += (report.conversation for report in reports)
    await uow.load_conversations(conversation_ids)
    await uow.load_experiments(charging.list_payer_ids(aggregate, conversation_ids))
    aggregate.record(charging.decide_charges(aggregate, reports))
    scheduling.record_and_request_scores(aggregate, result_recording.decide_replay_results(aggregate, replays))
    aggregate.record(result_recording.decide_score_results(aggregate, scores))
    for message in messages:
        if isinstance(message, LaneWaiting):
            await uow.record_events(EndpointWaiting(**dict(message)))
        elif isinstance(message, SummaryDone):
            await uow.load_experiments([message.experiment])
            aggregate.record(experiment_rules.decide_summary_result(aggregate, message))
    await scheduling.advance_experiments(uow)
