"""Times the other features through each interface: `python -m tests.benchmarks.features [SAMPLES_DIRECTORY]`."""

import json
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import rematch as client
from rematch.client import Client
from rematch_contracts.commands import StartExperiment
from tests.benchmarks.harness import run_rematch
from tests.benchmarks.pages import time_pages
from tests.support.models import ModelServer
from tests.support.project import ProjectDirectory, build_case


@contextmanager
def print_duration(label):
    started_at = time.perf_counter()
    yield
    print(f"{time.perf_counter() - started_at:7.2f} s  {label}", flush=True)


def time_comparison(project, label, candidate, baseline, **fields):
    path = project.write_experiment(candidate, baseline, **fields)
    with print_duration(label):
        results = json.loads(run_rematch("compare", path, "--json"))
    assert not results["has_failures"], results["candidate"]
    return results["id"]


def measure_result_operations(project, build_side):
    project.write_cases(map(build_case, range(10_000)))
    experiment_id = time_comparison(project, "10,000 test cases", build_side("v2"), build_side("v1"))
    time_comparison(project, "the same again, all reused", build_side("v2"), build_side("v1"))
    for label, *arguments in (
        ("rescore", "rescore", experiment_id, "--yes"),
        ("three reports", "report", experiment_id, "r.md", "r.xml", "r.html"),
        ("results as CSV", "export", "results", experiment_id, "r.csv"),
        ("results as XLSX", "export", "results", experiment_id, "r.xlsx"),
        ("bundle of both sides", "bundle", experiment_id, "r.bundle"),
        ("unbundle", "unbundle", "r.bundle"),
    ):
        with print_duration(label):
            run_rematch(*arguments, cwd=project.path)
    with print_duration("Python: every test case into pandas"):
        client.Result.of(experiment_id).cases_frame()


def measure_replays(project, models, build_side):
    guide = models.add(lambda call: json.dumps({"decision": "APPROVE", "message": "Go on."}))
    run_rematch("guide", "install", "--base-url", guide.url, "--model", "m")
    project.write_cases(map(build_case, range(200)))
    mode = "FIRST_USER_MESSAGE_AUTO_APPROVE"
    time_comparison(
        project, "200 test cases, auto-approved 5 times: 4,800 calls", build_side(), build_side(), replay=mode
    )
    project.write_cases(build_case(index, setup="values['n'] = 1", cleanup="print(values)") for index in range(100))
    time_comparison(project, "100 test cases with scripts: 400 script runs", build_side(), build_side())


def measure_agent_replays(project, build_side, samples_directory):
    path = samples_directory / "agents/tau-bench-airline-gpt-4o-4-trials.json"
    with print_duration("import tau-bench's 200 agent conversations"):
        run_rematch("import", path, "--dataset", "airline")
    time_comparison(
        project, "replay their 1,490 turns", build_side(), "recorded", dataset="airline", replay="ALL_USER_MESSAGES"
    )


def measure_many_experiments(project, build_side):
    project.write_cases(map(build_case, range(10)))
    time_comparison(project, "10 test cases", build_side("v2"), build_side("v1"))
    api = Client.connect()
    sides = {
        role: {"pipeline": "support", "version": version} for role, version in (("candidate", "v2"), ("baseline", "v1"))
    }
    with print_duration("start 1,000 such Experiments over HTTP, one after another"):
        for index in range(1000):
            api.send(StartExperiment(name=f"n{index}", dataset="cases", metric_group="test", **sides))
    with print_duration("list 500 of them"):
        run_rematch("experiments", "--limit", "500")
    time_comparison(project, "10 test cases beside them", build_side(), build_side())
    time_pages(json.loads(run_rematch("status", "--json")))


def main():
    models = ModelServer()
    build_side = models.add("yes").build_side
    with tempfile.TemporaryDirectory() as directory:
        os.environ.pop("REMATCH_URL", None)
        os.environ["REMATCH_HOME"] = f"{directory}/home"
        project = ProjectDirectory(Path(directory))
        try:
            run_rematch("up")
            measure_result_operations(project, build_side)
            measure_replays(project, models, build_side)
            for samples_directory in sys.argv[1:]:
                measure_agent_replays(project, build_side, Path(samples_directory).absolute())
            measure_many_experiments(project, build_side)
        finally:
            run_rematch("down")
            models.close()


if __name__ == "__main__":
    main()
