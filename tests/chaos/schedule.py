"""Draws the faults of one run, and their timing, from a seed. No I/O."""

import random
from dataclasses import dataclass
from typing import NamedTuple

from rematch_stack.embedded.stack_directory import SERVICES

FAULTS = [
    *((kind, service) for kind in ("kill", "kill_in_recovery", "pause") for service in SERVICES),
    ("restart", "kafka"),
    ("wipe", "kafka"),
    ("restart", "postgres"),
    ("outage", "postgres"),
]
SCENARIOS = ["plain", "cancel", "change", "rescore", "stop_early", "budget"]
# The call counts at which a step may occur. Each scenario is certain to make that many calls.
_CALL_COUNT_RANGES = {"rescore": range(5, 130), "stop_early": range(10, 120), "budget": range(10, 180)}


class Step(NamedTuple):
    after_calls: int
    kind: str
    target: str


@dataclass(frozen=True)
class Schedule:
    scenario: str
    steps: list[Step]
    has_duplicate_messages: bool = False

    def __str__(self):
        parts = [self.scenario, *(f"{step.kind} {step.target} at {step.after_calls}" for step in self.steps)]
        if self.has_duplicate_messages:
            parts.append("every message twice")
        return ", ".join(parts)


def draw_schedule(seed):
    """Consecutive seeds cycle through `FAULTS` and `SCENARIOS`, so a short range covers all. The rest is random."""
    rng = random.Random(seed)
    scenario = SCENARIOS[seed % len(SCENARIOS)]
    events = [FAULTS[seed % len(FAULTS)], *rng.sample(FAULTS, rng.choice((0, 1, 1)))]
    if scenario == "rescore":  # A rescore uses no other worker.
        events = [(kind, "scoring" if target in ("replay", "guide") else target) for kind, target in events]
    if scenario in ("cancel", "change"):
        events.append((scenario, "experiment"))
    call_counts = _CALL_COUNT_RANGES.get(scenario, range(20, 650))
    steps = sorted(Step(rng.choice(call_counts), *event) for event in events)
    return Schedule(scenario, steps, has_duplicate_messages=rng.random() < 0.25)
