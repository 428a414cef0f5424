"""Building the definition of a ready-made Evaluator from its name and options."""

import ast
import datetime
import sys
from pathlib import Path

import pytest

from rematch_contracts import ready_made
from rematch_contracts.models.endpoint_config import EndpointConfig
from tests.unit.contracts.ready_made.corpus import OPTIONS

JUDGES = ["correctness", "groundedness", "relevance", "task_completion"]
MODEL = {"openai": {"base_url": "http://127.0.0.1:8001/v1", "model": "judge"}}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


@pytest.mark.parametrize(
    ("use", "options", "expected_message"),
    [
        ("exact", {}, "no ready-made Evaluator 'exact': use one of assertions, contains, correctness, exact_match, "),
        ("__init__", {}, "no ready-made Evaluator"),
        ("exact_match", {"case": 1}, "exact_match has no option 'case': its options are ignore_case"),
        ("exact_match", {"ignore_case": "yes"}, "the option ignore_case of exact_match should be a valid boolean"),
        ("contains", {"require": "most"}, "should be 'any' or 'all'"),
        ("contains", {"text": True}, "should be a valid string or a valid number or a valid list"),
        ("contains", {"text": ["a", ""]}, "contains: text is empty, or has an empty entry"),
        ("contains", {"text": []}, "text is empty"),
        ("contains", {"text": float("nan")}, "should be plain JSON"),
        ("contains", {"text": datetime.date(2020, 1, 1)}, "put dates in quotes"),
        ("regex", {}, "regex needs the option pattern"),
        ("regex", {"pattern": 4}, "should be a valid string"),
        ("regex", {"pattern": ""}, "pattern is empty"),
        ("regex", {"pattern": "(a"}, "not a Python regular expression (missing ), unterminated subpattern"),
        ("regex", {"pattern": "a{99999999999}"}, "not a Python regular expression"),
        ("json_schema", {}, "needs the option schema"),
        ("json_schema", {"schema": "order.json"}, "should be a valid dictionary"),
        ("json_schema", {"schema": {"type": "text"}}, "not a JSON Schema: correct $.type"),
        ("json_schema", {"schema": {"pattern": "("}}, "not a JSON Schema: correct $.pattern"),
        ("json_schema", {"schema": {"properties": {True: {}}}}, "has a key that is not text"),
        ("json_schema", {"schema": {"$schema": "mine"}}, "no known draft"),
        ("json_schema", {"schema": {"$schema": []}}, "no known draft"),
        ("json_schema", {"schema": {"items": {"$ref": "#/$defs/lost"}}}, "$ref '#/$defs/lost' is not in the schema"),
        ("json_schema", {"schema": {"pattern": "a{99999999999}"}}, "too large a repetition"),
        ("json_schema", {"schema": {"$schema": DRAFT_7, "dependencies": {"a": {}, "b": ["c"]}, "$ref": "x"}}, "$ref"),
        ("text_similarity", {"ngram": 0}, "ngram should be from 1 to 4"),
        ("tool_calls", {"ignore_tools": "think"}, "should be a valid list"),
        ("retrieval", {"k": 0}, "k should be 1 or more"),
        ("retrieval", {"k": True}, "should be a valid integer"),
        ("retrieval", {"relevant": "sources"}, "such as expected or metadata.sources"),
        ("relevance", {}, "relevance is a judge and needs a model: add one of anthropic, "),
        ("relevance", {"prompt": "Kind?"}, "relevance has no option 'prompt'"),
    ],
)
def test_invalid_arguments_are_rejected_with_the_cause(use, options, expected_message):
    with pytest.raises(ValueError) as error:  # noqa: PT011
        ready_made.build_definition(use, options, None)
    assert expected_message in str(error.value)


def test_code_evaluator_rejects_an_endpoint_config():
    with pytest.raises(ValueError, match="exact_match is code and calls no model: remove openai"):
        ready_made.build_definition("exact_match", {}, EndpointConfig(**MODEL))


@pytest.mark.parametrize("use", JUDGES)
def test_judge_uses_the_endpoint_config_and_defines_when_it_is_not_applicable(use):
    endpoint_config = EndpointConfig(**MODEL)
    judge = ready_made.build_definition(use, {}, endpoint_config).judge
    assert judge.compute_concurrency_key() == endpoint_config.compute_concurrency_key()
    assert judge.range == ((1, 5) if use == "relevance" else (0, 1))
    assert "does not apply if" in judge.prompt


def test_options_make_a_new_version_unless_they_are_the_defaults():
    implicit_default, explicit_default, non_default = (
        ready_made.build_definition("exact_match", options, None).compute_version()
        for options in ({}, {"ignore_case": False}, {"ignore_case": True})
    )
    assert implicit_default == explicit_default != non_default


def test_a_new_file_is_a_new_evaluator(monkeypatch, tmp_path, run_evaluator):
    (tmp_path / "max_length.py").write_text(
        "def evaluate(conversation, case, *, limit: int = 9):\n    return len(conversation.answer) <= limit\n"
    )
    monkeypatch.setattr(ready_made, "__path__", [*ready_made.__path__, str(tmp_path)])
    values, rationales = run_evaluator("max_length", {"limit": 2}, "abc")
    assert values == {"value": 0}
    assert rationales == {}


@pytest.mark.parametrize("use", ready_made.list_names())
def test_module_is_self_contained_and_documented(use):
    source = Path(ready_made.__file__).with_name(f"{use}.py").read_text()
    if use not in JUDGES:
        [source] = ready_made.build_definition(use, OPTIONS[use][0], None).code.files.values()
    module = ast.parse(source)
    definitions = [node.name for node in module.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    definitions += [ast.unparse(node.targets[0]) for node in module.body if isinstance(node, ast.Assign)]
    assert len(definitions) == len(set(definitions)), "An inlined module defines the same name."
    nodes = list(ast.walk(module))
    imported = [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {name.split(".")[0] for name in imported} <= {*sys.stdlib_module_names, "jsonschema", "referencing", "yaml"}
    assert f"| `{use}` |" in (Path(__file__).parents[4] / "docs/ready-made.md").read_text()
