"""The published contract is current, and compatible with every baseline."""

import json
import re

import pytest
from jsonschema import Draft7Validator

from rematch_contracts.envelope import Topic, decode_message, get_message_types
from tests.contract import baselines
from tests.contract.compatibility import find_breaking_changes
from tools.contract import publish
from tools.contract.schemas import PUBLIC_TOPICS, build_topic_schema, get_schema_filename

BROKER_DOCS = (publish.CONTRACT_DIRECTORY.parent / "docs/broker.md").read_text()


def test_the_published_files_are_current():
    published = {file.name: file.read_text(encoding="utf-8") for file in publish.CONTRACT_DIRECTORY.iterdir()}
    assert published == publish.generate_files(), "run `make contract`"


@pytest.mark.parametrize("topic", PUBLIC_TOPICS)
def test_schema_is_compatible_with_every_baseline(topic):
    assert baselines.BASELINE_DIRECTORIES
    for baseline in baselines.BASELINE_DIRECTORIES:
        old = json.loads((baseline / get_schema_filename(topic)).read_bytes())
        assert find_breaking_changes(old, build_topic_schema(topic), written=topic is not Topic.COMMANDS) == []


def test_the_docs_list_every_message_type():
    assert [
        kind for topic in PUBLIC_TOPICS for kind in get_message_types(topic) if f"`{kind}`" not in BROKER_DOCS
    ] == []


def test_the_schema_accepts_and_rejects_the_same_commands_as_the_coordinator():
    example = json.loads(re.search(r"```json\n(.*?)```", BROKER_DOCS, re.DOTALL)[1])
    minimal = {"id": "1", "type": "RegisterPipelineVersion", "data": {"pipeline": "p", "version": "v", "python": "a:b"}}
    validator = Draft7Validator(build_topic_schema(Topic.COMMANDS))
    for command in (example, minimal):
        decode_message(Topic.COMMANDS, json.dumps(command).encode())
        validator.validate(command)
        assert not validator.is_valid(command | {"type": "SaveDataset"})
        assert not validator.is_valid(command | {"data": command["data"] | {"colour": "red"}})


STRING, INTEGER, NUMBER, NULL = ({"type": kind} for kind in ("string", "integer", "number", "null"))


def build_object(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def build_topic(**message_schemas):
    envelope = build_object(type=STRING | {"enum": list(message_schemas)})
    return {"definitions": {"Envelope": envelope, "Text": STRING, **message_schemas}}


def build_array(items):
    return {"type": "array", "items": items}


def build_map(values):
    return {"type": "object", "additionalProperties": values}


@pytest.mark.parametrize("written", [False, True], ids=["command", "event"])
@pytest.mark.parametrize(
    ("old", "new", "expected_break"),
    [
        (build_object(a=STRING), build_object(a=STRING | {"description": "Text."}, b=INTEGER), None),
        (build_object(a=STRING), build_object(a={"$ref": "#/definitions/Text"}), None),
        (STRING | {"const": "a"}, STRING | {"enum": ["a", "b"]}, None),
        (STRING | {"maxLength": 5, "pattern": "a"}, STRING | {"maxLength": 9}, None),
        ({"anyOf": [STRING, INTEGER]}, {"oneOf": [INTEGER, STRING]}, None),
        (build_object(a=STRING), build_object(), "A.a: is gone"),
        (build_object(a=STRING), build_object("a", a=STRING), "A.a: is now required"),
        (build_object(), build_object("b", b=STRING), "A.b: is now required"),
        (build_object(a=INTEGER), build_object(a={"$ref": "#/definitions/Text"}), "A.a: no longer takes integer"),
        (NUMBER, INTEGER, "A: no longer takes number"),
        ({"anyOf": [STRING, NULL]}, STRING, "A: no longer takes null"),
        ({}, STRING, "A: no longer takes anything"),
        (STRING | {"enum": ["a", "b"]}, STRING | {"const": "a"}, "A: no longer takes b"),
        (STRING, STRING | {"enum": ["a"]}, "A: no longer takes other values"),
        (STRING | {"maxLength": 9}, STRING | {"maxLength": 5}, "A: has a stricter or different maxLength"),
        (INTEGER, INTEGER | {"minimum": 0}, "A: has a stricter or different minimum"),
        (STRING | {"pattern": "a"}, STRING | {"pattern": "b"}, "A: has a stricter or different pattern"),
        (build_array(build_object(a=STRING)), build_array(build_object()), "A[].a: is gone"),
        (build_array([STRING, STRING]), build_array([STRING, INTEGER]), "A[1]: no longer takes string"),
        (build_array(STRING), build_array([STRING]), "A: changed between a list and a tuple"),
        (build_map(STRING), build_map(INTEGER), "A[]: no longer takes string"),
        (build_map(True), build_map(False), "A[]: no longer takes anything"),
    ],
)
def test_additions_are_compatible_and_restrictions_are_not(old, new, expected_break, written):
    assert find_breaking_changes(build_topic(A=old), build_topic(A=new), written=written)[:1] == (
        [expected_break] if expected_break else []
    )


@pytest.mark.parametrize(
    ("old", "new", "expected_break"),
    [
        (build_object("a", a=STRING), build_object(a=STRING), "A.a: may now be missing"),
        (INTEGER, NUMBER, "A: may now be number"),
        (STRING, {"anyOf": [STRING, INTEGER]}, "A: may now be integer"),
        (build_array(STRING), build_array({}), "A[]: may now be anything"),
    ],
)
def test_widening_is_compatible_for_commands_but_not_for_events(old, new, expected_break):
    assert find_breaking_changes(build_topic(A=old), build_topic(A=new), written=False) == []
    assert find_breaking_changes(build_topic(A=old), build_topic(A=new), written=True) == [expected_break]


def test_a_message_type_may_be_added_but_not_removed():
    one_type, two_types = build_topic(A=build_object()), build_topic(A=build_object(), B=build_object())
    assert find_breaking_changes(one_type, two_types, written=True) == []
    assert find_breaking_changes(two_types, one_type, written=False) == ["Envelope.type: no longer takes B"]
