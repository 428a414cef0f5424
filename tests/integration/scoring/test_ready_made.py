"""The ready-made Evaluators, selected with `use`."""

import json
from typing import NamedTuple

import pytest
from aiohttp import web

from rematch_contracts import ready_made
from tests.support.project import build_case, get_metric

JUDGE_SCORES = {"Groundedness": 1, "Correctness": 0, "Relevance": 4, "Task completion": None}


class MetricSummary(NamedTuple):
    paired: int
    candidate: float | None
    baseline: float | None


def test_every_ready_made_evaluator_scores_from_one_experiment_file_entry(project, models):
    def build_http_side(answer, city, document_ids):
        reply = {
            "answer": answer,
            "tool_calls": [{"name": "find", "arguments": {"city": city}}],
            "documents": [{"id": name, "content": f"Text of {name}"} for name in document_ids],
        }
        return {"pipeline": "support", "http": {"url": models.add(lambda call: web.json_response(reply)).url}}

    def build_verdict(call):
        [score] = [score for criterion, score in JUDGE_SCORES.items() if f"\n{criterion}: " in call.question]
        return json.dumps({"rationale": "Scripted.", "score": score})

    find_call = {"id": "1", "function": {"name": "find", "arguments": '{"city": "Paris"}'}}
    recorded_messages = [
        {"role": "user", "content": "How many?"},
        {"role": "assistant", "tool_calls": [find_call]},
        {"role": "tool", "tool_call_id": "1", "content": "42"},
        {"role": "assistant", "content": "42"},
        {"role": "user", "content": "Again?"},
        {"role": "assistant", "tool_calls": [find_call]},
    ]
    metadata = {"sources": ["a", "b"], "assertions": [{"type": "is-json", "value": "type: integer"}]}
    case_fields = {"messages": recorded_messages, "expected": 42, "metadata": metadata}
    project.write_cases([build_case(0, **case_fields), build_case(1, **case_fields), build_case(2, expected=None)])
    judge = models.add(build_verdict)
    metrics = [
        {"use": "assertions"},
        {"use": "exact_match"},
        {"use": "contains"},
        {"name": "digits", "use": "regex", "pattern": r"^\d+$"},
        {"name": "words", "use": "regex", "pattern": "[a-z]"},
        {"use": "json_schema", "schema": {"type": "integer"}},
        {"use": "text_similarity"},
        {"use": "tool_calls"},
        {"use": "retrieval", "relevant": "metadata.sources"},
        *(
            {"use": use, **judge.build_endpoint()}
            for use in ("groundedness", "correctness", "relevance", "task_completion")
        ),
    ]
    assert {metric["use"] for metric in metrics} == set(ready_made.list_names())

    results = project.compare(
        build_http_side("42", "Paris", "ab"), build_http_side("It is 42.", "Rome", "xa"), metrics=metrics
    )

    expected_summaries = {
        "assertions": MetricSummary(paired=2, candidate=1, baseline=0),
        "exact_match": MetricSummary(paired=2, candidate=1, baseline=0),
        "contains": MetricSummary(paired=2, candidate=1, baseline=1),
        "digits": MetricSummary(paired=3, candidate=1, baseline=0),
        "words": MetricSummary(paired=3, candidate=0, baseline=1),
        "json_schema": MetricSummary(paired=3, candidate=1, baseline=0),
        "text_similarity": MetricSummary(paired=2, candidate=1, baseline=0.5),
        "tool_calls · match": MetricSummary(paired=2, candidate=1, baseline=0),
        "tool_calls · names": MetricSummary(paired=2, candidate=1, baseline=1),
        "tool_calls · recall": MetricSummary(paired=2, candidate=1, baseline=0),
        "tool_calls · precision": MetricSummary(paired=2, candidate=1, baseline=0),
        "retrieval · recall": MetricSummary(paired=2, candidate=1, baseline=0.5),
        "retrieval · mrr": MetricSummary(paired=2, candidate=1, baseline=0.5),
        "groundedness": MetricSummary(paired=3, candidate=1, baseline=1),
        "correctness": MetricSummary(paired=3, candidate=0, baseline=0),
        "relevance": MetricSummary(paired=3, candidate=4, baseline=4),
        "task_completion": MetricSummary(paired=0, candidate=None, baseline=None),
    }
    assert results["status"] == "Finished"
    for name, expected in expected_summaries.items():
        result = get_metric(results, name)
        candidate, baseline = result["candidate"], result["baseline"]
        summary = MetricSummary(paired=result["paired"], candidate=candidate["mean"], baseline=baseline["mean"])
        assert summary._asdict() == pytest.approx(expected._asdict()), name
        assert candidate["not_applicable"] == baseline["not_applicable"] == 3 - result["paired"], name
    assert all("Text of a" in call.question for call in judge.calls)
