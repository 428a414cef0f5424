"""The ready-made Evaluator json_schema."""

import json

import pytest

DRAFT_4, DRAFT_7 = "http://json-schema.org/draft-04/schema#", "http://json-schema.org/draft-07/schema#"
ORDER = {"type": "object", "required": ["id"], "properties": {"id": {"$ref": "#/$defs/id"}}}
ORDER["$defs"] = {"id": {"type": "integer"}}


@pytest.mark.parametrize(
    ("answer", "options", "expected_error"),
    [
        ('{"id": 1}', {"schema": ORDER}, None),
        ('```json\n{"id": 1}\n```\n', {"schema": ORDER}, None),
        ('```json\n{"id": 1}\n```', {"schema": ORDER, "allow_fence": False}, "Not JSON"),
        ('Sure: {"id": 1}', {"schema": ORDER}, "Not JSON"),
        ('{"id": "1"}', {"schema": ORDER}, "$.id: '1' is not of type 'integer'"),
        ("{}", {"schema": ORDER}, "$: 'id' is a required property"),
        ("null", {"schema": {}}, None),
        ("", {"schema": {}}, "Not JSON"),
        ("NaN", {"schema": {"type": "number"}}, "Not JSON: NaN"),
        ('"soon"', {"schema": {"format": "date"}}, None),
        ('[1, true, {"a": 1}, {"a": true}]', {"schema": {"uniqueItems": True}}, None),
        ('[{"a": 1, "b": 2}, {"b": 2, "a": 1.0}]', {"schema": {"uniqueItems": True}}, "$: has the same item twice"),
        ("[1]", {"schema": {"$schema": DRAFT_7, "items": [{"type": "string"}]}}, "$[0]: 1 is not"),
        ('{"a": 1}', {"schema": {"$schema": DRAFT_4, "additionalProperties": False}}, "$: Additional properties"),
        ("[[], [1]]", {"schema": {"type": "array", "items": {"$ref": "#"}}}, "$[1][0]: 1 is not"),
        ('{"$ref": "x"}', {"schema": {"const": {"$ref": "x"}, "properties": {"$ref": True}}}, None),
    ],
)
def test_json_schema(run_evaluator, answer, options, expected_error):
    values, rationales = run_evaluator("json_schema", options, answer)
    assert values == {"value": expected_error is None}
    assert rationales.get("value", "").startswith(expected_error or "")


def test_an_external_reference_is_never_fetched(run_evaluator, tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    external_reference = {"$ref": (tmp_path / "schema.json").as_uri()}
    with pytest.raises(ValueError, match="nothing is fetched"):
        run_evaluator("json_schema", {"schema": external_reference}, "1")
    # Under an unknown keyword, the reference is resolved only when an answer is validated.
    with pytest.raises(RuntimeError, match="Unresolvable"):
        run_evaluator("json_schema", {"schema": {"$ref": "#/mine", "mine": external_reference}}, "1")


def test_a_megabyte_of_objects_is_checked_for_duplicates(score_answer):
    answer = json.dumps({"all": [{"id": index} for index in range(75_000)]})
    schema = {"$schema": DRAFT_7, "uniqueItems": True, "properties": {"all": {"$ref": "#"}}}
    assert score_answer("json_schema", answer, schema=schema) == 1
