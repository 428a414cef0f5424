"""Installs and runs the other tools, through drivers that are not in this repository."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

_ENVIRONMENTS_DIRECTORY = Path(sys.prefix) / "peers"
_SLOW_PEER_MAX_CASE_COUNT = 300
_SLOW_PEER_TIMEOUT_SECONDS = 40


@dataclass(frozen=True)
class Peer:
    name: str
    driver: str
    packages: str
    variant: str = ""
    """The driver's fastest variant for a workload that sets concurrency."""
    judge_variant: str = ""
    best_concurrency: int | None = None
    npm: str = ""

    @property
    def directory(self):
        return _ENVIRONMENTS_DIRECTORY / self.driver


BARE_CLIENT = Peer("bare client", "raw", "aiohttp uvloop")
FASTEST_PEER = Peer(
    "pydantic-evals",
    "pydantic_evals",
    "pydantic-evals==2.85.0 pydantic-ai-slim[openai,retries] aiohttp uvloop",
    judge_variant="http",
)
PHOENIX = Peer(
    "Phoenix", "phoenix", "arize-phoenix==20.26.1 opentelemetry-sdk<1.46 aiohttp openai", best_concurrency=16
)
SLOW_PEERS = (
    Peer("DeepEval", "deepeval", "deepeval==4.3.1 aiohttp"),
    Peer("promptfoo", "promptfoo", "", variant="native", judge_variant="native", npm="promptfoo@0.126.0"),
    Peer("Inspect", "inspect", "inspect-ai==0.3.299 openai aiohttp", variant="http,lean", judge_variant="http,lean"),
    Peer("MLflow", "mlflow", "mlflow==3.19.0 openai", best_concurrency=16),
    PHOENIX,
)


def install_peer(peer):
    marker_file = peer.directory / "installed"
    if marker_file.exists():
        return
    print(f"Installing {peer.name}", file=sys.stderr)
    subprocess.run([sys.executable, "-m", "venv", peer.directory], check=True)
    if peer.packages:
        subprocess.run([peer.directory / "bin/pip", "install", "--quiet", *peer.packages.split()], check=True)
    if peer.npm:
        options = ["--prefix", peer.directory, "--ignore-scripts", "--engine-strict", "--silent"]
        subprocess.run(["npm", "install", *options, peer.npm], check=True)
    marker_file.touch()


def run_peer(drivers_directory, peer, workload, url, timeout_seconds=300):
    """Return the driver's report, or None if the tool exceeded `timeout_seconds`."""
    concurrency = (peer.best_concurrency or workload.concurrency) if workload.concurrency else 0
    options = ["--url", url, "--cases", workload.case_count, "--concurrency", concurrency, "--timeout", timeout_seconds]
    if concurrency:
        options += ["--variant", peer.judge_variant if workload.has_judge else peer.variant]
    if workload.has_judge:
        options.append("--judge")
    path = os.pathsep.join([str(peer.directory / "node_modules/.bin"), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as work_directory:
        command = [
            peer.directory / "bin/python",
            drivers_directory / f"run_{peer.driver}.py",
            "--dir",
            work_directory,
            *map(str, options),
        ]
        output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | {"PATH": path}).stdout
    report = json.loads(output)
    if report["wall_s"] >= timeout_seconds:
        return None
    if report["rc"] or report["extra_calls"] < 0:
        raise SystemExit(f"{peer.name} failed or skipped calls: {report}")
    return report


def measure_slow_peer(drivers_directory, peer, workload, url):
    """Describe one bounded run. A large workload is truncated, and its rate excludes the tool's startup."""
    if workload.case_count > _SLOW_PEER_MAX_CASE_COUNT:
        report = run_peer(drivers_directory, peer, replace(workload, case_count=_SLOW_PEER_MAX_CASE_COUNT), url)
        return f"{peer.name} {report['conv_per_s_after_startup']:,.0f}/s"
    report = run_peer(drivers_directory, peer, workload, url, _SLOW_PEER_TIMEOUT_SECONDS)
    return f"{peer.name} {report['wall_s']:.1f} s" if report else f"{peer.name} over {_SLOW_PEER_TIMEOUT_SECONDS} s"
