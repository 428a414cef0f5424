"""Reuse of stored and in-flight replays across Experiments."""

from tests.support.models import build_error_response
from tests.support.project import ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import wait_until


def test_named_versions_are_replayed_once(project, models):
    candidate, baseline = models.add("yes"), models.add("no")
    first = project.compare(candidate.build_side("v2"), baseline.build_side("v1"))
    plan = project.preview(candidate.build_side("v2"), baseline.build_side("v1"))
    second = project.compare(candidate.build_side("v2"), baseline.build_side("v1"))

    assert len(candidate.calls) == 4
    assert len(baseline.calls) == 4
    assert get_replay_counts(first["baseline"]) == ReplayCounts(replayed=4)
    assert get_replay_counts(second["baseline"]) == ReplayCounts(reused=4)
    assert second["metrics"] == first["metrics"]
    side = plan.sides["baseline"]
    assert side.reused == 4
    assert side.to_replay == 0
    assert side.evaluations == 4
    assert side.evaluations_reused == 4
    assert side.oldest_reused <= side.newest_reused
    assert not second["measured_apart"]


def test_unversioned_side_is_never_reused(project, models):
    candidate, baseline = models.add("yes"), models.add("no")
    project.compare(candidate.build_side(), baseline.build_side("v1"))
    second = project.compare(candidate.build_side(), baseline.build_side("v1"))

    assert len(candidate.calls) == 8
    assert len(baseline.calls) == 4
    assert second["measured_apart"]


def test_repetitions_are_distinct_conversations_and_only_missing_ones_are_replayed(project, models):
    project.write_cases([build_case(0, "no")])
    model = models.add(lambda call: f"answer {call.headers['X-Rematch-Session-Id']}")
    project.compare(model.build_side("v1"), "recorded", repetitions=3)
    results = project.compare(model.build_side("v1"), "recorded", repetitions=5)

    assert get_replay_counts(results["candidate"]) == ReplayCounts(reused=3, replayed=2)
    assert len(model.calls) == 5
    conversations = project.get(f"experiments/{results['id']}/test-cases/q0")["conversations"]["candidate"]
    assert len({conversation["transcript"]["turns"][0]["reply"] for conversation in conversations}) == 5


def test_only_changed_test_cases_are_replayed_regardless_of_tags_order_or_call_settings(project, models):
    candidate, baseline = models.add("yes"), models.add("no")
    project.compare(candidate.build_side("v2"), baseline.build_side("v1"))
    project.write_cases(
        [
            build_case(9),
            build_case(3),
            build_case(2, tags=["new tag"]),
            build_case(1),
            build_case(0, expected="changed"),
        ]
    )

    results = project.compare(
        candidate.build_side("v2", concurrency=2, timeout=9) | {"description": "now"}, baseline.build_side("v1")
    )

    assert get_replay_counts(results["candidate"]) == ReplayCounts(reused=3, replayed=2)
    assert sorted(call.question for call in candidate.calls[4:]) == ["0", "9"]


def test_failed_replays_are_not_reused_and_fresh_disables_reuse(project, models):
    flaky_model = models.add(lambda call: build_error_response(400) if call.question == "0" else "yes")
    baseline = models.add("no")
    assert get_replay_counts(
        project.compare(flaky_model.build_side("v2"), baseline.build_side("v1"))["candidate"]
    ) == ReplayCounts(replayed=3, failed=1)
    flaky_model.answer = lambda call: "yes"
    assert get_replay_counts(
        project.compare(flaky_model.build_side("v2"), baseline.build_side("v1"))["candidate"]
    ) == ReplayCounts(reused=3, replayed=1)

    flaky_model.answer = lambda call: "no"
    assert get_replay_counts(
        project.compare(flaky_model.build_side("v2"), baseline.build_side("v1"), fresh=True)["candidate"]
    ) == ReplayCounts(replayed=4)
    newest = project.compare(flaky_model.build_side("v2"), baseline.build_side("v1"))
    assert get_metric(newest, "correct")["candidate"]["mean"] == 0


def test_concurrent_experiments_share_in_flight_replays(project, models):
    candidate, baseline = models.add("yes"), models.add("no")
    baseline.can_respond.clear()
    experiment_ids = [
        project.start(candidate.build_side(), baseline.build_side("v1"), name=name) for name in ("one", "two")
    ]
    wait_until(lambda: baseline.in_flight == 4)
    baseline.can_respond.set()

    assert [
        get_metric(project.wait_for_results(experiment_id), "correct")["paired"] for experiment_id in experiment_ids
    ] == [4, 4]
    assert len(baseline.calls) == 4


def test_dataset_larger_than_dispatch_window_is_replayed_then_fully_reused(project, models):
    project.write_cases(build_case(index, "no") for index in range(2500))
    model = models.add("yes")

    for expected in (ReplayCounts(replayed=2500), ReplayCounts(reused=2500)):
        results = project.compare(model.build_side("v1"), "recorded")
        assert get_replay_counts(results["candidate"]) == expected
        assert get_metric(results, "correct")["paired"] == 2500
    assert sorted(int(call.question) for call in model.calls) == list(range(2500))


def test_preview_estimates_cost_from_history_without_starting(project, models):
    candidate, baseline = (models.add("yes", "gpt-4o-mini", usage=(1000, 100)) for _ in range(2))
    assert project.preview(candidate.build_side(), baseline.build_side("v1")).sides["candidate"].estimated_cost is None
    assert candidate.calls == []
    assert project.get("experiments")["items"] == []
    cost_per_replay = get_metric(project.compare(candidate.build_side(), baseline.build_side("v1")), "cost")[
        "candidate"
    ]["mean"]

    plan = project.preview(candidate.build_side(), baseline.build_side("v1"), repetitions=2)

    estimated_replay_counts = {
        role: round(side.estimated_cost / cost_per_replay, 6) for role, side in plan.sides.items()
    }
    assert estimated_replay_counts == {"candidate": 8, "baseline": 4}
