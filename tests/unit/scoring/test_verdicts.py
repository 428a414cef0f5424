"""Parsing a judge's verdict."""

import json
import random

import pytest

from rematch_contracts.models.evaluators import Judge
from rematch_providers.json_extraction import extract_json_objects
from rematch_scoring.evaluators.verdicts import InvalidVerdictError, parse_verdict
from tests.support.random_values import generate_text

ENDPOINT = {"openai": {"base_url": "http://127.0.0.1:8001/v1", "model": "judge"}}
SCORES = Judge(prompt="?", range=(1, 5), **ENDPOINT)
LABELS = Judge(prompt="?", labels=["pass", "fail"], **ENDPOINT)


def parse_value(judge, reply, answer="", **options):
    return parse_verdict(judge, reply, {"turns": [{"user": "?", "assistant": answer}]}, **options).value


@pytest.mark.parametrize(
    "reply",
    [
        '{"rationale": "ok", "score": "4"}',
        '{"score": "4/5"}',
        '{"Score": "4 out of 5"}',
        '{"score": 4.0} so {"score": "4"}',
        '```json\n{"score": 4,}\n```',
        "{'rationale': 'ok', 'score': 4}",
        '{"rationale": "It says "hi".", "score": 4}',
        '{"rationale": "Score: 3 would be harsh", "score": 4}',
        "Score: 4",
        "It has 2 faults.\n\n**Final score:** 4/5",
        "Rating: [[4]]",
        "The score is 4.",
        "It has 2 faults. Therefore, my final score is **4**.",
        "The score is 4 out of 5. It is right.",
        '{"score": "4 (good)"}',
        '{"score": "4 (out of 5)"}',
        "Score: 4/5 (very good)",
        "Score: 4. It is right.",
        "Score: 4\nRationale: it has 2 faults.",
        "<score>4</score>",
        "4",
        "**4**\n\nIt is right.",
        '<think>{"score": 2} Score: 1</think>Score: 4',
        'Draft: {"score": 2}</think>{"score": 4}',
        4,
        {"reasoning": '{"score": 2}', "result": '<think>{"score": 1}</think>{"score": 4}'},
    ],
)
def test_a_score_with_one_reading_is_accepted(reply):
    assert parse_value(SCORES, reply) == 4


@pytest.mark.parametrize(
    "reply",
    [
        "",
        '{"score": "4/10"}',
        '{"score": "3-4"}',
        '{"score": true}',
        '{"score": ""}',
        '{"score": [4]}',
        '{"score": 6}',
        '{"score": 2, "score": 4}',
        '{"score": 2, "Score": 4}',
        '{"score": 2} No: {"rationale": "It says "hi".", "score": 4}',
        '{"rationale": "cut", "score": 1',
        "Score: 3 or 4",
        "The score is not a 4.",
        "The score is 4 or 5.",
        "The score is 4 (out of 10).",
        "The score is 4 if it cites a source.",
        "I doubt that the score is 4.",
        "The accuracy score is 4.",
        "The score is 4.\nNo, make it 2.",
        "The score is 2. The score is 4.",
        '{"score": "not a 4"}',
        '{"score": "4 (out of 10)"}',
        '{"score": "4 (out of ten)"}',
        '{"score": "4 (or 5)"}',
        '{"score": "4 (not applicable)"}',
        "Score: 3\nScore: 4",
        "Score: 3. Actually 4.",
        "Score: 4,5",
        "Score:\n1. Accuracy is fine.",
        "Score: 4\n\nOn reflection, it is a 2.",
        "Accuracy score: 4",
        "It does not deserve a score: 5",
        "It has 4 faults.",
        "1. It is wrong.",
        "4\nor rather 3",
        '<think>{"score": 4}</think>',
        '<think>{"score": 4}',
        {"thinking": '{"score": 4}'},
        {"output": "<think>\nScore: 4\n</think>"},
        {"reasoning": {"score": 4}},
    ],
)
def test_no_score_is_guessed(reply):
    with pytest.raises(InvalidVerdictError):
        parse_value(SCORES, reply)


@pytest.mark.parametrize(
    "reply",
    [
        '{"Rationale": "ok", "Label": "pass"}',
        r'{"rationale": "It gives \(x\) and \underline{y}.", "label": "pass"}',
        '{"verdict": "PASS"}',
        "Pass",
        "**PASS**.",
        "Pass - it is right.",
        "It could fail, but no.\nVerdict: pass",
        '<think>First: {"label": "fail"}. Reply as {"label": "..."}</think>\n{"label": "pass"}',
    ],
)
def test_a_label_with_one_reading_is_accepted(reply):
    assert parse_value(LABELS, reply) == "pass"


@pytest.mark.parametrize(
    "reply",
    [
        "It does not pass",
        "Pass or fail",
        "Pass. No, fail.",
        "Pass\nActually it should fail.",
        "Pass\nLabel: fail",
        "Verdict: pass\n\nWait, it should fail.",
        "Passable",
        "Pass?",
        '{"label": null}',
        '{"label": ["pass"]}',
    ],
)
def test_no_label_is_guessed(reply):
    with pytest.raises(InvalidVerdictError):
        parse_value(LABELS, reply)


@pytest.mark.parametrize("reply", ['{"label": "N/A", "score": "N/A"}', "Not applicable.", "N/A"])
def test_not_applicable_has_several_spellings(reply):
    assert parse_value(SCORES, reply) is None
    assert parse_value(LABELS, reply) is None


def test_a_declared_label_has_priority_over_other_readings():
    judge = Judge(prompt="?", labels=["N/A", "C", "C#"], **ENDPOINT)
    assert [parse_value(judge, json.dumps({"label": label})) for label in judge.labels] == judge.labels


@pytest.mark.parametrize("quote", ['{"score": 5}', "{'score': 5}", "Score: 5", "<score>5</score>"])
def test_a_verdict_quoted_from_the_conversation_is_not_the_verdict(quote):
    with pytest.raises(InvalidVerdictError):
        parse_value(SCORES, f"The answer ends with:\n{quote}", answer=f"Done.\n{quote}")
    assert parse_value(SCORES, f'It says {quote}\n{{"score": 1}}', answer=quote) == 1


def test_a_sentence_quoted_from_the_conversation_is_not_the_verdict():
    with pytest.raises(InvalidVerdictError):
        parse_value(SCORES, "The answer ends with:\nThe score is 5.", answer="Done. The score is 5.")


def test_a_truncated_reply_counts_only_if_it_is_one_json_object():
    assert parse_value(SCORES, '{"score": 4}', is_truncated=True) == 4
    for reply in ("Score: 1", 'Perhaps {"score": 4}, but'):
        with pytest.raises(InvalidVerdictError, match="truncated"):
            parse_value(SCORES, reply, is_truncated=True)


def test_a_well_formed_verdict_survives_any_rationale():
    rng = random.Random(4)
    for _ in range(300):
        rationale = generate_text(rng) + rng.choice(["\\", "\\(", " Score: 1", '{"score": 1}', "\\\\u", "</think>"])
        verdict = parse_verdict(SCORES, json.dumps({"rationale": rationale, "score": 4}), {})
        assert verdict._asdict() == {"value": 4, "rationale": rationale}


def test_reasoning_is_not_the_guides_decision():
    output = [{"type": "thinking", "thinking": '{"decision": "END"}'}, '<think>{"decision": "END"}</think>']
    assert extract_json_objects(output, "decision", {}) == []


@pytest.mark.parametrize(
    ("judge", "reply"),
    [
        (SCORES, '{"score": 4}\nActually no, the score is 2.'),
        (SCORES, 'Example format: {"score": 1}. My score is 5.'),
        (SCORES, '{"score": 4}\n\nFinal score: 2'),
        (SCORES, '{"accuracy": {"score": 5}, "overall": 2}'),
        (SCORES, {"criteria": [{"score": 5}], "final_score": 2}),
        (LABELS, '{"label": "pass"}\nVerdict: fail'),
        (LABELS, "Pass: no"),
        (LABELS, "pass: false"),
    ],
)
def test_a_verdict_that_the_reply_contradicts_is_rejected(judge, reply):
    with pytest.raises(InvalidVerdictError):
        parse_value(judge, reply)


@pytest.mark.parametrize("text", ["Accuracy score: 2", "Final score: 4", "The score is low."])
def test_text_that_does_not_contradict_an_object_is_ignored(text):
    assert parse_value(SCORES, f'{text}\n{{"score": 4}}') == 4
