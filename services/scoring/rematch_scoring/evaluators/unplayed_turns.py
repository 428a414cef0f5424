"""Counts the recorded turns that a replay did not reach, for Evaluators. No I/O."""

from rematch_contracts.models.conversations import Conversation, ReplayMode, TestCase


class EvaluatedConversation(Conversation):
    """A conversation as an Evaluator receives it."""

    unplayed_turns: int = 0
    """Recorded turns that the mode covers, after the last one of `turns`."""


def add_unplayed_turns(transcript: bytes, test_case: bytes, mode: ReplayMode) -> bytes:
    """Return `transcript` as an `EvaluatedConversation`. It is parsed only if it can be shorter than the recording."""
    if mode is ReplayMode.FIRST_USER_MESSAGE or (
        mode is ReplayMode.ALL_USER_MESSAGES and b'"ending"' not in transcript
    ):
        return transcript
    conversation = EvaluatedConversation.model_validate_json(transcript)
    recorded_turn_count = len(TestCase.model_validate_json(test_case).get_user_messages())
    conversation.unplayed_turns = max(0, recorded_turn_count - len(conversation.turns))
    return conversation.to_canonical_json()
