"""Rejection codes of start and register commands, and default pipeline versions."""

import pytest

from rematch.errors import Refused
from tests.support.project import build_case


@pytest.mark.parametrize(
    ("case_count", "overrides", "expected_code", "expected_message"),
    [
        (4, {"baseline": {"pipeline": "support", "version": "v2"}}, "same_version", "Choose another version"),
        (0, {}, "empty_dataset", "Add at least one test case"),
        (4, {"metrics": []}, "empty_metric_group", "Add at least one Evaluator"),
        (4, {"baseline": "recorded"}, "nothing_recorded", "choose a pipeline version as the Baseline"),
        (4, {"baseline": {"pipeline": "suport"}}, "unknown_name", "choose from: 'support'"),
        (4, {"baseline": {"pipeline": "support", "version": "v0"}}, "unknown_name", "has no version 'v0'"),
        (4, {"baseline": {"pipeline": "support"}}, "unknown_name", "has no default version"),
        (4, {"metrics": "quality"}, "unknown_name", "There is no Metric Group named 'quality'"),
        (51, {"repetitions": 100}, "too_many_replays", "5,100 replays, and the limit is 5,000"),
        (101, {"repetitions": 100}, "too_many_results", "20,200 results, and the limit is 20,000"),
    ],
)
def test_invalid_start_is_rejected_with_code_and_remedy(
    project, models, case_count, overrides, expected_code, expected_message
):
    project.write_cases(map(build_case, range(case_count)))
    model = models.add()
    fields = {"candidate": model.build_side("v2"), "baseline": model.build_side("v1")} | overrides

    for submit in (project.preview, project.start):
        with pytest.raises(Refused, match=expected_message) as rejection:
            submit(**fields)
        assert rejection.value.code == expected_code
    assert model.calls == []
    assert project.get("experiments")["items"] == []


def test_version_name_cannot_be_registered_with_different_config(project, models):
    model = models.add()
    assert project.post("pipeline-versions", model.build_side("v1")).status_code == 201

    response = project.post("pipeline-versions", model.build_side("v1", system="Be brief."))

    assert response.status_code == 409
    assert response.json()["code"] == "version_taken"


def test_pipeline_without_version_resolves_to_default_version(project, models):
    model = models.add("yes")
    for version, is_default in (("v1", True), ("v2", True), ("v3", False)):
        project.post("pipeline-versions", model.build_side(version) | {"default": is_default})

    assert project.compare(model.build_side("v3"), {"pipeline": "support"})["baseline"]["version"] == "v2"
