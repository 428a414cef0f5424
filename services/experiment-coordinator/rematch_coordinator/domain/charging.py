"""Rules that charge the cost of cancelled work to the Experiment that released it last."""

from collections import defaultdict
from collections.abc import Iterable

from rematch_contracts.events import CancelledWorkCharged, Charge
from rematch_contracts.work import CostReport
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.decision import Decision

_MIN_CHARGE = 1e-12
"""In USD. A smaller difference between two sums is a rounding error."""


def list_payer_ids(aggregate: WorkspaceAggregate, conversation_ids: Iterable[str]) -> list[str]:
    """Return the Experiments that must be loaded to charge the cancelled work of `conversation_ids`."""
    return [
        work.experiment
        for conversation in map(aggregate.conversations.get, conversation_ids)
        if conversation and conversation.cancelled_work
        for work in conversation.cancelled_work.values()
    ]


def decide_charges(aggregate: WorkspaceAggregate, reports: Iterable[CostReport]) -> Decision:
    """Charge the part of each report that is not charged yet. Its conversation and its payer must be loaded."""
    charges_by_experiment: defaultdict[str, list[Charge]] = defaultdict(list)
    highest_reports = {(report.conversation, report.attempt): report for report in sorted(reports, key=_get_cost)}
    for report in highest_reports.values():
        conversation = aggregate.conversations.get(report.conversation)
        work = conversation.get_cancelled_work(report.attempt) if conversation else None
        if (
            work
            and work.experiment in aggregate.experiments
            and (cost := report.cost - work.charged_cost) > _MIN_CHARGE
        ):
            charge = Charge(conversation=report.conversation, attempt=report.attempt, cost=cost)
            charges_by_experiment[work.experiment].append(charge)
    return Decision(
        [CancelledWorkCharged(experiment=id, charges=charges) for id, charges in charges_by_experiment.items()]
    )


def _get_cost(report: CostReport) -> float:
    return report.cost
