"""Confirmation prompts, on standard error."""

import sys

from rematch.errors import RematchError
from rematch_reporting.escaping import escape_control_characters


def prompt_yes_no(question: str) -> bool:
    """Return True if the user answers yes. Without a terminal, return False without asking."""
    if not sys.stdin.isatty():
        return False
    print(f"{escape_control_characters(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def require_confirmation(consequence: str, is_confirmed: bool) -> None:
    """Print `consequence`, and raise RematchError unless `is_confirmed` (by `--yes`) or the user confirms."""
    print(escape_control_characters(consequence), file=sys.stderr)
    if not is_confirmed and not prompt_yes_no("Continue?"):
        raise RematchError("Nothing was started or deleted. Add --yes to confirm.")
