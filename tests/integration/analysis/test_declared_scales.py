"""`range` and `labels` beside `code`, and the gates that depend on them."""

import pytest

from rematch.errors import Refused
from tests.support.project import build_case, get_metric

SOURCE = """
    def safety(conversation, case):
        return {"yes": "safe", "no": "unsafe"}.get(conversation.answer, "other")

    def rating(conversation, case):
        return 4 if conversation.answer == "yes" else 6

    def count(conversation, case):
        return int(case.id[1:]) % 2

    def flags(conversation, case):
        return {"ok": True, "retries": 0}
    """


def test_declared_scale_lets_gate_pass_and_rejects_values_outside_it(project, models):
    project.write_cases(map(build_case, range(60)))
    safety, rating = project.write_metrics(SOURCE, "safety", "rating")
    declared_metrics = [safety | {"labels": ["safe", "unsafe"]}, rating | {"range": [1, 5]}]
    gates = [{"metric": "safety", "never": "unsafe"}, {"metric": "rating", "max_drop": 0.3}]
    correct_side, other_correct_side, out_of_scale_side = (
        models.add(answer).build_side() for answer in ("yes", "yes", "maybe")
    )

    results = project.compare(correct_side, other_correct_side, metrics=[safety, rating], gates=gates)
    assert "list all of its labels beside code" in results["gates"][0]["reason"]
    assert "assumes values from 0 to 4" in results["gates"][1]["reason"]

    results = project.compare(correct_side, other_correct_side, metrics=declared_metrics, gates=gates)
    assert results["verdict"] == "pass"
    assert "assumes" not in results["gates"][1]["reason"]

    results = project.compare(out_of_scale_side, correct_side, metrics=declared_metrics, gates=gates)
    assert [gate["outcome"] for gate in results["gates"]] == ["inconclusive"] * 2
    for name, message in (("safety", "the labels 'safe', 'unsafe'"), ("rating", "the range 1 to 5")):
        side = get_metric(results, name)["candidate"]
        assert side["errored"] == 60
        assert message in side["first_error"]

    with pytest.raises(Refused, match="Choose from: 'safe', 'unsafe'"):
        project.start(
            correct_side, other_correct_side, metrics=declared_metrics, gates=[{"metric": "safety", "never": "unsfae"}]
        )


def test_early_stop_requires_known_range(project, models):
    project.write_cases(map(build_case, range(150)))
    metrics = [*project.write_metrics(SOURCE, "count", "flags"), {"use": "text_similarity"}]
    correct_side, other_correct_side, incorrect_side = (
        models.add(answer).build_side() for answer in ("yes", "yes", "no")
    )

    def run_with_gates(candidate, *names):
        gates = [{"metric": name, "max_drop": 0.5} for name in names]
        results = project.compare(
            candidate, other_correct_side, metrics=metrics, gates=gates, stop_early=True, fresh=True
        )
        return {"verdict": results["verdict"], "stopped_early": results["compared"] < 150}

    assert run_with_gates(correct_side, "flags.ok", "text_similarity") == {"verdict": "pass", "stopped_early": True}
    assert run_with_gates(correct_side, "flags.ok", "count") == {"verdict": "pass", "stopped_early": False}
    assert run_with_gates(incorrect_side, "text_similarity", "flags.retries") == {
        "verdict": "fail",
        "stopped_early": True,
    }
