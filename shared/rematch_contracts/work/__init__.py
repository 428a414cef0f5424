"""Requests to the replay, guide and scoring services, and their results. Both are sent in batches.

A message's class name is its `type` on the wire, and must not change.
"""

from rematch_contracts.work.base import RATE_LIMIT, CaseRequest, LaneWaiting, Withdraw, WorkRequest
from rematch_contracts.work.costs import REPLAY_ATTEMPT, CostReport, CostsReported, sum_replay_costs, sum_score_costs
from rematch_contracts.work.guide import AskGuide, Guide, GuideAnswer, GuideAnswered, GuideQuestion, GuideRequest
from rematch_contracts.work.replay import ReplayRequest, ReplayResult, ReplaysDone, RunReplays, get_test_case_hash
from rematch_contracts.work.scoring import (
    RunScores,
    Score,
    ScoreDetails,
    ScoreError,
    ScoreRequest,
    ScoreResult,
    ScoresDone,
    TurnScore,
)
from rematch_contracts.work.summaries import SUMMARY_PREFIX, SummaryDone, SummaryInput, SummaryRequest, WriteSummaries

__all__ = [
    "RATE_LIMIT",
    "REPLAY_ATTEMPT",
    "SUMMARY_PREFIX",
    "AskGuide",
    "CaseRequest",
    "CostReport",
    "CostsReported",
    "Guide",
    "GuideAnswer",
    "GuideAnswered",
    "GuideQuestion",
    "GuideRequest",
    "LaneWaiting",
    "ReplayRequest",
    "ReplayResult",
    "ReplaysDone",
    "RunReplays",
    "RunScores",
    "Score",
    "ScoreDetails",
    "ScoreError",
    "ScoreRequest",
    "ScoreResult",
    "ScoresDone",
    "SummaryDone",
    "SummaryInput",
    "SummaryRequest",
    "TurnScore",
    "Withdraw",
    "WorkRequest",
    "WriteSummaries",
    "get_test_case_hash",
    "sum_replay_costs",
    "sum_score_costs",
]
