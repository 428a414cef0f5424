"""Prevents a gate from passing on incomplete conversations, and adds the reason to its result."""

import numpy as np

from rematch_analysis.metrics import Metric
from rematch_analysis.score_pages import ScoreStatus
from rematch_contracts.http.views import GateResult
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.experiments import Plan
from rematch_contracts.models.gates import Verdict
from rematch_reporting import completeness
from rematch_reporting.formatting import pluralize


def check_mode(result: GateResult, plan: Plan) -> None:
    """Make `result` inconclusive if the plan requires an explicit replay mode. A failure is unaffected."""
    if result.outcome != "fail" and plan.requires_explicit_mode:
        _set_inconclusive(result, completeness.format_default_mode_warning(plan))


def check_capped(result: GateResult, outcome_without_capped: Verdict) -> None:
    """Make `result` inconclusive unless the gate also passes without the capped conversations."""
    if outcome_without_capped != "pass":
        _set_inconclusive(
            result,
            "The pass depends on conversations of the Candidate that were capped before their end."
            " Raise SESSION_REPLAY_AUTO_APPROVE_MAX_FOLLOW_UPS, or set score_incomplete: true on the Evaluator.",
        )


def explain_diverged(result: GateResult, metric: Metric) -> None:
    """Append the number of diverged conversations to the reason of an inconclusive `result`."""
    if result.outcome != "inconclusive":
        return
    if diverged_count := sum(
        int(np.count_nonzero(side.cells == ScoreStatus.INCOMPLETE)) for side in metric.sides.values()
    ):
        result.reason += f" No result exists for {pluralize(diverged_count, 'diverged conversation')}."
        if metric.evaluator != BUILT_IN:
            result.reason += f" {completeness.OPT_IN_HINT}"


def _set_inconclusive(result: GateResult, reason: str) -> None:
    result.outcome, result.reason, result.more_test_cases = "inconclusive", reason, None
