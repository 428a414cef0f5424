"""Experiments end with correct results after services stop, crash or lose their tables."""

import asyncio
import signal
from collections import Counter

import asyncpg
import pytest
from aiokafka.admin import AIOKafkaAdminClient

from tests.support.models import build_error_response
from tests.support.project import ReplayCounts, build_case, get_metric, get_replay_counts
from tests.support.system import run_async, wait_until

MIXED_METRIC_SOURCE = """
def mixed(conversation, case):
    number = int(conversation.turns[0].request)
    if number == 1:
        raise ValueError("boom")
    return {"size": (len(conversation.answer), "counted"), "parity": ["even", "odd"][number % 2]}
"""


def run_two_experiments(project, models):
    """Return the ids of two Experiments with repetitions, reuse, labels, failed replays and failed evaluations."""
    project.write_cases(build_case(index, "recorded") for index in range(700))
    candidate_model = models.add(
        lambda call: build_error_response(400) if call.question == "2" else "yes" * (int(call.question) % 3),
        "gpt-4o-mini",
    )
    metrics = project.write_metrics(MIXED_METRIC_SOURCE, "mixed")
    first = project.compare(
        candidate_model.build_side("new"), models.add("no").build_side("old"), metrics=metrics, repetitions=2
    )
    project.run_action(first["id"], "rerun-failed-evaluations")
    project.post("imports", {"test_cases": [build_case(1, "a session")]})
    return [first["id"], project.compare(candidate_model.build_side("new"), "recorded", metrics=metrics)["id"]]


def test_the_projection_is_rebuilt_from_the_log_with_identical_responses(project, system, models):
    paths = ["experiments", "datasets", "datasets/cases/test-cases", "evaluators", "metric-groups", "pipeline-versions"]
    for experiment_id in run_two_experiments(project, models):
        paths += [
            f"experiments/{experiment_id}/{view}"
            for view in ("results", "test-cases", "test-cases/q1", "test-cases/q2")
        ]

    def fetch_responses():
        return [system.http.get(f"{project.base_path}/{path}").text for path in paths]

    before, request_count = fetch_responses(), len(system.consume("replay.requests", containing=project.workspace))
    assert '"paired":698' in before[6]
    system.stop("results-projection")
    system.execute_sql("drop schema projection cascade")
    system.start()
    wait_until(lambda: fetch_responses() == before)

    system.execute_sql("drop schema projection cascade")  # This time while the service is running.
    wait_until(lambda: fetch_responses() == before)
    assert len(system.consume("replay.requests", containing=project.workspace)) == request_count


def test_the_coordinator_rebuilds_its_own_tables_from_the_log(project, system, models):
    run_two_experiments(project, models)
    tables = {
        "outcomes": "*",
        "catalogue": "*",
        "experiments": "*",
        "conversations": "family, ordinal, usable, finished_at, scored, state",
        "sessions": "*",
        "queues": "*",
        "spend": "subject, round(usd::numeric, 9), count",
    }

    def read_tables():
        condition = f"where workspace = '{project.workspace}'"
        rows = {
            table: system.execute_sql(f"select {columns} from coordinator.{table} {condition}")
            for table, columns in tables.items()
        }
        return {table: Counter(map(tuple, table_rows)) for table, table_rows in rows.items()}

    before = read_tables()
    assert all(before.values())
    system.stop("experiment-coordinator")
    for table in tables:
        system.execute_sql(f"delete from coordinator.{table} where workspace = '{project.workspace}'")
    system.start()
    wait_until(lambda: read_tables() == before)


def test_the_event_log_is_append_only(system):
    with pytest.raises(asyncpg.RaiseError, match="append-only"):
        system.execute_sql("delete from coordinator.events")


def test_an_experiment_waits_for_a_stopped_scoring_service_and_then_finishes(project, system, models):
    assert system.stop("scoring") == [0]
    experiment_id = project.start(models.add("yes").build_side(), models.add("no").build_side())

    def get_results_if_waiting():
        results = project.get(f"experiments/{experiment_id}/results")
        return results if results["candidate"]["waiting_for"] and results["status"] == "Scoring" else None

    waiting_results = wait_until(get_results_if_waiting)
    assert waiting_results["candidate"]["waiting_for"] == "the scoring service, which is down"
    assert get_metric(waiting_results, "correct")["candidate"]["not_scored"] == 4
    assert get_metric(waiting_results, "correct")["candidate"]["mean"] is None

    project.write_cases(build_case(index, "no") for index in range(1000))
    # The outage must also be reported while replays keep arriving.
    busy_id = project.start(models.add(reply_slowly).build_side(concurrency=1), "recorded")
    wait_until(lambda: all(side.waiting_for for side in project.client.get_experiment(busy_id).get_sides().values()))
    assert project.run_action(busy_id, "cancel")["candidate"]["replayed"] < 1000

    system.start()
    results = project.wait_for_results(experiment_id)
    assert results["status"] == "Finished"
    assert get_metric(results, "correct")["change"]["absolute"] == 1


async def reply_slowly(call):
    await asyncio.sleep(0.1)
    return "yes"


@pytest.mark.parametrize(
    ("service", "signal_number", "max_repeat_count"),
    [("replay", signal.SIGTERM, 0), ("replay", signal.SIGKILL, 8), ("experiment-coordinator", signal.SIGKILL, 0)],
)
def test_only_calls_in_flight_at_a_kill_are_repeated(project, system, models, service, signal_number, max_repeat_count):
    project.write_cases(build_case(index, "no") for index in range(80))
    model = models.add(reply_slowly)
    experiment_id = project.start(model.build_side(concurrency=4), "recorded")
    wait_until(lambda: len(model.calls) >= 20)
    system.stop(service, signal_number=signal_number)
    system.start()

    results = project.wait_for_results(experiment_id)
    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=80)
    assert get_metric(results, "correct")["paired"] == 80
    assert len(model.calls) <= 80 + max_repeat_count


def delete_topic(system, name):
    async def run_deletion():
        admin = AIOKafkaAdminClient(**system.build_kafka_options())
        await admin.start()
        await admin.delete_topics([system.get_topic_name(name)])
        await admin.close()

    run_async(run_deletion())


def test_evaluations_that_never_reached_the_scoring_service_do_not_stay_pending(project, system, models):
    system.stop("scoring")
    experiment_id = project.start(models.add("yes").build_side(), models.add("no").build_side())
    wait_until(lambda: project.get(f"experiments/{experiment_id}")["status"] == "Scoring")
    wait_until(lambda: not system.execute_sql("select from coordinator.outbox"))
    system.stop("experiment-coordinator")
    delete_topic(system, "scoring.requests")
    system.start()

    assert get_metric(project.wait_for_results(experiment_id), "correct")["paired"] == 4


def test_a_job_that_repeatedly_crashes_its_worker_fails_and_the_experiment_ends(project, system, models):
    project.write_cases([build_case(0, "no")])
    model = models.add("yes")
    model.can_respond.clear()
    experiment_id = project.start(model.build_side(), "recorded")
    wait_until(lambda: model.in_flight)

    system.stop("replay", signal_number=signal.SIGKILL)
    model.can_respond.set()
    # Simulate four earlier crashes and an expired lease.
    query = "update replay.jobs set crashes = 4, lease_until = now() where workspace = $1 and finished_at is null"
    system.execute_sql(query, project.workspace)
    system.start()

    candidate = project.wait_for_results(experiment_id)["candidate"]
    assert get_replay_counts(candidate) == ReplayCounts(failed=1)
    assert len(model.calls) == 1
    assert "crashed 5 times" in candidate["error"]


def test_results_lost_with_a_topic_are_resent_without_repeating_calls(project, system, models):
    project.write_cases(build_case(index, "no") for index in range(10))
    model = models.add("yes")
    model.can_respond.clear()
    experiment_id = project.start(model.build_side(), "recorded")
    wait_until(lambda: model.in_flight == 10)
    system.stop("experiment-coordinator")
    model.can_respond.set()
    wait_until(lambda: b"".join(system.consume("replay.events", project.workspace)).count(b"transcript") == 10)
    delete_topic(system, "replay.events")
    system.start()

    assert get_replay_counts(project.wait_for_results(experiment_id)["candidate"]) == ReplayCounts(replayed=10)
    assert len(model.calls) == 10


def test_redelivering_every_message_changes_nothing(project, system, models):
    model = models.add("yes")
    before = project.compare(model.build_side("a"), model.build_side("b"))

    for topic in ("commands", "replay.requests", "replay.events", "scoring.requests", "scoring.events", "events"):
        system.produce(topic, *system.consume(topic, containing=project.workspace))
    # This Experiment uses every topic, so it ends only after the duplicates have been consumed.
    project.compare(model.build_side("c"), model.build_side("b"))

    assert project.wait_for_results(before["id"]) == before
    assert len(model.calls) == 12
    assert len(project.get("experiments")["items"]) == 2


def test_a_lease_that_expires_under_a_live_worker_loses_nothing(project, system, models):
    """This happens after a database outage."""
    project.write_cases([build_case(0, "no", "more", "no")])
    model = models.add("yes")
    model.can_respond.clear()
    experiment_id = project.start(model.build_side(side_effects=True), "recorded", replay="ALL_USER_MESSAGES")
    wait_until(lambda: model.in_flight)
    condition = f"where workspace = '{project.workspace}' and finished_at is null"

    for _ in range(5):
        system.execute_sql(f"update replay.jobs set lease_until = now() - interval '1 s' {condition}")
        wait_until(lambda: system.execute_sql(f"select from replay.jobs {condition} and lease_until > now()"))
    [job] = system.execute_sql(f"select fence, crashes from replay.jobs {condition}")
    assert dict(job) == {"fence": 1, "crashes": 0}
    model.can_respond.set()

    assert get_replay_counts(project.wait_for_results(experiment_id)["candidate"]) == ReplayCounts(replayed=1)
    assert len(model.calls) == 2
