"""The ready-replayed Evaluator tool_calls."""

import json
import random

import pytest

from rematch_contracts.models.conversations import TestCase
from tests.support.random_values import generate_json

USER_MESSAGE = {"role": "user", "content": "?"}


def build_recording(*turns):
    """Return chat messages for `turns`. Each turn is a list of calls, or None if it has no reply."""
    messages = []
    for calls in turns:
        messages.append(USER_MESSAGE)
        for name, arguments in calls or ():
            messages.append({"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": arguments}}]})
            messages.append({"role": "tool", "content": "ok"})
        if calls is not None:
            messages.append({"role": "assistant", "content": "Done."})
    return messages


def build_turns(*turns):
    return [{"tool_calls": [{"name": name, "arguments": arguments} for name, arguments in calls]} for calls in turns]


FIND, PAY, PAY_MORE = ("find", {"id": 1}), ("pay", {"sum": 5}), ("pay", {"sum": 6})


@pytest.mark.parametrize(
    ("replayed", "recorded", "options", "expected_values"),
    [
        ([[FIND]], [None], {}, {}),
        ([[]], [[]], {}, {"match": 1, "names": 1}),
        ([[FIND]], [[]], {}, {"match": 0, "names": 0, "precision": 0}),
        ([[]], [[FIND]], {}, {"match": 0, "names": 0, "recall": 0}),
        ([[FIND]], [[FIND], [PAY]], {}, {"match": 1, "names": 1, "recall": 1, "precision": 1}),
        ([[FIND], [PAY]], [[FIND], None], {}, {"match": 1, "names": 1, "recall": 1, "precision": 1}),
        ([[FIND], [PAY]], [[FIND, PAY]], {}, {"match": 1, "names": 1, "recall": 1, "precision": 1}),
        ([[PAY, FIND]], [[FIND, PAY]], {}, {"match": 1, "names": 1, "recall": 1, "precision": 1}),
        ([[PAY, FIND]], [[FIND, PAY]], {"ordered": True}, {"match": 0, "names": 0, "recall": 1, "precision": 1}),
        ([[FIND, PAY_MORE]], [[FIND, PAY]], {}, {"match": 0, "names": 1, "recall": 1 / 2, "precision": 1 / 2}),
        ([[PAY_MORE]], [[PAY]], {"ignore_arguments": ["sum"]}, {"match": 1, "names": 1, "recall": 1, "precision": 1}),
        ([[PAY, PAY]], [[PAY]], {}, {"match": 0, "names": 0, "recall": 1, "precision": 1 / 2}),
        ([[FIND, PAY]], [[PAY]], {"ignore_tools": ["find"]}, {"match": 1, "names": 1, "recall": 1, "precision": 1}),
        (
            [[("f", {"a": 1, "b": [2]})]],
            [[("f", '{"b":[2.0], "a":1}')]],
            {},
            {"match": 1, "names": 1, "recall": 1, "precision": 1},
        ),
        ([[("f", {"a": True})]], [[("f", '{"a": 1}')]], {}, {"match": 0, "names": 1, "recall": 0, "precision": 0}),
        (
            [[("f", None), ("g", {})]],
            [[("f", "{}"), ("g", "")]],
            {},
            {"match": 1, "names": 1, "recall": 1, "precision": 1},
        ),
        (
            [[("f", "{broken"), ("g", "[NaN]")]],
            [[("f", "{broken"), ("g", "[NaN]")]],
            {},
            {"match": 1, "names": 1, "recall": 1, "precision": 1},
        ),
    ],
)
def test_tool_calls(run_evaluator, replayed, recorded, options, expected_values):
    values, _ = run_evaluator("tool_calls", options, build_turns(*replayed), build_recording(*recorded))
    assert values == expected_values


def test_rationale_lists_missing_and_extra_calls(run_evaluator):
    _, rationales = run_evaluator("tool_calls", {}, build_turns([FIND, PAY_MORE]), build_recording([FIND, PAY]))
    assert rationales == {"match": 'Missing: pay({"sum": 5}). Extra: pay({"sum": 6})'}


def test_a_recording_matches_its_own_calls_and_swapping_sides_swaps_recall_and_precision(run_evaluator):
    rng = random.Random(3)
    for _ in range(100):
        calls = [(rng.choice("fg"), {"x": generate_json(rng)}) for _ in range(4)]
        messages = build_recording(
            *[[(name, json.dumps(arguments)) for name, arguments in rng.choices(calls, k=2)] for _ in "123"]
        )
        recorded_turns = TestCase(id="q", messages=messages).get_recording().model_dump()["turns"][: rng.randint(1, 3)]
        assert set(run_evaluator("tool_calls", {"ordered": True}, recorded_turns, messages)[0].values()) == {1}
        first_calls, second_calls = (rng.choices(calls, k=rng.randint(1, 5)) for _ in "12")
        forward, reverse = (
            run_evaluator("tool_calls", {}, build_turns(a), build_recording(b))[0]
            for a, b in ((first_calls, second_calls), (second_calls, first_calls))
        )
        assert forward["recall"] == reverse["precision"]
        assert forward["match"] == (forward["recall"] == forward["precision"] == 1)
