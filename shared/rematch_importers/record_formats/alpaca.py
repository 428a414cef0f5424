"""Alpaca's instruction records, with the `system` and `history` that LLaMA-Factory adds."""

from rematch_contracts.models.reasoning import split_reasoning
from rematch_importers.json_values import JsonObject

NAME = "Alpaca"
FIELD_ROLES = {
    "instruction": "question",
    "input": "question",
    "output": "recorded reply and expected",
    "history": "earlier turns",
    "system": "system prompt",
    "expected": "expected",
    "id": "id",
    "tags": "tags",
}


def matches_record(record: JsonObject) -> bool:
    return "instruction" in record and "output" in record


def convert_record(record: JsonObject) -> JsonObject:
    instruction, input_text = record.pop("instruction", None), record.pop("input", None) or ""
    if not (isinstance(instruction, str) and isinstance(input_text, str) and (instruction + input_text).strip()):
        raise ValueError("instruction and input should be text, and not both empty")
    history = record.pop("history", None) or []
    if not isinstance(history, list) or not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise ValueError("history should be a list of [request, reply] pairs")
    expected = record.pop("output", None)
    last_request = "\n".join(filter(None, (instruction, input_text)))
    messages = []
    for request, reply in [*history, (last_request, expected)]:
        messages.append({"role": "user", "content": request})
        if isinstance(reply, str):
            messages.append({"role": "assistant", "content": reply})
    if isinstance(expected, str) and expected:
        expected = split_reasoning(expected).answer or None
    return {"expected": expected} | record | {"messages": messages}
