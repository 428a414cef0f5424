import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rematch_analysis.gates.decision import evaluate_gate
from rematch_analysis.metrics import Metric
from rematch_analysis.score_pages import ScorePage, ScoreStatus, build_column
from rematch_contracts.models.gates import Gate
from rematch_contracts.work import Score
from rematch_coordinator.storage.score_redaction import redact_score
from rematch_projection.projectors.score_page_redaction import remove_labels, remove_metric_key

LABELS = ["declared", "private-a", "private-b"]
SCORES = st.builds(Score, values=st.dictionaries(st.sampled_from("xy"), st.sampled_from([*LABELS, 0.5])))


def read_values(page, index):
    return {
        metric_key: list(page.labels)[int(values[index])] if cells[index] == ScoreStatus.LABEL else values[index]
        for metric_key, (cells, values) in page.columns.items()
        if cells[index]
    }


@given(st.lists(st.tuples(st.integers(0, 5), SCORES), max_size=12), st.sets(st.integers(0, 5)))
def test_a_redacted_score_page_equals_the_page_built_from_the_redacted_log(writes, erased_indexes):
    live, rebuilt = ScorePage(), ScorePage()
    for index, score in writes:
        live.put(index, score)
        rebuilt.put(index, redact_score(score, ["declared"], []) if index in erased_indexes else score)

    remove_labels(live, erased_indexes, ["declared"])

    expected = [read_values(rebuilt, index) for index in range(6)]
    assert [read_values(live, index) for index in range(6)] == expected
    assert set(live.labels) == {value for cells in expected for value in cells.values() if isinstance(value, str)}


def test_a_score_whose_invalid_key_is_erased_stays_failed():
    redacted = redact_score(Score(values={"length": 3}, invalid=["private"]), [], ["private"])

    assert redacted.values == {"length": 3}
    assert redacted.invalid is None
    assert redacted.failed is True


def build_page(scores):
    page = ScorePage()
    for index, score in enumerate(scores):
        page.put(index, score)
    return page


def evaluate_never_gate(candidate_page, forbidden_value, baseline_values):
    shape, label_indexes = (len(baseline_values), 1), {}
    baseline_page = build_page(Score(values={"x": value}) for value in baseline_values)
    pages = {"candidate": ScorePage.decode(candidate_page.encode()), "baseline": baseline_page}
    sides = {role: build_column([(0, page)], "x", shape, label_indexes) for role, page in pages.items()}
    metric = Metric("check", "x", "x", sides, list(label_indexes), {role: np.zeros(shape, bool) for role in sides})
    return evaluate_gate(Gate(metric="x", never=forbidden_value), metric, np.zeros(shape[0], bool))


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_an_erased_label_blocks_a_pass(is_rebuilt):
    labels = ["bad", *["good"] * 99]
    scores = [Score(values={"x": label}) for label in labels]
    page = build_page(scores)
    assert evaluate_never_gate(page, "bad", labels).outcome == "fail"

    if is_rebuilt:
        page = build_page([redact_score(scores[0], [], []), *scores[1:]])
    else:
        remove_labels(page, [0], [])

    result = evaluate_never_gate(page, "bad", labels)
    assert (result.outcome, result.reason) == ("inconclusive", "The Candidate lacks a result in 1 test case.")


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_value_under_an_erased_key_blocks_a_pass_when_later_scores_have_the_key(is_rebuilt):
    score = Score(values={"x": 1})
    page = build_page([redact_score(score, [], ["x"]) if is_rebuilt else score])
    if not is_rebuilt:
        remove_metric_key(page, "x")
    for index in range(1, 100):
        page.put(index, Score(values={"x": 0}))

    result = evaluate_never_gate(page, True, [0] * 100)
    assert (result.outcome, result.reason) == ("inconclusive", "The Candidate lacks a result in 1 test case.")
