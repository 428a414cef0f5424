"""The table of targets that `make bench` prints."""

from typing import NamedTuple


class Row(NamedTuple):
    workload: str
    rematch: str
    comparison: str = ""
    target: str = ""
    target_check: str = ""


def format_target_check(value, limit, detail=""):
    """Return `yes` if `value` is at most `limit`, else `no`, followed by `detail`."""
    verdict = "yes" if value <= limit else "no"
    return f"{verdict}: {detail}" if detail else verdict


def render_table(rows):
    lines = [("Workload", "Rematch", "Others", "Target", "Met"), ("---",) * 5, *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
