"""The ready-made Evaluators that compare an answer's text."""

import json
import random

import pytest

from tests.support.random_values import generate_json, generate_text


@pytest.mark.parametrize(
    ("answer", "expected", "options", "expected_score"),
    [
        ("Paris", None, {}, None),
        (" Paris\n", "Paris ", {}, 1),
        ("Paris.", "Paris", {}, 0),
        ("paris", "Paris", {}, 0),
        ("STRASSE", "Straße", {"ignore_case": True}, 1),
        ("cafe\u0301", "caf\u00e9", {}, 1),
        ("", "", {}, 1),
        ("", "Paris", {}, 0),
        ("0", 0, {}, 1),
        ("4.0", 4, {}, 1),
        ("4.0", "4", {}, 1),
        ("4.0", "4", {"literal": True}, 0),
        ("0.10", 0.1, {}, 1),
        ("1,000", 1000, {}, 1),
        ("1,5", 15, {}, 0),
        ("0,100", 100, {}, 0),
        ("-1e3", -1000, {}, 1),
        ("1e99999999999999999999", 1, {}, 0),
        ("9007199254740993", 9007199254740992, {}, 0),
        ("It is 4", 4, {}, 0),
        ("False", False, {}, 1),
        ("1", True, {}, 0),
        ("true", 1, {}, 0),
        ("NYC", ["New York", "NYC"], {}, 1),
        ("4", ["four", 4], {}, 1),
        ("LA", ["New York", "NYC"], {}, 0),
        ("[1, 2]", [1, 2], {}, 1),
        ("[2, 1]", [1, 2], {}, 0),
        ("1", [[1, 2]], {}, 0),
        ("[1,2]", [[1, 2]], {}, 1),
        ("[]", [], {}, 1),
        ('{"b": [1.0], "a": null}', {"a": None, "b": [1]}, {}, 1),
        ('```json\n{"a": 1}\n```', {"a": 1}, {}, 1),
        ('{"a": true}', {"a": 1}, {}, 0),
        ('{"a": "X"}', {"a": "x"}, {"ignore_case": True}, 1),
        ('{"a": 1', {"a": 1}, {}, 0),
    ],
)
def test_exact_match(score_answer, answer, expected, options, expected_score):
    assert score_answer("exact_match", answer, expected, **options) == expected_score


@pytest.mark.parametrize(
    ("answer", "expected", "options", "expected_score"),
    [
        ("It is Paris.", None, {}, None),
        ("It is Paris.", "", {}, None),
        ("It is Paris.", [], {}, None),
        ("It is Paris.", "Paris", {}, 1),
        ("It is Paris.", "paris", {}, 0),
        ("It is Paris.", "paris", {"ignore_case": True}, 1),
        ("It is Paris.", None, {"text": "is"}, 1),
        ("It is Paris.", "Paris", {"text": "Rome"}, 0),
        ("It is Paris.", ["Rome", "Paris"], {}, 1),
        ("It is Paris.", ["Rome", ""], {}, 0),
        ("It is Paris.", ["Rome", "Paris"], {"require": "all"}, 0),
        ("Paris, 2", None, {"text": [2, "Paris"], "require": "all"}, 1),
        ("It is 0.", 0, {}, 1),
        ("$1,200.50 in all", 1200.5, {}, 1),
        ("3-4 days", 4, {}, 1),
        ("1,2,3", 2, {}, 1),
        ("4kg", 4, {}, 1),
        ("答案是4。", 4, {}, 1),
        ("It is −4", -4, {}, 1),
        ("42, 14, 4.5, 0.4, .4, -4, A4, 4,000 or 4.0.1", 4, {}, 0),
        ("That is True.", True, {}, 1),
        ("That is untrue.", True, {}, 0),
        ('Here: {\n "a":1\n}', {"a": 1}, {}, 1),
        ('Here: {"a": 12}', {"a": 1}, {}, 0),
    ],
)
def test_contains(score_answer, answer, expected, options, expected_score):
    assert score_answer("contains", answer, expected, **options) == expected_score


@pytest.mark.parametrize(
    ("answer", "options", "expected_score"),
    [
        ("Order 66.", {"pattern": r"\d+"}, 1),
        ("No order.", {"pattern": r"\d+"}, 0),
        ("Order 66.", {"pattern": r"\d+", "full_match": True}, 0),
        ("66\n", {"pattern": r"\d+", "full_match": True}, 1),
        ("YES", {"pattern": "yes"}, 0),
        ("YES", {"pattern": "yes", "ignore_case": True}, 1),
        ("a\nb", {"pattern": "(?m)^b"}, 1),
        ("", {"pattern": "^$"}, 1),
    ],
)
def test_regex(score_answer, answer, options, expected_score):
    assert score_answer("regex", answer, **options) == expected_score


@pytest.mark.parametrize(
    ("answer", "expected", "options", "expected_score"),
    [
        ("the cat", None, {}, None),
        ("the cat", [], {}, None),
        ("The cat, sat!", "the cat sat", {}, 1),
        ("The cat", "the cat", {"ignore_case": False}, 1 / 2),
        ("the cat sat", "the cat ran off", {}, 4 / 7),
        ("cat cat cat", "cat", {}, 1 / 2),
        ("dog", "cat", {}, 0),
        ("", "cat", {}, 0),
        ("", "", {}, 1),
        ("👍", "👎", {}, 0),
        ("man bites dog", "dog bites man", {}, 1),
        ("man bites dog", "dog bites man", {"ngram": 2}, 0),
        ("a b c", "a b d", {"ngram": 2}, 1 / 2),
        ("Paris", "Paris", {"ngram": 2}, 1),
        ("a", "a b c", {"ngram": 3}, 0),
        ("New York", ["NYC", "New York City"], {}, 4 / 5),
        ("4", 4.0, {}, 1),
        ('{"a":"é"}', {"a": "é"}, {}, 1),
        ("我爱北京", "我爱上海", {}, 1 / 2),
        ("किताब", "कातिब", {}, 0),
    ],
)
def test_text_similarity(score_answer, answer, expected, options, expected_score):
    assert score_answer("text_similarity", answer, expected, **options) == pytest.approx(expected_score)


def test_the_expected_answer_scores_one_and_any_other_answer_is_in_range(score_answer):
    rng = random.Random(1)
    for _ in range(200):
        expected = generate_json(rng)
        answer = expected if isinstance(expected, str) else json.dumps(expected, ensure_ascii=False)
        for use in ("exact_match", "contains", "text_similarity"):
            if expected != "":
                assert score_answer(use, answer, [expected]) == 1, (use, expected)
            assert 0 <= (score_answer(use, generate_text(rng), expected) or 0) <= 1
            assert score_answer(use, answer) is None


def test_text_similarity_is_symmetric(score_answer):
    rng = random.Random(2)
    for _ in range(200):
        first_text, second_text = generate_text(rng), generate_text(rng)
        assert score_answer("text_similarity", first_text, second_text) == score_answer(
            "text_similarity", second_text, first_text
        )


@pytest.mark.parametrize("unit", ["a b ", "1", "1,000", "1.", "[", "`", " "])
def test_a_megabyte_of_answer_is_scored(score_answer, unit):
    """A quadratic algorithm would exceed the suite's timeout."""
    answer = unit * (2**20 // len(unit)) + "x"
    assert score_answer("exact_match", answer, [7, {"a": 1}]) == score_answer("contains", answer, [7, {"a": 1}]) == 0
    assert score_answer("json_schema", answer, schema={}) == 0
    assert score_answer("text_similarity", answer, answer, ngram=2) == 1
