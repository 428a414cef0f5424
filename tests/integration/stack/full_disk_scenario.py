"""Run by test_full_disk.py, in a mount namespace where `SMALL_DISK` is a tmpfs."""

import asyncio
import errno
import json
import os
import shutil
import time
from pathlib import Path

import psutil
import pytest

from rematch_stack.embedded.processes import find_processes
from rematch_stack.embedded.stack_directory import StackDirectory
from tests.support.project import build_case
from tests.support.system import Shell, wait_until

CASE_COUNT = 60


def fill_disk(path):
    assert shutil.disk_usage(path.parent).total < 2**30  # Guards against filling a real disk.
    with path.open("wb", buffering=0) as file, pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):  # noqa: PT012
        while True:
            file.write(bytes(2**22))


def test_full_disk(project_directory, models):
    async def build_reply(call):
        await asyncio.sleep(0.3 if filler_file.exists() else 0)
        return "yes"

    disk = Path(os.environ["SMALL_DISK"])
    shell, filler_file, model = Shell(disk / "home"), disk / "filler", models.add(build_reply)
    expected_error = f"The disk that holds {shell.home} is full"
    project_directory.write_cases(build_case(index, "no") for index in range(CASE_COUNT))
    experiment_file = project_directory.write_experiment(model.build_side(concurrency=2), "recorded")
    shell("up")
    try:
        pids = shell.json("status")["processes"]
        supervisor = psutil.Process(pids["replay"]).parent()
        model.can_respond.clear()
        compare_process = shell.start("compare", experiment_file, "--json")
        wait_until(lambda: model.in_flight == 2 or compare_process.poll() is not None, timeout=150)
        assert compare_process.returncode is None, compare_process.communicate()

        fill_disk(filler_file)
        model.can_respond.set()

        assert any(expected_error in line for line in compare_process.stderr)
        wait_until(lambda: not shell.json("status")["processes"].keys() & {"kafka", "postgres"})
        for command in (["up"], ["compare", experiment_file], ["backup", project_directory.path / "backup"]):
            assert expected_error in shell(*command, status=2).stderr
        assert expected_error in shell("doctor", status=3).stdout
        status_output = shell("status").stdout
        assert "is running" in status_output
        assert expected_error in status_output
        paused_call_count = len(model.calls)
        time.sleep(1)
        assert len(model.calls) == paused_call_count < CASE_COUNT / 2

        filler_file.unlink()

        results = json.loads(compare_process.communicate()[0])
        assert results["status"] == "Finished"
        assert compare_process.returncode == 0
        assert sorted(int(call.question) for call in model.calls) == list(range(CASE_COUNT))  # No call was repeated.
        status = shell.json("status")
        assert status["disk_error"] is None
        assert psutil.Process(status["processes"]["kafka"]).parent() == supervisor

        fill_disk(filler_file)
    finally:
        down_result = shell("down")
    assert "Stopped" in down_result.stdout, down_result.stdout
    assert expected_error in down_result.stderr, down_result.stderr
    assert find_processes(StackDirectory(shell.home)) == {}
    assert expected_error in shell("up", status=2).stderr
