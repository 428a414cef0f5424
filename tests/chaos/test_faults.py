"""Under faults, an Experiment ends with the results of a fault-free run and repeats no committed call."""

import math
import time
from functools import cache

import pytest

from rematch_stack.embedded.stack_directory import SERVICES
from tests.chaos.cluster import WORKERS, ServiceCluster
from tests.chaos.experiment import CASE_COUNT, ChaosExperiment
from tests.chaos.faults import LEASE_EXPIRY_SECONDS, FaultInjector
from tests.chaos.schedule import draw_schedule
from tests.chaos.servers import Kafka, Postgres


@pytest.fixture(scope="module")
def private_servers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("servers")
    with Kafka(directory / "kafka") as kafka, Postgres(directory / "postgres") as postgres:
        kafka.start()
        postgres.start()
        yield kafka, postgres


@pytest.fixture(scope="module")
def cluster(private_servers, tmp_path_factory):
    kafka, postgres = private_servers
    settings = kafka.settings | {"REMATCH_DATABASE_URL": postgres.url}
    with ServiceCluster(settings, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def run_without_faults(cluster, models, tmp_path_factory):
    @cache
    def run_experiment(stop_early):
        experiment = ChaosExperiment(cluster, models, tmp_path_factory.mktemp("fault_free"))
        experiment.start(stop_early=stop_early)
        outcome = experiment.wait_for_outcome()
        assert outcome["status"] == "Finished"
        assert outcome["has_failures"] is False
        assert outcome["verdict"] == "fail"
        assert (outcome["compared"] < CASE_COUNT) == stop_early
        assert not experiment.calls.get_repeated_calls()
        return outcome, experiment.get_cost()

    return run_experiment


def test_fault_schedule_does_not_change_the_outcome(
    seed, private_servers, cluster, run_without_faults, models, tmp_path, report
):
    schedule = draw_schedule(seed)
    print(schedule)
    expected, expected_cost = run_without_faults(stop_early=schedule.scenario == "stop_early")
    experiment = ChaosExperiment(cluster, models, tmp_path)

    assert FaultInjector(experiment, *private_servers).run_schedule(schedule) == expected
    assert not experiment.calls.get_unexpected_repeats()
    if schedule.scenario in ("plain", "budget", "cancel"):  # The other scenarios make more or fewer calls.
        assert experiment.get_cost() == pytest.approx(expected_cost)

    repeat_count = experiment.calls.get_repeated_calls().total()
    in_flight_count = len(experiment.calls.in_flight_serials)
    call_count = len(experiment.calls.received)
    report(f"seed {seed}: {call_count} calls, {in_flight_count} in flight, {repeat_count} repeated ({schedule})")


@pytest.mark.slow
@pytest.mark.parametrize("service", SERVICES)
def test_the_other_replica_takes_over_after_a_kill(service, cluster, run_without_faults, models, tmp_path, report):
    expected, _ = run_without_faults(stop_early=False)
    experiment = ChaosExperiment(cluster, models, tmp_path)
    experiment.start()
    experiment.wait_for_calls(200)

    killed_at = time.monotonic()
    cluster.kill(service, [cluster.get_busiest_replica(service)])
    experiment.record_in_flight(service)
    experiment.wait_for_end()
    # The other replica may keep producing results while the killed replica's jobs wait for their leases to expire.
    recovery_seconds = max(experiment.longest_stall_seconds, experiment.calls.first_repeat_at - killed_at)

    assert experiment.wait_for_outcome() == expected
    assert not experiment.calls.get_unexpected_repeats()
    report(f"kill -9 of {service}: work resumed after {recovery_seconds:.1f} s")


@pytest.mark.slow
def test_pausing_both_replicas_past_lease_expiry_repeats_no_call(cluster, run_without_faults, models, tmp_path):
    expected, _ = run_without_faults(stop_early=False)
    experiment = ChaosExperiment(cluster, models, tmp_path)
    experiment.calls.response_limit = 200
    experiment.start()
    experiment.wait_for_calls(201)

    # There is one concurrency key, so the other replica has no jobs.
    busy_replica = cluster.get_busiest_replica("guide")
    [idle_replica] = (replica for replica in cluster.replicas if replica is not busy_replica)
    with cluster.pause("guide", busy_replica):
        with cluster.pause("guide", idle_replica):
            experiment.calls.response_limit = math.inf
            time.sleep(LEASE_EXPIRY_SECONDS)
        time.sleep(1)

    assert experiment.wait_for_outcome() == expected
    assert not experiment.calls.get_repeated_calls()


def test_a_rolling_restart_of_every_service_repeats_no_call(cluster, run_without_faults, models, tmp_path):
    expected, _ = run_without_faults(stop_early=False)
    experiment = ChaosExperiment(cluster, models, tmp_path)
    calls = experiment.calls
    calls.response_limit = 50
    experiment.start()

    for replica in cluster.replicas:
        experiment.wait_for_calls(calls.response_limit + 1)
        processes = {name: replica.processes.pop(name) for name in SERVICES}
        for process in processes.values():
            process.terminate()
        while any(processes[name].poll() is None for name in WORKERS):  # Draining waits for replies.
            time.sleep(1)
            calls.response_limit = len(calls.received)
        assert [process.wait(60) for process in processes.values()] == [0] * len(SERVICES)
        assert len(calls.received) < 10 * CASE_COUNT, "The Experiment ended before the restart."
        cluster.start_all_services()

    calls.response_limit = math.inf
    assert experiment.wait_for_outcome() == expected
    assert not calls.get_repeated_calls()
