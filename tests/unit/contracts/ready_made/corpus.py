"""Fixed inputs, whose results identify a ready-made Evaluator's behaviour. Editing them changes the digests."""

import inspect
import json
import random
from types import SimpleNamespace

from rematch_contracts.base import compute_fingerprint

_TEXTS = [
    *("", "Paris", " paris\n", "It is Paris.", "It's free", "It\u2019s free", "10 km", "10\u202fkm", "cafe\u0301"),
    *("café", "5", "25", "-5", "5.0", "007", "7", "1,200", "1200", "$1,200.00", "20%", "120%", "9:30", "19:30"),
    *("TRUE", "true", "NaN", '{"a": 1}', '```json\n{"a": true}\n```', "[1, 1]", "[1, true]", "a b c", "c b a", "北京"),
]
_EXPECTED_VALUES = [*_TEXTS, None, 5, 7, 1200.0, True, [], ["a", "Paris"], [1, 1], {"a": 1}]
_ARGUMENTS = [None, "", {}, {"city": "Paris"}, {"city": "Rome", "day": 1}, {"city": "Rome", "day": True}, "{"]
_ASSERTION_TYPES = [
    *("equals", "not-equals", "contains", "icontains", "contains-any", "icontains-all", "starts-with", "regex"),
    *("is-json", "contains-json", "levenshtein", "word-count", "llm-rubric"),
]
OPTIONS = {
    "assertions": [{}, {"skip_unsupported": True}],
    "contains": [{}, {"ignore_case": True, "require": "all"}, {"text": ["5", 7]}, {"literal": True}],
    "exact_match": [{}, {"ignore_case": True}, {"literal": True}],
    "json_schema": [{"schema": {"uniqueItems": True, "required": ["a"]}}, {"schema": {}, "allow_fence": False}],
    "regex": [{"pattern": r"\d\d|Paris"}, {"pattern": "PARIS", "full_match": True, "ignore_case": True}],
    "retrieval": [{"relevant": "metadata.sources"}, {"relevant": "metadata.sources", "k": 2}, {"by": "text"}],
    "text_similarity": [{}, {"ngram": 2, "ignore_case": False}],
    "tool_calls": [{}, {"ordered": True}, {"ignore_tools": ["a"], "ignore_arguments": ["day"]}],
}


def _choose_items(rng, items, max_count):
    """Use only `random()`, whose sequence is the same in every Python version."""
    return [items[int(rng.random() * len(items))] for _ in range(int(rng.random() * (max_count + 1)))]


def _build_input(rng, answer, expected):
    calls = [SimpleNamespace(name=name, arguments=arguments) for name in "ab" for arguments in _ARGUMENTS]
    documents = [SimpleNamespace(id=text[:1], content=text) for text in ("a b c", "c b a", "Paris", "It is\nParis.")]
    conversation = SimpleNamespace(
        answer=answer,
        turns=[SimpleNamespace(tool_calls=_choose_items(rng, calls, 2))],
        documents=_choose_items(rng, documents, 4),
        unplayed_turns=int(rng.random() * 2),
    )
    messages = []
    for _ in range(2):
        recorded_calls = [
            {"function": {"name": call.name, "arguments": json.dumps(call.arguments)}}
            for call in _choose_items(rng, calls, 2)
        ]
        messages += [{"role": "user"}, {"role": "assistant", "tool_calls": recorded_calls}]
    metadata = {
        "sources": _choose_items(rng, "acPx", 3),
        "assertions": [
            {"type": name, "value": None if name.endswith("json") else expected}
            for name in _choose_items(rng, _ASSERTION_TYPES, 2)
        ],
        "threshold": 0.5 if rng.random() < 0.2 else None,
    }
    return conversation, SimpleNamespace(expected=expected, messages=messages, metadata=metadata)


def _extract_values(result):
    """Drop rationales, which quote library messages."""
    if isinstance(result, dict):
        return {key: _extract_values(value) for key, value in result.items()}
    return result[0] if isinstance(result, tuple) else result


def compute_result_digest(name, source):
    namespace = {"__name__": __name__}
    exec(source, namespace)
    evaluate = namespace["evaluate"]
    parameter_names = inspect.signature(evaluate).parameters.keys()
    option_sets = [options for options in OPTIONS[name] if options.keys() <= parameter_names]
    rng = random.Random(0)
    results = []
    for answer in _TEXTS:
        for expected in _EXPECTED_VALUES:
            conversation, case = _build_input(rng, answer, expected)
            for options in option_sets:
                try:
                    results.append(_extract_values(evaluate(conversation, case, **options)))
                except ValueError:
                    results.append("error")
    return compute_fingerprint(results)
