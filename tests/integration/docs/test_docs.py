"""The manual's examples run or validate, and its links resolve."""

import json
import os
import re
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

import click
import pytest
import yaml
from jsonschema import Draft7Validator

from rematch.cli.main import root_command
from rematch.client import Client
from rematch.config import schema
from rematch.config.experiment_file import ExperimentFile
from rematch_contracts.envelope import Topic, decode_message
from rematch_contracts.models.conversations import TestCase as Case
from tests.support.project import MINIMAL_EXPERIMENT
from tests.support.system import REMATCH_EXECUTABLE, build_clean_environment

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("services/*/README.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
COMMANDS = root_command.commands


def find_code_blocks(language, containing=""):
    return [
        pytest.param(text, id=page.name)
        for page in PAGES
        if page.name != "kubernetes.md"  # Its snippets configure other programs.
        for block_language, text in FENCE.findall(page.read_text())
        if block_language == language and containing in text
    ]


def read_prose(page):
    return FENCE.sub("", page.read_text())


def parse_command_line(arguments):
    """Raise click.UsageError if `arguments` are invalid. The command is not run."""
    command = root_command
    while isinstance(command, click.Group):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context(command.name, arguments).close()


def test_the_tutorial_produces_its_documented_output(rematch, tmp_path):
    stack, workspace = rematch.json("status"), uuid.uuid4().hex
    Client(stack["url"], stack["api_key"], workspace).create_workspace()
    path = f"{Path(REMATCH_EXECUTABLE).parent}{os.pathsep}{os.environ['PATH']}"
    environment = rematch.environment | {"REMATCH_WORKSPACE": workspace, "PATH": path}
    environment |= {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    project_directory, output, experiment_id = tmp_path, "", ""

    for language, text in FENCE.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "sh":
            script = text.replace(" ID", f" {experiment_id}")
            process = subprocess.run(
                ["bash", "-ec", script], cwd=project_directory, env=environment, capture_output=True, text=True
            )
            output = process.stdout + process.stderr
            documented_status = re.search(r"# exits with (\d)", text)
            assert process.returncode == (int(documented_status[1]) if documented_status else 0), output
            project_directory = project_directory.joinpath(*re.findall(r"^cd (\S+)", text, re.MULTILINE))
            experiment_id = "".join(re.findall(r"rematch cases (\w+)", output)) or experiment_id
        elif language == "text":
            assert set(text.splitlines()) <= set(output.splitlines()), output
        else:
            (project_directory / text.split()[1]).write_text(text)  # The first line is a comment with the filename.

    assert "126 reused" in output
    assert "Ship" in (project_directory / "report.md").read_text()


def test_the_python_example_runs_and_a_second_run_reuses_its_baseline(project, models):
    model = models.add("Paris.")
    _, script = FENCE.findall((ROOT / "docs/python.md").read_text())[0]
    project.write("script.py", script.replace("http://127.0.0.1:8001/v1", model.url))
    environment = build_clean_environment() | project.variables

    def run_example():
        return subprocess.check_output([sys.executable, "script.py"], cwd=project.path, env=environment, text=True)

    assert "Ship: every gate passed." in run_example()
    assert "quiz v1: 1 reused" in run_example()
    assert len(model.calls) == 3


EXAMPLE_FILES = [
    pytest.param(file.read_text(), id=file.parent.name)
    for directory in ("examples", "shared")
    for file in (ROOT / directory).rglob("experiment.yaml")
]


@pytest.mark.parametrize("text", find_code_blocks("yaml") + EXAMPLE_FILES)
def test_yaml_example_is_a_valid_experiment_file_or_fragment(text):
    fields = yaml.safe_load(text) or {}
    file = MINIMAL_EXPERIMENT | ({"candidate": {"pipeline": "p", **fields}} if "http" in fields else fields)

    ExperimentFile.model_validate(file)
    Draft7Validator(json.loads(schema.render_schema())).validate(file)


@pytest.mark.parametrize("text", find_code_blocks("json", containing='"specversion"'))
def test_a_broker_message_is_valid(text):
    decode_message(Topic.EVENTS if "number" in json.loads(text) else Topic.COMMANDS, text.encode())


@pytest.mark.parametrize("text", find_code_blocks("json", containing='{"messages"'))
def test_a_test_case_is_valid(text):
    Case.model_validate({"id": "q1"} | json.loads(text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_documented_command_lines_parse(page):
    for language, text in FENCE.findall(page.read_text()):
        if language != "sh":
            continue
        for line in re.findall(r"^rematch (.*)", text.replace("\\\n", ""), re.MULTILINE):
            parse_command_line(shlex.split(re.split(r" [|>&]", line)[0], comments=True))
    # An inline command may omit its required arguments.
    for name, arguments_text in re.findall(r"`rematch ([a-z][\w-]*)([^`]*)`", read_prose(page)):
        command = COMMANDS[name]
        if isinstance(command, click.Group):
            command = command.commands[arguments_text.split()[0]]
        options = {option for parameter in command.params for option in parameter.opts}
        assert set(re.findall(r"--[\w-]+", arguments_text)) <= {"--help", *options}, name


def test_the_command_line_page_names_every_command():
    assert set(re.findall(r"`([a-z][\w-]*)", read_prose(ROOT / "docs/command-line.md"))) >= set(COMMANDS)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", read_prose(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in list_anchors(target), f"{path}#{anchor}"
