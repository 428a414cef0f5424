"""A full disk pauses calls, is reported in errors, and loses no data."""

import os
import subprocess
import sys
import time
from pathlib import Path

from tests.support.project import ReplayCounts, build_case, get_replay_counts
from tests.support.system import wait_until


def test_the_embedded_stack_pauses_on_a_full_disk_and_resumes(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    namespace_command = ["bwrap", "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--die-with-parent"]
    tmpfs_options = ["--size", str(300 * 2**20), "--tmpfs", disk]
    scenario = Path(__file__).with_name("full_disk_scenario.py")

    result = subprocess.run(
        [
            *namespace_command,
            *tmpfs_options,
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            f"--basetemp={tmp_path / 'scenario'}",
            scenario,
        ],
        env=os.environ | {"SMALL_DISK": str(disk)},
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stdout + result.stderr


def test_no_job_is_claimed_while_postgres_cannot_store_results(project, models):
    """On a full disk, small updates such as claims and lease renewals still fit into existing pages."""
    model = models.add("yes")
    project.write_cases(build_case(index, "no") for index in range(100))
    model.can_respond.clear()
    experiment_id = project.start(model.build_side(concurrency=2), "recorded")
    wait_until(lambda: model.in_flight == 2)
    claimed_jobs_query = "select from replay.jobs where workspace = $1 and lease_until is not null"
    claimed_count = len(project.system.execute_sql(claimed_jobs_query, project.workspace))
    project.system.execute_sql(
        "create function raise_disk_full() returns trigger language plpgsql as"
        " $$ begin raise disk_full using message = 'No space left on device'; end $$"
    )
    project.system.execute_sql(
        "create trigger disk_full before insert on replay.outbox execute function raise_disk_full()"
    )
    try:
        model.can_respond.set()
        time.sleep(2)  # Time for a faulty worker to claim more jobs. The test passes however slow the worker is.
        paused_call_count = len(model.calls)
    finally:
        project.system.execute_sql("drop function raise_disk_full cascade")

    assert paused_call_count <= claimed_count < 100
    assert get_replay_counts(project.wait_for_results(experiment_id)["candidate"]) == ReplayCounts(replayed=100)
    assert len(model.calls) == 100
