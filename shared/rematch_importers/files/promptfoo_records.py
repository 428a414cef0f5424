"""Read promptfoo's tests in JSON Lines, JSON or YAML, alone or inside a configuration file."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from rematch_contracts.models.imports import ImportOptions
from rematch_importers.columns import QUESTION_HEADERS, find_columns
from rematch_importers.files.base import InputFile, Location, ParsedRecord, RecordSource, format_location
from rematch_importers.files.flat_records import MAX_FIELDS
from rematch_importers.format_names import PROMPTFOO_FORMAT
from rematch_importers.import_notes import METADATA_ROLE, ImportNotes
from rematch_importers.json_values import JsonObject, as_dict, as_list, require_objects
from rematch_importers.promptfoo_cases import PromptfooCaseBuilder, render_variables

_CONFIG_KEYS = {"prompts", "providers", "targets", "defaultTest"}
_MAX_COMBINATIONS = 1000
_ROLES_BY_KEY = {"assert": "assertions", "providerOutput": "recorded reply"}


def is_promptfoo_record(record: JsonObject) -> bool:
    has_request = "conversations" in record or bool(find_columns(record, None, QUESTION_HEADERS))
    return not has_request and (isinstance(record.get("vars"), dict) or _is_config(record))


def read_records(file: InputFile, source: RecordSource, options: ImportOptions) -> Iterator[ParsedRecord]:
    variable_names: set[str] = set()
    for location, test in _read_tests(file, source):
        variable_names.update(test["vars"])
        if len(variable_names) > MAX_FIELDS:
            raise file.build_error(location, f"the tests have more than {MAX_FIELDS:,} different variables")
    current_location: Location | None = None
    try:
        builder = PromptfooCaseBuilder(sorted(variable_names), options, file.notes)
        for current_location, test in _read_tests(file, source):
            for fields in _parse_test(test, builder, file.notes):
                yield ParsedRecord(current_location, PROMPTFOO_FORMAT, fields)
    except ValueError as error:
        raise file.build_error(current_location, str(error)) from None


def _is_config(record: JsonObject) -> bool:
    if "tests" not in record and "scenarios" not in record:
        return False
    return not _CONFIG_KEYS.isdisjoint(record) or any("vars" in as_dict(test) for test in as_list(record.get("tests")))


def _read_tests(file: InputFile, source: RecordSource) -> Iterator[tuple[Location, JsonObject]]:
    """Yield each test with the configuration's `defaultTest` applied."""
    for location, record in source.read_values([]):
        try:
            if not (isinstance(record, dict) and _is_config(record)):
                yield location, _merge_defaults(record, {})
                continue
            if record.get("scenarios"):
                raise ValueError("scenarios cannot be imported. List their tests under tests")
            if record.get("prompts"):
                file.notes.add_warning("prompts are not applied to the variables. Give each pipeline its prompt.")
            defaults = _require_inline(record.get("defaultTest") or {}, "defaultTest")
            tests, prefix = record.get("tests"), format_location(location)
            for number, test in enumerate(tests if isinstance(tests, list) else [tests], start=1):
                location = f"{prefix}, test {number}"
                yield location, _merge_defaults(test, defaults)
        except ValueError as error:
            raise file.build_error(location, str(error)) from None


def _require_inline(value: Any, name: str) -> JsonObject:
    if isinstance(value, str):
        raise ValueError(f"{name} refers to another file. Import that file, or put its content here")
    if not isinstance(value, dict):
        raise ValueError(f"{name} should be an object")
    return value


def _merge_defaults(test: Any, defaults: JsonObject) -> JsonObject:
    merged = defaults | _require_inline(test, "the test")
    for key in ("vars", "options", "metadata"):
        merged[key] = _require_inline(defaults.get(key) or {}, key) | _require_inline(test.get(key) or {}, key)
    default_assertions = [] if merged["options"].get("disableDefaultAsserts") else defaults.get("assert")
    merged["assert"] = require_objects(test.get("assert"), "assert") + require_objects(default_assertions, "assert")
    return merged


def _parse_test(test: JsonObject, builder: PromptfooCaseBuilder, notes: ImportNotes) -> Iterator[JsonObject]:
    notes.add_roles({key: _ROLES_BY_KEY.get(key, METADATA_ROLE) for key in test if key != "vars" and test[key]})
    variables, assertions, reply = test.pop("vars"), test.pop("assert"), test.pop("providerOutput", None)
    test_options, metadata = test.pop("options"), test.pop("metadata")
    if test_options:
        test["options"] = test_options
    for key in ("prefix", "suffix", "transformVars"):
        if key in test_options:
            notes.add_warning(f"options.{key} is stored as metadata, and is not applied.")
    # These change the text that an assertion checks, or how the results combine, so no assertion can run without them.
    modifiers = {
        key: value for key in ("transform", "assertScoringFunction") if (value := (test | test_options).get(key))
    }
    for combination in [variables] if test_options.get("disableVarExpansion") else _expand_variables(variables):
        rendered_assertions = [
            modifiers | item | ({"value": render_variables(item["value"], combination)} if "value" in item else {})
            for item in assertions
        ]
        yield builder.build_fields(combination, rendered_assertions, metadata | test, reply)


def _expand_variables(variables: JsonObject) -> Iterator[JsonObject]:
    """promptfoo runs a test once for each combination of the variables that are lists of text."""
    choices = [value if as_list(value) and isinstance(value[0], str) else [value] for value in variables.values()]
    if math.prod(map(len, choices)) > _MAX_COMBINATIONS:
        raise ValueError(f"the lists in vars have more than {_MAX_COMBINATIONS:,} combinations")
    return (dict(zip(variables, values, strict=True)) for values in product(*choices))
