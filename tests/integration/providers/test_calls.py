"""Concurrency limits, rate limits, timeouts and retries under default settings."""

import asyncio
import time

from tests.support.models import build_error_response
from tests.support.project import Project, ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import wait_until


def add_limited_model(models, capacity, latency_seconds, answer="yes"):
    """Return a model that serves `capacity` concurrent calls and answers further ones with HTTP 429."""
    in_flight_calls = set()

    async def serve_call(call):
        if len(in_flight_calls) >= capacity:
            return build_error_response(429, "slow down", **{"Retry-After": "1"})
        in_flight_calls.add(id(call))
        await asyncio.sleep(latency_seconds)
        in_flight_calls.remove(id(call))
        return answer

    return models.add(serve_call)


def test_concurrency_adapts_to_endpoint_capacity_without_failed_replays(project, models):
    project.write_cases(build_case(index, "no") for index in range(160))
    model = add_limited_model(models, 16, 0.2)

    results = project.compare(model.build_side(), "recorded")

    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=160)
    assert len(model.calls) < 160 + 40


def test_judges_on_same_model_share_concurrency_limit(project, models):
    project.write_cases(build_case(index, "no") for index in range(12))
    judge = add_limited_model(models, 8, 0.1, '{"label": "pass"}')
    metrics = [
        {"name": name, "judge": {"prompt": name, "labels": ["pass", "fail"], **judge.build_endpoint()}}
        for name in "abc"
    ]

    results = project.compare(models.add().build_side(), "recorded", metrics=metrics)

    assert [get_metric(results, name)["paired"] for name in "abc"] == [12, 12, 12]
    assert len(judge.calls) < 72 + 40


def test_retry_after_is_honoured_reported_and_excluded_from_duration(project, models):
    project.write_cases([build_case(0, "no")])
    model = models.add(lambda call: "yes" if model.calls[1:] else build_error_response(429, **{"Retry-After": "5"}))
    experiment_id = project.start(model.build_side(), "recorded")

    wait_until(
        lambda: project.get(f"experiments/{experiment_id}")["candidate"]["waiting_for"] == "a rate limit (pipeline)"
    )
    results = project.wait_for_results(experiment_id)

    assert model.calls[1].received_at - model.calls[0].received_at >= 5
    assert model.calls[1].headers["Idempotency-Key"] == model.calls[0].headers["Idempotency-Key"]
    assert get_metric(results, "duration")["candidate"]["mean"] < 1.9


def test_rate_limit_hit_by_another_workspace_is_reported(project, system, models, tmp_path):
    model = models.add(lambda call: build_error_response(429, **{"Retry-After": "200"}))
    other_project = Project(tmp_path / "other", system)
    first_id = other_project.start(model.build_side(), models.add().build_side())
    wait_until(lambda: other_project.get(f"experiments/{first_id}")["candidate"]["waiting_for"])

    second_id = project.start(model.build_side(), models.add().build_side())

    assert project.get(f"experiments/{second_id}")["candidate"]["waiting_for"] == "a rate limit (pipeline)"
    other_project.run_action(first_id, "cancel")
    project.run_action(second_id, "cancel")


def test_calls_time_out_and_retries_are_bounded_and_skipped_with_side_effects(project, models):
    async def block_forever(call):
        await asyncio.sleep(3600)

    project.write_cases([build_case(0)])
    for answer, settings, expected_call_count in (
        (block_forever, {"timeout": 1}, 2),
        (lambda call: build_error_response(503), {}, 3),
    ):
        idempotent_model, side_effect_model = models.add(answer), models.add(answer)
        results = project.compare(
            idempotent_model.build_side(**settings), side_effect_model.build_side(side_effects=True, **settings)
        )
        assert results["status"] == "Failed"
        assert len(idempotent_model.calls) == expected_call_count
        assert len(side_effect_model.calls) == 1


def test_fixed_concurrency_limit_applies_across_replicas(project, system, models):
    project.write_cases(build_case(index, "no") for index in range(60))
    model = add_limited_model(models, 1000, 0.1)
    with system.run_replica("replay"):
        results = project.compare(model.build_side(concurrency=3), "recorded")

    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=60)
    assert model.peak_in_flight == 3


def test_large_experiment_does_not_starve_small_one_on_same_endpoint(project, models):
    model = add_limited_model(models, 1000, 0.05)
    project.write_cases(build_case(index, "no") for index in range(2000))
    large_id = project.start(model.build_side(concurrency=4), "recorded")
    wait_until(lambda: model.calls)

    project.write_cases(build_case(index, "other") for index in range(5))
    assert project.compare(model.build_side(concurrency=4), "recorded")["status"] == "Finished"

    assert len(model.calls) < 500
    project.run_action(large_id, "cancel")


def test_cancel_stops_new_calls_and_keeps_completed_replays(project, models):
    project.write_cases(build_case(index, "no") for index in range(500))
    model = add_limited_model(models, 1000, 0.1)
    side = model.build_side("v1", concurrency=4)
    experiment_id = project.start(side, "recorded")
    wait_until(lambda: len(model.calls) > 12)

    results = project.run_action(experiment_id, "cancel")
    cancelled_at = time.monotonic()

    assert results["status"] == "Failed"
    assert results["candidate"]["error"] == "Cancelled"
    wait_until(
        lambda: (
            time.monotonic() - model.calls[-1].received_at > 1
            and project.preview(side, "recorded").sides["candidate"].reused == len(model.calls)
        )
    )
    assert model.calls[-1].received_at < cancelled_at + 2
