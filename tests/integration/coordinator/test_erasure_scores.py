"""An erasure removes undeclared labels and Metric keys, and a restore does not undo erasures or revocations."""

import uuid
from contextlib import closing

import httpx
import pytest

from rematch_stack.embedded.stack_directory import SERVICES
from tests.support.erasure import erase_conversation, find_tables_with, get_case_key
from tests.support.project import Project, build_case, get_metric
from tests.support.system import Shell, System, wait_until

EVALUATORS = """
def quote(conversation, case):
    return conversation.answer

def by_key(conversation, case):
    return {f"recall@{2 + 3}": 1, conversation.answer: 1, "first_only": 1 if case.id == "q0" else None}
"""


def compare_with_text_scores(project, models):
    """Return the results, and the prefix of each reply, which ends in its test case's number."""
    prefix = f"private-{uuid.uuid4().hex}-"
    judge = models.add('{"rationale": "Fine.", "label": "good"}').build_endpoint()
    metrics = project.write_metrics(EVALUATORS, "quote", "by_key")
    metrics.append({"name": "tone", "judge": {"prompt": "Is it good?", "labels": ["good", "bad"], **judge}})
    sides = [models.add(lambda call: prefix + call.question).build_side(version) for version in ("v2", "v1")]
    return project.compare(*sides, metrics=metrics), prefix


def get_results(project, results):
    return project.get(f"experiments/{results['id']}/results")


def test_erasure_removes_only_undeclared_labels_and_private_metric_keys(project, system, models):
    before, prefix = compare_with_text_scores(project, models)
    assert {"coordinator.events", "projection.sheets", "scoring.jobs"} <= find_tables_with(system, f"{prefix}0")

    erase_conversation(project, get_case_key(project, before["id"]))

    assert find_tables_with(system, f"{prefix}0") <= {"scoring.jobs"}
    wait_until(lambda: not find_tables_with(system, f"{prefix}0"))
    after = get_results(project, before)
    quote = get_metric(after, "quote")
    assert quote["candidate"]["labels"] == {f"{prefix}{index}": 1 for index in (1, 2, 3)}
    assert quote["paired"] == 3
    assert quote["candidate"]["not_scored"] == 1
    assert quote["change"]["labels"] == []
    assert get_metric(after, "tone")["candidate"]["labels"] == {"good": 4}
    assert get_metric(after, "by_key · recall@5")["paired"] == 4
    assert get_metric(after, "by_key · first_only")["paired"] == 1
    assert len(after["metrics"]) == len(before["metrics"]) - 1


def test_metric_key_is_removed_with_last_conversation_that_has_it(project, system, models):
    results, prefix = compare_with_text_scores(project, models)
    candidate_id, baseline_id = (
        project.get_conversation(results, role=role)["id"] for role in ("candidate", "baseline")
    )

    erase_conversation(project, candidate_id)

    quote = get_metric(get_results(project, results), "quote")
    assert quote["candidate"]["scored"] == 3
    assert quote["baseline"]["scored"] == 4
    assert quote["change"]["labels"] == []
    assert get_metric(get_results(project, results), f"by_key · {prefix}0")["paired"] == 1
    erase_conversation(project, baseline_id)
    wait_until(lambda: not find_tables_with(system, f"{prefix}0"))


def test_reimported_bundle_does_not_restore_erased_replay(run, project, system, models):
    results, prefix = compare_with_text_scores(project, models)
    run("bundle", results["id"], "all.bundle")
    for role in ("candidate", "baseline"):
        erase_conversation(project, project.get_conversation(results, role=role)["id"])

    run("unbundle", "all.bundle")

    wait_until(lambda: not find_tables_with(system, f"{prefix}0"))


@pytest.fixture
def isolated_project(servers, tmp_path):
    with closing(System(servers, tmp_path, REMATCH_USER_CODE="trust")) as system:
        system.start()
        yield Project(tmp_path, system)


def test_rebuild_backup_and_restore_preserve_erasures_and_revocations(isolated_project, models, tmp_path):
    project, system = isolated_project, isolated_project.system
    operator_shell = Shell(tmp_path / "unused", **system.settings)
    results, prefix = compare_with_text_scores(project, models)
    revoked_key, valid_key = (
        project.post("keys", {"name": name, "level": "read"}).json() for name in ("revoked", "valid")
    )
    earlier_backup = tmp_path / "earlier"
    operator_shell("backup", earlier_backup)
    system.http.delete(f"{project.base_path}/keys/{revoked_key['id']}").raise_for_status()
    system.stop("scoring")
    erase_conversation(project, get_case_key(project, results["id"]))
    for role in ("candidate", "baseline"):
        erase_conversation(project, project.get_conversation(results, "q1", role)["id"])
    expected_metrics = get_results(project, results)["metrics"]

    operator_shell("backup", tmp_path / "later")
    assert find_tables_with(system, f"{prefix}0") == set()
    operator_shell("rebuild")  # It reads the unredacted events that Kafka still has.
    assert get_results(project, results)["metrics"] == expected_metrics
    assert find_tables_with(system, f"{prefix}0") == set()

    system.stop(*system.processes)
    for _ in range(2):  # The second restore must keep what the first carried over.
        operator_shell("restore", earlier_backup, "--yes")
    system.spawn("results-projection")
    wait_until(lambda: "Waiting for the experiment-coordinator" in system.read_logs())
    with pytest.raises(httpx.TimeoutException):
        system.http.get(f"{project.base_path}/experiments/{results['id']}/results", timeout=1)
    system.start(*SERVICES.keys() - {"results-projection"})

    assert get_results(project, results)["metrics"] == expected_metrics
    wait_until(lambda: not (find_tables_with(system, f"{prefix}0") or find_tables_with(system, f"{prefix}1")))
    for api_key, expected_status in ((revoked_key, 401), (valid_key, 200)):
        headers = {"Authorization": f"Bearer {api_key['key']}"}
        assert system.http.get(f"{project.base_path}/sessions", headers=headers).status_code == expected_status
    assert project.post("imports", {"test_cases": [build_case(0)]}).json()["result"]["counts"]["erased"] == 1

    system.stop(*system.processes)
    system.execute_sql("delete from coordinator.outcomes")
    system.execute_sql("drop schema projection cascade")
    system.start()
    wait_until(lambda: system.http.get(f"{project.base_path}/experiments/{results['id']}/results").is_success)
    wait_until(lambda: get_results(project, results)["metrics"] == expected_metrics)
    assert find_tables_with(system, f"{prefix}0") == set()
