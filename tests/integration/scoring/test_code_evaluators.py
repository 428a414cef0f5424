"""Code Evaluators: return values, faults, isolation and versioning."""

from typing import NamedTuple

import pytest

from tests.support.project import build_case, get_metric


class ScoreCounts(NamedTuple):
    scored: int = 0
    not_applicable: int = 0
    errored: int = 0
    not_scored: int = 0


def get_score_counts(side):
    return ScoreCounts(**{field: side[field] for field in ScoreCounts._fields})


@pytest.mark.parametrize(
    ("faulty_statement", "expected_error"),
    [
        ("raise KeyError('lost')", "metrics.py\", line 5, in faulty\n    raise KeyError('lost')\nKeyError"),
        ("os._exit(7)", "exit status 7"),
        ("sys.exit(1)", "SystemExit"),
        ("input()", "EOFError"),
        ("while True: pass", "did not finish within 1 s"),
        ("bytearray(2**31)", "MemoryError"),
        ("return float('nan')", "value is nan"),
        ("return float('inf')", "value is inf"),
        ("return object()", "not a JSON value"),
        ("return 'a label'", "both numbers and labels"),
    ],
)
def test_evaluator_fault_errors_only_that_result(project, models, faulty_statement, expected_error):
    project.write_cases(build_case(index, "no") for index in range(20))
    source = (
        "import os, sys\ndef faulty(conversation, case):\n    print('noise', flush=True)\n"
        f"    if (case.id, conversation.answer) == ('q7', 'yes'):\n        {faulty_statement}\n    return 1\n"
        "def healthy(conversation, case):\n    return 1\n"
    )
    timeout = 1 if faulty_statement == "while True: pass" else 30
    metrics = [metric | {"timeout": timeout} for metric in project.write_metrics(source, "faulty", "healthy")]

    results = project.compare(models.add("yes").build_side(), "recorded", metrics=metrics)

    faulty_metric = get_metric(results, "faulty")
    assert results["status"] == "Finished"
    assert faulty_metric["paired"] == 19
    assert faulty_metric["candidate"]["mean"] == 1
    assert get_score_counts(faulty_metric["candidate"]) == ScoreCounts(scored=19, errored=1)
    assert faulty_metric["candidate"]["errored_in_code"] == 1
    assert expected_error in faulty_metric["candidate"]["first_error"]
    assert get_metric(results, "healthy")["paired"] == 20


def test_evaluator_returns_numbers_labels_and_not_applicable_by_key(project, models):
    source = """
        import numpy

        async def several(conversation, case):
            if case.id == "q0":
                return None
            length = numpy.float32(len(conversation.answer))
            return {"length": (length, "characters"), "reply": conversation.answer, "rare": case.id == "q1" or None}
    """
    results = project.compare(
        models.add("yes").build_side(), models.add("no").build_side(), metrics=project.write_metrics(source, "several")
    )

    assert [metric["name"] for metric in results["metrics"][:3]] == [
        "several · length",
        "several · reply",
        "several · rare",
    ]
    length, reply, rare = results["metrics"][:3]
    assert length["change"]["absolute"] == 1
    assert length["change"]["percent"] == 50
    assert length["paired"] == 3
    label_changes = reply["change"]["labels"]
    assert [change["label"] for change in label_changes] == ["yes", "no"]
    assert [change["count"] for change in label_changes] == [3, -3]
    assert [change["share_points"] for change in label_changes] == [100, -100]
    assert get_score_counts(rare["candidate"]) == ScoreCounts(scored=1, not_applicable=3)
    [score] = project.get(f"experiments/{results['id']}/test-cases/q2")["conversations"]["baseline"][0]["scores"]
    assert score["values"] == {"length": 2, "reply": "no"}
    assert score["rationales"] == {"length": "characters"}


def test_evaluator_does_not_inherit_service_environment(project, models):
    source = "import os\ndef variables(conversation, case):\n    return ' '.join(sorted(os.environ))"

    results = project.compare(
        models.add().build_side(), models.add().build_side(), metrics=project.write_metrics(source, "variables")
    )

    assert get_metric(results, "variables")["candidate"]["labels"] == {"HOME LC_ALL PATH PYTHONUTF8": 4}


def test_editing_imported_project_file_creates_new_version(project, models):
    metrics = project.write_metrics(
        "from helpers.text import size\ndef sized(conversation, case):\n    return size()", "sized"
    )
    project.write("helpers/text.py", "from .base import UNIT\ndef size():\n    return UNIT")
    sides = models.add().build_side("v2"), models.add().build_side("v1")

    for unit in (1, 2):
        project.write("helpers/base.py", f"UNIT = {unit}")
        assert get_metric(project.compare(*sides, metrics=metrics), "sized")["candidate"]["mean"] == unit


def test_failed_import_errors_every_result_with_cause(project, models):
    metrics = project.write_metrics("import no_such_package\ndef broken(conversation, case): return 1", "broken")

    results = project.compare(models.add().build_side(), models.add().build_side(), metrics=metrics)

    broken_metric = get_metric(results, "broken")
    assert get_score_counts(broken_metric["baseline"]) == ScoreCounts(errored=4)
    assert broken_metric["baseline"]["mean"] is None
    assert broken_metric["change"] is None
    assert "No module named 'no_such_package'" in broken_metric["baseline"]["first_error"]
    assert results["baseline"]["status"] == "Finished"
    assert results["baseline"]["failed_in_code"] == 4


def test_distinct_metric_keys_are_capped(project, models):
    project.write_cases(build_case(index, "no") for index in range(60))
    metrics = project.write_metrics("def keyed(conversation, case): return {case.id: 1}", "keyed")

    results = project.compare(models.add().build_side(), "recorded", metrics=metrics)

    assert len(results["metrics"]) == 50 + 5
    assert "up to 50 different keys" in results["metrics"][0]["baseline"]["first_error"]
