"""The Python API: data frames, asyncio, input errors and notebooks."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
from jupyter_client.manager import start_new_kernel

import rematch as client
from tests.support.project import build_case

ROOT = Path(__file__).parents[3]


@pytest.fixture
def workspace_environment(project, monkeypatch):
    """Point this process and its subprocesses at the test's workspace."""
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(project.path)


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_data_frames_distinguish_missing_values_from_zero(workspace_environment, models):
    def correct(conversation, case):
        if case.id == "q0":
            raise ZeroDivisionError
        return None if case.id == "q1" else conversation.answer == "yes"

    candidate = models.add(lambda call: "yes" if int(call.question) % 2 else "no")
    judge = models.add('{"rationale": "Fine.", "label": "pass"}')
    result = client.Experiment(
        "frames",
        dataset=[client.TestCase(**build_case(index, "no")) for index in range(520)],
        candidate=client.Side(pipeline="support", openai=client.OpenAI(base_url=candidate.url, model="m")),
        baseline="recorded",
        metrics=[
            correct,
            client.Metric(name="reply", code=lambda conversation, case: conversation.answer),
            {"name": "fine", "judge": {"prompt": "Fine?", "labels": ["pass", "fail"], **judge.build_endpoint()}},
        ],
        gates=[client.Gate(metric="reply", label="yes", max_rise=0.1)],
    ).run()

    assert result.verdict == "fail"
    assert result.exit_status == 1
    metrics = result.metrics_frame().set_index(["metric", "label"])
    correct_row = metrics.loc["correct"].iloc[0]
    assert correct_row[["candidate", "baseline", "change", "paired"]].to_dict() == {
        "candidate": 0.5,
        "baseline": 0,
        "change": 0.5,
        "paired": 518,
    }
    no_row = metrics.loc["reply", "no"]
    assert no_row.candidate == 0.5
    assert no_row.baseline == 1
    assert no_row.change == -0.5
    assert -0.6 < no_row.low < -0.5 < no_row.high < -0.4
    assert metrics.loc["fine", "pass"].change == 0
    cases = result.cases_frame().set_index(["metric", "test_case"])
    first_cases = cases.loc["correct"].head(4)
    assert list(first_cases.candidate_state) == ["errored", "not applicable", "scored", "scored"]
    assert list(first_cases.candidate.fillna(-1)) == [-1, -1, 0, 1]
    assert cases.loc["reply"].candidate_label.value_counts().to_dict() == {"yes": 260, "no": 260}
    assert client.Result.of(result.id).case("q3").conversations["candidate"][0].transcript.turns[0].reply == "yes"


async def test_arun_does_not_block_event_loop_and_run_works_inside_one(workspace_environment, models):
    candidate = models.add("yes")
    candidate.can_respond.clear()
    sides = {"candidate": candidate.build_side(), "baseline": candidate.build_side(), "allow_identical": True}
    experiment = client.Experiment("async", dataset=Path("cases.jsonl"), metrics=[{"use": "contains"}], **sides)
    run_task = asyncio.create_task(experiment.arun())
    while candidate.in_flight < 8:  # The model is blocked until this coroutine resumes, so arun must yield.
        assert not run_task.done()
        await asyncio.sleep(0.02)
    attached = experiment.start()
    candidate.can_respond.set()

    assert (await run_task).id == attached.id
    assert attached.plan is None
    stored = client.Experiment("again", dataset="cases", metrics="async", **sides)
    assert stored.run().metrics[0].paired == 4


@pytest.mark.parametrize(
    ("fields", "expected_pattern"),
    [
        ({"dataset": [build_case(0), {"id": "q", "messages": []}]}, "dataset, line 2: messages: needs at least one"),
        ({"dataset": [{"question": "a", "expected": object()}]}, r"dataset\[0\]: should hold only JSON"),
        ({"dataset": pandas.DataFrame({"question": ["a"]})}, "to_dict"),
        ({"dataset": []}, "no test cases|empty"),
        ({"dataset": "absent.jsonl"}, "There is no file"),
        ({"metrics": [lambda conversation, case: 1]}, "without a name of its own"),
        ({"gates": [{"metric": "contains"}]}, r"gates\[0\]: needs one of max_drop"),
        ({"gates": [{"metric": "contians", "max_drop": 0}]}, "Choose from: 'contains'"),
        ({"candidate": {"pipeline": "p", "python": lambda question: "a"}}, "%%writefile agent.py"),
    ],
)
def test_invalid_input_raises_rematch_error_before_any_call(workspace_environment, models, fields, expected_pattern):
    model = models.add()
    valid_fields = {
        "dataset": [build_case(0)],
        "candidate": model.build_side(),
        "baseline": model.build_side(),
        "metrics": [{"use": "contains"}],
    }

    with pytest.raises(client.RematchError, match=expected_pattern):
        client.Experiment("bad", **valid_fields | fields).run()
    assert model.calls == []


def test_notebook_runs_cell_metric_on_imported_agent_and_renders_html(rematch, project_directory):
    project_directory.write(
        "lib/shop.py", "def answer(question): return 'yes'\ndef short(conversation, case): return 7"
    )
    manager, kernel = start_new_kernel(cwd=project_directory.path, env=rematch.environment)

    def execute_cell(source):
        outputs = []
        kernel.execute_interactive(source, output_hook=lambda message: outputs.append(message["content"]), timeout=120)
        return next((output for output in outputs if "data" in output or "evalue" in output), None)

    try:
        execute_cell("import sys, rematch\nsys.path.append('lib')\nimport shop\nEXPECTED = 'yes'")
        execute_cell("%time pass\ndef correct(conversation, case):\n    return conversation.answer == EXPECTED")
        execute_cell(
            "def compare(agent):\n"
            "    side = {'pipeline': 'notebook', 'python': agent}\n"
            "    return rematch.Experiment('cells', dataset='cases.jsonl', candidate=side, baseline=side,"
            " allow_identical=True,"
            " metrics=[correct, shop.short])"
        )
        first_output = execute_cell("compare(shop.answer).run()")
        second_output = execute_cell("EXPECTED = 'no'\nawait compare(shop.answer).arun()")
        error_output = execute_cell("def agent(question): return 'yes'\ncompare(agent)")
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)

    assert re.search(r"correct +1 +1 .*\n *short +7 +7 ", first_output["data"]["text/plain"])
    assert "<div>correct</div>" in first_output["data"]["text/html"]
    assert re.search(r"correct +0 +0 ", second_output["data"]["text/plain"])
    assert "%%writefile agent.py" in error_output["evalue"]


def test_import_is_lazy_and_names_are_visible_to_type_checkers(tmp_path):
    def list_loaded_modules(source):
        return set(json.loads(run_python("-c", f"import json, sys\n{source}\nprint(json.dumps([*sys.modules]))")))

    assert not list_loaded_modules("import rematch.cli.main") & {"pydantic", "httpx", "rich", "asyncio"}
    assert not list_loaded_modules("from rematch import *; Experiment") & {"pandas", "jinja2", "numpy"}
    (tmp_path / "user.py").write_text("import rematch\nreveal_type(rematch.Experiment.from_file('f').run())")
    assert "rematch.result.Result" in run_python("-m", "mypy", tmp_path / "user.py")
