"""Compares an API response of an earlier release with today's."""

import re

import pytest

_ANALYSIS_FIELD = re.compile(
    r"\.(reason|more_test_cases|interval|p_value|standard_error|clear|method|too_few_cases|detectable|missing_bounds(_by_label)?)$"
)
"""Computed from the stored values at each request, by methods that a later release may improve."""


def list_differences(old, new, path):
    """Return each value of `old` that `new` lacks. `new` may add fields and Metrics, and round differently."""
    if _ANALYSIS_FIELD.search(path):
        return []
    if isinstance(old, list) and isinstance(new, list):
        if path.endswith((".metrics", ".scorecards")) and all(isinstance(item, dict) for item in old):
            old, new = ({item["name"]: item for item in items} for items in (old, new))
        elif len(old) == len(new):
            old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict) and (old or not new):
        return [item for key in old for item in list_differences(old[key], new.get(key, ...), f"{path}.{key}")]
    expected = pytest.approx(old) if isinstance(old, float) else old
    return [] if new == expected else [f"{path}: expected {old!r}, got {new!r}"]
