"""The entry point: the root command, its grouped help, and the mapping from exceptions to exit statuses."""

import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from rematch.cli.command_table import COMMANDS_BY_SECTION
from rematch.errors import ExitStatus, RematchError, convert_input_errors


@contextmanager
def _convert_errors_to_exit_status() -> Iterator[None]:
    """Click exits with 1 after Ctrl-C or a broken pipe, which a CI job would read as a failed gate."""
    try:
        with convert_input_errors():
            yield
    except RematchError as error:
        from rematch_reporting.escaping import escape_control_characters

        print(f"rematch: {escape_control_characters(str(error))}", file=sys.stderr)
        sys.exit(ExitStatus.REJECTED)
    except KeyboardInterrupt:
        sys.exit(ExitStatus.INTERRUPTED)
    except BrokenPipeError:  # The reader, such as `head`, has exited. The flush at shutdown must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(ExitStatus.INTERRUPTED)


class _RootGroup(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _convert_errors_to_exit_status():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _convert_errors_to_exit_status():
            status = super().invoke(ctx)
            sys.stdout.flush()
        ctx.exit(status or ExitStatus.FINISHED)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        name_width = max(map(len, self.commands))
        for title, commands in COMMANDS_BY_SECTION.items():
            with formatter.section(title):
                formatter.write_dl([(f"{command.name:<{name_width}}", command.help or "") for command in commands])


root_command = _RootGroup(
    "rematch",
    commands=[command for commands in COMMANDS_BY_SECTION.values() for command in commands],
    help="Replay recorded conversations against a Candidate and a Baseline, and see what changed."
    " Start with `rematch demo` or `rematch init evals`.",
    epilog="Exit status: 0 Finished, 1 a gate failed, 2 rejected or invalid input, 3 Failed, 4 a gate was inconclusive."
    '\n\n\b\nShell completion (bash; likewise zsh_source):\n  eval "$(_REMATCH_COMPLETE=bash_source rematch)"',
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
click.version_option(package_name="rematch-eval", message="rematch %(version)s")(root_command)


def _use_utf8_output() -> None:
    """Write UTF-8 in every locale: users' text need not fit the locale's encoding, and `--json` must be UTF-8."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def main() -> None:
    _use_utf8_output()
    sys.modules["httpx._main"] = None  # type: ignore[assignment]  # httpx's command line takes 50 ms to import.
    try:
        root_command.main(sys.argv[1:] or ["--help"], prog_name="rematch")
    finally:
        gc.freeze()  # Skips the collector's final passes over all imported objects.
