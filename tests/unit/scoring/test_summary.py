"""Removal of unsupported sentences from an AI Summary."""

import pytest

from rematch_contracts.work import SummaryInput
from rematch_scoring import summary


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Up by 0.75. Up by 0.7. Good.", "Up by 0.75. Good."),
        ("1. See [[a]b]]. See [[c]].", "- See [a\\]b](/a)."),
        ("Fine![[a]b]]", "Fine! [a\\]b](/a)"),
        ("See [here](/x). <b>So</b>.", ""),
    ],
)
def test_only_sentences_that_the_summary_input_supports_remain(text, expected):
    assert (
        summary.remove_unsupported_sentences(text, SummaryInput(figures="+0.75", excerpts="0.7", links={"a]b": "/a"}))
        == expected
    )
