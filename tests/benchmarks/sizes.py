"""Times imports, reads, pages and exports at two sizes: `python -m tests.benchmarks.sizes [N ...]`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.benchmarks.harness import CODE_METRICS, METRICS_SOURCE, REMATCH_EXECUTABLE, run_rematch
from tests.benchmarks.pages import create_api_client, time_pages


def measure_command(label, *arguments, cwd):
    started_at = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output_file:
        command = subprocess.Popen(
            [REMATCH_EXECUTABLE, *arguments], cwd=cwd, stdout=output_file, stderr=subprocess.DEVNULL
        )
        _, command.returncode, usage = os.wait4(command.pid, 0)
        if command.returncode:
            raise SystemExit(f"rematch {' '.join(arguments)} failed")
        print(
            f"  {label:<26}{time.perf_counter() - started_at:7.2f} s, {usage.ru_maxrss >> 10} MB in the command",
            flush=True,
        )
        output_file.seek(0)
        return output_file.read()


def read_peak_memory_mb(pid):
    [line] = [line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmHWM")]
    return int(line.split()[1]) >> 10


def measure_dataset_size(case_count, directory, stack):
    with (directory / "log.jsonl").open("w") as log:
        for index in range(case_count):
            turn = [
                {"role": "user", "content": f"Order {index} of {case_count} has not come. " * 4},
                {"role": "assistant", "content": f"A refund for {index} is on its way. " * (3 + index % 7)},
            ]
            print(json.dumps({"messages": turn * 2}), file=log)
    (directory / "metrics.py").write_text(METRICS_SOURCE)
    (directory / "run.yaml").write_text(json.dumps({"name": "run", "metrics": CODE_METRICS}))
    print(f"{case_count:,} two-turn conversations")
    measure_command("import, dry run", "import", "log.jsonl", "--dry-run", cwd=directory)
    measure_command(
        "import", "import", "log.jsonl", "--dataset", f"d{case_count}", "--tag", f"t{case_count}", cwd=directory
    )
    run_id = json.loads(
        measure_command("score", "score", "run.yaml", "--tag", f"t{case_count}", "--json", cwd=directory)
    )["run"]["id"]
    measure_command("export as CSV", "export", "dataset", f"d{case_count}", "out.csv", cwd=directory)
    api = create_api_client(stack)
    paths_by_label = {
        "results": f"/experiments/{run_id}/results",
        "scorecards": f"/experiments/{run_id}/scorecards",
        "sorted test cases": f"/experiments/{run_id}/test-cases?metric=is_short&sort=change",
        "search, no match": "/sessions?search=zzz",
    }
    for label, path in paths_by_label.items():
        print(f"  {'GET ' + label:<26}{api.get(path).raise_for_status().elapsed.total_seconds():7.2f} s")
    time_pages(stack)
    services = {
        name: pid for name, pid in stack["processes"].items() if psutil.Process(pid).name().startswith("python")
    }
    print("  Peak MB:", ", ".join(f"{name} {read_peak_memory_mb(pid)}" for name, pid in services.items()))


def measure_long_conversation(directory, stack):
    """Time the pages of a 5 MB conversation, in a separate workspace with a run of every kind."""
    reply = "- A **refund** for `order 7` is on its way, and should reach you within [five days](/terms).\n" * 1100
    turn = [{"role": "user", "content": "And now?"}, {"role": "assistant", "content": reply}]
    (directory / "long.jsonl").write_text(json.dumps({"id": "long", "messages": turn * 50}))
    (directory / "app.py").write_text(f"def answer(messages): return {reply.replace('five', 'six')!r}")
    pipeline = {"pipeline": "app", "version": "v1"}
    experiment = {"name": "long", "dataset": "long", "replay": "ALL_USER_MESSAGES", "metrics": CODE_METRICS}
    experiment |= {"candidate": pipeline | {"python": "app.py:answer"}, "baseline": "recorded"}
    (directory / "long.yaml").write_text(json.dumps(experiment))
    api = create_api_client(stack, "long")
    api.put(str(api.base_url).rstrip("/"), json={}).raise_for_status()
    for command in ("import long.jsonl --dataset long", "compare long.yaml", "replay long.yaml", "score run.yaml"):
        run_rematch(*command.split(), "--workspace", "long", cwd=directory)
    run_rematch("try", "long.yaml", "is_short", "--workspace", "long", cwd=directory)
    print("One conversation of 5 MB, recorded and replayed")
    time_pages(stack, "long")


def main():
    for case_count in map(int, sys.argv[1:] or (10_000, 100_000)):
        with tempfile.TemporaryDirectory() as temporary_directory:
            os.environ.pop("REMATCH_URL", None)
            os.environ["REMATCH_HOME"] = f"{temporary_directory}/home"
            try:
                run_rematch("up")
                stack = json.loads(run_rematch("status", "--json"))
                measure_dataset_size(case_count, Path(temporary_directory), stack)
                measure_long_conversation(Path(temporary_directory), stack)
            finally:
                run_rematch("down")


if __name__ == "__main__":
    main()
