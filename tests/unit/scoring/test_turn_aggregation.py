"""Aggregation of per-turn scores."""

from rematch_contracts.work import Score
from rematch_scoring.evaluators import turn_aggregation


def test_turns_aggregate_to_the_mean_or_modal_label_unless_one_failed():
    turn_results = [
        (Score(values={"n": number, "l": label}), None) for number, label in ((1, "a"), (2, "b"), (6, "a"), (3, "b"))
    ]

    assert turn_aggregation.aggregate_turns([*turn_results, (Score(), None)])[0].values == {"n": 3, "l": "b"}
    assert turn_aggregation.aggregate_turns([*turn_results, (Score(error="temporary"), None)])[0] == Score(
        error="temporary"
    )
