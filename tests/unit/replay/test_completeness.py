"""Detection and reporting of incomplete conversations."""

import random

import pytest

from rematch_contracts.commands import RegisterEvaluator
from rematch_contracts.models.catalogue import Dataset
from rematch_contracts.models.conversations import Message, ReplayMode, TestCase
from rematch_contracts.models.experiments import Plan, SidePlan
from rematch_replay.state_machine import ReplayState, Step
from rematch_reporting.completeness import format_share
from tests.support.tool_recordings import build_tool_call

ALL, FIRST = ReplayMode.ALL_USER_MESSAGES, ReplayMode.FIRST_USER_MESSAGE
REQUEST, REPLY = {"role": "user", "content": "?"}, {"role": "assistant", "content": "Done."}
RESULT = {"role": "tool", "content": "ok"}
FIND, PAY, OTHER = (build_tool_call(name) for name in ("find", "pay", "other"))


def run_replay(recording, replies, mode):
    case = TestCase(id="q", messages=recording)
    state = ReplayState.from_test_case(case, "session")
    replies = iter(replies)
    while state.step is not Step.DONE:
        state.record_reply(Message.model_validate(next(replies, REPLY)), case, mode)
    return state.conversation


@pytest.mark.parametrize(
    ("recording", "replies", "mode", "expected_ending"),
    [
        pytest.param([REQUEST, PAY], [PAY], FIRST, None, id="the final call"),
        pytest.param([REQUEST, PAY], [OTHER], FIRST, None, id="another call in place of the final one"),
        pytest.param([REQUEST, FIND, RESULT, PAY], [PAY], ALL, None, id="the final call without a lookup"),
        pytest.param([REQUEST, PAY, RESULT], [PAY, OTHER], ALL, None, id="a call after the final result"),
        pytest.param([REQUEST, PAY, REQUEST, REPLY], [PAY], FIRST, None, id="the end of the only turn played"),
        pytest.param([REQUEST, PAY, REQUEST, REPLY], [PAY], ALL, "diverged", id="a later turn is unplayed"),
        pytest.param([REQUEST, REPLY, REQUEST, PAY], [PAY], ALL, "diverged", id="the final call in an earlier turn"),
        pytest.param([REQUEST, FIND, RESULT, PAY], [OTHER], ALL, "diverged", id="before the final call"),
        pytest.param([REQUEST, PAY, REPLY], [PAY], ALL, "diverged", id="the recording has a reply but no result"),
        pytest.param([REQUEST], [OTHER], FIRST, "diverged", id="nothing is recorded"),
        pytest.param([REQUEST, REPLY, REQUEST], [REPLY, OTHER], ALL, "diverged", id="the last request is unanswered"),
    ],
)
def test_a_replay_is_complete_only_where_its_recording_ends(recording, replies, mode, expected_ending):
    assert run_replay(recording, replies, mode).ending == expected_ending


def test_a_replay_of_a_recording_that_was_truncated_anywhere_is_complete():
    rng = random.Random(1)
    for _ in range(200):
        messages = []
        for turn_index in range(rng.randint(1, 3)):
            calls = [build_tool_call("find", turn=turn_index, step=step) for step in range(rng.randint(0, 2))]
            messages += [REQUEST, *(message for call in calls for message in (call, RESULT)), REPLY]
        recording = messages[: rng.randint(1, len(messages))]
        replies = [message for message in recording if message["role"] == "assistant"]

        assert run_replay(recording, replies, rng.choice([ALL, FIRST])).ending is None


@pytest.mark.parametrize(
    ("mode_is_default", "multi_turn_cases", "recording_count", "expected"),
    [(True, 6, 0, True), (True, 5, 0, False), (False, 10, 10, False), (True, 2, 3, True), (True, 2, 4, False)],
)
def test_a_mode_is_required_if_most_recordings_have_multiple_turns(
    mode_is_default, multi_turn_cases, recording_count, expected
):
    dataset = Dataset(name="d", version="d", chunks=[], test_cases=10)
    plan = Plan(
        name="n", dataset=dataset, mode=FIRST, mode_is_default=mode_is_default, multi_turn_cases=multi_turn_cases
    )
    if recording_count:
        plan.sides["baseline"] = SidePlan(
            repetitions=1, conversations=recording_count, reused=0, to_replay=0, longer_recordings=multi_turn_cases
        )

    assert plan.requires_explicit_mode is expected


@pytest.mark.parametrize(("count", "expected"), [(0, "0%"), (1, "1%"), (134, "13%"), (999, "99%"), (1000, "100%")])
def test_a_partial_share_is_never_rounded_to_none_or_all(count, expected):
    assert format_share(count, 1000) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"code": {"file": "m.py", "function": "f", "files": {"m.py": ""}}},
        {"judge": {"prompt": "?", "range": [0, 1], "openai": {"base_url": "http://127.0.0.1/v1", "model": "m"}}},
        {"use": "regex", "options": {"pattern": "a"}},
    ],
)
def test_only_opting_in_changes_the_version_of_an_evaluator(fields):
    default, opted_out, opted_in = (
        RegisterEvaluator(name="n", score_incomplete=value, **fields).build_definition().compute_version()
        for value in (None, False, True)
    )

    assert default == opted_out != opted_in


def test_tool_calls_scores_incomplete_conversations_by_default():
    definitions = [
        RegisterEvaluator(name="n", use="tool_calls", score_incomplete=value).build_definition()
        for value in (None, False)
    ]

    assert [definition.score_incomplete for definition in definitions] == [True, False]
