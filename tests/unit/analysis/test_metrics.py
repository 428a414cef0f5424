"""Aggregation of scores into a MetricResult."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rematch_analysis.metrics import Metric, mark_significant
from rematch_analysis.score_pages import RESULTS_PER_PAGE, ScorePage, build_column
from rematch_contracts.work import Score
from rematch_reporting import formatting

ERROR, NOT_APPLICABLE, PENDING, FAILED_REPLAY = Score(error="temporary"), Score(), None, object()


def build_scored_metric(candidate, baseline, name="m"):
    """Each side is a list of test cases: a value, or a list of them by repetition."""
    labels, columns, failed_replays = {}, {}, {}
    for role, cases in (("candidate", candidate), ("baseline", baseline)):
        rows = [case if isinstance(case, list) else [case] for case in cases]
        pages = {}
        for result_index, value in enumerate(value for row in rows for value in row):
            score = Score(values={"value": value}) if isinstance(value, int | float | str) else value
            page_number, index = divmod(result_index, RESULTS_PER_PAGE)
            pages.setdefault(page_number, ScorePage()).put(index, None if score is FAILED_REPLAY else score)
        decoded_pages = [(page_number, ScorePage.decode(page.encode())) for page_number, page in pages.items()]
        columns[role] = build_column(decoded_pages, "value", (len(rows), len(rows[0])), labels)
        failed_replays[role] = np.array([[value is FAILED_REPLAY for value in row] for row in rows])
    return Metric(name, "value", name, columns, list(labels), failed_replays)


def compute_result(candidate, baseline):
    metric = build_scored_metric(candidate, baseline)
    return metric.compute_result({role: column.cells.size for role, column in metric.sides.items()})


def test_errors_are_counted_and_excluded_from_the_mean():
    result = compute_result([1, ERROR, NOT_APPLICABLE, PENDING, 1], [1, 0, 0, 0, 0])

    side = result.candidate
    assert side.mean == 1
    assert side.scored == 2
    assert side.errored == 1
    assert side.not_applicable == 1
    assert side.not_scored == 1
    assert result.paired == 2
    assert result.baseline.mean == 0.5
    assert result.change.absolute == 0.5
    assert result.change.percent == 100


def test_failed_replays_are_excluded_from_both_sides():
    result = compute_result([1] * 72 + [0] * 8 + [FAILED_REPLAY] * 20, [1] * 72 + [0] * 28)

    assert result.paired == 80
    assert result.candidate.mean == 0.9
    assert result.baseline.mean == 0.9
    assert result.change.absolute == 0
    assert result.lost == {"candidate": 20}
    assert result.change.missing_bounds == pytest.approx((0, 0.2))


def test_missing_labels_have_bounds_without_a_label_change():
    result = compute_result(
        ["pass"] * 6 + ["fail"] * 2 + [FAILED_REPLAY] * 2, ["pass"] * 6 + ["fail"] * 2 + ["pass"] * 2
    )

    assert result.change.labels == []
    assert result.change.missing_bounds_by_label == {"pass": pytest.approx((-20, 0)), "fail": pytest.approx((0, 20))}
    assert (
        "could be pass -20 to 0 pts, fail 0 to +20 pts; these test cases would detect"
        in formatting.format_sensitivity(result)
    )


def test_equal_changes_have_no_standard_error_from_float_noise():
    assert compute_result([1] * 18, [0.8] * 18).change.standard_error == 0


def test_labels_have_a_run_to_run_spread():
    result = compute_result([["pass", "fail"], ["pass", "pass"]], ["pass", "pass"])

    assert result.candidate.run_to_run_spread == pytest.approx(0.5)
    assert result.baseline.run_to_run_spread is None


def test_until_any_test_case_is_paired_a_side_shows_its_own_value():
    result = compute_result([3, PENDING], [PENDING, 5])

    assert result.paired == 0
    assert result.candidate.mean == 3
    assert result.baseline.mean == 5
    assert result.change is None


@pytest.mark.parametrize(("candidate", "baseline", "percent"), [(1, 0, None), (-1, -2, 50), (1, 4, -75)])
def test_percent_is_of_the_baselines_absolute_value(candidate, baseline, percent):
    assert compute_result([candidate], [baseline]).change.percent == percent


def test_a_test_case_weighs_one_however_often_it_is_repeated():
    result = compute_result([["pass"] * 3, ["pass", "fail", "fail"], ["pass", ERROR, ERROR]], ["pass", "fail", "pass"])

    assert result.candidate.labels == {"pass": pytest.approx(7 / 3), "fail": pytest.approx(2 / 3)}
    assert result.baseline.labels == {"pass": 2, "fail": 1}
    assert [{"label": change.label, "count": round(change.count, 3)} for change in result.change.labels] == [
        {"label": "pass", "count": 0.333},
        {"label": "fail", "count": -0.333},
    ]


def test_unchanged_labels_are_left_out_and_the_largest_shift_is_first():
    result = compute_result(list("aaaabd"), list("abbccd"))

    assert [change.model_dump(include={"label", "count", "percent"}) for change in result.change.labels] == [
        {"label": "a", "count": 3, "percent": 300},
        {"label": "c", "count": -2, "percent": -100},
        {"label": "b", "count": -1, "percent": -50},
    ]


def test_four_wins_and_no_losses_in_thirty_are_not_significant():
    result = compute_result([1] * 30, [0] * 4 + [1] * 26)
    mark_significant([result])

    assert result.change.p_value == pytest.approx(0.125)
    assert result.change.clear is False


def test_significance_is_corrected_for_the_number_of_metrics():
    def build_six_wins():
        return compute_result([1] * 30, [0] * 6 + [1] * 24)

    single_metric, two_metrics = [build_six_wins()], [build_six_wins(), compute_result([1] * 30, [1] * 30)]
    mark_significant(single_metric)
    mark_significant(two_metrics)

    assert single_metric[0].change.clear is True
    assert two_metrics[0].change.clear is False


cells = st.one_of(st.integers(-5, 5), st.sampled_from([ERROR, NOT_APPLICABLE, PENDING]))


@given(
    st.lists(st.tuples(st.lists(cells, min_size=3, max_size=3), cells), min_size=1, max_size=8),
    st.sampled_from([1, 70]),
)
def test_means_match_a_reference_calculation_across_pages(cases, copies):
    cases = cases * copies
    result = compute_result([repeated for repeated, _ in cases], [single for _, single in cases])

    numbers = [([value for value in repeated if isinstance(value, int)], single) for repeated, single in cases]
    pairs = [(sum(values) / len(values), single) for values, single in numbers if values and isinstance(single, int)]
    assert result.paired == len(pairs)
    if pairs:
        assert (result.candidate.mean, result.baseline.mean) == pytest.approx(np.mean(pairs, axis=0))
    side = result.candidate
    assert side.scored + side.errored + side.not_applicable + side.not_scored == 3 * len(cases)
