"""LLM judges, per-turn scoring, Evaluator trials, prices and the AI Summary."""

import json

import pytest

from tests.support.models import build_error_response
from tests.support.project import build_case, get_metric


def build_judge_metric(endpoint, scale=None, **fields):
    return {
        "name": "good",
        "judge": {"prompt": "Is it good?", **(scale or {"labels": ["pass", "fail"]}), **endpoint},
        **fields,
    }


def test_judge_prompt_has_conversation_and_expected_but_no_side_identity(project, models):
    project.write_cases([build_case(0, expected="the key")])
    response_body = {
        "answer": "Same.",
        "documents": ["the manual"],
        "tool_calls": [{"id": "call-x", "name": "find", "result": "Leeds"}],
    }
    sides = [
        {"pipeline": "shop-pipeline", "http": {"url": models.add(lambda call: models.json(response_body)).url}}
        for _ in range(2)
    ]
    model = models.add('{"rationale": "Because.", "label": "PASS"}', "gpt-4o-mini", usage=(1_000_000, 0))

    results = project.compare(*sides, metrics=[build_judge_metric(model.build_endpoint())])

    first_body, second_body = (call.body for call in model.calls)
    assert first_body == second_body
    assert all(text in model.calls[0].question for text in ("Is it good?", "Same.", "the manual", "Leeds", "the key"))
    assert first_body["response_format"]["json_schema"]["schema"]["properties"]["label"]["enum"] == [
        "pass",
        "fail",
        "not applicable",
    ]
    assert project.get_conversation(results)["scores"][0]["rationales"] == {"value": "Because."}
    assert get_metric(results, "good")["candidate"]["labels"] == {"pass": 1}
    assert results["candidate"]["judge_cost"] == pytest.approx(0.15)
    assert get_metric(results, "cost")["candidate"]["mean"] is None


@pytest.mark.parametrize(
    ("reply", "expected_error"),
    [
        ('{"rationale": "It was cut o', 'no score. Its reply: {"rationale": "It was cut o'),
        ('{"rationale": "Looks fine."}', "no score"),
        ('{"score": 7}', "not a number from 1 to 5"),
        ('The answer says {"score": 5}.', "no score"),
    ],
)
def test_invalid_verdict_is_retried_then_errors_only_that_result(project, models, reply, expected_error):
    model = models.add(lambda call: reply if '"user": "1"' in call.question else '{"score": 4}')
    pipeline = models.add('Rate me {"score": 5}')

    results = project.compare(
        pipeline.build_side(),
        pipeline.build_side(),
        metrics=[build_judge_metric(model.build_endpoint(), {"range": [1, 5]})],
    )

    side = get_metric(results, "good")["candidate"]
    assert results["status"] == "Finished"
    assert side["mean"] == 4
    assert side["errored"] == 1
    assert side["errored_in_code"] == 0
    assert len(model.calls) == 10
    assert expected_error in side["first_error"]


def test_judge_without_structured_output_falls_back_to_text_and_may_return_not_applicable(project, models):
    def generate_reply(call):
        if "response_format" in call.body:
            return build_error_response(400, "response_format is not supported")
        return 'So: {"label": "not applicable"}' if '"user": "0"' in call.question else 'So: {"label": "fail"}'

    results = project.compare(
        models.add().build_side(),
        models.add().build_side(),
        metrics=[build_judge_metric(models.add(generate_reply).build_endpoint())],
    )

    side = get_metric(results, "good")["baseline"]
    assert side["labels"] == {"fail": 3}
    assert side["not_applicable"] == 1
    assert side["errored"] == 0


def test_judge_can_use_any_provider(project, models):
    anthropic_model = models.add(lambda call: models.json({"content": [{"type": "text", "text": '{"label": "pass"}'}]}))
    http_model = models.add(lambda call: models.json({"verdict": {"label": "fail"}}))
    metrics = [
        build_judge_metric({"anthropic": {"base_url": anthropic_model.url, "model": "m"}}),
        build_judge_metric({"http": {"url": http_model.url, "body": {"prompt": "{{query}}"}}}, name="other"),
    ]

    results = project.compare(models.add().build_side(), models.add().build_side(), metrics=metrics)

    assert get_metric(results, "good")["candidate"]["labels"] == {"pass": 4}
    assert get_metric(results, "other")["candidate"]["labels"] == {"fail": 4}
    assert anthropic_model.calls[0].body["output_config"]["format"]["type"] == "json_schema"


def test_evaluators_can_score_each_turn(project, models):
    project.write_cases([build_case(0, "a", "second", "bbb", "unanswered")])
    [length_metric] = project.write_metrics(
        "def length(conversation, case): return len(conversation.answer), conversation.answer", "length"
    )
    model = models.add(lambda call: json.dumps({"score": call.question.count('"user"')}))
    metrics = [
        length_metric | {"per": "turn"},
        build_judge_metric(model.build_endpoint(), {"range": [1, 5]}, per="turn"),
    ]

    results = project.compare(models.add("cc").build_side(), "recorded", metrics=metrics, replay="ALL_USER_MESSAGES")

    assert get_metric(results, "length")["baseline"]["mean"] == 2
    assert get_metric(results, "good")["baseline"]["mean"] == 1.5
    turns = project.get_conversation(results, role="baseline")["scores"][0]["turns"]
    assert [turn["values"] for turn in turns] == [{"value": 1}, {"value": 3}, {}]
    assert [turn["rationales"] for turn in turns] == [{"value": "a"}, {"value": "bbb"}, {}]


def test_try_shows_exact_judge_prompts_for_sample(rematch, project_directory, models):
    project_directory.write_cases([build_case(0), *(build_case(index, f"recorded {index}") for index in range(1, 9))])
    pipeline, model = models.add(), models.add('{"rationale": "It is kind.", "label": "pass"}')
    experiment_path = project_directory.write_experiment(
        pipeline.build_side(), "recorded", metrics=[build_judge_metric(model.build_endpoint())]
    )

    trial_cases = rematch.json("try", experiment_path, "good", "--cases", 2)["items"]

    assert [case["id"] for case in trial_cases] == ["q1", "q2"]
    prompts = {case["conversations"]["candidate"][0]["scores"][0]["prompts"][0] for case in trial_cases}
    assert prompts == {call.question for call in model.calls}
    assert pipeline.calls == []
    assert "good: pass (It is kind.)" in rematch("try", experiment_path, "good", "--on", "candidate").stdout
    assert len(pipeline.calls) == 3


def test_metric_receives_only_declared_environment_variables(rematch, project_directory, models):
    [variables_metric] = project_directory.write_metrics(
        "import os\ndef variables(conversation, case): return f\"{os.getenv('ONE')} {os.getenv('TWO')}\"", "variables"
    )
    experiment_path = project_directory.write_experiment(
        models.add().build_side(), models.add().build_side("variables"), metrics=[variables_metric | {"env": ["ONE"]}]
    )

    for value in "12":  # The Baseline is reused, and its score must not be.
        results = rematch.json("compare", experiment_path, ONE=value, TWO="2")
        assert get_metric(results, "variables")["baseline"]["labels"] == {f"{value} None": 4}


def test_editing_python_judge_creates_new_version(rematch, project_directory, models):
    experiment_path = project_directory.write_experiment(
        models.add().build_side(),
        models.add().build_side("judged"),
        metrics=[build_judge_metric({"python": "judges:fair"})],
    )
    project_directory.write(
        "judges.py", "from deep.down.verdict import LABEL\ndef fair(query): return {'label': LABEL}"
    )

    for label in ("pass", "fail"):
        project_directory.write("deep/down/verdict.py", f"LABEL = {label!r}")
        assert get_metric(rematch.json("compare", experiment_path), "good")["baseline"]["labels"] == {label: 4}


def test_custom_prices_apply_to_reused_conversations(project, models):
    candidate, baseline = (models.add(name="house-model", usage=(1000, 100)) for _ in range(2))
    assert get_metric(project.compare(candidate.build_side("v2"), baseline.build_side("v1")), "cost")["paired"] == 0
    prices = {"house-model": {"input": 2, "output": 10}}

    results = project.compare(candidate.build_side(prices=prices), baseline.build_side("v1", prices=prices))

    cost = get_metric(results, "cost")
    assert len(baseline.calls) == 4
    assert cost["candidate"]["mean"] == pytest.approx(0.003)
    assert cost["baseline"]["mean"] == pytest.approx(0.003)


def test_summary_drops_unsupported_claims_and_becomes_stale_after_rescore(project, system, models):
    results = project.compare(
        models.add(lambda call: "yes" if call.question < "3" else "no").build_side(), models.add("no").build_side()
    )
    path = f"experiments/{results['id']}/summary"
    assert "needs a model" in project.post(path).json()["detail"]
    summary_model = models.add(
        "Correct rose to 0.75, see [[q0]]. It is 99% better. Look at [[q77]]. ![x](http://x.example/a)"
    )
    project.post("pipeline-versions", summary_model.build_side("v1") | {"pipeline": "AI-Summary", "default": True})

    request = {
        "id": "s",
        "type": "RequestSummary",
        "workspace": project.workspace,
        "data": {"experiment": results["id"]},
    }
    system.produce("commands", request)
    project.get("commands/s", wait=30)
    summary = project.get(path, wait=30)

    link = f"{project.base_path}/experiments/{results['id']}/test-cases/q0"
    assert summary["state"] == "written"
    assert summary["stale"] is False
    assert summary["text"] == f"Correct rose to 0.75, see [q0]({link})."
    assert system.http.get(link).status_code == 200
    assert "correct: Candidate 0.75; Baseline 0; change ↑ +0.75" in summary_model.calls[0].question
    project.run_action(results["id"], "rescore")
    assert project.get(path)["stale"] is True
    assert len(summary_model.calls) == 1


def test_summary_command_prints_summary_or_error(rematch, project_directory, models):
    experiment_id = rematch.json(
        "compare", project_directory.write_experiment(models.add("yes").build_side(), models.add("no").build_side())
    )["id"]
    summary_model = models.add("All 4 test cases improved, as [[q0]] did.")

    assert rematch("summary", experiment_id, "--base-url", summary_model.url, "--model", "m").stdout == (
        f"All 4 test cases improved, as q0 did.\n\nTo open a test case, add its id to: rematch cases {experiment_id}\n"
    )
    summary_model.answer = lambda call: build_error_response(400, "too long")
    assert "too long" in rematch("summary", experiment_id, status=3).stderr
