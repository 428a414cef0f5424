"""The markers and identifiers that services share to apply an erasure."""

from rematch_contracts.base import Hash, compute_fingerprint
from rematch_contracts.work import SUMMARY_PREFIX

ERASED_LABEL = "(erased)"
"""Replaces an undeclared label of an erased conversation. Results count it as a missing result."""


def format_summary_id(experiment: str, number: int) -> str:
    """Return the id of a summary's job, which owns the summary's text and input in the content store."""
    return f"{SUMMARY_PREFIX}{experiment}-{number}"


def hash_metric_key(evaluator_version: Hash, metric_key: str) -> Hash:
    return compute_fingerprint(evaluator_version, metric_key)
