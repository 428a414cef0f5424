"""Measures the embedded stack: its cold start, its idle usage, and a small run during a large one."""

import json
import logging
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from rematch_stack.embedded import kafka
from tests.benchmarks import peers
from tests.benchmarks.harness import (
    REMATCH_EXECUTABLE,
    Workload,
    measure_cpu_seconds,
    run_model_server,
    run_rematch,
    time_rematch,
    write_experiment,
)
from tests.benchmarks.table import Row, format_target_check
from tests.support.system import allocate_port, run_async, wait_until

logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


def time_kafka_startup():
    """Return the seconds from the start of a formatted broker to a consumer group's first read."""

    async def write_and_read(options):
        admin = AIOKafkaAdminClient(**options)
        await admin.start()
        await admin.create_topics([NewTopic("t", 1, 1)])
        await admin.close()
        async with AIOKafkaProducer(**options) as producer:
            await producer.send_and_wait("t", b"m")
        async with AIOKafkaConsumer("t", group_id="g", auto_offset_reset="earliest", **options) as consumer:
            await consumer.getone()

    with tempfile.TemporaryDirectory() as directory:
        port = allocate_port()
        format_command, broker_command = kafka.prepare_server(Path(directory), port, allocate_port(), "password")
        subprocess.run(format_command, cwd=directory, check=True, capture_output=True)
        client_options = {"security_protocol": "SASL_PLAINTEXT", "sasl_plain_username": kafka.USER}
        client_options |= {"sasl_plain_password": "password", "bootstrap_servers": f"127.0.0.1:{port}"}
        started_at = time.perf_counter()
        with subprocess.Popen(broker_command, cwd=directory, stdout=subprocess.DEVNULL) as server:
            try:
                wait_until(
                    lambda: any(
                        connection.laddr.port == port for connection in psutil.Process(server.pid).net_connections()
                    )
                )
                run_async(write_and_read(client_options))
                return time.perf_counter() - started_at
            finally:
                server.kill()


def measure_cold_start(bench):
    """Time a whole 10-case Experiment from a stopped stack. It ends shortly after its first call."""
    durations, kafka_durations = [], []
    with run_model_server(Workload(10), bench.drivers_directory) as (url, _):
        for _ in range(bench.run_count):
            run_rematch("down")
            kafka_durations.append(time_kafka_startup())
            write_experiment(bench.directory, Workload(10), url)
            durations.append(time_rematch("compare", "experiment.yaml", cwd=bench.directory))
        comparison = f"Kafka alone {median(kafka_durations):.2f} s"
        if bench.slow_peers:
            report = peers.run_peer(bench.drivers_directory, peers.PHOENIX, Workload(1), url)
            comparison += f"; Phoenix's server {report['server_start_s']} s"
    run_rematch("up")
    ratio = median(durations) / median(kafka_durations)
    target_check = format_target_check(ratio, 3, f"{ratio:.1f}")
    return [
        Row(
            "`start`: 10, from a stopped stack",
            f"{median(durations):.2f} s",
            comparison,
            "3 times Kafka alone",
            target_check,
        )
    ]


def measure_idle_usage(bench):
    pids = json.loads(run_rematch("status", "--json"))["processes"]
    supervisor = psutil.Process(pids["kafka"]).parent()
    time.sleep(30)  # Lets user-code processes exit, and the JVM compile its idle paths.
    before = measure_cpu_seconds({"all": supervisor.pid})["all"]
    time.sleep(20)
    cpu_share = (measure_cpu_seconds({"all": supervisor.pid})["all"] - before) / 20
    memory_bytes = sum(process.memory_full_info().pss for process in (supervisor, *supervisor.children(recursive=True)))
    help_seconds = median(time_rematch("--help") for _ in range(bench.run_count))
    target_check = format_target_check(max(memory_bytes / 10**9, cpu_share / 0.05), 1)
    return [
        Row("`rest`", f"{memory_bytes >> 20} MiB, {cpu_share:.1%} of a core", "", "1 GB, 5%", target_check),
        Row("`rematch --help`", f"{help_seconds:.2f} s", "", "0.3 s", format_target_check(help_seconds, 0.3)),
    ]


def measure_under_load(bench):
    def time_small_run():
        write_experiment(bench.directory, Workload(10), url)
        return time_rematch("compare", "experiment.yaml", cwd=bench.directory)

    with (
        run_model_server(Workload(10), bench.drivers_directory) as (url, _),
        tempfile.TemporaryDirectory() as large_directory,
    ):
        unloaded_seconds = median(time_small_run() for _ in range(bench.run_count))
        write_experiment(Path(large_directory), Workload(100_000), url)
        command = [REMATCH_EXECUTABLE, "compare", "experiment.yaml"]
        with subprocess.Popen(
            command, cwd=large_directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as large_run:
            large_run.stderr.readline()  # The plan is printed once the run has started.
            [large_experiment] = json.loads(run_rematch("experiments", "--limit", "1", "--json"))["items"]
            loaded_seconds, comparison = median(time_small_run() for _ in range(2 * bench.run_count + 1)), ""
            if bench.drivers_directory:
                reports = [
                    peers.run_peer(bench.drivers_directory, peers.FASTEST_PEER, Workload(10), url)
                    for _ in range(bench.run_count)
                ]
                peer_seconds = median(report["wall_s"] for report in reports)
                comparison = f"{peers.FASTEST_PEER.name}, under the same load, {peer_seconds:.2f} s"
            run_rematch("delete", large_experiment["id"], "--yes")
            large_run.kill()
    target_check = format_target_check(loaded_seconds / unloaded_seconds, 2, f"{loaded_seconds / unloaded_seconds:.1f}")
    return [
        Row(
            "`beside`: 10, while 100,000 run",
            f"{loaded_seconds:.2f} s; {unloaded_seconds:.2f} alone",
            comparison,
            "twice as long",
            target_check,
        )
    ]
