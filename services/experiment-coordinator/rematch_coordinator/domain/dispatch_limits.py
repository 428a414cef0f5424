"""The limits that early stopping and a budget put on paid calls."""

from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.models.experiments import Role

_MIN_LOOKAHEAD_CASE_COUNT = 64
# If the calls in flight cost this many times their reservation, the budget is exceeded by at most this share.
_TOLERATED_COST_FACTOR = 5
_MAX_OVERRUN_SHARE = 0.1


def get_early_stopping_limit(progress: ExperimentProgress) -> int | None:
    """Return the execution index that paid calls may reach before the next interim analysis, or None for no limit.

    This bounds the work that an early stop wastes.
    """
    if not progress.can_stop_early:
        return None
    analyzed_count = progress.looked
    return analyzed_count + max(_MIN_LOOKAHEAD_CASE_COUNT, analyzed_count // 4)


def get_budget(progress: ExperimentProgress) -> float | None:
    """Return the budget in USD, or None if there is none. A rescore or a rerun has no budget."""
    return None if progress.scores_only else progress.plan.max_cost


def get_affordable_case_count(progress: ExperimentProgress, in_flight_counts: dict[Role, int]) -> int | None:
    """Return how many more test cases the budget covers on every side, or None if no budget or no cost is known.

    Conversations in flight and new ones are reserved at the highest cost seen so far.
    """
    if (budget := get_budget(progress)) is None:
        return None
    plan, max_cost_by_subject = progress.plan, progress.spend.max_cost_by_subject
    judge_cost = sum(max_cost_by_subject.get(version, 0) for version in plan.get_evaluators_by_version())
    conversation_costs = {role: max_cost_by_subject.get(role, 0) + judge_cost for role in plan.sides}
    case_cost = sum(side.repetitions * conversation_costs[role] for role, side in plan.sides.items())
    if not case_cost:
        return None
    remaining_budget = budget - progress.spend.usd
    max_exposure = max(case_cost, (remaining_budget + _MAX_OVERRUN_SHARE * budget) / _TOLERATED_COST_FACTOR)
    reserved_cost = sum(count * conversation_costs[role] for role, count in in_flight_counts.items())
    return max(0, int((min(remaining_budget, max_exposure) - reserved_cost) / case_cost + 1e-9))
