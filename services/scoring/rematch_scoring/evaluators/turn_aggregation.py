"""Aggregates an Evaluator's per-turn scores into one score for the conversation. No I/O."""

from collections import Counter
from statistics import fmean

from rematch_contracts.models.conversations import Conversation
from rematch_contracts.work import Score, ScoreDetails, TurnScore
from rematch_scoring.evaluators.results import EvaluationResult, sum_known_costs


def list_turn_prefixes(conversation: Conversation) -> list[Conversation | None]:
    """Return `conversation` up to each turn, with None for a turn without a reply. Only the last has an `ending`."""
    prefixes = [
        Conversation(turns=conversation.turns[:turn_count], cut_off=conversation.cut_off)
        for turn_count in range(1, len(conversation.turns))
    ]
    return [None if prefix.turns[-1].reply is None else prefix for prefix in [*prefixes, conversation]]


def aggregate_turns(turn_results: list[EvaluationResult]) -> EvaluationResult:
    """Take the mean of numbers and the most frequent label (the latest on a tie). Fail if any turn has failed."""
    total = Score(cost=sum_known_costs(score.cost for score, _ in turn_results))
    details = ScoreDetails()
    values_by_key: dict[str, list[float | str]] = {}
    non_bool_keys: set[str] = set()
    for turn_number, (score, turn_details) in enumerate(turn_results, start=1):
        turn_details = turn_details or ScoreDetails()
        details.turns.append(TurnScore(values=score.values, rationales=turn_details.rationales))
        details.prompts += turn_details.prompts
        if score.failed and not total.error:
            total.error = score.error or "code"
            details.error = f"Turn {turn_number}: {turn_details.error}"
        for metric_key, value in score.values.items():
            values_by_key.setdefault(metric_key, []).append(value)
        non_bool_keys |= score.values.keys() - (score.bool_keys or ())
    if total.error:
        return total, details
    for metric_key, values in values_by_key.items():
        numbers = [value for value in values if not isinstance(value, str)]
        if not numbers:
            total.values[metric_key] = Counter(reversed(values)).most_common(1)[0][0]
        elif len(numbers) == len(values):
            total.values[metric_key] = fmean(numbers)
        else:
            total.invalid = [*(total.invalid or ()), metric_key]
            details.error = f"{metric_key} is a number in one turn and a label in another"
    total.bool_keys = [metric_key for metric_key in total.values if metric_key not in non_bool_keys]
    return total, details
