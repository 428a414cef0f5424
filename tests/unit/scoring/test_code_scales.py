"""`range` and `labels` beside `code`: validation, versions and values."""

import pytest
from pydantic import ValidationError

from rematch.config.experiment_file import Metric
from rematch_contracts import ready_made
from rematch_contracts.base import compute_fingerprint
from rematch_contracts.commands import RegisterEvaluator
from rematch_contracts.models.evaluators import CodeScale
from rematch_scoring.evaluators.code import parse_return_value
from rematch_scoring.evaluators.turn_aggregation import aggregate_turns

CODE = {"file": "m.py", "function": "f", "files": {"m.py": "def f(conversation, case): ..."}}


def test_only_a_declaration_changes_the_version():
    declarations = [{}, {"range": [0, 1]}, {"range": [0, 2]}, {"labels": ["a", "b"]}, {"labels": ["b", "a"]}]
    versions = [
        RegisterEvaluator(name="m", code=CODE, **fields).build_definition().compute_version() for fields in declarations
    ]
    assert versions[0] == compute_fingerprint(CODE, "conversation", None)
    assert len(set(versions)) == 4
    assert versions[3] == versions[4]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"range": [5, 1]}, "from low to high"),
        ({"range": [0, 1e308]}, "should lie between"),
        ({"labels": ["a", "A"]}, "differ from each other"),
        ({"labels": ["a", "b"], "range": [0, 1]}, "not both"),
        ({"code": None, "use": "contains", "range": [0, 1]}, "belong beside code"),
    ],
)
def test_an_invalid_declaration_is_rejected_in_files_and_commands(fields, message):
    for model, code in ((Metric, "m.py:f"), (RegisterEvaluator, CODE)):
        with pytest.raises(ValidationError, match=message):
            model(**{"name": "m", "code": code} | fields)


@pytest.mark.parametrize(
    ("declaration", "return_value", "invalid_keys"),
    [
        ({"range": (1, 5)}, 5, None),
        ({"range": (0, 1)}, 1.0000001, None),
        ({"range": (1, 5)}, None, None),
        ({"range": (1, 5)}, [5.1, "why"], ["value"]),
        ({"range": (1, 5)}, False, ["value"]),
        ({"range": (1, 5)}, "good", ["value"]),
        ({"range": (1, 5)}, {"a": 3, "b": 0, "c": "good"}, ["b"]),
        ({"labels": ["a", "b"]}, "A", ["value"]),
        ({"labels": ["a", "b"]}, True, ["value"]),
        ({"labels": ["a", "b"]}, {"x": "a", "y": "c", "z": 3}, ["y"]),
    ],
)
def test_a_value_outside_the_declaration_is_invalid(declaration, return_value, invalid_keys):
    assert parse_return_value(return_value, CodeScale(**declaration))[0].invalid == invalid_keys


def test_bool_keys_exclude_numeric_keys_also_after_aggregation():
    turns = [
        parse_return_value({"ok": True, "mixed": False, "count": 1}),
        parse_return_value({"ok": False, "mixed": 1, "count": 0}),
    ]
    assert turns[0][0].bool_keys == ["ok", "mixed"]
    assert aggregate_turns(turns)[0].bool_keys == ["ok"]


@pytest.mark.parametrize(("use", "options"), [("text_similarity", {"ngram": 2}), ("retrieval", {}), ("tool_calls", {})])
def test_ready_made_code_has_a_range_that_is_not_part_of_its_definition(use, options):
    definition = ready_made.build_definition(use, options, None)
    assert definition.range is None
    assert ready_made.get_range(definition.compute_concurrency_key()) == (0, 1)


def test_users_code_has_no_ready_made_range():
    assert (
        ready_made.get_range(RegisterEvaluator(name="m", code=CODE).build_definition().compute_concurrency_key())
        is None
    )
