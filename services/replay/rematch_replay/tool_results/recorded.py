"""Matches a replayed tool call to a result in the recording. No I/O."""

from typing import NamedTuple

from rematch_contracts.models.conversations import TestCase, ToolCall


class RecordedCall(NamedTuple):
    turn_index: int
    call: ToolCall


def list_recorded_calls(case: TestCase) -> list[RecordedCall]:
    turns = case.get_recording().turns
    return [RecordedCall(turn_index, call) for turn_index, turn in enumerate(turns) for call in turn.tool_calls]


def find_recorded_call_index(
    call: ToolCall, turn_index: int, recorded_calls: list[RecordedCall], used_indexes: list[int]
) -> int | None:
    """Return the index in `recorded_calls` of the call whose result answers `call`, or None if there is none.

    Identical calls can have different results, such as before and after a write, so their order is preserved. The
    preference is: the first unused match in this turn, the latest match up to this turn, a match in a later turn.
    """
    matches = [
        index
        for index, (_, other) in enumerate(recorded_calls)
        if (other.name, other.arguments or {}) == (call.name, call.arguments or {}) and other.result is not None
    ]
    if not matches:
        return None
    unused_matches = [index for index in matches if index not in used_indexes]
    for index in unused_matches:
        if recorded_calls[index].turn_index == turn_index:
            return index
    for index in reversed(matches):
        if recorded_calls[index].turn_index <= turn_index:
            return index
    return (unused_matches or matches)[0]
