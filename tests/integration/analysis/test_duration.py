"""The time that Duration excludes, and the significance of a change in Duration."""

import asyncio
import signal
import threading
import time

import pytest
from aiohttp import web

from tests.support.project import build_case, get_metric

AGENT = """
    import asyncio
    import importlib
    import time

    def fast(query):
        time.sleep(0.1)
        return "yes"

    def slow(query):
        time.sleep(0.8)
        return "yes"

    def import_lazily(query):
        import slow_module
        return fast(query)

    async def import_lazily_async(query):
        importlib.import_module("slow_module")
        await asyncio.sleep(0.1)
        return "yes"
"""


def build_side(function):
    return {"pipeline": function, "python": f"agent:{function}"}


@pytest.fixture
def agent_directory(project_directory):
    project_directory.write("agent.py", AGENT)
    project_directory.write("slow_module.py", "import time\ntime.sleep(1.5)\n")
    project_directory.write_cases(map(build_case, range(20)))
    return project_directory


def test_duration_excludes_import_time(rematch, agent_directory):
    experiment_path = agent_directory.write_experiment(build_side("import_lazily"), build_side("import_lazily_async"))
    results = rematch.json("compare", experiment_path)

    duration = get_metric(results, "duration")
    assert duration["paired"] == 20
    assert 0.1 <= duration["candidate"]["mean"] < 0.5
    assert 0.1 <= duration["baseline"]["mean"] < 0.5


def test_slower_candidate_is_significant_but_one_batch_leaves_narrow_gate_inconclusive(rematch, agent_directory):
    gates = [{"metric": "duration", "max_rise": margin} for margin in ("50%", 0.73, 2)]
    experiment_path = agent_directory.write_experiment(build_side("slow"), build_side("fast"), gates=gates)
    results = rematch.json("compare", experiment_path, status=1)

    change = get_metric(results, "duration")["change"]
    assert change["clear"]
    assert change["interval"][0] < 0.65 < 0.75 < change["interval"][1]
    assert [gate["outcome"] for gate in results["gates"]] == ["fail", "inconclusive", "pass"]


def test_call_spanning_process_suspension_has_no_duration(project, models, system):
    call_received, service_suspended = threading.Event(), threading.Event()

    async def block_first_case(call):
        if call.question == "0":
            call_received.set()
            await asyncio.to_thread(service_suspended.wait, 30)
        return "yes"

    experiment_id = project.start(
        models.add(block_first_case).build_side(), models.add("yes").build_side(), sequential=True
    )
    assert call_received.wait(60)
    system.processes["replay"].send_signal(signal.SIGSTOP)
    try:
        service_suspended.set()
        time.sleep(2)  # The length of the suspension that the replay service must detect.
    finally:
        system.processes["replay"].send_signal(signal.SIGCONT)
    results = project.wait_for_results(experiment_id)

    duration = get_metric(results, "duration")
    assert duration["candidate"]["scored"] == 3
    assert get_metric(results, "correct")["paired"] == 4
    assert duration["candidate"]["mean"] < 0.4
    assert project.get_conversation(results)["transcript"]["turns"][0]["duration"] is None


@pytest.mark.parametrize("case_count", [8, 16], ids=["reused", "partly reused"])
def test_a_reused_baseline_decides_no_duration_gate(project, models, case_count):
    candidate, baseline = models.add("yes").build_side(), models.add("yes").build_side("v1")
    gates = [{"metric": "duration", "max_rise": 1000}]
    project.write_cases(map(build_case, range(8)))
    assert project.compare(candidate, baseline, gates=gates)["verdict"] == "pass"

    project.write_cases(map(build_case, range(case_count)))
    results = project.compare(candidate, baseline, gates=gates)

    assert results["measured_apart"]
    assert get_metric(results, "duration")["change"]["p_value"] is None
    assert results["verdict"] == "inconclusive"
    assert "--fresh" in results["gates"][0]["reason"]
    assert project.compare(candidate, baseline, gates=gates, fresh=True)["verdict"] == "pass"


def test_each_conversations_stall_is_recorded_and_widens_the_interval(project, models):
    def build_stalled_side(stall_seconds):
        async def respond(call):
            while len(model.calls) < 8:  # Makes the calls one wave.
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.5)
            completion = {"choices": [{"message": {"role": "assistant", "content": "yes"}}]}
            headers = {"X-Rematch-Duration": "0.5", "X-Rematch-Stall": str(stall_seconds)}
            return web.json_response(completion, headers=headers)

        model = models.add(respond)
        return model.build_side()

    project.write_cases(map(build_case, range(8)))
    results = project.compare(build_stalled_side(0.5), build_stalled_side(0.4))

    # Without stalls the prior is 0.09 s, which is the most that the standard error of equal Durations can be.
    assert get_metric(results, "duration")["change"]["standard_error"] > 0.091
