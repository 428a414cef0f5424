"""The identity of ready-made Evaluators: their pinned versions, and how stored copies are recognized."""

import pytest

from rematch_contracts import ready_made
from rematch_contracts.models.endpoint_config import EndpointConfig
from rematch_contracts.models.evaluators import Code, EvaluatorDefinition
from rematch_contracts.models.ready_made_versions import VERSIONS_BY_CONCURRENCY_KEY, load_release_sources
from tests.unit.contracts.ready_made.corpus import OPTIONS, compute_result_digest

REGEX = ready_made.build_definition("regex", {"pattern": "a"}, None).code
JUDGE_ENDPOINT = EndpointConfig(openai={"base_url": "http://127.0.0.1:8001/v1", "model": "judge"})
RESULT_DIGESTS = {
    "assertions": {1: "0c18f0cc604a3e49ee7f"},
    "contains": {1: "c6bcc418b84d75f7a735", 2: "aaa82910cf2d678a3a97"},
    "exact_match": {1: "d2b4bd85a14b57094428", 2: "9b8afea39343a665e0fb"},
    "json_schema": {1: "9135b5faa7f24094a03c"},
    "regex": {1: "71e01347bbfecc973b93"},
    "retrieval": {1: "1eb307a2b5bd339d7ce6"},
    "text_similarity": {1: "454a4f994732b1915fbd"},
    "tool_calls": {1: "77212f874866eacdbfc9", 2: "4b4b7a0ad840570421ac"},
}
"""The digest of each version's results on the corpus. Add one for a new version, and never change one."""
RELEASE_OPTIONS = {"json_schema": {"schema": {"type": "object"}}, "regex": {"pattern": "a"}, "retrieval": {"k": 3}}
RELEASE_VERSIONS = {
    "contains": "e00f906323ce8b9a852f",
    "exact_match": "431712277be3e77e9d3a",
    "json_schema": "7d814644e1015d72327d",
    "regex": "22a8f1419fdf4c5efc9b",
    "retrieval": "be9b17d1d209756e0f88",
    "text_similarity": "7ad49d8b7d4821663a43",
    "tool_calls": "1cd7fdb6c30e82102334",
}
JUDGE_VERSIONS = {
    "correctness": "80520c62db5af0c2e389",
    "groundedness": "1037613c716fb6fcbbd1",
    "relevance": "89e6802508f2357def08",
    "task_completion": "f640aefb2bc1acb05c30",
}


def build_current_definition(name):
    return ready_made.build_definition(name, RELEASE_OPTIONS.get(name, {}), None)


def test_every_ready_made_evaluator_has_a_pinned_version():
    assert sorted([*RESULT_DIGESTS, *JUDGE_VERSIONS]) == ready_made.list_names()
    assert OPTIONS.keys() == RESULT_DIGESTS.keys()


@pytest.mark.parametrize("name", RESULT_DIGESTS)
def test_results_change_only_with_the_version_number(name):
    definition = build_current_definition(name)
    code, concurrency_key = definition.code, definition.compute_concurrency_key()
    versions = VERSIONS_BY_CONCURRENCY_KEY[code.file]
    assert concurrency_key in versions, f"The source has changed: add {concurrency_key} to ready_made_versions.py."
    assert versions[concurrency_key] == max(versions.values())
    assert compute_result_digest(name, code.files[code.file]) == RESULT_DIGESTS[name].get(versions[concurrency_key]), (
        "The results have changed: give the source the next version number, and add its digest to RESULT_DIGESTS."
    )


def test_the_digest_detects_a_changed_result():
    source = REGEX.files[REGEX.file].replace(".strip()", "")
    assert compute_result_digest("regex", source) != RESULT_DIGESTS["regex"][1]


@pytest.mark.parametrize("name", RELEASE_VERSIONS)
def test_a_released_source_is_ready_made_and_shares_its_version_only_if_results_are_equal(name):
    file = f"ready_made_{name}.py"
    source = load_release_sources()[file]
    code = Code(file=file, function="evaluate", files={file: source}, options=RELEASE_OPTIONS.get(name, {}))
    stored_definition = EvaluatorDefinition(code=code)

    assert stored_definition.compute_version() == RELEASE_VERSIONS[name]
    assert ready_made.is_ready_made(code)
    assert ready_made.get_range(stored_definition.compute_concurrency_key()) == (0, 1)
    assert compute_result_digest(name, source) == RESULT_DIGESTS[name][1]
    is_reused = (
        EvaluatorDefinition(code=build_current_definition(name).code).compute_version() == RELEASE_VERSIONS[name]
    )
    assert is_reused == (max(RESULT_DIGESTS[name]) == 1)


@pytest.mark.parametrize("name", JUDGE_VERSIONS)
def test_judge_version_is_stable(name):
    version = ready_made.build_definition(name, {}, JUDGE_ENDPOINT).compute_version()
    assert version == JUDGE_VERSIONS[name], "A new version makes users pay for every evaluation again."


@pytest.mark.parametrize(
    "update",
    [
        {"function": "validate_options"},
        {"files": {REGEX.file: REGEX.files[REGEX.file] + "\nimport os"}},
        {"files": REGEX.files | {"re.py": ""}},
        {"roots": ["/tmp"]},
        {"env": ["HOME"]},
        {"file": "ready_made_absent.py", "files": {"ready_made_absent.py": REGEX.files[REGEX.file]}},
    ],
)
def test_modified_code_is_not_ready_made_and_has_another_version(update):
    modified_code = REGEX.model_copy(update=update)
    assert ready_made.is_ready_made(REGEX)
    assert not ready_made.is_ready_made(modified_code)
    assert EvaluatorDefinition(code=modified_code).compute_version() != RELEASE_VERSIONS["regex"]
