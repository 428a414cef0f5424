"""Writes `erasure-0.1.dump`. Run it through pytest on release 0.1's services, whose erasures left text behind."""

from contextlib import closing
from pathlib import Path

from tests.support.project import Project, build_case
from tests.support.system import Shell, System, wait_until


def test_record_erasure_backup(servers, models, tmp_path):
    def erase_test_case(experiment_id, case_id):
        session_key = project.get(f"experiments/{experiment_id}/test-cases/{case_id}")["session"]
        project.post("erasures", {"conversation": session_key}).raise_for_status()

    with closing(System(servers, tmp_path, REMATCH_USER_CODE="trust")) as system:
        system.start()
        project = Project(tmp_path, system)
        project.post("keys", {"name": "ci", "level": "read"}).raise_for_status()
        model = models.add(lambda call: f"private-{call.question}")
        metrics = project.write_metrics("def quote(conversation, case): return conversation.answer", "quote")
        erase_test_case(project.compare(model.build_side("v2"), model.build_side("v1"), metrics=metrics)["id"], "q0")

        project.write_cases([build_case("late", "recorded")])
        model.can_respond.clear()
        cancelled_id = project.start(model.build_side("v2"), "recorded", metrics=metrics)
        wait_until(lambda: model.in_flight)
        project.run_action(cancelled_id, "cancel")
        erase_test_case(cancelled_id, "qlate")
        model.can_respond.set()
        wait_until(lambda: system.consume("events", '"UnclaimedWorkRecorded"') and not model.in_flight)
        wait_until(lambda: not system.execute_sql("select from replay.jobs where finished_at is null"))
        Shell(tmp_path / "home", **system.settings)("backup", Path(__file__).with_name("erasure-0.1.dump"))
