"""Formats messages about incomplete conversations: played turns, divergence and the default replay mode."""

from collections.abc import Iterator

from rematch_contracts.http.views import Results, SideView
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.experiments import Plan
from rematch_reporting.formatting import pluralize

OPT_IN_HINT = "To score diverged conversations, set score_incomplete: true on the Evaluator."


def format_share(part: int, total: int) -> str:
    """Return a whole percentage that is 0% only if `part` is 0, and 100% only if it is `total`."""
    percent = round(100 * part / total)
    return f"{min(max(percent, 1), 99) if 0 < part < total else percent}%"


def format_played_turns(side: SideView) -> str | None:
    """Return None if the share is unknown, or if each conversation has one recorded turn and played it."""
    if (
        side.played_share is None
        or side.played_turns == side.recorded_turns == side.turns <= side.reused + side.replayed
    ):
        return None
    share = format_share(side.played_turns, side.recorded_turns)
    return f"{side.played_turns:,} of {pluralize(side.recorded_turns, 'recorded turn')} played ({share})"


def format_planned_turns(plan: Plan) -> str | None:
    if plan.gates and plan.requires_explicit_mode:
        return format_default_mode_warning(plan)
    if plan.mode is ReplayMode.FIRST_USER_MESSAGE and plan.multi_turn_cases:
        return f"{plan.mode} plays {_format_first_turn_share(plan)}."
    return None


def format_default_mode_warning(plan: Plan) -> str:
    recordings = f"recordings with the tag {plan.multi_turn_tags[0]!r}" if plan.multi_turn_tags else "recordings"
    return (
        f"No gate passes until a replay mode is named: most {recordings} have more than one turn, and the default plays"
        f" {_format_first_turn_share(plan)}. Set replay (mode over HTTP and the broker) to"
        f" {ReplayMode.ALL_USER_MESSAGES} to play all, or to {ReplayMode.FIRST_USER_MESSAGE} to gate on the first turn."
    )


def _format_first_turn_share(plan: Plan) -> str:
    case_count = plan.dataset.test_cases
    share = format_share(case_count, plan.recorded_turns)
    return f"{case_count:,} of {pluralize(plan.recorded_turns, 'recorded turn')} ({share})"


def format_diverged_notes(results: Results) -> Iterator[str]:
    for role, side in results.get_sides().items():
        if side.diverged:
            side_suffix = f" of the {role.title()}" if results.baseline else ""
            note = (
                f"{pluralize(side.diverged, 'conversation')}{side_suffix} diverged from the recording before its end."
            )
            if side.evaluations_due:
                note += " Such a conversation is a missing result, unless the Evaluator has score_incomplete: true."
            yield note
