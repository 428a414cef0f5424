"""Assign roles to the columns of a table, or to the fields of a flat record, by their names."""

import re
from collections.abc import Iterable
from functools import lru_cache

HeaderTiers = tuple[tuple[str, ...], ...]
"""Groups of headers in descending priority. Two matches within one tier are ambiguous."""

COLUMN_OPTIONS = ("question_column", "answer_column", "reply_column")
WRAPPER_KEYS = ("inputs", "outputs", "item")
"""The objects that hold a record's fields in LangSmith's datasets and in OpenAI's evals."""

QUESTION_HEADERS: HeaderTiers = (
    ("question", "questions"),
    ("query", "prompt", "user_input", "user_message", "instruction"),
    ("input",),
    ("user_query", "user_prompt", "user_question", "problem", "turns", "messages"),
)
EXPECTED_HEADERS: HeaderTiers = (
    ("expected", "expected_answer", "expected_output", "expected_response", "ideal", "ground_truth"),
    ("true_answer", "true_answers", "correct_answer", "reference_answer", "best_answer"),
    ("ground_truths", "ground_truth_answer", "expected_answers", "expected_result", "expected_reply"),
    ("ideal_answer", "gold_answer", "golden_answer", "reference_output", "reference_answers"),
)
"""Headers that have no other meaning."""
REFERENCE_HEADERS = ("reference", "target")
"""These can also mean a citation or a destination."""
OUTPUT_HEADERS: HeaderTiers = (("answer", "answers"), ("response", "output", "completion"))
"""These hold the expected answer, unless another column does. Then they hold the recorded reply."""
ANSWER_HEADERS: HeaderTiers = (*EXPECTED_HEADERS, REFERENCE_HEADERS, *OUTPUT_HEADERS)
REPLY_HEADERS: HeaderTiers = (
    ("actual_output", "actual_answer", "actual_response", "actual_reply", "actual"),
    ("generated_answer", "generated_output", "generated_response", "model_output", "model_response", "prediction"),
    ("reply",),
)
SYSTEM_HEADERS: HeaderTiers = (("system_prompt", "system_message", "system_instruction"), ("system",))

_SEPARATORS = re.compile(r"[\s_-]+")
_UNUSED_FIELD_HINTS = (
    (r"expected(tools|toolcalls)|referencetoolcalls|toolscalled|toolcalls", "not as tool calls"),
    (r"expec?t.*|groundtruth.*|ideal(answer)?|gold(en)?(answer)?|(true|correct|reference|best)answers?", "expected"),
    (r"(actual|generated|model|bot|assistant|recorded)(output|answer|response|reply)|actual|prediction", "reply"),
    (r"reply|responses?|outputs?|completion|answer", "reply"),
    (
        r"system(prompt|message|instructions?)?|instructions?",
        "not as a system prompt. To send it, call it system_prompt",
    ),
    (
        r"choices|options|(chat|conversation)?history|messages|conversations?|context|passage",
        "and is not part of the question",
    ),
    (r"setup|cleanup", "and is not run. A record with scripts needs messages"),
)
_UNUSED_EXPECTED = re.compile(r"references?|target|answers?|label|solution|chosen")
_OPTION_HINTS = {
    "expected": "not as expected. To use it, set the option answer_column",
    "reply": "not as the recorded reply. To use it, set the option reply_column",
}


def normalize_header(cell: str) -> str:
    return "_".join(cell.lower().split())


@lru_cache(maxsize=4096)
def get_match_key(header: str) -> str:
    """Return the form in which `Expected output`, `expected-output` and `outputs.expectedOutput` are equal."""
    wrapper, _, name = header.partition(".")
    return _SEPARATORS.sub("", name if name and wrapper in WRAPPER_KEYS else header).lower()


def find_columns(headers: Iterable[str], explicit_header: str | None, default_tiers: HeaderTiers) -> list[str]:
    """Return the `headers` equal to `explicit_header` if it is set, otherwise those in the first tier that matches."""
    if explicit_header:
        return [header for header in headers if normalize_header(header) == normalize_header(explicit_header)]
    tier_indexes = _index_tiers(default_tiers)
    matches = {header: tier_indexes[key] for header in headers if (key := get_match_key(header)) in tier_indexes}
    best_index = min(matches.values(), default=0)
    return [header for header, index in matches.items() if index == best_index]


def select_column(
    headers: list[str], explicit_header: str | None, default_tiers: HeaderTiers, option_name: str
) -> str | None:
    """Return the matching header or None. Raise ValueError if several match, or if `explicit_header` is absent."""
    matches = find_columns(headers, explicit_header, default_tiers)
    if len(matches) > 1:
        raise ValueError(f"the columns {matches[0]} and {matches[1]} both match. Set the option {option_name} to one")
    if explicit_header and not matches:
        available_headers = ", ".join(filter(None, headers[:50]))
        raise ValueError(f"{option_name}: no column is called {explicit_header}. The columns are: {available_headers}")
    return matches[0] if matches else None


def find_unique_column(headers: Iterable[str], tiers: HeaderTiers) -> str | None:
    """Return the matching header, or None if there is none or several."""
    matches = find_columns(headers, None, tiers)
    return matches[0] if len(matches) == 1 else None


@lru_cache(maxsize=4096)
def format_unused_field_warning(header: str, *, has_expected: bool) -> str | None:
    """Return a warning if `header` became metadata although its name suggests that it affects a score."""
    key = get_match_key(header)
    hint = next((hint for pattern, hint in _UNUSED_FIELD_HINTS if re.fullmatch(pattern, key)), None)
    if not has_expected and _UNUSED_EXPECTED.fullmatch(key):
        hint = "expected"
    return hint and f"{header[:200]} is stored as metadata, {_OPTION_HINTS.get(hint, hint)}."


@lru_cache
def _index_tiers(tiers: HeaderTiers) -> dict[str, int]:
    return {get_match_key(header): index for index, tier in enumerate(tiers) for header in tier}
