"""Judges on test cases with system prompts, attachments and prompt variables, and on endpoints that reject a schema."""

import json

from tests.support.models import build_error_response
from tests.support.project import build_case, get_metric

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
PASS = '{"rationale": "It is right.", "label": "pass"}'


def build_judge_metric(endpoint, name="good", prompt="Is it good?"):
    return {"name": name, "judge": {"prompt": prompt, "labels": ["pass", "fail"], **endpoint}}


def test_judge_receives_the_image_and_system_prompt_under_a_separate_scoring_version(project, models):
    messages = [
        {"role": "system", "content": "Answer in French."},
        {"role": "user", "content": [{"type": "text", "text": "Colour?"}, IMAGE]},
        {"role": "assistant", "content": "Rouge"},
    ]
    judge = models.add(PASS)
    side, metrics = models.add().build_side("v1"), [build_judge_metric(judge.build_endpoint())]
    project.write_cases([build_case(0, "yes")])
    [plain_evaluator] = project.preview(side, "recorded", metrics=metrics).evaluators
    project.write_cases([build_case(0, messages=messages)])

    results = project.compare(side, "recorded", metrics=metrics)
    project.compare(side, "recorded", metrics=metrics)

    assert get_metric(results, "good")["baseline"]["labels"] == {"pass": 1}
    assert len(judge.calls) == 2
    for call in judge.calls:
        [message] = call.body["messages"]
        assert "Answer in French." in message["content"][0]["text"]
        assert message["content"][-1] == IMAGE
    [registered_evaluator] = project.get("evaluators")["items"]
    [context_evaluator] = project.preview(side, "recorded", metrics=metrics).evaluators
    assert plain_evaluator.version == registered_evaluator["version"]  # Release 0.1 stored scores under this version.
    assert context_evaluator.version != registered_evaluator["version"]


def test_a_test_case_without_a_variables_value_is_errored_without_a_call(project, models):
    project.write_cases([build_case(0, "yes", metadata={"rubric": "Mentions Leeds"}), build_case(1, "yes")])
    judge = models.add(PASS)
    metrics = [build_judge_metric(judge.build_endpoint(), prompt="Rubric: {{metadata.rubric}}")]

    side = get_metric(project.compare(models.add().build_side(), "recorded", metrics=metrics), "good")["candidate"]

    assert side["labels"] == {"pass": 1}
    assert side["errored"] == 1
    assert "test case 'q1' has no metadata.rubric" in side["first_error"]
    assert ["Rubric: Mentions Leeds" in call.question for call in judge.calls] == [True, True]


def test_a_schema_rejected_with_404_or_500_is_dropped(project, models):
    def add_judge(status):
        return models.add(lambda call: build_error_response(status) if "response_format" in call.body else PASS)

    project.write_cases([build_case(0, "yes")])
    metrics = [build_judge_metric(add_judge(status).build_endpoint(), f"status_{status}") for status in (404, 500)]

    results = project.compare(models.add().build_side(), "recorded", metrics=metrics)

    for metric in metrics:
        assert get_metric(results, metric["name"])["candidate"]["labels"] == {"pass": 1}


def test_parameters_keep_the_schema_and_reasoning_is_not_the_verdict(project, models):
    project.write_cases([build_case(0, "yes")])
    judge = models.add(f"<think>{json.dumps({'label': 'fail'})}</think>{PASS}")
    endpoint = judge.build_endpoint(parameters={"response_format": {"type": "text"}})

    results = project.compare(models.add().build_side(), "recorded", metrics=[build_judge_metric(endpoint)])

    assert get_metric(results, "good")["candidate"]["labels"] == {"pass": 1}
    assert {call.body["response_format"]["type"] for call in judge.calls} == {"json_schema"}


def test_reasoning_is_not_part_of_the_summary(project, models):
    project.write_cases([build_case(0, "no")])
    results = project.compare(models.add("yes").build_side(), "recorded")
    summary_model = models.add("<think>Perhaps it got worse.</think>It improved.")
    project.post("pipeline-versions", summary_model.build_side("v1") | {"pipeline": "AI-Summary", "default": True})
    path = f"experiments/{results['id']}/summary"

    project.post(path).raise_for_status()

    assert project.get(path, wait=30)["text"] == "It improved."
