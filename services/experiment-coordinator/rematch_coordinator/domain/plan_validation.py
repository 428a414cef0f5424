"""Checks of a plan. Each raises `CommandRejectedError` if the plan cannot run, or would give a meaningless result."""

from dataclasses import dataclass

from rematch_contracts.models.catalogue import Evaluator, PipelineVersion
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.evaluators import BUILT_IN, BUILT_IN_KEYS
from rematch_contracts.models.experiments import ROLES, Plan
from rematch_contracts.models.gates import Gate
from rematch_coordinator.domain.errors import CommandRejectedError


@dataclass(frozen=True)
class SizeLimits:
    max_results: int
    """For both sides together."""
    max_replays: int
    """For each side."""


def check_inputs(plan: Plan, candidate: PipelineVersion | None, baseline: PipelineVersion | None = None) -> None:
    """Reject the same pipeline version on both sides, and an empty Dataset."""
    if candidate and baseline and (candidate.name, candidate.version) == (baseline.name, baseline.version):
        raise CommandRejectedError(
            "same_version",
            f"Both sides are version {candidate.version!r} of {candidate.name!r}."
            " Choose another version for one of them, or the recorded conversations as the Baseline.",
        )
    if not plan.dataset.test_cases:
        raise CommandRejectedError(
            "empty_dataset", f"The Dataset {plan.dataset.name!r} is empty. Add at least one test case."
        )


def check_sides_differ(plan: Plan) -> None:
    """Reject a comparison of a pipeline with itself. A reused side passes, since its endpoint may have changed."""
    candidate, baseline = (plan.sides[role].pipeline for role in ROLES)
    if not (candidate and baseline and plan.sides["baseline"].to_replay):
        return
    # With equal snapshots, a new Baseline is the Candidate's code even if the Candidate is reused.
    if not (plan.sides["candidate"].to_replay or (candidate.snapshot and baseline.snapshot)):
        return
    # The secret may select the application behind a shared URL.
    if (candidate.shape, candidate.secret) == (baseline.shape, baseline.secret) and _has_same_code(candidate, baseline):
        if not (candidate.snapshot or baseline.snapshot):
            hint = "Change the settings of one side"
        elif baseline.snapshot and baseline.snapshot.commit:
            hint = f"Change the code, or choose another commit than {baseline.snapshot.commit[:12]}"
        else:
            hint = "A version name does not select code: give the Baseline `git: main`, or another ref"
        raise CommandRejectedError(
            "same_version",
            "Both sides would be replayed with the same settings and the same code, so any difference would be noise."
            f" {hint}. To measure the noise, set `allow_identical: true`.",
        )


def _has_same_code(first: PipelineVersion, second: PipelineVersion) -> bool:
    if first.snapshot and second.snapshot:
        return first.snapshot.digest == second.snapshot.digest
    snapshot = first.snapshot or second.snapshot  # A function without a snapshot runs from the working tree.
    return not (snapshot and snapshot.commit)


def check_gates(plan: Plan) -> None:
    if plan.stop_early and not plan.gates:
        raise CommandRejectedError(
            "invalid", "stop_early ends an Experiment once its gates are settled. Add at least one gate."
        )
    for gate in plan.gates:
        _check_gate(gate, plan.evaluators, plan.mode)


def _check_gate(gate: Gate, evaluators: list[Evaluator], mode: ReplayMode) -> None:
    evaluator = next((evaluator for evaluator in evaluators if _can_produce_metric(evaluator, gate)), None)
    if evaluator is None and not any(gate.matches_metric(BUILT_IN, metric_key) for metric_key in BUILT_IN_KEYS):
        options = ", ".join(map(repr, [*(evaluator.name for evaluator in evaluators), *BUILT_IN_KEYS]))
        raise CommandRejectedError("unknown_name", f"A gate names the Metric {gate.metric!r}. Choose from: {options}.")
    if evaluator and evaluator.per == "turn" and gate.never is not None:
        raise CommandRejectedError(
            "invalid",
            f"A gate with never cannot hold, since {evaluator.name!r} aggregates its turns, which would hide one with"
            " the value. Give it per: conversation.",
        )
    if evaluator and evaluator.per == "turn" and gate.label is not None and mode is not ReplayMode.FIRST_USER_MESSAGE:
        raise CommandRejectedError(
            "invalid",
            f"A gate on the label {gate.label!r} would miss single turns, since {evaluator.name!r} has per: turn and"
            " reports only the most frequent label. Give it per: conversation, or score each turn with a number.",
        )
    if evaluator and evaluator.kind == "code" and not (evaluator.labels and gate.named_label):
        return  # Its Metric keys and their types are unknown until it runs.
    labels = evaluator.labels if evaluator else None
    if labels and gate.named_label not in labels:
        options = ", ".join(map(repr, labels))
        raise CommandRejectedError(
            "unknown_name", f"The gate on {gate.metric!r} needs a label. Choose from: {options}."
        )
    if not labels and gate.named_label is not None:
        raise CommandRejectedError(
            "invalid", f"The gate on {gate.metric!r} names a label, but that Metric is a number."
        )


def _can_produce_metric(evaluator: Evaluator, gate: Gate) -> bool:
    has_metric_key = gate.metric.startswith((f"{evaluator.name} · ", f"{evaluator.name}."))
    return gate.matches_metric(evaluator.name, "value") or (has_metric_key and evaluator.kind == "code")


def check_size(plan: Plan, limits: SizeLimits) -> None:
    result_count = sum(side.evaluations for side in plan.sides.values())
    if result_count > limits.max_results:
        raise CommandRejectedError(
            "too_many_results",
            f"This would make {result_count:,} results, and the limit is {limits.max_results:,}."
            " Use fewer test cases, repetitions or Evaluators, or raise REMATCH_MAX_RESULTS.",
        )
    for role, side in plan.sides.items():
        if side.to_replay > limits.max_replays:
            raise CommandRejectedError(
                "too_many_replays",
                f"The {role.title()} would need {side.to_replay:,} replays, and the limit is {limits.max_replays:,}."
                " Use fewer test cases or repetitions, or raise REMATCH_MAX_REPLAYS.",
            )
