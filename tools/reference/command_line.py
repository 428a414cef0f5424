"""Renders the command line reference from the Click commands."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import click

from rematch.cli.main import root_command
from tools.reference.markdown import format_code, render_document, render_table

_MIN_COMMANDS_FOR_SHARED_PARAMETER = 3


class ParameterEntry(NamedTuple):
    syntax: str
    is_required: bool
    description: str


def iter_commands(group: click.Group = root_command, prefix: str = "") -> Iterator[tuple[str, click.Command]]:
    """Yield each leaf command with its full name, as `keys create`."""
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from iter_commands(command, f"{prefix}{name} ")
        else:
            yield prefix + name, command


def _describe_parameter(parameter: click.Option | click.Argument) -> ParameterEntry:
    if isinstance(parameter.type, click.Choice):
        syntax = "|".join(parameter.type.choices)
    else:
        syntax = (parameter.metavar or "").strip("[]").replace("...", "…")
    description = parameter.help or ""
    if isinstance(parameter, click.Option):
        syntax = f"{parameter.opts[0]} {syntax}".strip()
        default = parameter.to_info_dict()["default"]
        if parameter.show_default and default:
            description += f" (default: {default})"
    return ParameterEntry(syntax, parameter.required, description)


def render_page() -> str:
    commands = dict(iter_commands())
    entries_by_command = {name: list(map(_describe_parameter, command.params)) for name, command in commands.items()}
    commands_by_entry: dict[ParameterEntry, list[str]] = defaultdict(list)
    for name, entries in entries_by_command.items():
        for entry in entries:
            commands_by_entry[entry].append(name)
    shared_entries = [
        entry for entry, names in commands_by_entry.items() if len(names) >= _MIN_COMMANDS_FOR_SHARED_PARAMETER
    ]
    # These are omitted from each command's usage.
    common_entries = [entry for entry in shared_entries if len(commands_by_entry[entry]) > len(commands) / 2]

    def describe_common_entry(entry: ParameterEntry) -> str:
        exceptions = [
            format_code(name)
            for name, entries in entries_by_command.items()
            if all(other.syntax != entry.syntax for other in entries)
        ]
        return f"{entry.description}. Every command takes it but {', '.join(exceptions)}"

    def render_command(name: str) -> str:
        entries = [entry for entry in entries_by_command[name] if entry not in common_entries]
        usage = ["rematch", name, *(entry.syntax if entry.is_required else f"[{entry.syntax}]" for entry in entries)]
        lines = [f"- {format_code(' '.join(usage))}: {commands[name].help}"]
        lines += [
            f"  - {format_code(entry.syntax)}: {entry.description}" for entry in entries if entry not in shared_entries
        ]
        return "\n".join(lines)

    rows = [(format_code(entry.syntax), describe_common_entry(entry)) for entry in common_entries]
    rows += [(format_code(entry.syntax), entry.description) for entry in shared_entries if entry not in common_entries]
    return render_document(
        "Command line reference",
        "[Command line](../command-line.md) groups the commands by task, and gives the exit statuses.",
        "## Shared arguments",
        render_table(("Argument", "Means"), rows),
        "## Commands",
        "\n".join(map(render_command, commands)),
    )
