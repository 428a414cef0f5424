"""Turns the results of incomplete conversations into missing results.

This happens when results are read, so it also covers scores that were stored before the rule existed.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rematch_analysis.metrics import Mask, Metric
from rematch_analysis.score_pages import Column, ScoreStatus
from rematch_contracts.base import Hash
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.models.evaluators import BUILT_IN, BUILT_IN_KEYS
from rematch_contracts.models.experiments import Plan, Role
from rematch_projection.sql import SQL
from rematch_runtime.database.connections import Connection


@dataclass
class Endings:
    plan: Plan
    result_indexes: dict[tuple[str, str], list[int]]
    """The result indexes of incomplete conversations, by role and ending."""

    @classmethod
    async def load(cls, db: Connection, progress: ExperimentProgress) -> Self:
        has_endings = any(side.diverged or side.capped for side in progress.sides.values())
        rows = await db.fetch(SQL["list_incomplete_result_indexes"], progress.id) if has_endings else []
        return cls(progress.plan, {(role, ending): result_indexes for role, ending, result_indexes in rows})

    def list_built_in_keys(self) -> list[str]:
        """Return the built-in keys, with `diverged` only if a conversation diverged or a gate names it."""
        has_diverged = any(ending == "diverged" for _, ending in self.result_indexes)
        is_gated = any(gate.matches_metric(BUILT_IN, "diverged") for gate in self.plan.gates)
        return [key for key in BUILT_IN_KEYS if key != "diverged" or has_diverged or is_gated]

    def mask_incomplete_results(self, version: Hash, metric: Metric, *, exclude_capped: bool) -> Metric:
        """Return `metric` without the results of diverged conversations, unless its Evaluator scores those.

        With `exclude_capped`, the Candidate's capped conversations are treated as diverged ones are.
        """
        if (version, metric.key) == (BUILT_IN, "diverged"):
            return self._build_diverged_metric(metric)
        if not self.result_indexes or (
            version != BUILT_IN and self.plan.get_evaluators_by_version()[version].score_incomplete
        ):
            return metric
        sides, missing = {}, {}
        for role, column in metric.sides.items():
            is_incomplete = self._build_mask(role, "diverged", column)
            if exclude_capped and role == "candidate":
                is_incomplete |= self._build_mask(role, "capped", column)
            sides[role] = Column(np.where(is_incomplete, np.uint8(ScoreStatus.INCOMPLETE), column.cells), column.values)
            missing[role] = metric.failed_replays[role] | is_incomplete
        return replace(metric, sides=sides, failed_replays=missing)

    def _build_diverged_metric(self, metric: Metric) -> Metric:
        """No score page stores this column. Every conversation or recording has a value, unless failed or erased."""
        sides = {}
        for role, column in metric.sides.items():
            has_value = (
                ~np.isin(column.cells, (ScoreStatus.NOT_SCORED, ScoreStatus.ERASED)) & ~metric.failed_replays[role]
            )
            values = self._build_mask(role, "diverged", column).astype(np.float64)
            sides[role] = Column(np.where(has_value, np.uint8(ScoreStatus.NUMBER), column.cells), values)
        return replace(metric, sides=sides, range=(0, 1))

    def _build_mask(self, role: Role, ending: str, column: Column) -> Mask:
        mask = np.zeros(column.cells.shape, bool)
        mask.flat[self.result_indexes.get((role, ending), [])] = True
        return mask
