"""Times `rematch compare`, from command to printed results, on a warm stack of its own. See docs/performance.md."""

import argparse
import compileall
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from rematch_stack.embedded import jars
from tests.benchmarks import erasure, git_baseline, peers, scale, stack, table
from tests.benchmarks.harness import (
    BenchmarkConfig,
    Workload,
    measure_cpu_seconds,
    run_model_server,
    run_rematch,
    time_rematch,
    write_experiment,
)
from tests.benchmarks.pages import time_pages
from tests.benchmarks.table import Row, format_target_check

LATENCY_OPTIONS = ("--latency=baseline=0.5:0.5", "--latency=candidate=0.5:0.5", "--latency=judge=0.3:0.5")
RATE_LIMIT_OPTIONS = tuple(
    option for side in ("baseline", "candidate") for option in (f"--latency={side}=0.5:0", f"--capacity={side}=16")
)
WORKLOAD_A = Workload(10_000)


def get_stack_pids():
    return json.loads(run_rematch("status", "--json"))["processes"]


def time_workload(directory, workload, url, pids):
    write_experiment(directory, workload, url)
    before, started_at = measure_cpu_seconds(pids), time.perf_counter()
    output = run_rematch("compare", "experiment.yaml", cwd=directory)
    seconds, cpu_seconds = time.perf_counter() - started_at, measure_cpu_seconds(pids) - before
    results = json.loads(run_rematch("results", output.split()[-1], "--json"))
    is_complete = all(
        metric["paired"] == workload.case_count for metric in results["metrics"] if metric["key"] != "cost"
    )
    if not is_complete or results["candidate"]["reused"] or results["baseline"]["reused"]:
        raise SystemExit(f"The run reused or omitted results:\n{output}")
    if workload.case_count >= WORKLOAD_A.case_count:
        shares = (f"{part} {1e6 * cpu / 2 / workload.case_count:.0f}" for part, cpu in cpu_seconds.most_common())
        print(f"{seconds:.2f} s. CPU µs per conversation: {', '.join(shares)}")
    return seconds, cpu_seconds


def compare_with_peers(bench, name, workload, reference_peer, target_ratio):
    """Alternate runs of Rematch and the fast peers. The target is `target_ratio` of `reference_peer`'s time."""
    tools = dict.fromkeys([reference_peer, peers.FASTEST_PEER]) if bench.drivers_directory else {}
    rematch_durations, peer_durations = [], {tool: [] for tool in tools}
    with run_model_server(workload, bench.drivers_directory) as (url, mock_pid):
        for _ in range(bench.run_count):
            rematch_durations.append(
                time_workload(bench.directory, workload, url, get_stack_pids() | {"mock": mock_pid})[0]
            )
            for tool in tools:
                peer_durations[tool].append(peers.run_peer(bench.drivers_directory, tool, workload, url)["wall_s"])
        slow_peer_results = [
            peers.measure_slow_peer(bench.drivers_directory, tool, workload, url) for tool in bench.slow_peers
        ]

    def format_durations(durations):
        text = f"{median(durations):.2f} s ({min(durations):.2f} to {max(durations):.2f})"
        if workload is WORKLOAD_A:
            text += f", {2 * workload.case_count / median(durations):,.0f}/s"
        return text

    comparison = "; ".join(
        [
            *(f"{tool.name} {format_durations(durations)}" for tool, durations in peer_durations.items()),
            *slow_peer_results,
        ]
    )
    ratio = median(rematch_durations) / median(peer_durations[reference_peer]) if tools else None
    target_check = format_target_check(ratio, target_ratio, f"{ratio:.2f}") if ratio else ""
    return [
        Row(
            name,
            format_durations(rematch_durations),
            comparison,
            f"{target_ratio:g} of the time of {reference_peer.name}",
            target_check,
        )
    ]


def measure_rate_limited(bench):
    workload = Workload(320, concurrency=None, mock_options=RATE_LIMIT_OPTIONS)
    with run_model_server(workload, bench.drivers_directory) as (url, _):
        seconds = median(time_workload(bench.directory, workload, url, {})[0] for _ in range(bench.run_count))
    return [Row("`limited`", f"{seconds:.1f} s", f"the ideal is {320 / 16 * 0.5:g} s")]


def measure_large_run(bench):
    def measure_rate_and_memory(workload):
        rate = 2 * workload.case_count / time_workload(bench.directory, workload, url, pids | {"mock": mock_pid})[0]
        services = (pid for name, pid in pids.items() if name not in ("kafka", "postgres"))
        return rate, max(psutil.Process(pid).memory_info().rss >> 20 for pid in services)

    pids = get_stack_pids()
    with run_model_server(WORKLOAD_A, bench.drivers_directory) as (url, mock_pid):
        reference_rate, reference_memory = measure_rate_and_memory(WORKLOAD_A)
        rate, memory = measure_rate_and_memory(Workload(100_000))
    page_seconds = time_pages(json.loads(run_rematch("status", "--json")))
    rebuild_seconds = time_rematch("rebuild")
    rate_check = format_target_check(0.8 * reference_rate, rate, f"{rate / reference_rate:.0%}")
    return [
        Row("`large`: 100,000 test cases", f"{rate:,.0f}/s", "", "80% of A's rate", rate_check),
        Row(
            "its largest service",
            f"{memory} MB; {reference_memory} after A",
            "",
            "flat",
            format_target_check(memory, 1.25 * reference_memory),
        ),
        Row("its slowest page", f"{1000 * page_seconds:.0f} ms", "", "300 ms", format_target_check(page_seconds, 0.3)),
        Row(
            "its projection, rebuilt",
            f"{rebuild_seconds:.0f} s",
            "",
            "a minute",
            format_target_check(rebuild_seconds, 60),
        ),
    ]


WORKLOAD_B = Workload(300, has_judge=True, mock_options=LATENCY_OPTIONS)
WORKLOAD_B_DEFAULTS = Workload(300, has_judge=True, concurrency=None, mock_options=LATENCY_OPTIONS)
BENCHMARKS = {
    "A": lambda bench: compare_with_peers(bench, "`A`: 10,000 test cases", WORKLOAD_A, peers.FASTEST_PEER, 0.5),
    "B": lambda bench: compare_with_peers(bench, "`B`: 300, with a judge", WORKLOAD_B, peers.BARE_CLIENT, 1.15),
    "B-defaults": lambda bench: compare_with_peers(bench, "`B-defaults`", WORKLOAD_B_DEFAULTS, peers.FASTEST_PEER, 0.5),
    "limited": measure_rate_limited,
    "small": lambda bench: compare_with_peers(bench, "`small`: 10 test cases", Workload(10), peers.FASTEST_PEER, 0.5),
    "git": git_baseline.measure_reused_ref,
    "beside": stack.measure_under_load,
    "large": measure_large_run,
    "erasure": erasure.measure_erasure,
    "scale": scale.measure_replica_scaling,
    "start": stack.measure_cold_start,
    "rest": stack.measure_idle_usage,
}


def enter_network_namespace(bench):
    """Re-execute in a namespace with only loopback, since some of the other tools send telemetry."""
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return
    for peer in (peers.BARE_CLIENT, peers.FASTEST_PEER, *bench.slow_peers):
        peers.install_peer(peer)
    jars.fetch_jars(jars.list_jars(), jars.get_cache_directory())
    os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.orig_argv[1:]])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(BENCHMARKS), help=" ".join(BENCHMARKS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", type=lambda path: Path(path).absolute(), help="directory of other tools' drivers")
    parser.add_argument("--fastest-only", action="store_true", help="omit the five slow tools")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    slow_peers = peers.SLOW_PEERS if arguments.peers and not arguments.fastest_only else ()
    bench = BenchmarkConfig(None, arguments.runs, arguments.peers, slow_peers)
    if bench.drivers_directory:
        enter_network_namespace(bench)
    for source in ("services", "shared"):  # As an installer does.
        compileall.compile_dir(Path(__file__).parents[2] / source, quiet=1)
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        bench.directory = Path(directory)
        os.environ.pop("REMATCH_URL", None)
        os.environ["REMATCH_HOME"] = str(bench.directory / "home")
        try:
            run_rematch("up")
            with run_model_server(Workload(1000), bench.drivers_directory) as (url, _):
                time_workload(bench.directory, Workload(1000), url, {})  # Warms the stack.
            for name in arguments.workloads:
                print(f"Measuring {name}")
                rows += BENCHMARKS[name](bench)
        finally:
            print(f"\n{table.render_table(rows)}")
            run_rematch("down")


if __name__ == "__main__":
    main()
