"""Erasure of conversations and of all data derived from them."""

import json

import pytest

from tests.support.erasure import erase_conversation
from tests.support.models import build_error_response
from tests.support.project import (
    ReplayCounts,
    build_case,
    get_metric,
    get_replay_counts,
    list_dataset_cases,
    list_sessions,
    read_stored_text,
)
from tests.support.spans import build_lookup_spans, build_three_turn_spans, export_spans


def test_erasure_is_permanent_and_preserves_past_metrics(run, project, system, models, guide):
    private_text = "my private words"
    project.write_cases(
        [
            build_case(0, "no")
            | {"messages": [{"role": "user", "content": private_text}, {"role": "assistant", "content": "no"}]},
            build_case(1, "no"),
        ]
    )
    run("import", "cases.jsonl", "--dataset", "d")
    guide.set_default_version(
        models.add(lambda call: json.dumps({"decision": "END", "reason": call.question})).build_endpoint()
    )
    echo_model = models.add(lambda call: f"you said {call.question}")
    failing_model = models.add(lambda call: build_error_response(400, call.question))
    metrics = project.write_metrics(
        "def length(conversation, case): return len(conversation.answer), conversation.answer", "length"
    )
    before = project.compare(
        echo_model.build_side("v1"), "recorded", dataset="d", metrics=metrics, replay="FIRST_USER_MESSAGE_AUTO_APPROVE"
    )
    project.post(
        "pipeline-versions",
        models.add(f"It said {private_text}.").build_side("v1") | {"pipeline": "AI-Summary", "default": True},
    )
    project.post(f"experiments/{before['id']}/summary")
    project.get(f"experiments/{before['id']}/summary", wait=30)
    run("edit", "d", "q0", '{"expected": "edited"}')
    failed = project.compare(failing_model.build_side(), "recorded", dataset="d", metrics=metrics)
    session_key = project.get("sessions", ids="q0")["items"][0]["key"]
    echo_model.can_respond.clear()
    running_id = project.start(echo_model.build_side(), "recorded", dataset="d", metrics=metrics)
    assert "is using it" in run("erase", session_key, "--yes", status=2)
    echo_model.can_respond.set()
    project.wait_for_results(running_id)

    run("erase", session_key, "--yes")

    assert private_text not in read_stored_text(project)
    assert "you said 1" in read_stored_text(project)
    assert (
        [case["id"] for case in list_dataset_cases(project)] == [row["id"] for row in list_sessions(project)] == ["q1"]
    )
    assert project.wait_for_results(before["id"])["metrics"] == before["metrics"]
    for experiment_id in (before["id"], failed["id"]):
        assert "erased" in run("cases", experiment_id, "q0")
        assert project.get(f"experiments/{experiment_id}/grids/candidate")["replays"]["items"]
    assert get_metric(project.run_action(before["id"], "rescore"), "length")["baseline"]["not_scored"] == 1
    assert "1 left out, having been erased" in run("import", "cases.jsonl", "--dataset", "d")
    assert project.compare(echo_model.build_side(), "recorded", metrics=metrics)["test_cases"] == 1
    assert private_text not in read_stored_text(project)


def test_erased_live_session_accepts_no_spans_and_erased_replay_is_not_reused(project, models):
    spans = build_three_turn_spans()
    for batch in ([spans[0]], spans[1:4]):
        export_spans(project, batch)
    project.post("erasures", {"conversation": list_sessions(project)[0]["key"]}).raise_for_status()
    export_spans(project, spans)
    assert list_sessions(project) == []
    assert "question" not in read_stored_text(project)

    sides = models.add(lambda call: f"private {call.question}").build_side("v2"), models.add().build_side("v1")
    replay_id = project.get_conversation(project.compare(*sides))["id"]
    project.post("erasures", {"conversation": replay_id}).raise_for_status()
    assert project.get(f"replays/{replay_id}")["transcript"] is None
    assert "private 0" not in read_stored_text(project)
    assert get_replay_counts(project.compare(*sides)["candidate"]) == ReplayCounts(reused=3, replayed=1)


@pytest.mark.parametrize("copy_index", [0, 2], ids=["the original", "the last copy"])
def test_erasure_follows_edits_exports_and_imports_in_both_directions(run, project, copy_index):
    project.post("imports", {"dataset": "d0", "test_cases": [build_case(0, "private"), build_case(1, "other")]})
    for step in range(2):
        run("edit", f"d{step}", "q0", json.dumps({"expected": f"edit {step}"}))
        run("export", "dataset", f"d{step}", "out.jsonl")
        run("import", "out.jsonl", "--dataset", f"d{step + 1}")
    session_keys = [row["key"] for row in reversed(list_sessions(project)) if row["id"] == "q0"]
    assert len(session_keys) == 3

    erase_conversation(project, session_keys[copy_index])

    assert "private" not in read_stored_text(project)
    for rows in (list_sessions(project), *(list_dataset_cases(project, f"d{step}") for step in range(3))):
        assert [row["id"] for row in rows] == ["q1"]
    [row] = project.system.execute_sql(
        "select count(*) from projection.sessions where workspace = $1", project.workspace
    )
    assert row["count"] == 1


def test_session_with_missing_content_is_omitted_from_list(project, system):
    project.post("imports", {"test_cases": [build_case(0), build_case(1)]})
    session_key = list_sessions(project)[0]["key"]
    system.execute_sql("delete from store.content where workspace = $1 and hash = $2", project.workspace, session_key)

    assert [row["id"] for row in list_sessions(project)] == ["q0"]


def test_erased_conversation_is_rejected_under_another_id(run, project, models):
    project.post("imports", {"test_cases": [build_case(0, "private")]})
    project.post("imports", {"test_cases": [build_case(0, "other")]})
    run("add", "d")
    run("export", "dataset", "d", "renamed.jsonl")

    erase_conversation(project, list_sessions(project)[-1]["key"])

    assert "1 left out, having been erased" in run("import", "renamed.jsonl")
    side = models.add().build_side()
    project.post("pipeline-versions", side)
    replay = {
        "pipeline": {field: side[field] for field in ("pipeline", "version")},
        "test_case": build_case(0, "private", id="b"),
    }
    assert "was erased" in project.post("replays", replay).json()["detail"]
    restoring_edit = json.dumps({"messages": build_case(0, "private")["messages"]})
    assert "was erased" in run("edit", "d", list_dataset_cases(project)[0]["id"], restoring_edit, status=2)
    assert "private" not in read_stored_text(project)


@pytest.mark.parametrize("erased_session", ["live", "copy"])
def test_erasing_live_session_or_its_copy_erases_all_its_traces(run, project, system, erased_session):
    spans = build_three_turn_spans()
    export_spans(project, spans[:2])
    run("export", "sessions", "early.jsonl")
    export_spans(project, spans[2:])
    export_spans(project, [*build_lookup_spans("visit-1"), *build_lookup_spans("visit-2")])
    run("import", "early.jsonl")
    copy, live = list_sessions(project)

    erase_conversation(project, {"live": live, "copy": copy}[erased_session]["key"])

    stored_text = read_stored_text(project)
    assert list_sessions(project) == []
    assert "question" not in stored_text
    assert "of visit-1" not in stored_text
    assert "of visit-2" in stored_text
    traces = system.execute_sql("select session from coordinator.traces where workspace = $1", project.workspace)
    assert [row["session"] for row in traces] == ["visit-2"]


@pytest.mark.parametrize("span_order", [[2, 3], [3, 2]], ids=["child first", "root first"])
def test_later_trace_of_erased_session_is_erased(project, span_order):
    spans = build_three_turn_spans()
    export_spans(project, spans[:2])
    erase_conversation(project, list_sessions(project)[0]["key"])

    for index in span_order:
        export_spans(project, [spans[index]])

    assert list_sessions(project) == []
    assert "question" not in read_stored_text(project)
