"""The ready-made Evaluator `assertions`."""

import random
from functools import cache

import pytest

from rematch_contracts.models.assertion_types import SUPPORTED_TYPES

PASSING, FAILING = {"type": "contains", "value": "a"}, {"type": "contains", "value": "z"}
UNSUPPORTED = {"type": "llm-rubric", "value": "Is kind"}
EXAMPLES = [
    ("equals", "Paris", "Paris", "Paris."),
    ("equals", 5.0, "5", "25"),
    ("equals", {"a": 1}, '{ "a": 1.0 }', '{"a": true}'),
    ("contains", 0, "It is 0", "It is 1"),
    ("contains", "a, b", "a, b", "a b"),
    ("icontains", "PARIS", "in Paris", "in Rome"),
    ("contains-any", ["x", 2], "2", "X"),
    ("contains-any", 'x, "y, z",', "y, z", "y"),
    ("icontains-any", "X,Y", "y", "z"),
    ("contains-all", "a, b", "b a", "a"),
    ("icontains-all", ["A", "B"], "b a", "a"),
    ("starts-with", "Yes", "Yes, it is", "No. Yes"),
    ("regex", r"(?<year>\d{4})(?<!0)", "in 2024", "in 2020"),
    ("is-json", None, "[1]", "NaN"),
    ("is-json", {"required": ["a"]}, '{"a": 1}', '{"b": 1}'),
    ("is-json", "required: [a]", '{"a": 1}', 'So: {"a": 1}'),
    ("contains-json", None, 'So: [{"a": 1}].', "See [1] and {a}."),
    ("contains-json", '{"type": "array", "minItems": 2}', "See [1] and [1, 2].", "See [1]."),
    ("contains-json", {"type": "object", "required": ["a"]}, '{} {"a": 1}', '{"b": {"a": 1}}'),
    ("levenshtein", "kitten", "sitting", "a different text"),
    ("word-count", "2", " a\nb ", "a"),
    ("word-count", {"min": 2}, "a b c", "a"),
]


@pytest.fixture
def score_assertions(run_evaluator):
    def score_assertions(answer, assertions, threshold=None, **options):
        metadata = {"assertions": assertions, "threshold": threshold}
        values, _ = run_evaluator("assertions", options, answer, metadata=metadata)
        return values.get("value")

    return score_assertions


def test_each_supported_type_passes_fails_and_can_be_negated(score_assertions):
    assert {example[0] for example in EXAMPLES} == SUPPORTED_TYPES.keys()
    for name, value, passing_answer, failing_answer in EXAMPLES:
        assertion, negated = {"type": name, "value": value}, {"type": f"not-{name}", "value": value}
        assert score_assertions(passing_answer, [assertion]) == 1, assertion
        assert score_assertions(failing_answer, [assertion]) == 0, assertion
        assert score_assertions(passing_answer, [negated]) == 0, negated
        assert score_assertions(failing_answer, [negated]) == 1, negated


def test_a_test_case_without_assertions_is_not_applicable(score_assertions):
    assert score_assertions("a", None) is None
    assert score_assertions("a", []) is None


def test_weights_and_the_threshold_decide(score_assertions):
    assert score_assertions("a", [PASSING, FAILING]) == 0
    assert score_assertions("a", [PASSING, FAILING | {"weight": 0}]) == 1
    assert score_assertions("a", [PASSING, FAILING], threshold="0.5") == 1
    assert score_assertions("a", [PASSING, FAILING | {"weight": 2}], threshold=0.5) == 0


def test_the_rationale_names_the_failed_assertions(run_evaluator):
    metadata = {"assertions": [PASSING, FAILING | {"metric": "Tone"}]}
    _, rationales = run_evaluator("assertions", {}, "a", metadata=metadata)
    assert rationales == {"value": 'Failed: contains "z" (Tone)'}


def test_an_unsupported_assertion_never_passes(score_assertions):
    for unsupported in (UNSUPPORTED, PASSING | {"transform": "output.a"}, {"type": "not-contains", "value": "{{x}}"}):
        with pytest.raises(RuntimeError, match=f"cannot run the assertion {unsupported['type']}"):
            score_assertions("a", [PASSING, unsupported])
    with pytest.raises(RuntimeError, match="llm-rubric"):
        score_assertions("a", [FAILING, UNSUPPORTED], threshold=0.5)
    with pytest.raises(RuntimeError, match="llm-rubric"):
        score_assertions("a", [FAILING, UNSUPPORTED])
    assert score_assertions("a", [FAILING, UNSUPPORTED], skip_unsupported=True) == 0
    assert score_assertions("a", [PASSING, UNSUPPORTED], skip_unsupported=True) == 1
    assert score_assertions("a", [UNSUPPORTED], skip_unsupported=True) is None


def test_malformed_assertions_are_errors(score_assertions):
    for assertions in (
        "contains: a",
        [{"value": "a"}],
        [{"type": "not-contains"}],
        [{"type": "contains-all", "value": ","}],
        [{"type": "not-contains", "value": ["a"]}],
        [{"type": "not-regex", "value": "("}],
        [{"type": "not-is-json", "value": {"$ref": "other.json"}}],
        [{"type": "word-count", "value": {"minimum": 1}}],
        [PASSING | {"weight": -1}],
    ):
        with pytest.raises(RuntimeError):
            score_assertions("a", assertions)


def test_levenshtein_agrees_with_the_recursive_definition(score_assertions):
    @cache
    def compute_distance(source, target):
        if not (source and target):
            return len(source + target)
        return min(
            compute_distance(source[1:], target) + 1,
            compute_distance(source, target[1:]) + 1,
            compute_distance(source[1:], target[1:]) + int(source[0] != target[0]),
        )

    rng = random.Random(3)
    for _ in range(200):
        answer, value = ("".join(rng.choices("abc", k=rng.randint(minimum, 7))) for minimum in (0, 1))
        assertion = {"type": "levenshtein", "value": value, "threshold": rng.randrange(5)}
        assert score_assertions(answer, [assertion]) == (compute_distance(answer, value) <= assertion["threshold"])
