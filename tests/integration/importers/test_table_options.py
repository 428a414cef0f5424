"""The column and encoding options, through the command line and the HTTP API."""

import gzip
import json

from tests.support.project import list_dataset_cases
from tests.support.project_directories import Means, get_means

TABLE = "question;ist;expected;choices\nCapital of Zürich?;Bern;Zürich;Bern or Zürich\n".encode("cp1252")
OPTIONS = {"encoding": "cp1252", "reply_column": "ist"}


def test_reply_column_is_the_recorded_baseline_and_warnings_are_printed(rematch, run, project, models):
    (project.path / "cases.csv").write_bytes(TABLE)
    candidate = models.add("Zürich").build_side("v2")
    path = project.write_experiment(candidate, "recorded", dataset="cases.csv", **{"import": OPTIONS})

    process = rematch("compare", path, "--json", cwd=project.path, **project.variables)

    assert get_means(json.loads(process.stdout)) == Means(candidate=1, baseline=0)
    assert "cases.csv: choices is stored as metadata" in process.stderr
    project.write_experiment(candidate, "recorded", dataset="cases", **{"import": OPTIONS})
    assert "import is for a Dataset file" in run("compare", path, status=2)


def test_upload_reads_a_gzipped_table_and_reports_the_field_roles(project, system):
    query = {"name": "cases.csv.gz", "dataset": "d", **OPTIONS}

    result = system.http.post(f"{project.base_path}/uploads", content=gzip.compress(TABLE), params=query).json()

    assert result["field_roles"]["ist"] == "recorded reply"
    [case] = list_dataset_cases(project)
    assert case["expected"] == "Zürich"
