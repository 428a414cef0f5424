"""Times an erasure, from the request to its projected outcome, in a finished Experiment whose labels quote replies."""

import json
import os
import time
from statistics import median

from rematch.client import Client
from rematch_contracts.commands import EraseConversation
from tests.benchmarks.harness import METRICS_SOURCE, Workload, run_model_server, run_rematch, write_experiment
from tests.benchmarks.table import Row, format_target_check

CASE_COUNT = int(os.environ.get("BENCH_ERASURE_CASES", "100000"))
LABEL_METRIC = """
def is_short(conversation, case):
    return conversation.answer[:20]
"""


def measure_erasure(bench):
    workload = Workload(CASE_COUNT)
    with run_model_server(workload, bench.drivers_directory) as (url, _):
        write_experiment(bench.directory, workload, url)
        (bench.directory / "metrics.py").write_text(METRICS_SOURCE + LABEL_METRIC)
        experiment_id = json.loads(run_rematch("compare", "experiment.yaml", "--json", cwd=bench.directory))["id"]
    stack = json.loads(run_rematch("status", "--json"))
    client, durations = Client(stack["url"], stack["api_key"]), []
    cases_path = f"experiments/{experiment_id}/test-cases"
    for row in client.request("GET", cases_path, params={"limit": bench.run_count}).json()["items"]:
        session_key = client.request("GET", f"{cases_path}/{row['id']}").json()["session"]
        started_at = time.perf_counter()
        client.send(EraseConversation(conversation=session_key))
        durations.append(time.perf_counter() - started_at)
        if client.request("GET", f"{cases_path}/{row['id']}").json()["test_case"]:
            raise SystemExit(f"Test case {row['id']} was not erased.")
    name = f"`erasure`: one of {CASE_COUNT:,} test cases, each replayed twice"
    summary = f"{median(durations):.2f} s ({min(durations):.2f} to {max(durations):.2f})"
    return [Row(name, summary, "", "a second", format_target_check(max(durations), 1))]
