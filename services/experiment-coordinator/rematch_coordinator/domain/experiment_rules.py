"""Rules for commands on an existing Experiment, and for its status and its AI Summary."""

from rematch_contracts import commands
from rematch_contracts.events import (
    ExperimentContinued,
    ExperimentStopped,
    GatesUnsettled,
    StatusChanged,
    SummaryBriefed,
    SummaryRecorded,
    SummaryRequested,
)
from rematch_contracts.models.catalogue import PipelineVersion
from rematch_contracts.work import SummaryDone
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.decision import Decision
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.domain.work_requests import build_summary_request


def check_has_ended(experiment: ExperimentState) -> None:
    if not experiment.get_status().is_terminal:
        raise CommandRejectedError("still_running", "The Experiment is still running. Wait for its end, or cancel it.")


def check_not_stopped_early(experiment: ExperimentState) -> None:
    if experiment.stop:
        raise CommandRejectedError(
            "stopped",
            "The Experiment stopped early."
            " Continue it, which retries failed replays too, or start another: it reuses these conversations.",
        )


def decide_status_changes(aggregate: WorkspaceAggregate) -> Decision:
    """Return a `StatusChanged` for each loaded Experiment whose status differs from the published one."""
    decision = Decision()
    for experiment in aggregate.experiments.values():
        if (status := experiment.get_status()) != experiment.published_status:
            decision.events.append(StatusChanged(experiment=experiment.id, status=status))
    return decision


def decide_interim_analysis(
    experiment: ExperimentState, analysis: commands.ReportLook
) -> ExperimentStopped | GatesUnsettled | None:
    """Return None if `analysis` is outdated or repeated, or if the Experiment cannot stop early."""
    is_new = analysis.round == experiment.round and analysis.test_cases > experiment.looked
    if not (is_new and experiment.can_stop_early and experiment.get_running_sides()):
        return None
    if analysis.settled:
        return ExperimentStopped(experiment=experiment.id, reason="gates", test_cases=analysis.test_cases)
    return GatesUnsettled(experiment=experiment.id, test_cases=analysis.test_cases)


def decide_continuation(experiment: ExperimentState, max_cost: float | None) -> ExperimentContinued:
    """Reject the command unless the Experiment ended incomplete and its budget, or `max_cost`, allows more work."""
    check_has_ended(experiment)
    if not experiment.is_incomplete:
        raise CommandRejectedError("nothing_to_do", "The Experiment has run all of its test cases.")
    budget = max_cost or experiment.plan.max_cost
    exhausted_budget = experiment.spend.usd
    if experiment.stop and experiment.stop.reason == "budget":
        exhausted_budget = max(exhausted_budget, experiment.plan.max_cost or 0)
    if budget and budget <= exhausted_budget:
        raise CommandRejectedError(
            "invalid",
            f"It has spent ${experiment.spend.usd:,.4g}, and a budget of ${budget:,.4g} allows no more."
            " Give a higher max_cost.",
        )
    return ExperimentContinued(experiment=experiment.id, max_cost=budget)


def check_can_summarize(experiment: ExperimentState) -> None:
    if len(experiment.sides) < 2 or not all(side.evaluations for side in experiment.sides.values()):
        raise CommandRejectedError("nothing_to_do", "A summary needs results from both a Candidate and a Baseline.")


def decide_summary_request(
    experiment: ExperimentState, command: commands.RequestSummary, model: PipelineVersion | None
) -> SummaryRequested:
    """`model` is the catalogue entry that `command` names, or None if there is none."""
    if model is None:
        raise CommandRejectedError(
            "unknown_name",
            f"A summary needs a model, and {command.model.pipeline!r} names none."
            " Register it as that pipeline's default version, or run `rematch summary ID --base-url URL --model NAME`.",
        )
    number = experiment.summary.number + 1 if experiment.summary else 1
    return SummaryRequested(experiment=experiment.id, summary=number, model=model)


def decide_summary_input(experiment: ExperimentState, command: commands.SupplySummaryBrief) -> Decision:
    """Request the summary from a worker, unless the input is repeated or is for an earlier summary."""
    summary = experiment.summary
    if summary is None or summary.number != command.summary or summary.brief:
        return Decision()
    decision = Decision([SummaryBriefed(experiment=experiment.id, brief=command.brief)])
    if command.brief and not summary.result:
        decision.requests.append((experiment.id, build_summary_request(experiment.id, summary, command.brief)))
    return decision


def decide_summary_result(aggregate: WorkspaceAggregate, result: SummaryDone) -> Decision:
    """Ignore a `result` that is repeated, is for an earlier summary, or is for a deleted Experiment."""
    experiment = aggregate.experiments.get(result.experiment)
    summary = experiment.summary if experiment else None
    if summary is None or summary.number != result.summary or summary.result:
        return Decision()
    return Decision([SummaryRecorded(experiment=result.experiment, result=result)])
