"""Each rule, given past events: accepted, rejected, or with nothing to do."""

import pytest

from rematch_contracts import commands, events
from rematch_contracts.experiment_progress import CANCELLED, STOPPED_EARLY
from rematch_contracts.models.erasure import format_summary_id
from rematch_contracts.models.evaluators import MAX_METRIC_KEYS
from rematch_contracts.work import ReplayRequest, ReplayResult, Score, ScoreRequest, ScoreResult, SummaryRequest
from rematch_coordinator.domain import experiment_rules, result_recording, retry_planning, scheduler, stopping
from rematch_coordinator.domain.decision import Decision
from tests.unit.coordinator.support import (
    EVALUATORS,
    build_pipeline,
    build_replay_result,
    build_start_event,
    given_events,
)

SIDE = {"experiment": "e", "role": "candidate"}
CONVERSATION_ID = "x-case-1"
SCORE = Score(values={"value": 1})
MODEL = build_pipeline("model")


def build_replay_event(result, **fields):
    item = events.RecordedConversation(slot=0, result=result, **fields)
    return events.ConversationsRecorded(**SIDE, conversations=[item])


def build_scores_event(score, conversation_id=CONVERSATION_ID, role="candidate"):
    item = events.RecordedScores(slot=0, conversation=conversation_id, attempt=1, scores={"a": score})
    return events.ScoresRecorded(experiment="e", role=role, results=[item])


STARTED = build_start_event(versions="x", evaluators=EVALUATORS[:1])
REFERENCED = events.ConversationsClaimed(**SIDE, conversations={0: CONVERSATION_ID}, next_rank=1)
REPLAY_RESULT = build_replay_result(CONVERSATION_ID)
REPLAYED = build_replay_event(REPLAY_RESULT)
REPLAY_FAILED = build_replay_event(ReplayResult(id=CONVERSATION_ID, error="error"))
SCORE_REQUESTED = events.ScoresAwaited(
    **SIDE, awaited=[events.PendingScores(conversations=[CONVERSATION_ID], attempt=1, evaluators=["a"])]
)
SIDE_CANCELLED = events.SideStopped(**SIDE, reason=CANCELLED, conversations=[CONVERSATION_ID])
SUMMARY_REQUESTED = events.SummaryRequested(experiment="e", summary=1, model=MODEL)
SUMMARY_INPUT_RECORDED = events.SummaryBriefed(experiment="e", brief="input")

SCORING = (STARTED, REFERENCED, REPLAYED, SCORE_REQUESTED)
FINISHED = (*SCORING, build_scores_event(SCORE))


def schedule_case(dispatch_limit=1, turn_count=1):
    cases = [scheduler.ScheduledCase(0, "case", turn_count, None)]
    return lambda aggregate, experiment: scheduler.decide_conversations(
        aggregate, experiment, "candidate", cases, dispatch_limit
    )


class TestScheduling:
    def test_a_new_conversation_is_requested(self):
        request = ReplayRequest(
            id=CONVERSATION_ID, lane="x", rank=0, test_case="case", mode=STARTED.plan.mode, pipeline="x"
        )
        given_events(STARTED).when(schedule_case()).then(Decision([REFERENCED], [("e", request)]))

    def test_a_paid_call_beyond_the_dispatch_limit_throttles_the_side(self):
        throttled = events.ConversationsClaimed(**SIDE, conversations={}, next_rank=0, is_throttled=True)
        given_events(STARTED).when(schedule_case(dispatch_limit=0)).then(Decision([throttled]))

    def test_a_stored_conversation_is_reused_beyond_the_limit_and_gains_its_recorded_turn_count(self):
        stored = events.ImportedConversation(result=REPLAY_RESULT, scores={})
        imported = events.ConversationsImported(source="x", mode=STARTED.plan.mode, conversations=[stored])
        reused = build_replay_event(build_replay_result(CONVERSATION_ID, recorded_turns=3), reused=True)
        scenario = given_events(imported, STARTED).when(schedule_case(dispatch_limit=0, turn_count=3))
        scenario.then(Decision([REFERENCED, reused]))

    def test_a_successful_replay_is_scored(self):
        request = ScoreRequest(
            id=f"{CONVERSATION_ID}.1",
            lane="code",
            rank=0,
            test_case="case",
            mode=STARTED.plan.mode,
            conversation=CONVERSATION_ID,
            attempt=1,
            transcript=CONVERSATION_ID,
            evaluators={"a": "a"},
        )
        scenario = given_events(STARTED, REFERENCED, REPLAYED)
        scenario.when(lambda aggregate, _: scheduler.decide_scoring(aggregate, REPLAYED))
        scenario.then(Decision([SCORE_REQUESTED], [("e", request)]))

    def test_a_failed_replay_is_not_scored(self):
        scenario = given_events(STARTED, REFERENCED, REPLAY_FAILED)
        scenario.when(lambda aggregate, _: scheduler.decide_scoring(aggregate, REPLAY_FAILED)).then(Decision())


def receive_replay(aggregate, _):
    return result_recording.decide_replay_results(aggregate, [REPLAY_RESULT])


def receive_score(aggregate, _):
    result = ScoreResult(conversation=CONVERSATION_ID, attempt=1, scores={"a": SCORE})
    return result_recording.decide_score_results(aggregate, [result])


class TestWorkerResults:
    def test_a_replay_is_recorded_for_its_side(self):
        given_events(STARTED, REFERENCED).when(receive_replay).then(Decision([REPLAYED]))

    @pytest.mark.parametrize("history", [(STARTED,), SCORING], ids=["unknown", "redelivered"])
    def test_an_unexpected_replay_is_ignored(self, history):
        given_events(*history).when(receive_replay).then(Decision())

    def test_a_replay_that_ends_after_a_cancel_is_recorded_for_reuse(self):
        expected = Decision([events.UnclaimedWorkRecorded(replays=[REPLAY_RESULT], scores=[])])
        given_events(STARTED, REFERENCED, SIDE_CANCELLED).when(receive_replay).then(expected)

    def test_a_score_is_recorded_for_its_side(self):
        given_events(*SCORING).when(receive_score).then(Decision([build_scores_event(SCORE)]))

    def test_a_redelivered_score_is_ignored(self):
        given_events(*FINISHED).when(receive_score).then(Decision())

    def test_both_sides_count_towards_the_metric_key_limit_within_one_batch(self):
        baseline_id = "y-case-1"
        baseline_events = [
            type(event).model_validate_json(
                event.model_dump_json().replace("candidate", "baseline").replace(CONVERSATION_ID, baseline_id)
            )
            for event in SCORING[1:]
        ]
        full_score = Score(values={f"key{index}": 1 for index in range(MAX_METRIC_KEYS)})
        results = [
            ScoreResult(conversation=CONVERSATION_ID, attempt=1, scores={"a": full_score}),
            ScoreResult(conversation=baseline_id, attempt=1, scores={"a": SCORE}),
        ]
        scenario = given_events(build_start_event(evaluators=EVALUATORS[:1]), *SCORING[1:], *baseline_events)
        scenario.when(lambda aggregate, _: result_recording.decide_score_results(aggregate, results))
        scenario.then(
            Decision([build_scores_event(full_score), build_scores_event(Score(error="keys"), baseline_id, "baseline")])
        )


def cancel_candidate(aggregate, experiment):
    stop = stopping.plan_cancellation(experiment, ["candidate"])
    return [stopping.decide_side_stop(aggregate, experiment, role, stop) for role in stop.roles]


class TestStopping:
    def test_a_cancel_cancels_the_replay_in_flight(self):
        expected = Decision([SIDE_CANCELLED], cancelled_replay_ids=[CONVERSATION_ID])
        given_events(STARTED, REFERENCED).when(cancel_candidate).then([expected])

    def test_a_cancel_cancels_the_score_request_in_flight(self):
        expected = Decision([SIDE_CANCELLED], cancelled_score_ids=[f"{CONVERSATION_ID}.1"])
        given_events(*SCORING).when(cancel_candidate).then([expected])

    def test_a_cancel_of_a_finished_experiment_does_nothing(self):
        given_events(*FINISHED).when(cancel_candidate).then([])

    def test_a_side_stops_when_its_canaries_fail_with_a_configuration_error(self):
        failure = build_replay_event(ReplayResult(id=CONVERSATION_ID, error="error", misconfigured=True))
        scenario = given_events(STARTED, REFERENCED, failure)
        scenario.when(lambda _, experiment: stopping.plan_misconfiguration_stops(experiment))
        scenario.then([stopping.StopPlan(reason=stopping.CANARIES_FAILED, roles=["candidate"], preserves_error=True)])

    def test_a_side_continues_when_its_canaries_fail_with_another_error(self):
        scenario = given_events(STARTED, REFERENCED, REPLAY_FAILED)
        scenario.when(lambda _, experiment: stopping.plan_misconfiguration_stops(experiment)).then([])

    def test_an_experiment_stops_when_it_exceeds_its_budget(self):
        started = build_start_event(versions="x", case_count=2, max_cost=1)
        scenario = given_events(started, REFERENCED, build_replay_event(build_replay_result(CONVERSATION_ID, cost=2)))
        scenario.when(lambda _, experiment: stopping.plan_budget_stop(experiment))
        stopped = events.ExperimentStopped(experiment="e", reason="budget")
        scenario.then(
            stopping.StopPlan(reason=STOPPED_EARLY, roles=["candidate"], preserves_error=True, final_event=stopped)
        )


def report_analysis(case_count, is_settled, epoch=0):
    command = commands.ReportLook(experiment="e", round=epoch, test_cases=case_count, settled=is_settled)
    return lambda _, experiment: experiment_rules.decide_interim_analysis(experiment, command)


class TestInterimAnalysis:
    started = build_start_event(case_count=100, stop_early=True)
    unsettled = events.GatesUnsettled(experiment="e", test_cases=10)

    def test_settled_gates_stop_the_experiment(self):
        expected = events.ExperimentStopped(experiment="e", reason="gates", test_cases=10)
        given_events(self.started).when(report_analysis(10, is_settled=True)).then(expected)

    def test_unsettled_gates_are_recorded(self):
        given_events(self.started).when(report_analysis(10, is_settled=False)).then(self.unsettled)

    def test_a_repeated_analysis_is_ignored(self):
        given_events(self.started, self.unsettled).when(report_analysis(10, is_settled=True)).then(None)

    def test_an_analysis_of_another_epoch_is_ignored(self):
        given_events(self.started).when(report_analysis(10, is_settled=True, epoch=1)).then(None)


def continue_experiment(max_cost=None):
    return lambda _, experiment: experiment_rules.decide_continuation(experiment, max_cost)


class TestContinuation:
    out_of_budget = (
        build_start_event(versions="x", max_cost=1),
        events.SideStopped(**SIDE, reason=STOPPED_EARLY, conversations=[]),
        events.ExperimentStopped(experiment="e", reason="budget"),
    )

    def test_a_higher_budget_is_accepted(self):
        expected = events.ExperimentContinued(experiment="e", max_cost=2)
        given_events(*self.out_of_budget).when(continue_experiment(max_cost=2)).then(expected)

    def test_the_exhausted_budget_is_rejected(self):
        given_events(*self.out_of_budget).when(continue_experiment()).then_rejected("invalid", "higher max_cost")

    def test_a_running_experiment_is_rejected(self):
        given_events(*SCORING).when(continue_experiment()).then_rejected("still_running")

    def test_a_complete_experiment_has_nothing_to_do(self):
        given_events(*FINISHED).when(continue_experiment()).then_rejected("nothing_to_do")


def build_reopening_scenario(planner, history, fresh):
    side_history = retry_planning.SideHistory()
    for event in history[1:]:
        side_history = side_history.apply(event)
    return given_events(*history).when(
        lambda _, experiment: [
            event
            for retry_plan in planner(experiment, {"candidate": side_history})
            for event in retry_planning.decide_reopening(experiment, retry_plan, fresh=fresh)
        ]
    )


class TestRetry:
    reopened = events.SideReopened(**SIDE, failed=0, evaluations=0, failed_evaluations=0, failed_in_code=0)

    def test_a_retry_queues_the_failed_replay(self):
        scenario = build_reopening_scenario(retry_planning.plan_retry, (STARTED, REFERENCED, REPLAY_FAILED), False)
        queued = events.WorkQueued(**SIDE, replays=[events.QueuedReplay(rank=0, slots=[0], excluded_conversations=[])])
        scenario.then([self.reopened.model_copy(update={"replays_again": True}), queued])

    def test_a_retry_does_not_resume_a_cancelled_side(self):
        scenario = build_reopening_scenario(retry_planning.plan_retry, (STARTED, REFERENCED, SIDE_CANCELLED), False)
        scenario.then_rejected("nothing_to_do", "continue the Experiment")

    def test_a_rerun_queues_the_failed_evaluation(self):
        history = (*SCORING, build_scores_event(Score(error="temporary")))
        item = events.QueuedEvaluation(slot=0, conversation=CONVERSATION_ID, evaluators=["a"])
        scenario = build_reopening_scenario(retry_planning.plan_rerun, history, fresh=True)
        scenario.then([self.reopened, events.WorkQueued(**SIDE, scores=[item], fresh=True)])

    def test_a_rerun_without_failures_has_nothing_to_do(self):
        build_reopening_scenario(retry_planning.plan_rerun, FINISHED, fresh=True).then_rejected("nothing_to_do")


def request_summary(model):
    command = commands.RequestSummary(experiment="e")
    return lambda _, experiment: experiment_rules.decide_summary_request(experiment, command, model)


def submit_summary_input(_, experiment):
    command = commands.SupplySummaryBrief(experiment="e", summary=1, brief="input")
    return experiment_rules.decide_summary_input(experiment, command)


class TestSummary:
    def test_each_request_gets_the_next_number(self):
        expected = events.SummaryRequested(experiment="e", summary=2, model=MODEL)
        given_events(STARTED, SUMMARY_REQUESTED).when(request_summary(MODEL)).then(expected)

    def test_a_request_without_a_model_is_rejected(self):
        given_events(STARTED).when(request_summary(None)).then_rejected("unknown_name")

    def test_an_experiment_with_one_side_has_nothing_to_summarize(self):
        scenario = given_events(*FINISHED).when(lambda _, experiment: experiment_rules.check_can_summarize(experiment))
        scenario.then_rejected("nothing_to_do")

    def test_the_summary_input_triggers_a_request(self):
        request = SummaryRequest(
            id=format_summary_id("e", 1), lane="model", experiment="e", summary=1, model="model", brief="input"
        )
        expected = Decision([SUMMARY_INPUT_RECORDED], [("e", request)])
        given_events(STARTED, SUMMARY_REQUESTED).when(submit_summary_input).then(expected)

    def test_a_redelivered_summary_input_is_ignored(self):
        given_events(STARTED, SUMMARY_REQUESTED, SUMMARY_INPUT_RECORDED).when(submit_summary_input).then(Decision())


def test_a_status_is_published_once():
    published = events.StatusChanged(experiment="e", status=events.Status.REPLAYING)

    def decide_status(aggregate, _):
        return experiment_rules.decide_status_changes(aggregate)

    given_events(STARTED).when(decide_status).then(Decision([published]))
    given_events(STARTED, published).when(decide_status).then(Decision())
