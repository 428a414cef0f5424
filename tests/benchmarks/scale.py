"""Measures how replay scales out, with a slow endpoint and a fixed limit for each replica."""

import json
import os
import subprocess
from contextlib import ExitStack

import psutil

from tests.benchmarks.harness import (
    REMATCH_EXECUTABLE,
    Workload,
    run_model_server,
    run_rematch,
    time_rematch,
    write_experiment,
)
from tests.benchmarks.table import Row

WORKLOAD = Workload(640, concurrency=16, mock_options=("--latency=baseline=0.5:0", "--latency=candidate=0.5:0"))


def measure_replica_scaling(bench):
    embedded_replica = psutil.Process(json.loads(run_rematch("status", "--json"))["processes"]["replay"])
    embedded_replica.terminate()
    environment, running_count = os.environ | {"REMATCH_SHARE_ENDPOINTS": "true"}, 0
    durations = []
    with run_model_server(WORKLOAD, bench.drivers_directory) as (url, _), ExitStack() as exit_stack:
        for replica_count in (1, 2, 4):
            while running_count < replica_count:
                replica = subprocess.Popen(
                    [REMATCH_EXECUTABLE, "service", "replay"], env=environment, stderr=subprocess.PIPE
                )
                exit_stack.enter_context(replica)
                exit_stack.callback(replica.terminate)
                if not any(b"is running" in line for line in replica.stderr):
                    raise SystemExit("A replay replica exited at startup.")
                running_count += 1
            write_experiment(bench.directory, WORKLOAD, url)
            durations.append(f"{time_rematch('compare', 'experiment.yaml', cwd=bench.directory):.1f}")
    run_rematch("up")
    return [Row("`scale`: 1, 2 and 4 replay replicas", f"{', '.join(durations)} s", "the ideal is 20, 10, 5 s")]
