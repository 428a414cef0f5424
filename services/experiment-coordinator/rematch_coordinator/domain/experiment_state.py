"""The state of an Experiment, and how much work it may dispatch. An alias is a field's name in stored rows."""

import math
from typing import Self

from pydantic import ConfigDict, Field

from rematch_contracts.base import Model
from rematch_contracts.events import (
    EvaluatorsReplaced,
    ExperimentEvent,
    ExperimentStarted,
    SideChanged,
    SideReopened,
    SideStopped,
    Status,
    WorkQueued,
)
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.models.experiments import Role
from rematch_coordinator.domain import dispatch_limits

MAX_IN_FLIGHT_PER_SIDE = 1024
"""The maximum number of conversations whose replay or scores a side waits for."""
MAX_CANARY_COUNT = 5
"""The number of a side's first replays that are checked for a wrong URL, API key or model."""


class SideCursor(Model):
    """A side's position in its Dataset and in its retry queue."""

    model_config = ConfigDict(serialize_by_alias=True)

    next_execution_index: int = Field(default=0, alias="next_rank")
    in_flight_count: int = Field(default=0, alias="outstanding")
    queued_count: int = Field(default=0, alias="queued")
    """The number of retry queue items that are not dispatched yet."""
    queue_end: int = 0
    """The index after the last retry queue item."""
    fresh: bool = False
    """The side reuses no conversation."""
    fresh_queue: bool = False
    """The evaluations in the retry queue reuse no score."""
    canary_count: int = Field(default=0, alias="probes")
    pending_canary_ids: list[str] = Field(default_factory=list, alias="hopeful")
    """The canary replays that have not failed with a configuration error."""
    is_throttled: bool = Field(default=False, alias="held")
    """The next test case needs a paid call and is beyond the dispatch limit."""
    cost_sample_count: int = Field(default=0, alias="measured")
    """The number of successful conversations completed since the Experiment's first paid call."""
    pending_sample_ids: list[str] = Field(default_factory=list)
    """The replays in flight that started under a budget while the cost of the side's replays was unknown."""


class ExperimentState(ExperimentProgress):
    model_config = ConfigDict(serialize_by_alias=True)

    cursors: dict[Role, SideCursor] = Field(default_factory=dict)
    attach_key: str | None = None
    published_status: Status | None = Field(default=None, alias="announced")
    """The status in the last `StatusChanged` event."""
    traceparent: str | None = None

    @classmethod
    def from_event(cls, event: ExperimentStarted) -> Self:
        state = super().from_event(event)
        state.cursors = {role: SideCursor(fresh=state.plan.fresh) for role in state.sides}
        state.attach_key, state.traceparent = event.attach_key, event.traceparent
        return state

    def apply(self, event: ExperimentEvent) -> None:
        super().apply(event)
        match event:
            case SideStopped():
                self.cursors[event.role].queued_count = 0
                self.cursors[event.role].pending_sample_ids = []
            case SideChanged():
                self.cursors[event.role] = SideCursor()
                self.attach_key = None
            case EvaluatorsReplaced():
                self.attach_key = None
            case SideReopened():
                cursor = self.cursors[event.role]
                cursor.queue_end = cursor.canary_count = 0
                cursor.pending_canary_ids = []
            case WorkQueued():
                cursor = self.cursors[event.role]
                item_count = len(event.replays) + len(event.scores)
                cursor.queued_count += item_count
                cursor.queue_end += item_count
                cursor.fresh_queue = event.fresh

    def _get_active_cursors(self) -> dict[Role, SideCursor]:
        """Return the cursors of the sides that have work left to dispatch."""
        return {
            role: cursor
            for role, cursor in self.cursors.items()
            if cursor.queued_count
            or (cursor.next_execution_index < self.plan.dataset.test_cases and not self.sides[role].stopped)
        }

    def _get_affordable_case_count(self) -> int | None:
        in_flight_counts = {role: cursor.in_flight_count for role, cursor in self.cursors.items()}
        return dispatch_limits.get_affordable_case_count(self, in_flight_counts)

    def needs_replay_sample(self, role: Role) -> bool:
        """Return True if there is a budget and the cost of the side's replays is unknown.

        The side then replays one test case at a time, however many reused conversations have completed.
        """
        has_budget = dispatch_limits.get_budget(self) is not None
        return has_budget and self.plan.sides[role].pipeline is not None and not self.sides[role].replayed

    def _get_budget_capacity(self, role: Role) -> int | None:
        """Return how many more test cases the budget lets the side start, or None without a budget.

        No cost is known at first, so at most one test case more is in flight than have completed.
        """
        if dispatch_limits.get_budget(self) is None:
            return None
        if self.cursors[role].pending_sample_ids and self.needs_replay_sample(role):
            return 0
        sample_counts = (
            cursor.cost_sample_count // self.plan.sides[active_role].repetitions
            for active_role, cursor in self._get_active_cursors().items()
        )
        in_flight_case_count = math.ceil(self.cursors[role].in_flight_count / self.plan.sides[role].repetitions)
        ramp_up_capacity = min(sample_counts, default=0) + 1 - in_flight_case_count
        affordable_count = self._get_affordable_case_count()
        return ramp_up_capacity if affordable_count is None else min(ramp_up_capacity, affordable_count)

    def get_dispatch_limit(self, role: Role) -> int:
        """Return the execution index from which the side may only reuse results, and make no paid call."""
        limits = [self.plan.dataset.test_cases, dispatch_limits.get_early_stopping_limit(self)]
        if (budget_capacity := self._get_budget_capacity(role)) is not None:
            slowest_index = min(cursor.next_execution_index for cursor in self._get_active_cursors().values())
            limits.append(slowest_index + budget_capacity)
        return min(limit for limit in limits if limit is not None)

    def get_capacity_by_side(self) -> dict[Role, int]:
        """Return how many test cases each side may start now, omitting sides that may start none.

        Sides advance together, so that both run under the same conditions.
        """
        cursors = self._get_active_cursors()
        if not cursors or max(cursor.in_flight_count for cursor in cursors.values()) > MAX_IN_FLIGHT_PER_SIDE * 3 // 4:
            return {}
        capacity = min(
            (MAX_IN_FLIGHT_PER_SIDE - cursor.in_flight_count) // self.plan.sides[role].repetitions
            for role, cursor in cursors.items()
        )
        capacities = dict.fromkeys(cursors, capacity)
        for role, cursor in cursors.items():
            if cursor.queued_count:
                if (budget_capacity := self._get_budget_capacity(role)) is not None:
                    capacities[role] = min(capacity, budget_capacity)
            elif cursor.is_throttled:
                allowed_count = self.get_dispatch_limit(role) - cursor.next_execution_index
                # One test case beyond the limit is examined, since it may be fully reusable.
                capacities[role] = min(capacity, allowed_count + 1) if allowed_count > 0 else 0
        return {role: case_count for role, case_count in capacities.items() if case_count > 0}

    @property
    def has_capacity(self) -> bool:
        return bool(self.get_capacity_by_side())

    @property
    def is_out_of_budget(self) -> bool:
        budget = dispatch_limits.get_budget(self)
        if budget is None or self.get_status().is_terminal:
            return False
        is_blocked = not any(cursor.in_flight_count for cursor in self.cursors.values()) and not self.has_capacity
        return self.spend.usd > budget * (1 + 1e-9) or (is_blocked and self._get_affordable_case_count() == 0)
