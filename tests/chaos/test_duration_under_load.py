"""A/A runs of a Python agent with a slow import, while every core is busy."""

import os
import subprocess
import sys

import pytest

from rematch import Experiment
from tests.support.project import build_case

RUN_COUNT = int(os.environ.get("DURATION_RUN_COUNT", "40"))
MAX_SIGNIFICANT_SHARE = 0.1
CASE_COUNTS = (20, 30, 100)
BASELINE_SECONDS = 0.05
SLOW_SECONDS = 0.5
SLOW_MODULE_SOURCE = """
    import time

    def consume_cpu(seconds):
        deadline = time.thread_time() + seconds
        while time.thread_time() < deadline:
            pass

    consume_cpu(0.3)
"""
AGENT_SOURCE = """
    import time
    {module_import}

    def answer(query, seconds):
        import slow_module
        slow_module.consume_cpu(0.002)
        time.sleep(seconds)
        return "yes"
"""


@pytest.fixture
def cpu_load():
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    yield
    for process in processes:
        process.kill()
        process.wait()


def compare_durations(directory, run_index, candidate_seconds):
    """Return the change in Duration, measured in new processes.

    An odd `run_index` imports the slow module at start-up, and an even one in the first calls.
    """
    module_import = "import slow_module" if run_index % 2 else ""
    for filename in ("a.py", "b.py"):
        directory.write(filename, AGENT_SOURCE.format(module_import=module_import))
    case_count = CASE_COUNTS[run_index % len(CASE_COUNTS)]
    directory.write_cases(map(build_case, range(case_count)))
    candidate = {"pipeline": "a", "python": {"function": "a:answer", "inputs": {"seconds": candidate_seconds}}}
    baseline = {"pipeline": "b", "python": {"function": "b:answer", "inputs": {"seconds": BASELINE_SECONDS}}}
    result = Experiment.from_file(directory.write_experiment(candidate, baseline, allow_identical=True)).run(quiet=True)
    # Reused conversations would repeat an earlier run's result, or make Duration incomparable.
    assert result.candidate.reused == result.baseline.reused == 0
    change = next(metric.change for metric in result.metrics if metric.key == "duration")
    print(
        f"Run {run_index}, {case_count} cases, load {os.getloadavg()[0]:.0f}:"
        f" {change.absolute:+.3f} s, p={change.p_value:.3f}, significant={change.clear}",
        flush=True,
    )
    return change


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_duration_change_is_rarely_significant_for_identical_agents_and_always_for_a_slowdown(
    rematch, project_directory, cpu_load, report, monkeypatch
):
    monkeypatch.setenv("REMATCH_HOME", str(rematch.home))
    project_directory.write("slow_module.py", SLOW_MODULE_SOURCE)
    null_changes = [compare_durations(project_directory, index, BASELINE_SECONDS) for index in range(RUN_COUNT)]
    slowdowns = [compare_durations(project_directory, index, SLOW_SECONDS) for index in range(6)]

    false_positive_count = sum(change.clear for change in null_changes)
    detected_count = sum(change.clear for change in slowdowns)
    report(
        f"Duration, A/A: significant in {false_positive_count} of {RUN_COUNT} runs,"
        f" p<0.05 in {sum(change.p_value < 0.05 for change in null_changes)},"
        f" largest change {max(abs(change.absolute) for change in null_changes):.3f} s."
        f" {BASELINE_SECONDS} s to {SLOW_SECONDS} s: significant in {detected_count} of {len(slowdowns)}."
    )
    assert false_positive_count <= MAX_SIGNIFICANT_SHARE * RUN_COUNT
    assert detected_count == len(slowdowns)
