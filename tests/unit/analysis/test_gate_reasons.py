import pytest

from rematch_analysis.gates.decision import _format_sample_size_hint


@pytest.mark.parametrize(
    ("count", "is_clustered", "expected"),
    [
        (1, False, "1 more test case"),
        (1, True, "1 more test case in a new cluster"),
        (1200, False, "1,200 more test cases"),
        (2, True, "2 more test cases in new clusters"),
    ],
)
def test_sample_size_hint_agrees_with_its_count(count, is_clustered, expected):
    assert _format_sample_size_hint(count, is_clustered=is_clustered) == f"About {expected} would settle it."
