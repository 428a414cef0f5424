"""The embedded stack finds its own processes, and no others."""

import os
import subprocess
import sys

import pytest

from rematch_stack.embedded.processes import find_processes, spawn_process, stop_processes
from rematch_stack.embedded.stack_directory import StackDirectory

WAIT_FOR_SIGNAL = [sys.executable, "-c", "import signal; signal.pause()"]


@pytest.fixture
def home(tmp_path):
    (home := StackDirectory(tmp_path)).create()
    return home


@pytest.fixture
def children():
    yield (processes := [])
    for child in processes:
        child.kill()
        child.wait()


def spawn_replay(home, command):
    with home.get_log_path("replay").open("ab") as output:
        return spawn_process(home, "replay", command, home.private_directory, dict(os.environ), output)


def test_a_process_is_found_by_its_lock_until_it_is_stopped(home, children):
    children.append(child := spawn_replay(home, WAIT_FOR_SIGNAL))

    assert find_processes(home) == {"replay": child.pid}
    with pytest.raises(subprocess.SubprocessError):
        spawn_replay(home, WAIT_FOR_SIGNAL)
    stop_processes(home)
    assert find_processes(home) == {}
    assert child.wait(5) == -15


def test_a_child_that_outlives_the_process_does_not_keep_its_lock(home):
    spawn_replay(home, ["sh", "-c", "sleep 2 &"]).wait()

    assert find_processes(home) == {}


@pytest.mark.parametrize(
    ("name", "arguments", "directory"),
    [
        ("replay", ["-m", "rematch_replay"], "."),
        ("kafka", ["kafka.Kafka", "server.properties"], "kafka"),
        ("postgres", ["-D", "{stack}/postgres"], "postgres"),
    ],
)
def test_a_process_of_release_0_1_is_found_whatever_its_recorded_start_time(
    home, tmp_path, children, name, arguments, directory
):
    (other_home := StackDirectory(tmp_path / "other")).create()
    for stack in (home.private_directory, other_home.private_directory):
        (stack / directory).mkdir(exist_ok=True)
        command = [*WAIT_FOR_SIGNAL, *(argument.format(stack=stack) for argument in arguments)]
        children.append(subprocess.Popen(command, cwd=stack / directory))
    children.append(subprocess.Popen(WAIT_FOR_SIGNAL, cwd=home.private_directory / directory))
    stack_process, *unrelated_processes = children

    for process in unrelated_processes:  # The recorded pid has been reused.
        home.write("state", {"processes": {name: [process.pid, 12.5]}})
        stop_processes(home)
        assert find_processes(home) == {}
        assert process.poll() is None
    home.write("state", {"processes": {name: [stack_process.pid, 12.5]}})
    assert find_processes(home) == {name: stack_process.pid}
    stop_processes(home)
    assert stack_process.wait(5) != 0
