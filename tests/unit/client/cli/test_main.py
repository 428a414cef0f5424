"""Parsing, help, completion and exit statuses of the command line, without a stack."""

import gc
import inspect
import os
import shlex
import signal
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import Mock

import pytest
from click.testing import CliRunner

import rematch_contracts
from rematch.cli import lazy_command
from rematch.cli.lazy_command import LazyCommand
from rematch.cli.main import root_command
from rematch.errors import ExitStatus, RematchError
from tools.reference.command_line import iter_commands

COMMANDS = dict(iter_commands())
REMATCH = [sys.executable, "-m", "rematch"]


@pytest.fixture
def handler(monkeypatch):
    """Replaces every command's handler, and protects this process from the start-up tuning."""
    handler = Mock(return_value=None)
    monkeypatch.setattr(LazyCommand, "load_handler", lambda self: handler)
    monkeypatch.setattr(lazy_command, "gc", Mock(gc))
    monkeypatch.setattr(rematch_contracts, "describes_fields", True)
    return handler


def invoke_command(command_line, **options):
    return CliRunner().invoke(root_command, shlex.split(command_line), catch_exceptions=False, **options)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_handler_accepts_exactly_its_commands_parameters(name):
    parameters = {parameter.name: None for parameter in COMMANDS[name].params if parameter.expose_value}

    inspect.signature(COMMANDS[name].load_handler()).bind(**parameters)  # Raises TypeError on a mismatch.


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("compare e.yaml --report a.md --report=b.xml", {"report_files": (Path("a.md"), Path("b.xml"))}),
        ("compare --json e.yaml --max-cost 1.5", {"file": Path("e.yaml"), "as_json": True, "max_cost": 1.5}),
        ("compare e.yaml", {"report_files": (), "is_preview": False, "as_json": False, "workspace": None}),
        ("compare .", {"file": Path("experiment.yaml")}),
        (
            "rescore x --file . --evaluator a --evaluator b",
            {"file": Path("experiment.yaml"), "evaluator_names": ("a", "b")},
        ),
        ("rerun x", {"file": None, "is_confirmed": False}),
        ("report x a.md --workspace w b.html", {"report_files": (Path("a.md"), Path("b.html")), "workspace": "w"}),
        ("remove d q1 q2", {"dataset": "d", "case_ids": ("q1", "q2")}),
        ("remove d -- -1", {"case_ids": ("-1",)}),
        ("export sessions out.csv --tag t", {"name": None, "file": Path("out.csv"), "tag": "t"}),
        ("export dataset d --json out.csv", {"name": "d", "file": Path("out.csv")}),
        ("cases x --limit 5 q1", {"case_id": "q1", "limit": 5, "cursor": None}),
        ("grid x", {"role": "candidate", "limit": 20}),
        ("try e.yaml m", {"role": "baseline", "case_count": 3}),
        ("import f --tag a --tag b --version 1.10", {"tags": ("a", "b"), "version": "1.10", "seed": None}),
        ("sessions --id a --id b", {"ids": ("a", "b"), "session_key": None}),
        ("add d --since 2027-01-02T09:00Z", {"since": datetime(2027, 1, 2, 9, tzinfo=UTC)}),
        ("add d --until 2027-01-02", {"until": datetime(2027, 1, 2).astimezone()}),
        ("init", {"directory": Path()}),
        ("serve agent:answer", {"host": "127.0.0.1", "port": 8401}),
        ("keys create ci --level read", {"name": "ci", "level": "read"}),
    ],
)
def test_arguments_are_parsed_into_keyword_arguments(handler, command_line, expected):
    assert invoke_command(command_line).exit_code == 0
    assert {name: handler.call_args.kwargs[name] for name in expected} == expected


@pytest.mark.parametrize(("value", "expected"), [(None, "guide"), ("", "guide"), ("other", "other")])
def test_the_guide_workspace_defaults_to_its_environment_variable(handler, value, expected):
    invoke_command("guide install --base-url u --model m", env={"SESSION_REPLAY_GUIDE_WORKSPACE_ID": value})

    assert handler.call_args.kwargs["workspace"] == expected


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("compar", "No such command"),
        ("compare", "FILE"),
        ("compare e.yaml --frsh", "--fresh"),
        ("compare e.yaml other.yaml", "other.yaml"),
        ("compare e.yaml --max-cost much", "--max-cost"),
        ("change x left", "candidate"),
        ("remove d", "TEST_CASE"),
        ("export dataset", "FILE"),
        ("export dataset a b out.csv", "at most one"),
        ("sessions --since yesterday", "--since"),
        ("keys", "revoke"),
        ("keys create ci", "--level"),
        ("guide install --model m", "--base-url"),
        ("redrive x --file missing.json", "missing.json"),
    ],
)
def test_a_usage_error_exits_with_2_and_writes_only_to_stderr(handler, command_line, expected_message):
    result = invoke_command(command_line)

    assert result.exit_code == 2
    assert expected_message in result.stderr
    assert result.stdout == ""
    handler.assert_not_called()


@pytest.mark.parametrize("status", ExitStatus)
def test_the_handlers_status_is_the_exit_status(handler, status):
    handler.return_value = status

    assert invoke_command("compare e.yaml").exit_code == status


def test_a_rematch_error_exits_with_2_and_its_control_characters_are_escaped(handler):
    handler.side_effect = RematchError("bad \x1b[2J")
    result = invoke_command("compare e.yaml")

    assert result.exit_code == 2
    assert result.stderr == "rematch: bad \\x1b[2J\n"


def test_sigint_exits_with_130(handler):
    handler.side_effect = lambda **_: signal.default_int_handler(signal.SIGINT, None)
    result = invoke_command("compare e.yaml")

    assert result.exit_code == 130
    assert result.stderr == ""


@pytest.mark.parametrize("arguments", [["status"], ["--help"], ["compare", "--help"]])
def test_a_broken_pipe_exits_with_130_and_no_traceback(arguments, tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "wb") as stdout:
        environment = os.environ | {"REMATCH_HOME": str(tmp_path)}
        process = subprocess.run([*REMATCH, *arguments], stdout=stdout, stderr=subprocess.PIPE, env=environment)

    assert process.returncode == 130
    assert process.stderr == b""


@pytest.mark.parametrize("arguments", [[], ["-h"], ["compare", "--help"], ["--version"]])
def test_help_and_version_import_no_handler_or_heavy_package(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rematch", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}

    assert process.stdout.startswith("rematch 0." if arguments == ["--version"] else "Usage: rematch")
    assert "click" in modules
    assert modules.isdisjoint({"pydantic", "httpx", "rich", "asyncio", "rematch.client"})


def test_help_lists_every_command_once_under_a_section():
    help_text = invoke_command("--help").stdout

    assert "Get started:\n  demo " in help_text
    assert {name: help_text.count(f"\n  {name:<14}") for name in root_command.commands} == dict.fromkeys(
        root_command.commands, 1
    )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("rematch resc", ["plain,rescore"]),
        ("rematch keys rev", ["plain,revoke"]),
        ("rematch compare e.yaml --fr", ["plain,--fresh"]),
        ("rematch change x b", ["plain,baseline"]),
        ("rematch compare ex", ["file,ex"]),
    ],
)
def test_the_shell_completes_commands_options_choices_and_files(words, expected):
    environment = {"_REMATCH_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}

    assert invoke_command("", env=environment).stdout.split() == expected
