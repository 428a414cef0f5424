"""Shared by the benchmarks: the `rematch` command, the mock model, and a generated experiment file."""

import json
import os
import socket
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from rematch_stack.embedded.ports import find_free_port

REMATCH_EXECUTABLE = str(Path(sys.executable).with_name("rematch"))
METRICS_SOURCE = """
def mentions_refund(conversation, case):
    return "refund" in conversation.answer

def is_short(conversation, case):
    return len(conversation.answer) < 200

def no_apology(conversation, case):
    return "Sorry" not in conversation.answer
"""
CODE_METRICS = [{"name": name, "code": f"metrics.py:{name}"} for name in ("mentions_refund", "is_short", "no_apology")]


@dataclass(frozen=True)
class Workload:
    case_count: int
    has_judge: bool = False
    concurrency: int | None = 64
    mock_options: tuple[str, ...] = ()
    """Command-line options for the mock model server."""


@dataclass
class BenchmarkConfig:
    directory: Path | None
    run_count: int
    drivers_directory: Path | None
    """Contains the other tools' drivers and their mock."""
    slow_peers: tuple


def run_rematch(*arguments, **options):
    return subprocess.run(
        [REMATCH_EXECUTABLE, *arguments], check=True, capture_output=True, text=True, **options
    ).stdout


@contextmanager
def run_model_server(workload, drivers_directory):
    port = find_free_port()
    program = [str(drivers_directory / "mock_llm.py")] if drivers_directory else ["-m", "tests.benchmarks.model"]
    with subprocess.Popen([sys.executable, *program, f"--port={port}", *workload.mock_options]) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}/v1", server.pid
        finally:
            server.terminate()


def write_experiment(directory, workload, url):
    """Write an experiment file and its inputs. Test case ids are unique, so no run finds them already stored."""
    run_id = uuid.uuid4().hex[:8]
    with (directory / "cases.jsonl").open("w") as cases_file:
        for index in range(workload.case_count):
            question = f"Support case {index}: when will I get my money back for this order?"
            print(
                json.dumps({"id": f"{run_id}-{index}", "messages": [{"role": "user", "content": question}]}),
                file=cases_file,
            )
    (directory / "metrics.py").write_text(METRICS_SOURCE)

    def build_endpoint(model):
        return {"openai": {"base_url": url, "model": model, "concurrency": workload.concurrency}}

    metrics = list(CODE_METRICS)
    if workload.has_judge:
        judge = {
            "prompt": "The reply answers the customer's question.",
            "labels": ["pass", "fail"],
            **build_endpoint("judge"),
        }
        metrics[1:] = [{"name": "answers", "judge": judge}]
    sides = {side: {"pipeline": "support", **build_endpoint(side)} for side in ("candidate", "baseline")}
    (directory / "experiment.yaml").write_text(
        json.dumps({"name": run_id, "dataset": "cases.jsonl", **sides, "metrics": metrics})
    )


def measure_cpu_seconds(pids):
    cpu_seconds = Counter()
    for name, pid in pids.items():
        for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            with suppress(psutil.Error):
                cpu_seconds[name] += sum(process.cpu_times()[:4])
    cpu_seconds["command"] = sum(os.times()[2:4])
    return cpu_seconds


def time_rematch(*arguments, **options):
    started_at = time.perf_counter()
    run_rematch(*arguments, **options)
    return time.perf_counter() - started_at
