"""Compares the tool calls with those of the recording."""

import json
from collections import Counter
from typing import Any

from rematch_contracts.ready_made._json_values import freeze_json, parse_json

Call = tuple[str, Any]
"""A tool's name and its arguments."""
SCORE_INCOMPLETE = True
_MAX_LISTED_CALLS = 5


def evaluate(
    conversation: Any,
    case: Any,
    *,
    ordered: bool = False,
    ignore_tools: list[str] | None = None,
    ignore_arguments: list[str] | None = None,
) -> dict[str, Any] | None:
    # The calls of unplayed turns count as missed.
    recorded_turns = _group_recorded_calls(case.messages, len(conversation.turns) + conversation.unplayed_turns)
    if not recorded_turns:
        return None

    def normalize_calls(calls: list[Call]) -> list[Call]:
        return [
            (name, _normalize_arguments(arguments, ignore_arguments or []))
            for name, arguments in calls
            if name not in (ignore_tools or ())
        ]

    def are_equal(actual_items: list[Any], recorded_items: list[Any]) -> bool:
        container = list if ordered else Counter
        return container(map(freeze_json, actual_items)) == container(map(freeze_json, recorded_items))

    # A recorded turn without a reply has no expected calls, so it is excluded. Turns after the recording are not.
    request_count = sum(message["role"] == "user" for message in case.messages)
    turns = [turn for index, turn in enumerate(conversation.turns) if index in recorded_turns or index >= request_count]
    actual_calls = normalize_calls([(call.name, call.arguments) for turn in turns for call in turn.tool_calls])
    recorded_calls = normalize_calls([call for calls in recorded_turns.values() for call in calls])
    missing_calls = _subtract_calls(recorded_calls, actual_calls)
    extra_calls = _subtract_calls(actual_calls, recorded_calls)
    differences = {"Missing": missing_calls, "Extra": extra_calls}
    rationale = ". ".join(f"{title}: {_format_calls(calls)}" for title, calls in differences.items() if calls)
    mismatch = False, rationale or "The same calls, in another order"
    return {
        "match": True if are_equal(actual_calls, recorded_calls) else mismatch,
        "names": are_equal([name for name, _ in actual_calls], [name for name, _ in recorded_calls]),
        "recall": (len(recorded_calls) - len(missing_calls)) / len(recorded_calls) if recorded_calls else None,
        "precision": (len(actual_calls) - len(extra_calls)) / len(actual_calls) if actual_calls else None,
    }


def _group_recorded_calls(messages: list[dict[str, Any]], turn_count: int) -> dict[int, list[Call]]:
    """Return the calls of each answered turn among the first `turn_count`, by turn index."""
    calls_by_turn: dict[int, list[Call]] = {}
    turn_index = -1
    for message in messages:
        if message["role"] == "user":
            turn_index += 1
        elif message["role"] == "assistant" and 0 <= turn_index < turn_count:
            functions = [call["function"] for call in message.get("tool_calls") or ()]
            calls_by_turn.setdefault(turn_index, []).extend(
                (function["name"], _parse_arguments(function.get("arguments"))) for function in functions
            )
    return calls_by_turn


def _parse_arguments(arguments: Any) -> Any:
    try:
        return parse_json(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return arguments  # Invalid JSON is compared as text.


def _normalize_arguments(arguments: Any, ignored_names: list[str]) -> Any:
    if isinstance(arguments, dict):
        return {name: value for name, value in arguments.items() if name not in ignored_names}
    return {} if arguments in (None, "") else arguments  # Providers encode "no arguments" differently.


def _subtract_calls(calls: list[Call], other_calls: list[Call]) -> list[Call]:
    """Return the multiset difference, in the order of `calls`."""
    remaining_counts = Counter(map(freeze_json, other_calls))
    unmatched_calls = []
    for call in calls:
        frozen_call = freeze_json(call)
        remaining_counts[frozen_call] -= 1
        if remaining_counts[frozen_call] < 0:
            unmatched_calls.append(call)
    return unmatched_calls


def _format_calls(calls: list[Call]) -> str:
    text = ", ".join(
        f"{name}({json.dumps(arguments, ensure_ascii=False):.200})" for name, arguments in calls[:_MAX_LISTED_CALLS]
    )
    omitted_count = len(calls) - _MAX_LISTED_CALLS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text
