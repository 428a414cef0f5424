"""Setup and cleanup scripts of test cases."""

import asyncio
import signal
from itertools import pairwise

import pytest

from tests.support.models import build_error_response
from tests.support.project import ReplayCounts, build_case, get_replay_counts
from tests.support.system import wait_until


@pytest.fixture
def read_script_log(project):
    """A function that returns the (script name, session id) entries that `build_scripted_case`'s scripts logged."""
    project.write("scripts.log", "")
    return lambda: [tuple(line.split()) for line in (project.path / "scripts.log").read_text().splitlines()]


def build_scripted_case(project, index=0, extra_setup=""):
    def build_log_statement(name):
        return f"print('{name}', session_id, file=open({str(project.path / 'scripts.log')!r}, 'a'), flush=True)\n"

    setup = (
        build_log_statement("setup")
        + f"print('made order 7')\ninputs['order'] = 7\nvalues['row'] = 'r7'\n{extra_setup}"
    )
    return build_case(
        index,
        "no",
        setup=setup,
        cleanup=build_log_statement("cleanup") + "print('removed', values.get('row'), 'after', error)",
    )


def build_http_side(model, **settings):
    body = {"text": "{{query}}", "order": "{{inputs.order}}"}
    return {
        "pipeline": "shop",
        "http": {"url": model.url, "body": body, "answer": "choices[0].message.content", **settings},
    }


def assert_setup_and_cleanup_alternate(entries, run_count):
    assert [name for name, _ in entries] == ["setup", "cleanup"] * run_count
    assert [session_id for _, session_id in entries[::2]] == [session_id for _, session_id in entries[1::2]]
    assert len({session_id for _, session_id in entries}) == run_count


def test_setup_passes_inputs_to_pipeline_and_values_to_cleanup_and_logs_are_stored(project, models):
    project.write_cases([build_scripted_case(project)])
    model = models.add("yes")

    results = project.compare(build_http_side(model), "recorded")

    assert model.calls[0].body == {"text": "0", "order": 7}
    [replay] = project.get(f"experiments/{results['id']}/grids/candidate")["replays"]["items"]
    assert replay["transcript"]["setup_log"] == "made order 7\n"
    assert replay["transcript"]["cleanup_log"] == "removed r7 after None\n"
    assert project.get(f"replays/{replay['id']}") == replay


@pytest.mark.parametrize(
    ("extra_setup", "script_timeout", "expected_error"),
    [("raise KeyError('stock')", 30, "KeyError: 'stock'"), ("while True: pass", 1, "did not finish within 1 s")],
)
def test_failed_setup_fails_replay_and_runs_cleanup(
    project, models, read_script_log, extra_setup, script_timeout, expected_error
):
    project.write_cases([build_scripted_case(project, extra_setup=extra_setup) | {"script_timeout": script_timeout}])
    model = models.add()

    results = project.compare(build_http_side(model), "recorded")

    assert model.calls == []
    assert get_replay_counts(results["candidate"]) == ReplayCounts(failed=1)
    assert expected_error in results["candidate"]["error"]
    assert project.get_conversation(results)["transcript"]["setup_log"].startswith("made order 7\n")
    assert_setup_and_cleanup_alternate(read_script_log(), 1)


def test_failed_turn_runs_cleanup_and_is_not_retried(project, models, read_script_log):
    project.write_cases([build_scripted_case(project)])
    model = models.add(lambda call: build_error_response(500, "broke"))

    results = project.compare(build_http_side(model), "recorded")

    assert "broke" in project.get_conversation(results)["transcript"]["cleanup_log"]
    assert len(model.calls) == 1
    assert_setup_and_cleanup_alternate(read_script_log(), 1)


def test_failed_cleanup_is_flagged_and_conversation_is_scored(project, models):
    project.write_cases([build_case(0, "no", cleanup="1 / 0")])

    results = project.compare(models.add("yes").build_side(), "recorded")

    assert results["has_failures"] is True
    assert results["candidate"]["failed_cleanups"] == 1
    assert results["metrics"][0]["paired"] == 1


def test_cancel_runs_cleanup_for_in_flight_and_queued_replays(project, models, read_script_log):
    project.write_cases(build_scripted_case(project, index) for index in range(3))
    model = models.add("yes")
    model.can_respond.clear()
    experiment_id = project.start(build_http_side(model, concurrency=1), "recorded")
    wait_until(lambda: len(read_script_log()) == 3 and model.in_flight)

    project.run_action(experiment_id, "cancel")
    wait_until(lambda: len(read_script_log()) == 5)
    model.can_respond.set()

    wait_until(lambda: len(project.get("replays")["items"]) == 3)
    replays = project.get("replays")["items"]
    assert sorted(str(replay["error"]) for replay in replays) == ["Cancelled", "Cancelled", "None"]
    assert len(model.calls) == 1
    assert [name for name, _ in read_script_log()].count("cleanup") == 3


@pytest.mark.parametrize(
    ("side_effects", "expected_counts", "run_count"),
    [(False, ReplayCounts(replayed=1), 2), (True, ReplayCounts(failed=1), 1)],
)
def test_sigkill_runs_cleanup_and_restarts_session_unless_endpoint_has_side_effects(
    project, system, models, read_script_log, side_effects, expected_counts, run_count
):
    project.write_cases([build_scripted_case(project)])
    model = models.add("yes")
    model.can_respond.clear()
    experiment_id = project.start(build_http_side(model, side_effects=side_effects), "recorded")
    wait_until(lambda: model.in_flight)

    system.stop("replay", signal_number=signal.SIGKILL)
    model.can_respond.set()
    system.start()

    assert get_replay_counts(project.wait_for_results(experiment_id)["candidate"]) == expected_counts
    assert len(model.calls) == run_count
    assert_setup_and_cleanup_alternate(read_script_log(), run_count)


def test_replays_of_same_scripted_test_case_never_overlap(project, models, read_script_log):
    project.write_cases([build_scripted_case(project)])
    experiment_ids = [
        project.start(build_http_side(models.add()), build_http_side(models.add()), repetitions=2) for _ in range(2)
    ]

    assert [project.wait_for_results(experiment_id)["status"] for experiment_id in experiment_ids] == ["Finished"] * 2
    assert_setup_and_cleanup_alternate(read_script_log(), 8)


def test_sequential_replays_never_overlap(project, models):
    async def generate_reply(call):
        await asyncio.sleep(0.05)
        return "yes"

    candidate, baseline = models.add(generate_reply), models.add(generate_reply)

    assert project.compare(candidate.build_side(), baseline.build_side(), sequential=True)["status"] == "Finished"
    start_times = sorted(call.received_at for call in candidate.calls + baseline.calls)
    assert len(start_times) == 8
    assert all(later - earlier >= 0.05 for earlier, later in pairwise(start_times))


def test_call_exceeding_drain_timeout_is_restarted_without_failure(project, system, models, read_script_log):
    project.write_cases([build_scripted_case(project)])
    model = models.add("yes")
    model.can_respond.clear()
    experiment_id = project.start(build_http_side(model), "recorded")
    wait_until(lambda: model.in_flight)

    assert system.stop("replay") == [0]
    model.can_respond.set()
    system.start()

    assert get_replay_counts(project.wait_for_results(experiment_id)["candidate"]) == ReplayCounts(replayed=1)
    assert_setup_and_cleanup_alternate(read_script_log(), 2)
