"""Distinguishes a replay that ends where its recording ends from one that diverges. No I/O."""

from rematch_contracts.models.conversations import Conversation, Message, ReplayMode, TestCase, ToolCall


def has_reached_recording_end(conversation: Conversation, case: TestCase, mode: ReplayMode) -> bool:
    """Return True if the recording ends in tool calls, and `conversation` has progressed as far.

    The last turn of `conversation` has a tool call without a result, so the replay cannot continue.
    """
    recorded_turns = case.get_recording(mode).turns
    last_message = _get_last_assistant_message(case, len(recorded_turns))
    if not (last_message and last_message.tool_calls):
        return False
    # The guide's approvals do not correspond to recorded turns, so that mode has no turn index to compare.
    is_last_turn = len(conversation.turns) >= len(recorded_turns)
    if not is_last_turn and mode is not ReplayMode.FIRST_USER_MESSAGE_AUTO_APPROVE:
        return False
    calls, recorded_calls = conversation.turns[-1].tool_calls, recorded_turns[-1].tool_calls
    if is_last_turn and _count_results(calls) >= _count_results(recorded_calls):
        return True
    final_calls = [(call.name, call.arguments or {}) for call in recorded_calls[-len(last_message.tool_calls) :]]
    return all((call.name, call.arguments or {}) in final_calls for call in calls if call.result is None)


def _get_last_assistant_message(case: TestCase, turn_number: int) -> Message | None:
    """Return the last assistant message of the turn `turn_number`, counted from 1, or None if it has none."""
    last_message, user_message_count = None, 0
    for message in case.messages:
        if message.role == "user":
            user_message_count += 1
        elif message.role == "assistant" and user_message_count == turn_number:
            last_message = message
    return last_message


def _count_results(calls: list[ToolCall]) -> int:
    return sum(call.result is not None for call in calls)
