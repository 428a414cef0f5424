"""Gates, early stopping and budgets."""

import asyncio
import random
import re
import statistics

import pytest

from rematch.errors import Refused
from tests.support.models import ONE_CENT_PER_CALL, build_error_response
from tests.support.project import CORRECT_METRIC, build_case, get_metric

TWO_POINT_DROP_GATES = [{"metric": "correct", "max_drop": 0.02}]


def add_model(models, correct_indexes):
    return models.add(lambda call: "yes" if int(call.question) in correct_indexes else "no")


def add_noisy_model_pair(models, change, seed, case_count):
    """Return a Candidate and a Baseline model with a true difference of `change`, and noise in 10% of test cases."""
    improvement_rate, regression_rate = 0.05 + max(change, 0), 0.05 + max(-change, 0)
    case_changes = random.Random(seed).choices(
        [1, -1, 0], [improvement_rate, regression_rate, 1 - improvement_rate - regression_rate], k=case_count
    )
    return [
        add_model(models, {index for index in range(case_count) if case_changes[index] != losing_change})
        for losing_change in (-1, 1)
    ]


def test_gate_outcomes_on_numbers_labels_tags_and_built_in_metrics(project, models):
    project.write_cases(build_case(index, tags=["refunds"] if index < 40 else []) for index in range(400))
    metrics = project.write_metrics(
        """
        def correct(conversation, case):
            return conversation.answer == case.expected

        def style(conversation, case):
            return {"reply": conversation.answer, "words": 1, "tone": "calm"}
        """,
        "correct",
        "style",
    )
    gates = [
        ({"metric": "correct", "max_drop": 0.1}, "pass"),
        ({"metric": "correct", "max_drop": 0.01}, "fail"),
        ({"metric": "correct", "max_drop": 0.04}, "inconclusive"),
        ({"metric": "correct", "max_drop": 0.1, "tag": "refunds"}, "fail"),
        ({"metric": "correct", "never": False}, "fail"),
        ({"metric": "style · reply", "label": "no", "max_rise": 0.1}, "pass"),
        ({"metric": "style.reply", "label": "yes", "max_drop": 0.01}, "fail"),
        ({"metric": "style.reply", "label": "yse", "max_drop": 0.5}, "inconclusive"),
        ({"metric": "style.reply", "never": "no"}, "fail"),
        ({"metric": "style.reply", "label": "maybe", "never": True}, "inconclusive"),
        ({"metric": "style.reply", "max_drop": 1}, "inconclusive"),
        ({"metric": "style.wrods", "max_drop": 1}, "inconclusive"),
        ({"metric": "input_tokens", "max_rise": "10%"}, "pass"),
        ({"metric": "cost", "max_rise": 1}, "inconclusive"),
        ({"metric": "style.reply", "never": "No"}, "inconclusive"),
        ({"metric": "style.reply", "label": "calm", "max_drop": 0.1}, "inconclusive"),
    ]
    candidate, baseline = add_model(models, range(20, 400)), add_model(models, range(400))
    results = project.compare(
        candidate.build_side(), baseline.build_side(), metrics=metrics, gates=[gate for gate, _ in gates]
    )
    assert [gate["outcome"] for gate in results["gates"]] == [outcome for _, outcome in gates]
    assert results["verdict"] == "fail"
    inconclusive_gate = results["gates"][2]
    assert inconclusive_gate["interval"] == get_metric(results, "correct")["change"]["interval"]
    assert 1200 < inconclusive_gate["more_test_cases"] < 1800
    assert "style · words" in results["gates"][11]["reason"]


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"gates": [{"metric": "corect", "max_drop": 0}]}, "Choose from: 'correct', 'fine', 'duration'"),
        ({"gates": [{"metric": "fine", "never": "fial"}]}, "Choose from: 'pass', 'fail'"),
        ({"gates": [{"metric": "fine.other", "never": "fail"}]}, "A gate names the Metric 'fine.other'"),
        ({"gates": [{"metric": "cost", "never": "high"}]}, "that Metric is a number"),
        ({"gates": [{"metric": "correct", "tag": "nope", "max_drop": 0}]}, "the tag 'nope', which no test case has"),
        ({"stop_early": True}, "Add at least one gate"),
    ],
)
def test_invalid_gate_is_rejected_before_any_call(project, models, fields, expected_reason):
    model = models.add()
    judge = {"name": "fine", "judge": {"prompt": "Fine?", "labels": ["pass", "fail"], **model.build_endpoint()}}
    with pytest.raises(Refused, match=expected_reason):
        project.start(model.build_side(), model.build_side(), metrics=[CORRECT_METRIC, judge], **fields)
    assert model.calls == []


def test_failed_replays_neither_bias_means_nor_pass_gates(project, models):
    project.write_cases(map(build_case, range(100)))

    async def generate_reply(call):
        if int(call.question) >= 80:
            await asyncio.sleep(3600)  # Always exceeds the timeout.
        return "yes" if int(call.question) < 72 else "no"

    candidate = models.add(generate_reply).build_side(timeout=2)
    gates = [{"metric": "correct", "max_drop": 0.1, "min_paired": share} for share in (0.95, 0.5)]
    results = project.compare(candidate, add_model(models, range(72)).build_side(), gates=gates)
    correct = get_metric(results, "correct")
    assert correct["candidate"]["mean"] == 0.9
    assert correct["baseline"]["mean"] == 0.9
    assert correct["paired"] == 80
    assert correct["lost"] == {"candidate": 20}
    assert results["gates"][0]["outcome"] == "inconclusive"
    assert "80 of the 100 test cases" in results["gates"][0]["reason"]

    results = project.compare(candidate, add_model(models, {*range(72), *range(80, 100)}).build_side(), gates=gates)
    assert [gate["outcome"] for gate in results["gates"]] == ["inconclusive"] * 2
    assert "the missing results of 20 test cases" in results["gates"][1]["reason"]


def test_gate_never_passes_without_data(project, models):
    gates = [{"metric": "correct", "max_drop": 0.9}, {"metric": "correct", "never": False}]
    healthy_model = models.add("yes")
    failing_model = models.add(lambda call: build_error_response(401))
    healthy_model.can_respond.clear()
    running_id = project.start(healthy_model.build_side(), healthy_model.build_side(), gates=gates)
    assert project.get(f"experiments/{running_id}/results")["verdict"] == "inconclusive"
    healthy_model.can_respond.set()
    assert project.wait_for_results(running_id)["verdict"] == "pass"
    all_results = [project.compare(failing_model.build_side(), healthy_model.build_side(), gates=gates)]
    for body in ("raise ValueError", "return None"):
        metrics = project.write_metrics(f"def correct(conversation, case):\n    {body}", "correct")
        all_results.append(
            project.compare(healthy_model.build_side(), healthy_model.build_side(), metrics=metrics, gates=gates)
        )
    assert {gate["outcome"] for results in all_results for gate in results["gates"]} == {"inconclusive"}


@pytest.mark.parametrize(("change", "expected_verdict", "max_call_share"), [(-0.1, "fail", 0.25), (0.05, "pass", 0.5)])
def test_early_stop_saves_most_calls(project, models, change, expected_verdict, max_call_share):
    project.write_cases(map(build_case, range(2000)))
    model_pairs = [add_noisy_model_pair(models, change, seed, 2000) for seed in range(7)]
    for candidate, baseline in model_pairs:
        results = project.compare(
            candidate.build_side(), baseline.build_side(), gates=TWO_POINT_DROP_GATES, stop_early=True
        )
        assert results["status"] == "Finished"
        assert results["verdict"] == expected_verdict
        assert results["stopped"]["reason"] == "gates"
    call_counts = sorted(len(candidate.calls) + len(baseline.calls) for candidate, baseline in model_pairs)
    print(f"Calls, of 4,000: {call_counts}")
    assert statistics.median(call_counts) < max_call_share * 4000


def test_early_stop_is_independent_of_latency_and_can_be_continued(project, models):
    project.write_cases(map(build_case, range(600)))
    baseline = add_model(models, range(600))

    def add_candidate(delay_seconds):
        async def generate_reply(call):
            if int(call.question) % 6 != 0:
                return "yes"
            await asyncio.sleep(delay_seconds)
            return "no"

        return models.add(generate_reply)

    fast_model, slow_model = add_candidate(0), add_candidate(0.5)
    first, second = (
        project.compare(
            model.build_side(version), baseline.build_side("v0"), gates=TWO_POINT_DROP_GATES, stop_early=True
        )
        for model, version in ((fast_model, "v1"), (slow_model, "v2"))
    )
    assert first["gates"] == second["gates"]
    assert first["verdict"] == "fail"
    correct = get_metric(second, "correct")
    assert correct == get_metric(first, "correct")
    assert correct["paired"] == second["compared"]
    assert correct["change"]["method"] == "sequential"
    assert correct["change"]["interval"] == second["gates"][0]["interval"]
    assert first["stopped"]["replays_saved"] == 1200 - first["candidate"]["replayed"] - first["baseline"]["replayed"]

    assert project.post(f"experiments/{first['id']}/retry-failed-replays").json()["code"] == "stopped"
    assert project.run_action(first["id"], "rescore")["gates"] == first["gates"]
    continued = project.run_action(first["id"], "continue")
    assert continued["status"] == "Finished"
    assert continued["stopped"] is None
    assert continued["compared"] == 600
    assert get_metric(continued, "correct")["change"]["absolute"] == pytest.approx(-1 / 6)
    assert len(fast_model.calls) == 600
    assert project.post(f"experiments/{first['id']}/continue").json()["code"] == "nothing_to_do"


def test_inconclusive_gate_runs_to_completion_with_missing_recordings(project, models):
    project.write_cases(build_case(index, "yes") if index % 3 else build_case(index) for index in range(150))
    results = project.compare(models.add("yes").build_side(), "recorded", gates=TWO_POINT_DROP_GATES, stop_early=True)
    [gate] = results["gates"]
    assert results["stopped"] is None
    assert gate["outcome"] == "inconclusive"
    assert gate["paired"] == 100
    assert gate["applicable"] == 100
    assert 70 < gate["more_test_cases"] < 100


def test_budget_covers_replays_and_judges_and_can_be_raised(project, models):
    project.write_cases(map(build_case, range(300)))
    pipeline, judge = models.add("yes"), models.add('{"label": "pass"}', usage=(30, 0))
    scale = {"prompt": "Fine?", "labels": ["pass", "fail"]}
    metrics = [{"name": "fine", "judge": scale | judge.build_endpoint(**ONE_CENT_PER_CALL)}]
    sides = [pipeline.build_side(version, **ONE_CENT_PER_CALL) for version in ("v1", "v2")]

    def compute_total_cost():
        return 0.01 * len(pipeline.calls) + 0.03 * len(judge.calls)

    results = project.compare(*sides, metrics=metrics, max_cost=5)
    assert results["status"] == "Finished"
    assert results["stopped"]["reason"] == "budget"
    assert results["spent"] == pytest.approx(compute_total_cost())
    assert 4.9 < compute_total_cost() <= 5
    assert results["compared"] in (61, 62)
    assert results["stopped"]["cost_saved"] == pytest.approx(24 - compute_total_cost())

    second_results = project.compare(*sides, metrics=metrics, max_cost=1)  # Reused replays and scores cost nothing.
    assert second_results["compared"] >= results["compared"] + 10
    assert compute_total_cost() <= 6

    assert "higher max_cost" in project.post(f"experiments/{results['id']}/continue").json()["detail"]
    continued = project.run_action(results["id"], "continue", {"max_cost": 100})
    assert continued["stopped"] is None
    assert get_metric(continued, "fine")["paired"] == 300
    assert compute_total_cost() == pytest.approx(24)


def test_cost_spike_exceeds_budget_by_at_most_in_flight_calls(project, models):
    project.write_cases(map(build_case, range(1000)))

    async def generate_reply(call):
        tokens = 10 if model.calls.index(call) < 100 else 1000
        await asyncio.sleep(0 if tokens == 10 else 1.5)
        usage = {"prompt_tokens": tokens, "completion_tokens": 0}
        return models.json({"model": "scripted", "choices": [{"message": {"content": "yes"}}], "usage": usage})

    model = models.add(generate_reply)
    side = model.build_side(concurrency=4, **ONE_CENT_PER_CALL)
    results = project.compare(side, side, max_cost=8.5)
    assert results["stopped"]["reason"] == "budget"
    cost_before_in_flight_calls = 1 + (len(model.calls) - 100) - 4
    assert cost_before_in_flight_calls <= 9  # The call that crosses the budget was in flight too.


def test_budget_without_prices_fails_immediately(project, models):
    project.write_cases(map(build_case, range(100)))
    model = models.add("yes")
    results = project.compare(model.build_side(), model.build_side(), max_cost=1)
    assert results["status"] == "Failed"
    assert "have no price" in results["candidate"]["error"]
    assert len(model.calls) <= 4


def test_exit_status_reflects_verdict(rematch, project_directory, models):
    project_directory.write_cases(map(build_case, range(40)))
    correct_side = models.add("yes").build_side(**ONE_CENT_PER_CALL)
    incorrect_side = models.add("no").build_side()
    for candidate, margin, status, expected_text in (
        (correct_side, 0.2, 0, "Ship"),
        (incorrect_side, 0.2, 1, "Hold"),
        (correct_side, 0.02, 4, "Can't"),
    ):
        experiment_path = project_directory.write_experiment(
            candidate, correct_side, gates=[{"metric": "correct", "max_drop": margin}]
        )
        assert expected_text in rematch("compare", experiment_path, status=status).stdout
    experiment_path = project_directory.write_experiment(
        correct_side, correct_side, gates=[{"metric": "correct", "max_drop": 0.2}]
    )
    stopped_output = rematch("compare", experiment_path, "--max-cost", "0.2", status=4).stdout
    assert re.search(
        r"Stopped after \d+ of 40 test cases, since it had spent \$0.(2|19) of the budget of", stopped_output
    )
    experiment_id = stopped_output.split("rematch continue ")[1].split()[0]
    assert rematch.json("continue", experiment_id, "--max-cost", "1")["verdict"] == "pass"
