"""An erasure covers results that arrive after it."""

import asyncio
import json
import uuid

import pytest

from rematch_runtime.database import connections
from rematch_runtime.settings import Settings
from rematch_runtime.store import content, tombstones
from tests.support.erasure import erase_conversation, find_tables_with, get_case_key
from tests.support.project import build_case
from tests.support.system import wait_until


@pytest.fixture
def marker(project):
    """Unique text, which is the last request of the project's only test case."""
    text = f"private-{uuid.uuid4().hex}"
    project.write_cases([build_case(0, "first reply", text)])
    return text


def cancel_and_erase(project, experiment_id):
    project.post(f"experiments/{experiment_id}/cancel").raise_for_status()
    erase_conversation(project, get_case_key(project, experiment_id))


def has_late_result(project):
    return any(b"UnclaimedWorkRecorded" in event for event in project.system.consume("events", project.workspace))


def test_late_reply_is_not_stored_and_checkpoint_is_cleared(project, system, models, marker):
    def generate_reply(call):
        if len(model.calls) == 1:
            model.can_respond.clear()
        return f"reply with {marker}"

    model = models.add(generate_reply)
    experiment_id = project.start(model.build_side(), "recorded", replay="ALL_USER_MESSAGES")
    wait_until(lambda: len(model.calls) == 2)
    assert "replay.jobs" in find_tables_with(system, marker)

    cancel_and_erase(project, experiment_id)

    wait_until(lambda: not find_tables_with(system, marker))
    model.can_respond.set()
    wait_until(lambda: has_late_result(project))
    assert find_tables_with(system, marker) == set()


def test_late_rationale_is_not_stored(project, system, models, marker):
    judge = models.add(json.dumps({"rationale": marker, "label": "pass"}))
    judge.can_respond.clear()
    metrics = [{"name": "good", "judge": {"prompt": "Good?", "labels": ["pass", "fail"], **judge.build_endpoint()}}]
    experiment_id = project.start(models.add().build_side(), "recorded", metrics=metrics)
    wait_until(lambda: judge.in_flight == 2)

    cancel_and_erase(project, experiment_id)
    judge.can_respond.set()

    wait_until(lambda: has_late_result(project))
    wait_until(lambda: not find_tables_with(system, marker))


def test_late_label_and_metric_key_are_not_stored(project, system, models, marker):
    system.stop("scoring")
    experiment_id = project.start(models.add().build_side(), "recorded")
    messages = wait_until(lambda: system.consume("scoring.requests", project.workspace))
    request = json.loads(messages[0])["data"]["requests"][0]
    scores = {version: {"values": {"text": marker, marker: 1}} for version in request["evaluators"]}
    late_result = {"conversation": request["conversation"], "attempt": request["attempt"], "scores": scores}
    cancel_and_erase(project, experiment_id)

    # A cancel interrupts code Evaluators, so this simulates a result that was already in Kafka.
    envelope = {"id": uuid.uuid4().hex, "type": "ScoresDone", "workspace": project.workspace}
    system.produce("scoring.events", envelope | {"data": {"results": [late_result]}})

    wait_until(lambda: has_late_result(project))
    assert find_tables_with(system, marker) == set()
    assert system.consume("events", marker) == []


def test_late_guide_answer_is_not_stored(project, system, models, guide, marker):
    guide_model = models.add(json.dumps({"decision": "END", "reason": marker}))
    guide_model.can_respond.clear()
    guide.set_default_version(guide_model.build_endpoint())
    experiment_id = project.start(models.add().build_side(), "recorded", replay="FIRST_USER_MESSAGE_AUTO_APPROVE")
    wait_until(lambda: guide_model.calls)

    cancel_and_erase(project, experiment_id)
    guide_model.can_respond.set()

    wait_until(lambda: system.consume("guide.events", project.workspace))
    wait_until(lambda: not find_tables_with(system, marker))


def test_erasure_covers_summaries_of_deleted_experiment(project, system, models, marker):
    experiment_id = project.compare(models.add().build_side(), "recorded")["id"]
    session_key = get_case_key(project, experiment_id)
    summary_model = models.add(f"It said {marker}.")
    project.post("pipeline-versions", summary_model.build_side("v1") | {"pipeline": "AI-Summary", "default": True})
    project.post(f"experiments/{experiment_id}/summary").raise_for_status()
    assert marker in str(project.get(f"experiments/{experiment_id}/summary", wait=30))
    summary_model.can_respond.clear()
    project.post(f"experiments/{experiment_id}/summary").raise_for_status()
    wait_until(lambda: len(summary_model.calls) == 2)

    system.http.delete(f"{project.base_path}/experiments/{experiment_id}").raise_for_status()
    erase_conversation(project, session_key)
    summary_model.can_respond.set()

    wait_until(lambda: any(b'"summary":2' in event for event in system.consume("scoring.events", experiment_id)))
    assert find_tables_with(system, marker) == set()


@pytest.mark.parametrize("first_step", ["save", "erase"])
async def test_concurrent_save_never_survives_erasure(system, first_step):
    settings = Settings(database_url=system.settings["REMATCH_DATABASE_URL"], kafka_servers="unused")
    pool, _ = await connections.create_pools(settings, "store")
    workspace, batch = uuid.uuid4().hex, content.ContentBatch(owner_keys="source-case-1.1")
    content_hash = batch.add(b"late result")

    async def erase_case(connection):
        await tombstones.add_tombstones(connection, workspace, ["case"])
        await tombstones.delete_owned_content(connection, workspace, ["case"])

    async def run_in_transaction(step):
        async with connections.open_transaction(pool) as connection:
            await step(connection)

    steps = {"save": lambda connection: batch.save(connection, workspace), "erase": erase_case}
    async with pool:
        async with connections.open_transaction(pool) as connection:
            await steps.pop(first_step)(connection)
            second_task = asyncio.create_task(run_in_transaction(*steps.values()))
            await asyncio.wait([second_task], timeout=0.3)
        await second_task
        async with pool.acquire() as connection:
            assert await content.load_content(connection, workspace, [content_hash]) == {}
