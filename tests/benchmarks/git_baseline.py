"""Measures what a reused `git:` Baseline adds to a ten-case Experiment."""

import json
import time
from statistics import median

from tests.benchmarks.harness import run_rematch
from tests.benchmarks.table import Row, format_target_check
from tests.support.project import build_case
from tests.support.repositories import Repository, build_side

MODULE_COUNT = 200
TARGET_SECONDS = 0.2


def measure_reused_ref(bench):
    """The reference is the same Experiment against its recordings, which also replays only the Candidate."""
    repository, call_log = Repository(bench.directory / "repository"), bench.directory / "baseline-calls"
    repository.write_cases(build_case(index, "yes") for index in range(10))
    for index in range(MODULE_COUNT):
        repository.write(f"package/module_{index}.py", f"VALUE = {index}\n" * 200)
    repository.write(
        "agent.py", f"def answer(question):\n    open({str(call_log)!r}, 'a').write('.')\n    return 'yes'\n"
    )
    repository.commit_all()
    repository.write("agent.py", "def answer(question):\n    return 'yes'\n")

    def time_comparison(baseline):
        file = repository.write_experiment(build_side(), baseline)
        started_at = time.perf_counter()
        results = json.loads(run_rematch("compare", file, "--json", cwd=repository.path))
        seconds = time.perf_counter() - started_at
        if results["candidate"]["replayed"] != 10 or results["has_failures"]:
            raise SystemExit(f"The run did not replay 10 test cases: {results['candidate']}")
        return seconds

    baselines = build_side(git="main"), "recorded"
    for baseline in baselines:
        time_comparison(baseline)
    first_call_count = len(call_log.read_text())
    samples = [[time_comparison(baseline) for baseline in baselines] for _ in range(bench.run_count)]
    git_seconds, recorded_seconds = map(median, zip(*samples, strict=True))
    added_seconds, call_count = git_seconds - recorded_seconds, len(call_log.read_text()) - first_call_count
    return [
        Row(
            "`git`: 10 test cases, against an unchanged ref",
            f"{git_seconds:.2f} s, {call_count} Baseline calls",
            f"{recorded_seconds:.2f} s against recordings",
            f"no Baseline call, and {TARGET_SECONDS:g} s more",
            "no" if call_count else format_target_check(added_seconds, TARGET_SECONDS, f"{added_seconds:+.2f} s"),
        )
    ]
