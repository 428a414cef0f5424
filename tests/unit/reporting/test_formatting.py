from datetime import timedelta

import pytest

from rematch_contracts.http.views import (
    CaseMetric,
    Change,
    LabelChange,
    MetricResult,
    ScoreCounts,
    SideResult,
    SignificanceResult,
)
from rematch_contracts.models.imports import ImportSummary
from rematch_reporting import formatting, summaries


def build_metric_result(change, evaluator="m", key="value"):
    sides = {"candidate": SideResult(), "baseline": SideResult()}
    return MetricResult(evaluator=evaluator, key=key, name="m", type=None, paired=1, change=change, **sides)


def build_label_change(label, count, share_points):
    return LabelChange(label=label, count=count, percent=150, share_points=share_points)


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (0.70543679, None, "0.7054"),
        (0, None, "0"),
        (-0.0, None, "0"),
        (100, None, "100"),
        (1234567.8, None, "1,234,568"),
        (0.99999, None, "1"),
        (1e30, None, "1e+30"),
        (None, "input_tokens", "—"),
        (1.2345, "duration", "1.23 s"),
        (0.00021, "cost", "$0.00021"),
        (-2, "cost", "-$2"),
        (999.7, "input_tokens", "1K"),
        (1_250_000, "input_tokens", "1.25M"),
        (0.25, "replay_failed", "25%"),
    ],
)
def test_amount_is_formatted_in_its_unit(value, unit, expected):
    assert formatting.format_amount(value, unit) == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (Change(absolute=0.1, percent=14.2857), ["↑ +0.1 (+14.3%)"]),
        (Change(absolute=-2, percent=-50), ["↓ -2 (-50.0%)"]),
        (Change(absolute=0.5), ["↑ +0.5"]),
        (Change(absolute=0, percent=0), ["No change"]),
        (None, ["—"]),
        (
            Change(labels=[build_label_change("pass", 3, 42.86), build_label_change("new", 1 / 3, 4.76)]),
            ["pass +3 (+43%)", "new +0.33 (+5%)"],
        ),
        (Change(labels=[build_label_change("rare", -1, -0.04)]), ["rare -1 (-0.04%)"]),
        (Change(labels=[]), ["No change"]),
    ],
)
def test_change_shows_direction_amount_and_percent(change, expected):
    assert formatting.format_change(build_metric_result(change)) == expected


@pytest.mark.parametrize(
    ("interval", "unit", "expected"),
    [
        ((-0.00401, -0.0036), "cost", "-$0.0040 to -$0.0036"),
        ((0.171, 0.549), None, "+0.17 to +0.55"),
        ((-0.04, 26.1), "points", "-0.04 to +26.10 pts"),
        ((100.21, 100.43), "duration", "+100.2 s to +100.4 s"),
        ((0, 0.068), "replay_failed", "0.0% to +6.8%"),
        ((-1e-17, 0.5), None, "-0.0000 to +0.5000"),
        ((1e30, 2e30), None, "+1e+30 to +2e+30"),
        ((0, 0), None, "0 to 0"),
    ],
)
def test_interval_bounds_have_equal_precision(interval, unit, expected):
    assert formatting.format_interval(interval, unit) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(0.0003, "<1 ms"), (0.411, "411 ms"), (0.9999, "1 s"), (None, "—")])
def test_subsecond_duration_is_in_milliseconds(seconds, expected):
    assert formatting.format_elapsed(seconds) == expected


def test_input_and_output_tokens_share_a_line():
    input_tokens = build_metric_result(Change(absolute=200, percent=25), "Built-in", "input_tokens")
    output_tokens = build_metric_result(Change(absolute=100, percent=100), "Built-in", "output_tokens")

    assert formatting.format_tokens(1000, 200) == "1K in / 200 out"
    assert (
        formatting.format_tokens(None, None)
        == formatting.format_tokens_change(build_metric_result(None), build_metric_result(None))
        == "—"
    )
    assert formatting.format_tokens_change(input_tokens, output_tokens) == "+200 in (+25.0%) / +100 out (+100.0%)"


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        (ScoreCounts(labels={"pass": 2, "fail": 1}, scored=3), "pass ×2, fail ×1"),
        (ScoreCounts(labels={"pass": 1}, scored=1), "pass"),
        (ScoreCounts(mean=0, scored=1), "0"),
        (ScoreCounts(not_applicable=1), "—"),
        (ScoreCounts(errored=1), "—"),
        (ScoreCounts(not_scored=1), "Not scored yet"),
    ],
)
def test_case_value_shows_labels_mean_or_placeholder(counts, expected):
    assert formatting.format_case_value(counts, None) == expected


@pytest.mark.parametrize(
    ("baseline", "candidate", "expected"),
    [
        (ScoreCounts(labels={"pass": 1}, scored=1), ScoreCounts(labels={"pass": 2}, scored=2), "pass ×2"),
        (ScoreCounts(labels={"fail": 1}, scored=1), ScoreCounts(labels={"pass": 2}, scored=2), "fail → pass ×2"),
        (ScoreCounts(mean=0, scored=1), ScoreCounts(not_scored=1), "0 → —"),
        (ScoreCounts(mean=0, scored=1), ScoreCounts(errored=1), "0 → — (errored)"),
        (ScoreCounts(not_scored=1), ScoreCounts(not_scored=1), "Not scored yet"),
    ],
)
def test_case_change_has_an_arrow_only_if_the_sides_differ(baseline, candidate, expected):
    case_metric = CaseMetric(evaluator="m", key="value", name="m", candidate=candidate, baseline=baseline, change=None)

    assert formatting.format_case_change(case_metric) == expected
    assert formatting.has_case_changed(case_metric) == ("→" in expected)


@pytest.mark.parametrize(
    ("significance", "expected"),
    [
        (SignificanceResult(p_value=0.1153), "unclear, p=0.115"),
        (SignificanceResult(p_value=0.0002, clear=True), "clear, p<0.001"),
        (SignificanceResult(p_value=0.25, too_few_cases=True), "too few cases"),
    ],
)
def test_p_value_is_shown_with_its_significance(significance, expected):
    assert formatting.format_p_value(significance) == expected


@pytest.mark.parametrize(("seconds", "expected"), [(0, "0 seconds"), (61, "1 minute"), (200_000, "2 days")])
def test_age_uses_the_largest_whole_unit(seconds, expected):
    assert formatting.format_age(timedelta(seconds=seconds)) == expected


def test_import_summary_without_usage_omits_token_counts():
    text = summaries.format_import_summary(ImportSummary(format="CSV", test_cases=1, user_turns=1), with_examples=False)
    assert text == "CSV: 1 test case, 1 user turn, 0 tool calls, no token counts; 0 skipped."
