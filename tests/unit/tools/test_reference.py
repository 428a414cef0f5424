"""The generated reference is current and complete."""

import re

import pytest

from rematch_contracts.base import Model
from rematch_contracts.envelope import Topic, get_message_types
from rematch_runtime.settings import Settings
from tools.reference import command_line, publish, settings
from tools.reference.model_reference import ModelReference

ROOT = publish.DOCS_DIRECTORY.parent


@pytest.mark.parametrize("name", publish.FILES)
def test_generated_file_is_current(name):
    assert (publish.DOCS_DIRECTORY / name).read_text(encoding="utf-8") == publish.FILES[name](), "run `make docs`"


def test_every_option_has_help():
    commands = command_line.iter_commands()
    assert [f"{name} {p.name}" for name, command in commands for p in command.params if not p.help] == []


def test_every_event_has_a_docstring():
    assert [name for name, model_class in get_message_types(Topic.EVENTS).items() if not model_class.__doc__] == []


def test_every_setting_has_a_docstring():
    assert [
        name
        for model_class in settings.SETTINGS_CLASSES.values()
        for name, docstring in settings.read_field_docstrings(model_class).items()
        if not docstring
    ] == []


def list_subclasses(model_class):
    return {model_class}.union(*map(list_subclasses, model_class.__subclasses__()))


def test_no_settings_class_or_variable_is_omitted():
    sources = (
        file.read_text(encoding="utf-8")
        for directory in ("services", "shared")
        for file in (ROOT / directory).rglob("*.py")
    )
    variable_names = {
        name for source in sources for name in re.findall(r'"((?:REMATCH|SESSION_REPLAY)_\w*[^\W_])"', source)
    }

    assert list_subclasses(Settings) == set(settings.SETTINGS_CLASSES.values())
    # Rematch sets these itself, for a child process.
    internal = {"REMATCH_PROJECT", "REMATCH_CHECKOUT", "REMATCH_SERVE_FD"}
    assert variable_names - set(re.findall(r"`(\w+)`", settings.render_page())) == internal


def test_the_environment_does_not_reach_the_command_lines_page(monkeypatch):
    expected_page = command_line.render_page()
    monkeypatch.setenv("SESSION_REPLAY_GUIDE_WORKSPACE_ID", "elsewhere")
    monkeypatch.setenv("SESSION_REPLAY_GUIDE_PIPELINE_NAME", "another")
    monkeypatch.setenv("COLUMNS", "30")

    assert command_line.render_page() == expected_page


def test_a_model_without_descriptions_lists_its_fields():
    class Bare(Model):
        name: str
        sizes: list[int] | None = None
        count: int = 0

    assert ModelReference("page.md", [Bare]).render_section(Bare).splitlines() == [
        "### Bare",
        "",
        "- `name`: text; required.",
        "- `sizes`: list of integer.",
        "- `count`: integer; default `0`.",
    ]
