"""Progress lines when standard error is not a terminal."""

from types import SimpleNamespace

import pytest

from rematch.output import progress
from rematch_contracts.events import Status
from rematch_contracts.http.views import ExperimentView, SideView

COUNTS = {"to_replay": 2000, "replayed": 1200, "failed": 0, "evaluations_due": 0, "status": Status.REPLAYING}


def build_view(kind, waiting_for):
    side = SideView.model_construct(**COUNTS, waiting_for=waiting_for)
    baseline = SideView.model_construct(**COUNTS, waiting_for=None) if kind == "experiment" else None
    return ExperimentView.model_construct(kind=kind, status=Status.REPLAYING, candidate=side, baseline=baseline)


@pytest.mark.parametrize(
    ("kind", "label", "suffix"),
    [
        ("experiment", "Candidate", " | Baseline: Replaying, 1,200/2,000 replayed"),
        ("suite", "Suite", ""),
        ("replay", "Replay", ""),
    ],
)
def test_a_wait_reason_is_logged_once_in_quiet_mode_with_the_label_of_the_run_kind(capsys, kind, label, suffix):
    views = [build_view(kind, None), build_view(kind, "a rate limit"), build_view(kind, "a rate limit")]

    assert len(list(progress.watch_progress(SimpleNamespace(follow=lambda *_, **__: views), "id", is_quiet=True))) == 3

    assert capsys.readouterr().err == f"{label}: Replaying, 1,200/2,000 replayed, waiting for a rate limit{suffix}\n"
