"""The cost of results, and of cancelled work that has no result."""

from rematch_contracts.base import Hash, Model
from rematch_contracts.work.replay import ReplayResult
from rematch_contracts.work.scoring import Score

REPLAY_ATTEMPT = 0
"""Stands for a conversation's replay where its score attempts, which start at 1, are identified by number."""


class CostReport(Model):
    """The cost in USD of a cancelled replay or score attempt so far. It is cumulative, so a duplicate adds nothing."""

    conversation: str
    attempt: int = REPLAY_ATTEMPT
    cost: float


class CostsReported(Model):
    reports: list[CostReport]


def sum_replay_costs(result: ReplayResult) -> float:
    """Return the cost in USD of all priced calls of a replay, including its guide's."""
    return (result.cost or 0) + (result.lost_cost or 0) + (result.guide_cost or 0)


def sum_score_costs(scores: dict[Hash, Score]) -> float:
    return sum(score.cost or 0 for score in scores.values())
