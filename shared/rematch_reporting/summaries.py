"""Formats plans, results and imports as sentences, for the CLI and the web pages."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from textwrap import indent

from rematch_contracts.events import CommandResult, Status
from rematch_contracts.http.views import GridRow, MetricResult, ReplayRow, Results, RunComparison, SideResult, SideView
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.experiments import ExperimentKind, Plan, Role, SidePlan
from rematch_contracts.models.imports import ImportSummary
from rematch_contracts.models.snapshots import GitRevision
from rematch_reporting import completeness, formatting
from rematch_reporting.formatting import pluralize
from rematch_reporting.unpriced import iter_unpriced_notes

MODE_NAMES = {
    ReplayMode.FIRST_USER_MESSAGE: "First message",
    ReplayMode.ALL_USER_MESSAGES: "All messages",
    ReplayMode.FIRST_USER_MESSAGE_AUTO_APPROVE: "First message, then auto-approve",
}
VERDICT_HEADLINES = {
    "pass": "Ship: every gate passed.",
    "fail": "Hold: a gate failed.",
    "inconclusive": "Can't tell: a gate is inconclusive.",
}
BUILT_IN_MEANINGS = {
    "duration": "Seconds for a conversation, summed over its turns. Waiting, retries and imports are not in it.",
    "input_tokens": "For a conversation, as the pipeline reports them. Cached and reasoning tokens count once.",
    "cost": "USD for a conversation, of those whose every call is priced. Judges and the guide are not in it.",
    "replay_failed": "The share of replays that failed. They are left out of the other Metrics.",
    "diverged": "The share of replays that made a tool call with no recorded result. By default they have no values.",
}


def format_side_label(kind: ExperimentKind, role: Role) -> str:
    """Return the side's role in an Experiment, or the kind of run if there is only one side."""
    return (role if kind == "experiment" else kind).title()


def format_revision(revision: GitRevision | None) -> str:
    if revision is None:
        return formatting.NO_VALUE
    return f"{revision.commit[:7]} (dirty)" if revision.dirty else revision.commit[:7]


def format_file_names(file_names: list[str]) -> str:
    return ", ".join(file_names[:3]) + (" and more" if len(file_names) > 3 else "")


def format_older_code_note(label: str, changed_files: list[str]) -> str:
    return (
        f"The {label} is served from older code, the snapshot of its version."
        f" Changed on disk since: {format_file_names(changed_files)}."
    )


def _list_older_code_notes(kind: ExperimentKind, sides: Mapping[Role, SidePlan | SideView]) -> list[str]:
    return [
        format_older_code_note(format_side_label(kind, role), side.changed_files)
        for role, side in sides.items()
        if side.changed_files
    ]


def format_plan(plan: Plan) -> str:
    sides = plan.sides.values()
    lines = [
        f"{format_side_label(plan.kind, role)}:".ljust(11) + _format_side_plan(side)
        for role, side in plan.sides.items()
    ]
    lines += _list_older_code_notes(plan.kind, plan.sides)
    sentences = []
    if plan.kind != "run" and not any(side.to_replay for side in sides):
        sentences.append("Nothing needs replaying.")
    if plan.evaluators:
        reused_count = sum(side.evaluations_reused for side in sides)
        evaluations = pluralize(sum(side.evaluations for side in sides) - reused_count, "evaluation")
        sentences.append(
            f"{evaluations} to run, {reused_count:,} reused." if reused_count else f"{evaluations} to run."
        )
    costs = [side.estimated_cost for side in sides if side.estimated_cost is not None]
    if len(costs) == len(sides) and any(costs):
        sentences.append(f"Estimated cost: {formatting.format_amount(sum(costs), 'cost')}.")
    return "\n".join(filter(None, [*lines, " ".join(sentences), completeness.format_planned_turns(plan)]))


def _format_side_plan(side: SidePlan) -> str:
    if side.pipeline is None:
        text = pluralize(side.conversations, "recorded conversation")
        if side.longer_recordings:
            text += f"; {side.longer_recordings:,} go on past the first turn, which alone is scored"
        return text
    age = f" (up to {formatting.format_age(datetime.now(UTC) - side.oldest_reused)} old)" if side.oldest_reused else ""
    return f"{side.pipeline.name} {side.pipeline.version}: {side.to_replay:,} to replay, {side.reused:,} reused{age}"


def format_command_result(result: CommandResult) -> str:
    if result.replays is None:
        return format_plan(result.plan) if result.plan else ""
    names = f" ({', '.join(result.evaluators)})" if result.evaluators else ""
    evaluations = pluralize(result.evaluations or 0, "evaluation") + names
    text = (
        f"This runs up to {pluralize(result.replays, 'replay')}, and scores them."
        if result.replays
        else f"This runs {evaluations}, and replays nothing."
    )
    if result.fixed_evaluators:
        text += f"\n{', '.join(result.fixed_evaluators)} has changed since. To use it on both sides, rescore only that."
    return text


def format_stop(results: Results) -> str:
    if (stop := results.stopped) is None:
        return ""
    spent, max_cost = (formatting.format_amount(amount, "cost") for amount in (results.spent, results.max_cost))
    budget = f"{spent} of the budget of {max_cost}"
    if results.max_cost and (results.spent or 0) > results.max_cost * (1 + 1e-9):
        # Only a stop beyond the budget cancels calls in flight.
        budget += " (calls that were in flight at the stop are added as they end)"
    reason = "every gate was settled" if stop.reason == "gates" else f"it had spent {budget}"
    saved = f"{pluralize(stop.replays_saved, 'replay')} and {pluralize(stop.evaluations_saved, 'evaluation')}"
    if stop.cost_saved:
        saved += f" (about {formatting.format_amount(stop.cost_saved, 'cost', 2)})"
    return (
        f"Stopped after {results.compared:,} of {pluralize(results.test_cases, 'test case')}, since {reason}."
        f" That saved {saved}. The intervals allow for the stop."
    )


def format_import_summary(summary: ImportSummary, *, with_examples: bool) -> str:
    counts = [
        pluralize(summary.test_cases, "test case"),
        pluralize(summary.user_turns, "user turn"),
        pluralize(summary.tool_calls, "tool call"),
    ]
    if summary.input_tokens or summary.output_tokens:
        counts.append(f"{summary.input_tokens:,} tokens in and {summary.output_tokens:,} out")
    else:
        counts.append("no token counts")
    lines = [f"{summary.format}: {', '.join(counts)}; {summary.skipped:,} skipped.", *summary.skipped_because]
    if summary.field_roles:
        lines.append(f"Fields: {', '.join(f'{name} -> {role}' for name, role in summary.field_roles.items())}.")
    lines += (f"Warning: {warning}" for warning in summary.warnings)
    if summary.cluster_by:
        lines.append(f"Test cases with the same {summary.cluster_by} are one cluster.")
    if with_examples:
        lines += (json.dumps(example, ensure_ascii=False) for example in summary.examples)
    return "\n  ".join(lines)


def format_replay_outcome(replay: ReplayRow) -> str:
    facts = replay.facts
    if replay.error:
        return "failed"
    if facts.recorded_turns and facts.played_turns < facts.recorded_turns:
        played = f"{facts.played_turns:,} of {facts.recorded_turns:,} turns"
        return f"{facts.ending} after {played}" if facts.ending else played
    return facts.ending or pluralize(facts.turns, "turn")


def group_by_evaluator(results: Results) -> dict[str, list[MetricResult]]:
    groups: dict[str, list[MetricResult]] = {}
    for metric in results.metrics:
        groups.setdefault(metric.evaluator, []).append(metric)
    return groups


def format_run_comparison(comparison: RunComparison) -> dict[str, list[list[str]]]:
    """Map the name of each Metric that any run scored to the formatted lines of each run."""
    values = [
        {row.name: formatting.format_side_value(row, row.result) for row in column.metrics}
        for column in comparison.runs
    ]
    names = (row.name for column in comparison.runs for row in column.metrics if row.result.scored)
    return {name: [column.get(name, [formatting.NO_VALUE]) for column in values] for name in names}


def format_turn_counts(side: SideView, mode: ReplayMode) -> list[str]:
    parts = [] if mode is ReplayMode.FIRST_USER_MESSAGE else [pluralize(side.turns, "turn")]
    if mode is ReplayMode.FIRST_USER_MESSAGE_AUTO_APPROVE and side.pipeline:
        parts += [pluralize(side.approvals, "approval"), f"{side.capped:,} capped"]
    if side.diverged:
        parts.append(f"{side.diverged:,} diverged")
    if side.cut_off:
        parts.append(f"{side.cut_off:,} cut off")
    if played_turns := completeness.format_played_turns(side):
        parts.append(played_turns)
    return parts


def format_missing_counts(metric: MetricResult | GridRow, side: SideResult) -> list[str]:
    if metric.evaluator == BUILT_IN:
        return []
    counts = {
        "errored": side.errored,
        "not applicable": side.not_applicable,
        "diverged": side.diverged,
        "not scored": side.not_scored - side.diverged,
    }
    return [f"{count:,} {state}" for state, count in counts.items() if count]


def iter_warnings(results: Results) -> Iterator[str]:
    for role, side in results.get_sides().items():
        label = format_side_label(results.kind, role)
        if side.status is Status.FAILED:
            yield f"The {label} Failed. {side.error}"
        elif side.failed:
            yield f"{pluralize(side.failed, 'replay')} of the {label} failed. The first: {side.error}"
        if side.failed_cleanups:
            logs_command = f"rematch grid {results.id} {role}"
            yield f"{pluralize(side.failed_cleanups, 'cleanup')} of the {label} failed. The logs: {logs_command}"
        if side.waiting_for:
            yield f"The {label} is waiting for {side.waiting_for}."


def format_clusters(results: Results) -> str:
    """Describe the clustering, or return "" if each test case is its own cluster."""
    if results.clusters is None or results.clusters == results.compared:
        return ""
    cluster_key = results.cluster_by or "requests and inputs"
    return (
        f"The {pluralize(results.compared, 'test case')} form {pluralize(results.clusters, 'cluster')} with the same"
        f" {cluster_key}. Clusters are the unit of intervals, gates and stopping."
    )


def iter_notes(results: Results) -> Iterator[str]:
    yield from _list_older_code_notes(results.kind, results.get_sides())
    yield from completeness.format_diverged_notes(results)
    if clusters := format_clusters(results):
        yield clusters
    reported_evaluators = set()
    for metric in results.metrics:
        sides = metric.candidate, metric.baseline
        error = metric.candidate.first_error or metric.baseline.first_error
        if error and metric.evaluator not in reported_evaluators:
            reported_evaluators.add(metric.evaluator)
            cause = (
                "in its own code" if any(side.errored_in_code for side in sides) else "in a way that a rerun may fix"
            )
            yield f"{metric.evaluator} failed {cause}. The first error:\n{indent(error, '    ')}"
        if metric.lost and metric.paired and metric.evaluator != BUILT_IN:
            yield _format_lost_cases(metric)
        if sensitivity := formatting.format_sensitivity(metric):
            yield f"{metric.name}: {sensitivity}"
        if metric.other_labels:
            yield f"{metric.name} has {pluralize(metric.other_labels, 'rarer label')} too."
    yield from iter_unpriced_notes(results)
    if cost := sum(side.judge_cost or 0 for side in results.get_sides().values()):
        yield f"Judges cost {formatting.format_amount(cost, 'cost')} in all, which is not in Cost."
    if cost := sum(side.guide_cost or 0 for side in results.get_sides().values()):
        yield f"The guide cost {formatting.format_amount(cost, 'cost')} in all, which is not in Cost."
    if results.measured_apart:
        yield (
            "* The sides were measured at different times. Drift may explain a change in Duration, so it is not tested."
        )


def _format_lost_cases(metric: MetricResult) -> str:
    losses = " and ".join(
        f"only the {role.title()} lost {pluralize(count, 'test case')}" for role, count in metric.lost.items()
    )
    bounds = metric.change.missing_bounds if metric.change else None
    text = f"{metric.name}: {losses}, left out on both sides."
    if bounds:
        text += f" With them, the change could be from {formatting.format_interval(bounds, None)}."
    return text
