"""Field names and order are hashed into content hashes and versions, by which stored results are reused and erased."""

import json

import pytest

from rematch_contracts.base import compute_content_hash, compute_fingerprint
from rematch_contracts.models.conversations import Conversation, TestCase
from rematch_contracts.models.evaluators import EvaluatorDefinition

# Each mapping sets every hashed field to a value other than its default, in serialization order.
TURN_METADATA = {
    "documents": [{"id": "d1", "content": "text", "score": 0.5, "metadata": {"page": 1}}],
    "llm_calls": [
        {"model": "m", "input_tokens": 4, "output_tokens": 3, "cached_tokens": 2, "cache_write_tokens": 1, "cost": 0.5}
    ],
    "duration": 1.5,
    "trace_id": "t1",
}
TEST_CASE = {
    "id": "q1",
    "messages": [
        {"role": "user", "content": "question"},
        {
            "role": "assistant",
            "content": "answer",
            "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}],
            "tool_call_id": "c0",
        },
    ],
    "expected": "answer",
    "metadata": {"task_id": 1},
    "inputs": {"user": "u1"},
    "setup": "x = 1",
    "cleanup": "x = 2",
    "script_timeout": 5.0,
    "turn_facts": [TURN_METADATA],
}
CONVERSATION = {
    "session_id": "s1",
    "turns": [
        {
            **TURN_METADATA,
            "request": "question",
            "reply": "answer",
            "tool_calls": [{"id": "c1", "name": "find", "arguments": {"id": 1}, "result": "ok"}],
        }
    ],
    "ending": "capped",
    "ending_reason": "limit",
    "cut_off": True,
    "setup_log": "setup",
    "cleanup_log": "cleanup",
}
CODE_DEFINITION = {
    "code": {
        "file": "metrics.py",
        "function": "score",
        "files": {"metrics.py": "def score(): ..."},
        "roots": ["src"],
        "options": {"limit": 1},
        "env": ["TOKEN"],
        "timeout": 5.0,
    },
    "per": "turn",
    "depends_on": "v2",
}


@pytest.mark.parametrize(
    ("model_class", "fields"),
    [(TestCase, TEST_CASE), (Conversation, CONVERSATION), (EvaluatorDefinition, CODE_DEFINITION)],
)
def test_canonical_json_is_stable(model_class, fields):
    expected = json.dumps(fields, separators=(",", ":")).encode()
    assert model_class.model_validate(fields).to_canonical_json() == expected


def test_canonical_json_of_a_test_case_omits_defaults_tags_and_source():
    test_case = TestCase(id="q1", messages=[{"role": "user", "content": "?"}], tags=["a"], source={"origin": "otlp"})
    assert test_case.to_canonical_json() == b'{"id":"q1","messages":[{"role":"user","content":"?"}]}'


def test_hash_functions_are_stable():
    assert compute_content_hash(b"content") == "ed7002b439e9ac845f22357d822bac14"
    assert compute_fingerprint({"b": 1, "a": "é"}, None) == "85d6164960a2a62e507e"


def test_code_version_and_concurrency_key_are_stable():
    definition = EvaluatorDefinition.model_validate(CODE_DEFINITION)
    assert definition.compute_version() == "e13a477df2fa024c2643"
    assert definition.compute_concurrency_key() == "code-0499b2d2c73b2491f5c2"
