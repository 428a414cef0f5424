import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from pydantic import ValidationError

from rematch.config.experiment_file import ExperimentFile
from tests.support.project import MINIMAL_EXPERIMENT

ROOT = Path(__file__).parents[4]
COMMITTED_SCHEMA = (ROOT / "docs/experiment.schema.json").read_text()
VALIDATOR = Draft7Validator(json.loads(COMMITTED_SCHEMA))


def test_the_committed_schema_is_valid_draft_7():
    Draft7Validator.check_schema(VALIDATOR.schema)


@pytest.mark.parametrize(
    ("fields", "is_valid"),
    [
        ({"import": {"path": "traj", "sample": 5}}, True),
        ({"baseline": {"pipeline": "p", "version": 2, "python": {"function": "a:b", "concurrency": 1}}}, True),
        ({"metrics": [{"use": "contains", "text": ["a", "b"], "require": "all", "per": "turn"}]}, True),
        ({"metrics": [{"use": "regex", "options": {"pattern": "a"}}]}, True),
        ({"gates": [{"metric": "m", "never": False}, {"metric": "m", "max_rise": "5%"}]}, True),
        ({"import": {"pth": "traj"}}, False),
        ({"repetitons": 2}, False),
        ({"baseline": "recoded"}, False),
        ({"candidate": {"pipeline": "p", "python": "agent"}}, False),
        ({"metrics": [{"use": "regx"}]}, False),
        ({"metrics": [{"use": "exact_match", "pattern": "a"}]}, False),
        ({"metrics": [{"use": "exact_match", "ignore_case": "perhaps"}]}, False),
        ({"metrics": [{"code": "metrics.py:m"}]}, False),
        ({"metrics": [{"name": "m"}]}, False),
        ({"metrics": [{"name": "m", "code": "metrics.py:m", "pattern": "a"}]}, False),
        ({"gates": [{"metric": "m"}]}, False),
        ({"gates": [{"metric": "m", "max_drop": 0.1, "max_rise": 0.1}]}, False),
        ({"gates": [{"metric": "m", "max_drop": "much"}]}, False),
    ],
)
def test_the_schema_and_the_models_accept_the_same_files(fields, is_valid):
    assert VALIDATOR.is_valid(MINIMAL_EXPERIMENT | fields) is is_valid
    if is_valid:
        ExperimentFile.model_validate(MINIMAL_EXPERIMENT | fields)
    else:
        with pytest.raises(ValidationError):
            ExperimentFile.model_validate(MINIMAL_EXPERIMENT | fields)
