"""Which file accesses make a stored score stale, and which Evaluators are known to make none."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from rematch_contracts import ready_made
from rematch_contracts.models.evaluators import Code, EvaluatorDefinition
from rematch_coordinator.domain.file_access_analysis import can_read_files
from rematch_runtime.sandbox import file_tracing
from rematch_runtime.store.evaluator_files import matches_files


@pytest.fixture
def project_directory(tmp_path):
    (tmp_path / "project/rules").mkdir(parents=True)
    for name in ("project/banned.txt", "project/rules/a.txt", "project/plugin.py", "shared.txt"):
        (tmp_path / name).write_text("old = 1")
    return tmp_path / "project"


def trace_source(project_directory, source):
    """Return a function that tells whether the files that `source` read are unchanged."""
    program, log = project_directory.with_name(".program.py"), project_directory.with_name("files.log")
    program.write_text(f"import glob, os, sys\nfrom pathlib import Path\nsys.path.insert(0, os.getcwd())\n{source}")
    log.touch()
    command = [sys.executable, "-P", "-B", file_tracing.__file__, log, project_directory, program]
    subprocess.run(command, cwd=project_directory, check=True)
    accesses = [json.loads(line) for line in log.read_text().splitlines()]
    digests = {key: digest for key, digest in reversed(accesses) if not key.startswith(file_tracing.WRITE)}
    return lambda working_directory=project_directory: matches_files(
        digests, str(project_directory), str(working_directory)
    )


@pytest.mark.parametrize(
    ("source", "changed_path"),
    [
        ("open('banned.txt').read()", "banned.txt"),
        ("os.open(b'banned.txt', os.O_RDONLY)", "banned.txt"),
        ("open('banned.txt', 'r+').read()", "banned.txt"),
        ("open('banned.txt', 'a').close(); open('banned.txt').read()", "banned.txt"),
        ("Path('../shared.txt').resolve().read_text()", "../shared.txt"),
        ("Path('extra.txt').exists()", "extra.txt"),
        ("os.path.isfile('extra.txt')", "extra.txt"),
        ("os.access('extra.txt', os.R_OK)", "extra.txt"),
        ("try: open('extra.txt')\nexcept OSError: pass", "extra.txt"),
        ("os.makedirs('rules', exist_ok=True); os.listdir('rules')", "rules/b.txt"),
        ("glob.glob('rules/*.txt')", "rules/b.txt"),
        ("list(Path('rules').rglob('*.txt'))", "rules/b.txt"),
        ("__import__('plugin')", "plugin.py"),
    ],
)
def test_only_a_change_to_an_accessed_path_is_detected(project_directory, source, changed_path):
    are_files_unchanged = trace_source(project_directory, source)
    (project_directory / "report.md").write_text("Never read.")
    assert are_files_unchanged()

    (project_directory / changed_path).write_text("new = 1")

    assert not are_files_unchanged()


def test_a_changed_sqlite_database_is_detected(project_directory):
    are_files_unchanged = trace_source(project_directory, "import sqlite3; sqlite3.connect('rules.db').close()")

    with closing(sqlite3.connect(project_directory / "rules.db")) as database:
        database.execute("create table banned (word)")

    assert not are_files_unchanged()


def test_outputs_and_temporary_files_are_not_dependencies(project_directory):
    source = (
        "import tempfile\nopen('calls.log', 'a').write('1')\n"
        "with tempfile.NamedTemporaryFile(dir='.') as file: open(file.name).read()"
    )
    are_files_unchanged = trace_source(project_directory, source)

    (project_directory / "calls.log").write_text("2")

    assert are_files_unchanged(project_directory.parent)


def test_a_different_working_directory_invalidates_the_digests(project_directory):
    assert not trace_source(project_directory, "open('banned.txt').read()")(project_directory.parent)


def test_the_files_of_a_subprocess_are_never_known_to_be_unchanged(project_directory):
    (project_directory / "plugin.py").write_text("import os; os.system('true')")  # Only project code counts.

    assert not trace_source(project_directory, "import plugin")()


def build_definition(source, **other_modules):
    files = {"metrics.py": source} | {f"{name}.py": text for name, text in other_modules.items()}
    return EvaluatorDefinition(code=Code(file="metrics.py", function="score", files=files))


@pytest.mark.parametrize(
    "source",
    [
        "def score(c, case): return open('a').read()",
        "WORDS = open('a').read()\ndef score(c, case): return WORDS",
        "from pathlib import Path as P\ndef score(c, case): return P('a').exists()",
        "def score(c, case):\n    import pandas\n    return pandas.read_csv('a')",
        "from glob import *\ndef score(c, case): return iglob('*')",
        "def load(): return open('a')\ndef score(c, case): return load()",
        "W = []\ndef other(c, case): W.extend(open('a'))\ndef score(c, case): return len(W)",
        "def other(c, case):\n    global W\n    W = open('a')\ndef score(c, case): return W",
        "R = []\ndef add(f): R.append(f)\n@add\ndef rule(): return open('a')\ndef score(c, case): return R[0]()",
        "import helpers\ndef score(c, case): return helpers.load()",
        "from helpers import load as score",
        "def score(c, case): return __import__('io').FileIO('a')",
        "def score(",
    ],
)
def test_code_that_reaches_file_access_can_read_files(source):
    assert can_read_files(build_definition(source, helpers="import io\ndef load(): return io.FileIO('a')"))


@pytest.mark.parametrize(
    "source",
    [
        "from typing import Any\ndef score(c: Any, case): return c.answer == case.expected",
        "import re\nNUMBER = re.compile('1')\ndef score(c, case): return bool(NUMBER.search(c.answer))",
        "from pathlib import Path\ndef other(c, case): return Path('a').exists()\ndef score(c, case): return 1",
        "from helpers import clean\ndef score(c, case): return clean(c.answer)",
        "def score(c, case): return 1\nif __name__ == '__main__': open('a')",
    ],
)
def test_code_without_file_access_is_known_to_read_no_file(source):
    assert not can_read_files(build_definition(source, helpers="def clean(text): return text.strip()"))


def test_a_ready_made_evaluator_reads_no_file():
    assert not can_read_files(ready_made.build_definition("exact_match", {}, None))
