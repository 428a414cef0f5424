"""The sandbox works in a container with the Compose file's and the chart's settings."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[3]
CODE_SERVICES = ("replay", "guide", "scoring")
IMAGE_UID = re.search(r"^USER (\d+)", (ROOT / "deploy/Dockerfile").read_text(), re.MULTILINE)[1]
# Docker's defaults, which Kubernetes shares.
READ_ONLY_PATHS = ("/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger")
MASKED_FILES = ("/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/timer_list", "/proc/sched_debug")


def build_container_command():
    """Simulate a container: read-only root, no capabilities or new privileges, no /dev/net/tun, loopback only."""
    command = ["bwrap", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--die-with-parent", "--dev", "/dev"]
    command += ["--perms", "1777", "--tmpfs", "/tmp", "--proc", "/proc"]
    for path in ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", sys.base_prefix, sys.prefix, str(ROOT)):
        command += [part for parent in reversed(Path(path).parents[:-1]) for part in ("--dir", str(parent))]
        command += ["--ro-bind-try", path, path]
    command += [part for path in READ_ONLY_PATHS for part in ("--ro-bind-try", path, path)]
    command += [part for path in MASKED_FILES if Path(path).exists() for part in ("--dev-bind", "/dev/null", path)]
    command += ["--remount-ro", "/", "--chdir", str(ROOT)]
    if os.geteuid():
        return [*command, "--unshare-user", "--uid", IMAGE_UID, "--gid", IMAGE_UID]
    as_image_user = [f"--reuid={IMAGE_UID}", f"--regid={IMAGE_UID}", "--clear-groups", "--no-new-privs"]
    return [*command, "--cap-add", "ALL", "setpriv", *as_image_user, "--bounding-set=-all", "--inh-caps=-all"]


def test_user_code_is_sandboxed_in_a_container():
    command = [*build_container_command(), sys.executable, "-m", "tests.integration.runtime.container_scenario"]

    result = subprocess.run(command, env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True)

    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert report["uid"] == int(IMAGE_UID)
    assert "Read-only file system" in report["disable_userns"]  # The simulation has the relevant restriction.
    assert report["evaluator"].get("value") == "uid=65534 unshare=EPERM clone=EPERM clone3=ENOSYS proc=False", report
    assert report["allowed"] is None
    assert "REMATCH_DENY_ADDRESSES" in report["denied"]


@pytest.mark.parametrize("service", CODE_SERVICES)
def test_compose_and_the_chart_disable_the_profiles_that_the_simulation_omits(service):
    compose = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"][service]
    chart = yaml.safe_load((ROOT / "deploy/helm/rematch/sandbox-values.yaml").read_text())["services"][service]

    assert {"seccomp=unconfined", "apparmor=unconfined"} <= set(compose["security_opt"])
    assert chart["securityContext"] == {name: {"type": "Unconfined"} for name in ("seccompProfile", "appArmorProfile")}
