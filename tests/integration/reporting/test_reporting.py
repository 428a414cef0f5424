"""Reports in Markdown, JUnit XML and HTML, and the starter project."""

import itertools
import re
from xml.etree import ElementTree

import pytest

from rematch.output.report_examples import build_report
from rematch.result import Result
from tests.support.project import build_case
from tests.support.system import allocate_port

METRICS_SOURCE = """
    def size(conversation, case):
        return int(conversation.answer)

    def sign(conversation, case):
        return "minus" if "-" in conversation.answer else "plus"

    def even(conversation, case):
        return int(conversation.answer) % 2 == 0
"""


def run_and_build_report(project, candidate, gates, **fields):
    metrics = project.write_metrics(METRICS_SOURCE, "size", "sign", "even")
    experiment_id = project.compare(candidate.build_side(), "recorded", metrics=metrics, gates=gates, **fields)["id"]
    return build_report(Result.of(experiment_id, project.client), project.client)


@pytest.mark.parametrize(
    ("gates", "expected_regressions", "expected_first_changes"),
    [
        ([{"metric": "size", "max_drop": 1}], ["q1", "q4", "q0"], ["q1", "q0"]),
        ([{"metric": "size", "max_rise": 1}], ["q3", "q2"], ["q1", "q0"]),
        ([{"metric": "size", "max_drop": 1, "tag": "late"}], ["q4"], ["q1", "q0"]),
        ([{"metric": "sign", "label": "minus", "max_rise": 0.1}], ["q1", "q4"], ["q3", "q0"]),
        ([{"metric": "sign", "label": "minus", "max_drop": 0.1}], ["q2"], ["q3", "q0"]),
        ([{"metric": "sign", "never": "minus"}], ["q1", "q4", "q5"], ["q3", "q0"]),
        ([{"metric": "even", "never": False}], ["q0", "q5"], ["q3", "q1"]),
        (
            [{"metric": "size", "max_rise": 1000}, {"metric": "even", "never": False}],
            ["q0", "q5", "q3", "q2"],
            ["q1", "q2"],
        ),
        ([], [], ["q3", "q1"]),
    ],
)
def test_gates_determine_which_changes_are_regressions(
    project, models, gates, expected_regressions, expected_first_changes
):
    recorded_answers, candidate_answers = [2, 2, -2, 2, 2, -1], [1, -8, 2, 50, -2, -1]
    project.write_cases(
        build_case(index, str(answer), tags=["late"] if index > 2 else [])
        for index, answer in enumerate(recorded_answers)
    )

    report = run_and_build_report(project, models.add(lambda call: str(candidate_answers[int(call.question)])), gates)

    assert [example.id for example in report.regressions] == expected_regressions
    assert [example.id for example in report.changes][:2] == expected_first_changes


def test_report_shows_regressed_repetition(project, models):
    project.write_cases([build_case(0, "2", setup="print('a private log')")])
    answers = itertools.cycle(["2", "2", "7", "2"])

    report = run_and_build_report(
        project, models.add(lambda call: next(answers)), [{"metric": "even", "never": False}], repetitions=4
    )

    transcripts = report.regressions[0].format_transcripts(1000)
    assert "assistant: 7" in transcripts["Candidate"]
    assert "assistant: 2" in transcripts["Baseline"]
    assert "private" not in transcripts["Candidate"]


def test_compare_writes_each_report_when_gate_fails(rematch, project_directory, models):
    project_directory.write_cases(map(build_case, range(400)))
    candidate, baseline = models.add("worse than before"), models.add("yes")
    gates = [{"metric": "correct", "max_drop": 0.02}]
    experiment_path = project_directory.write_experiment(
        candidate.build_side(), baseline.build_side(), gates=gates, stop_early=True
    )
    report_paths = [project_directory.path / "out" / f"report.{suffix}" for suffix in ("md", "xml", "html")]

    assert (
        "should end in .md"
        in rematch("compare", experiment_path, "--report", report_paths[0].with_suffix(".pdf"), status=2).stderr
    )
    assert candidate.calls == []
    results = rematch.json("compare", experiment_path, *(f"--report={path}" for path in report_paths), status=1)

    for text in (path.read_text() for path in report_paths):
        for expected_text in (
            "Hold: a gate failed.",
            "drop of at most 0.02",
            "That saved",
            "Worst regressions",
            "worse than",
        ):
            assert expected_text in text
        assert "127.0.0.1" not in text
    assert "assistant: yes" in ElementTree.parse(report_paths[1]).find("*/testcase/failure").text
    assert not re.search(r"<script|src=|href=|url\(|@import", report_paths[2].read_text())
    rematch("report", results["id"], project_directory.path / "again.md")
    assert (project_directory.path / "again.md").read_text().startswith("## ❌ Hold")


def test_failed_experiment_is_junit_error(rematch, project_directory, models):
    unreachable_side = {"pipeline": "shop", "openai": {"base_url": f"http://127.0.0.1:{allocate_port()}", "model": "m"}}

    rematch(
        "compare",
        project_directory.write_experiment(unreachable_side, models.add().build_side()),
        "--report",
        project_directory.path / "out.xml",
        status=3,
    )

    assert "cannot connect" in ElementTree.parse(project_directory.path / "out.xml").find("*/testcase/error").text


def test_starter_project_runs_unmodified_and_init_does_not_overwrite(rematch, tmp_path):
    rematch("init", "evals", cwd=tmp_path)

    process = rematch("compare", "evals/experiment.yaml", cwd=tmp_path)

    assert re.search(r"correct +1 +0.5 ", process.stdout)
    assert "Ship" in process.stdout
    (tmp_path / "agent.py").write_text("mine")
    assert "has agent.py already" in rematch("init", cwd=tmp_path, status=2).stderr
    assert {path.name for path in tmp_path.iterdir()} == {"agent.py", "evals"}
    assert (tmp_path / "agent.py").read_text() == "mine"
