"""Times the clustering of a Dataset with four copies of each request: `python -m tests.benchmarks.clusters [COUNT]`."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

from rematch import Experiment
from tests.benchmarks.harness import run_rematch

EXPERIMENT_FIELDS = {
    "dataset": "copies",
    "candidate": {"pipeline": "a", "python": "agent:candidate"},
    "baseline": {"pipeline": "b", "python": "agent:baseline"},
    "metrics": [{"use": "exact_match"}],
}


def import_dataset(case_count):
    with Path("copies.jsonl").open("w") as file:
        for index in range(case_count):
            messages = [{"role": "user", "content": f"Order {index // 4} has not come. " * 8}]
            print(json.dumps({"id": index, "messages": messages, "metadata": {"task": index // 8}}), file=file)
    run_rematch("import", "copies.jsonl", "--dataset", "copies")


def measure_preview(cluster_by):
    """Time two previews. The second reads cached clusters, so the difference is the cost of clustering."""
    seconds = []
    for _ in range(2):
        started_at = time.perf_counter()
        clustering = Experiment("clusters", cluster_by=cluster_by, **EXPERIMENT_FIELDS).preview().clustering
        seconds.append(time.perf_counter() - started_at)
    print(f"cluster_by {cluster_by}: {clustering.count:,} clusters, {seconds[0]:.2f} s; cached, {seconds[1]:.2f} s")


def main():
    with tempfile.TemporaryDirectory() as directory:
        os.environ.pop("REMATCH_URL", None)
        os.environ["REMATCH_HOME"] = f"{directory}/home"
        os.chdir(directory)
        Path("agent.py").write_text("def candidate(query): return 'a'\ndef baseline(query): return 'b'\n")
        try:
            run_rematch("up")
            import_dataset(int(sys.argv[1]) if sys.argv[1:] else 100_000)
            Experiment("warm-up", replay="ALL_USER_MESSAGES", **EXPERIMENT_FIELDS).preview()  # Loads the manifest.
            measure_preview(None)
            measure_preview("metadata.task")
        finally:
            run_rematch("down")


if __name__ == "__main__":
    main()
