"""Python pipeline versions: snapshots, git refs as sides, and identical sides."""

import json
import subprocess
import sys
import uuid

import pytest

from rematch.errors import Refused
from tests.support.project import ReplayCounts, build_case, get_replay_counts
from tests.support.project_directories import Means, get_means
from tests.support.repositories import Repository, build_side, write_agent


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "repository")
    write_agent(repository)
    repository.write_cases(build_case(index, "yes") for index in range(4))
    return repository


@pytest.fixture
def compare(rematch, repository):
    """Run `rematch compare` with a unique pipeline name. Return the results, or the output if `status` is 2."""
    pipeline = {"pipeline": uuid.uuid4().hex[:8]}

    def run_comparison(candidate, baseline, status=0, allow_identical=False, **fields):
        experiment_path = repository.write_experiment(
            candidate | pipeline,
            baseline if baseline == "recorded" else baseline | pipeline,
            allow_identical=allow_identical,
            **fields,
        )
        process = rematch("compare", experiment_path, "--json", cwd=repository.path, status=status)
        return process.stdout + process.stderr if status == 2 else json.loads(process.stdout)

    return run_comparison


def test_named_baseline_with_candidates_code_is_rejected_and_not_registered(compare, repository):
    write_agent(repository, prefix="broken")
    rejection = compare(build_side(), build_side(version="main"), status=2)
    assert "same settings and the same code" in rejection
    assert "git: main" in rejection

    write_agent(repository)
    results = compare(build_side(), build_side(version="main"), allow_identical=True)
    assert get_means(results) == Means(candidate=1, baseline=1)
    assert get_replay_counts(results["baseline"]) == ReplayCounts(replayed=4)


def test_named_candidate_is_reused_until_accessed_file_changes(compare, repository):
    compare(build_side(version="v2"), "recorded")
    repository.write("report.md", "Not read by the pipeline.")
    repository.write_cases(build_case(index, "yes") for index in range(5))
    assert get_replay_counts(compare(build_side(version="v2"), "recorded")["candidate"]) == ReplayCounts(
        reused=4, replayed=1
    )

    write_agent(repository, prefix="n", suffix="o")
    rejection = compare(build_side(version="v2"), "recorded", status=2)
    assert "prompts.py, suffix.txt" in rejection
    assert "new version name" in rejection
    assert get_means(compare(build_side(version="v3"), "recorded")) == Means(candidate=0, baseline=1)


def test_named_baseline_replays_missing_results_from_snapshot_and_reports_changed_files(rematch, compare, repository):
    source = "import prompts\ndef old(question):\n    return prompts.PREFIX + open('suffix.txt').read()\n"
    sides = build_side("both.py:new"), build_side("both:old", version="v1")
    repository.write("both.py", source + "def new(question):\n    return 'no'\n")
    assert compare(*sides)["baseline"]["changed_files"] == []

    repository.write("both.py", source + "def new(question):\n    return 'yes'\n")
    repository.write("suffix.txt", "broken")
    (repository.path / "prompts.py").write_text("PREFIX = 'broken'")
    results = compare(*sides, repetitions=2)

    assert get_means(results) == Means(candidate=1, baseline=1)
    assert get_replay_counts(results["baseline"]) == ReplayCounts(reused=4, replayed=4)
    assert results["baseline"]["changed_files"] == ["both.py", "prompts.py", "suffix.txt"]
    assert "The Baseline is served from older code" in rematch("results", results["id"]).stdout


def test_worktree_baseline_uses_its_own_modules_and_data_files(compare, repository):
    repository.commit_all()
    repository.run_git("worktree", "add", "--detach", "base")
    write_agent(repository, prefix="n", suffix="o")

    assert get_means(compare(build_side(), build_side("base.agent:answer"))) == Means(candidate=0, baseline=1)


def test_retry_runs_experiments_original_code(rematch, compare, repository):
    source = "import os\ndef answer(text):\n    assert int(text) % 2 == {} or os.getenv('FIXED')\n    return {!r}\n"
    repository.write("agent.py", source.format(0, "no"))
    results = compare(build_side(), "recorded")
    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=2, failed=2)

    repository.write("agent.py", source.format(1, "yes"))
    process = rematch("retry", results["id"], cwd=repository.path, FIXED="1")
    results = rematch.json("results", results["id"])

    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=4)
    assert get_means(results) == Means(candidate=0, baseline=1)
    assert "older code" in process.stderr
    assert "agent.py" in process.stderr


def test_git_baseline_runs_commit_once_and_leaves_repository_unchanged(rematch, compare, repository):
    call_log = repository.path.parent / "calls"
    repository.write("prompts.py", f"PREFIX = 'y'\nopen({str(call_log)!r}, 'a').write('import ')\n")
    sides = (build_side(), build_side(git="main"))
    gates = [{"metric": "correct", "never": False}]
    commit = repository.commit_all()
    assert "another commit" in compare(*sides, status=2)

    write_agent(repository, prefix="n", suffix="o")
    files = repository.read_all_files()
    first, second = compare(*sides, gates=gates, status=1), compare(*sides)

    assert get_means(first) == Means(candidate=0, baseline=1)
    assert first["verdict"] == "fail"
    assert get_means(second) == Means(candidate=0, baseline=1)
    assert get_replay_counts(first["baseline"]) == ReplayCounts(replayed=4)
    assert get_replay_counts(second["baseline"]) == ReplayCounts(reused=4)
    assert call_log.read_text() == "import "
    assert second["baseline"]["version"].startswith(commit[:12])
    assert second["revision"] == {"commit": commit, "dirty": True}
    assert f"{commit[:7]} (dirty)" in rematch("experiments", "--limit", 1, COLUMNS="300").stdout
    changed_paths = {path.name for path, _ in files.items() ^ repository.read_all_files().items()}
    assert changed_paths <= {"experiment.yaml"}


def test_same_commit_on_both_sides_replays_separate_conversations(compare, repository):
    repository.commit_all()
    results = compare(build_side(git="main"), build_side(git="HEAD"), allow_identical=True)

    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=4)
    assert get_replay_counts(results["baseline"]) == ReplayCounts(replayed=4)
    assert results["candidate"]["version"] != results["baseline"]["version"]


def test_python_api_accepts_git_candidate_in_subdirectory(rematch, repository):
    write_agent(repository, subdirectory="app")
    repository.commit_all()
    write_agent(repository, prefix="n", subdirectory="app")
    script = """
        import agent, rematch
        def correct(conversation, case):
            return conversation.answer == "yes"
        side = {"pipeline": "subdirectory", "python": agent.answer}
        print(rematch.Experiment(
            "api", dataset="../cases.jsonl", candidate=side | {"git": "main"}, baseline=side, metrics=[correct]
        ).start().wait(quiet=True).id)
    """
    repository.write("app/run.py", script)
    options = {"cwd": repository.path / "app", "env": rematch.environment, "text": True}
    experiment_id = subprocess.check_output([sys.executable, "run.py"], **options).strip()

    assert get_means(rematch.json("results", experiment_id)) == Means(candidate=1, baseline=0)


def test_pipeline_reads_files_written_by_setup_script(compare, repository):
    repository.write("agent.py", "def answer(question):\n    return open(f'state/{question}.txt').read()\n")
    setup = "import os\nos.makedirs('state', exist_ok=True)\nopen(f'state/{case.id[1:]}.txt', 'w').write('yes')"
    repository.write_cases(build_case(index, "yes", setup=setup) for index in range(2))

    results = compare(build_side(), "recorded")
    assert get_replay_counts(results["candidate"]) == ReplayCounts(replayed=2)
    assert get_means(results) == Means(candidate=1, baseline=1)


def test_identical_endpoints_are_rejected_unless_reused_or_allowed(project, models):
    model = models.add("yes")
    with pytest.raises(Refused, match="allow_identical") as rejection:
        project.start(model.build_side(), model.build_side("v1"), allow_identical=False)
    assert rejection.value.code == "same_version"
    assert model.calls == []

    for allow_identical, expected in ((True, ReplayCounts(replayed=4)), (False, ReplayCounts(reused=4))):
        results = project.compare(model.build_side(), model.build_side("v1"), allow_identical=allow_identical)
        assert get_replay_counts(results["baseline"]) == expected


def test_version_name_registered_with_other_code_is_rejected_over_http(project):
    side = build_side(version="v1", project=str(project.path))

    def register_version(character):
        snapshot = {"store": "/absent"} | dict.fromkeys(("manifest", "access_log", "digest"), character * 20)
        return project.post("pipeline-versions", side | {"snapshot": snapshot})

    assert register_version("a").is_success
    assert register_version("b").json()["code"] == "version_taken"
    assert project.post("pipeline-versions", side | {"description": "kept"}).is_success
    [entry] = project.get("pipeline-versions", name="support", version="v1")["items"]
    assert entry["description"] == "kept"
    assert entry["snapshot"]["digest"] == "a" * 20
