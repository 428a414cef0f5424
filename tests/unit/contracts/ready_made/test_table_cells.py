"""`exact_match` and `contains` on typographic characters, and on the strings that a table's cells become."""

import pytest


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("10\u202fkm", "10 km"),
        ("10 km", "10\u00a0km"),
        ("It\u2019s free", "It's free"),
        ("\u201cyes\u201d", '"yes"'),
        ("e\u2011mail\u200b", "e-mail"),
        ("\u22125", "-5"),
        ("1,200", "1200"),
        ("1200", "1,200"),
        ("2.5", "2.50"),
        ("True", "TRUE"),
        ("20%", "20.0%"),
        ("20\u202f%", "20%"),
        ("$1200", "$1,200.00"),
        ("-$5", "$-5"),
    ],
)
@pytest.mark.parametrize("use", ["exact_match", "contains"])
def test_equivalent_forms_match_unless_literal(score_answer, use, answer, expected):
    assert score_answer(use, answer, expected) == 1
    assert score_answer(use, answer, ["other", expected]) == 1
    assert score_answer(use, answer, expected, literal=True) == 0


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("The answer is 25", "5"),
        ("5.5", "5"),
        ("-5", "5"),
        ("7", "007"),
        ("007", "7"),
        ("10071", "007"),
        ("120%", "20%"),
        ("20", "20%"),
        ("€5", "$5"),
        ("19:30", "9:30"),
        ("110 km", "10 km"),
        ("0.10 km", "10 km"),
        ("1,200 km", "200 km"),
        ("room 12", "room 1"),
        ("untrue", "TRUE"),
        ("1", "TRUE"),
        ("12345678901234567890123456789012", "12345678901234567890123456789013"),
    ],
)
@pytest.mark.parametrize("use", ["exact_match", "contains"])
def test_different_values_do_not_match(score_answer, use, answer, expected):
    assert score_answer(use, answer, expected) == 0


@pytest.mark.parametrize("text", ["5", "007", "20%", "9:30", "TRUE", "1,200", "$1,200.50", "1.2.3", "2024-01-05", ".5"])
def test_a_cell_matches_its_own_text(score_answer, text):
    assert score_answer("exact_match", text, text) == 1
    assert score_answer("contains", f"It is {text}.", text) == 1
    assert score_answer("contains", f"({text}, or so)", text) == 1


def test_a_string_in_the_text_option_is_a_substring(score_answer):
    assert score_answer("contains", "E404", text="404") == 1
    assert score_answer("contains", "It\u2019s free", text="It's") == 1


def test_typographic_quotes_in_a_json_string_do_not_break_parsing(score_answer):
    assert score_answer("exact_match", '{"a": "\u201cb\u201d"}', {"a": '"b"'}) == 1
