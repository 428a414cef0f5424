"""Detects sides that were measured at different times, whose Durations are not comparable."""

from rematch_analysis.statistics.paired_tests import Values
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.models.experiments import Role

_MAX_START_GAP_SECONDS = 300
_MAX_REUSED_SHARE_DIFFERENCE = 0.05


def is_measured_apart(progress: ExperimentProgress, start_timestamps: dict[Role, Values]) -> bool:
    """Return True if one side was recorded, or was reused or replayed again without the other.

    `start_timestamps` has the start of each conversation, or 0 where it is unknown.
    """
    if any(side.pipeline is None for side in progress.plan.sides.values()):
        return True
    if not any(side.reused or side.began_again for side in progress.sides.values()):
        return False
    starts, ends, reused_shares = [], [], []
    for role, side in progress.sides.items():
        if side.first_finished_at and side.last_finished_at:
            timestamps = start_timestamps[role]
            starts.append(float(timestamps.min(where=timestamps > 0, initial=side.first_finished_at.timestamp())))
            ends.append(side.last_finished_at.timestamp())
            reused_shares.append(side.reused / progress.plan.sides[role].conversations)
    return len(starts) == 2 and (
        max(starts) > min(ends)
        or max(starts) - min(starts) > _MAX_START_GAP_SECONDS
        or max(reused_shares) - min(reused_shares) > _MAX_REUSED_SHARE_DIFFERENCE
    )
