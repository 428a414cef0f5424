"""Transitions of the state state machine."""

import random

import pytest

from rematch_contracts.models.conversations import Message, ReplayMode, TestCase
from rematch_contracts.work import GuideAnswer
from rematch_replay.state_machine import ReplayState, ScriptOutcome, Step

ALL = ReplayMode.ALL_USER_MESSAGES


def build_tool_call_message(name="status"):
    return Message(role="assistant", tool_calls=[{"function": {"name": name, "arguments": "{}"}}])


def build_test_case(*results):
    turns = [
        [{"role": "user", "content": "?"}, build_tool_call_message(), {"role": "tool", "content": result}]
        for result in results
    ]
    return TestCase(id="a", messages=[message for turn in turns for message in turn])


def test_an_identical_tool_call_gets_the_result_recorded_in_its_turn():
    case = build_test_case("booked", "cancelled")
    state = ReplayState.from_test_case(case, "s")
    for message in (
        build_tool_call_message(),
        build_tool_call_message(),
        Message(role="assistant", content="ok"),
        build_tool_call_message(),
    ):
        state.record_reply(message, case, ALL)

    results = [[call.result for call in turn.tool_calls] for turn in state.conversation.turns]
    assert results == [["booked", "booked"], ["cancelled"]]


def test_a_model_that_loops_on_a_recorded_call_diverges():
    case = build_test_case("pending")
    state = ReplayState.from_test_case(case, "s")
    for _ in range(22):
        assert state.step is Step.CALL
        state.record_reply(build_tool_call_message(), case, ALL)

    assert state.step is Step.DONE
    assert state.conversation.ending == "diverged"


@pytest.mark.parametrize("seed", range(100))
def test_a_replay_terminates_and_cleans_up_each_setup_under_random_faults(seed):
    rng = random.Random(seed)
    case = TestCase(id="a", messages=[{"role": "user", "content": "?"}] * 3, setup="pass", cleanup="pass")
    mode = rng.choice(list(ReplayMode))
    state = ReplayState.from_test_case(case, "s")
    is_cleanup_pending = False
    while state.step is not Step.DONE:
        step, draw = state.step, rng.random()
        if step is Step.SETUP:
            assert not is_cleanup_pending
            is_cleanup_pending = state.needs_cleanup = True
        state.has_unconfirmed_request = step in (Step.SETUP, Step.CALL)
        if draw < 0.15:  # Another worker resumes after a crash.
            state = ReplayState.model_validate_json(state.to_canonical_json())
            state.recover_from_crash(has_side_effects=rng.random() < 0.3)
        elif draw < 0.2:
            state.cancel("Cancelled")
        elif step is Step.SETUP:
            state.record_setup(ScriptOutcome(error="no" if draw > 0.9 else None))
        elif step is Step.CALL:
            state.record_reply(
                build_tool_call_message("unknown") if draw > 0.9 else Message(role="assistant", content="ok"),
                case,
                mode,
            )
        elif step is Step.GUIDE:
            answer = GuideAnswer(id="g", decision="END" if draw > 0.8 else "APPROVE", text="t")
            state.record_guide_answer(answer, "go", max_follow_ups=2)
        elif step is Step.CLEANUP:
            is_cleanup_pending = False
            state.record_cleanup(ScriptOutcome())
        else:
            state = ReplayState.from_test_case(case, "fresh")

    assert not is_cleanup_pending
    assert state.error or all(turn.reply is not None for turn in state.conversation.turns)


@pytest.mark.parametrize(
    ("is_stateless", "decision", "expected_step"),
    [(True, "APPROVE", Step.CALL), (False, "APPROVE", Step.RESTART), (False, "END", Step.DONE)],
)
def test_a_suspended_replay_records_the_pending_guide_answer(is_stateless, decision, expected_step):
    case = build_test_case("booked")
    state = ReplayState.from_test_case(case, "s")
    state.record_reply(Message(role="assistant", content="ok"), case, ReplayMode.FIRST_USER_MESSAGE_AUTO_APPROVE)

    state.suspend(is_stateless)
    assert state.step is Step.GUIDE
    state.record_guide_answer(GuideAnswer(id="g", decision=decision, text="t", cost=0.5), "Go on.", max_follow_ups=3)

    assert state.step is expected_step
    assert state.build_restarted_state(case, "t").total_cost == 0.5


def test_an_answer_that_starts_with_a_mentioned_tag_is_recorded():
    case = build_test_case("booked")
    state = ReplayState.from_test_case(case, "s")

    state.record_reply(Message(role="assistant", content="<think> tags hold reasoning."), case, ALL)

    assert state.conversation.turns[0].reply == "<think> tags hold reasoning."
